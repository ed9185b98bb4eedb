"""A checkpoint on disk: a ZIP archive, whose checksums are tested before anything in it is parsed.

`about.json` has the format and what the checkpoint is of. The other members hold a `bridge.cache` image, as JSON and
as Arrow streams.
"""

import os
import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bridge.cache import Image
from bridge.streams import Int64s, Key, StreamDefinition, dump_json, json_keys, parse_json, parse_keys

FORMAT = 1
_KEYS_PER_MEMBER = 50_000
"""Parsing JSON holds the interpreter's lock, so other threads get a turn after this many."""
_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Unusable(Exception):
    """Why a checkpoint cannot be started from."""


def write_checkpoint(path: Path, about: Mapping[str, Any], definition: StreamDefinition, image: Image) -> None:
    """A crash at any moment leaves the old file or the new one. Raises OSError."""
    draft = path.with_suffix(".draft")
    try:
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                counts = _write_image(archive, definition, image)
                archive.writestr("about.json", dump_json({"format": FORMAT, **about, "members": counts}))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_image(archive: zipfile.ZipFile, definition: StreamDefinition, image: Image) -> dict[str, int]:
    counts = {"rows": 0, "keys": 0}
    for batch in image.rows:
        _write_batch(archive, f"rows/{counts['rows']}.arrows", batch)
        counts["rows"] += 1
    for start in range(0, len(image.keys), _KEYS_PER_MEMBER):
        keys = json_keys(definition, image.keys[start : start + _KEYS_PER_MEMBER])
        archive.writestr(f"keys/{counts['keys']}.json", dump_json(keys))
        counts["keys"] += 1
    _write_batch(archive, "by_key.arrows", pa.record_batch(image.by_key))
    _write_batch(archive, "points.arrows", pa.record_batch({"row": image.points}))

    def pairs(by_key: Mapping[Key, Any]) -> list[tuple[Any, Any]]:
        return list(zip(json_keys(definition, list(by_key)), by_key.values(), strict=True))

    state = {"totals": image.totals, "listings": pairs(image.listings), "former_cuts": pairs(image.former_cuts)}
    archive.writestr("state.json", dump_json(state))
    return counts


def _write_batch(archive: zipfile.ZipFile, name: str, batch: pa.RecordBatch) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_OPTIONS) as writer:
        writer.write(batch)
    archive.writestr(name, memoryview(sink.getvalue()))


def read_about(archive: zipfile.ZipFile) -> dict[str, Any]:
    about: dict[str, Any] = parse_json(archive.read("about.json"), exact=False)
    if about["format"] != FORMAT:
        raise Unusable(f"it is in format {about['format']}, and this kbridge reads format {FORMAT}")
    return about


def read_image(archive: zipfile.ZipFile, definition: StreamDefinition) -> Image:
    """Its rows are read as they are asked for, while the archive is open."""
    counts, state = read_about(archive)["members"], parse_json(archive.read("state.json"))

    def numbered(name: str, suffix: str) -> Iterator[bytes]:
        return (archive.read(f"{name}/{number}{suffix}") for number in range(counts[name]))

    def by_key(pairs: list[list[Any]]) -> dict[Key, Any]:
        return dict(zip(parse_keys(definition, [key for key, _ in pairs]), [one for _, one in pairs], strict=True))

    return Image(
        rows=map(_batch, numbered("rows", ".arrows")),
        keys=list(chain.from_iterable(parse_keys(definition, parse_json(one)) for one in numbered("keys", ".json"))),
        by_key=_columns(archive.read("by_key.arrows")),
        points=_columns(archive.read("points.arrows"))["row"],
        listings=by_key(state["listings"]),
        former_cuts=by_key(state["former_cuts"]),
        totals=state["totals"],
    )


def _batch(content: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(content).read_next_batch()


def _columns(content: bytes) -> dict[str, Int64s]:
    batch = _batch(content)
    return {name: np.asarray(batch.column(name)) for name in batch.schema.names}
