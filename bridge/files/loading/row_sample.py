"""A few of a load's rows as digests, by which its file is known again after it was mended."""

import zlib
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from bridge.files.chunk import Chunk
from bridge.streams import Int64s, StreamDefinition, dump_json, json_rows, parse_json

_FIRST, _LATER = 32, 32
_MOST_MOVED = 16

Digests = list[tuple[int, int]]
"""Record numbers, rising, each with a digest of its row's values. Saving a file in another way changes neither."""


def with_rows_of(sample: Digests, definition: StreamDefinition, chunk: Chunk) -> Digests:
    """The sample holds the first good rows, the last, and some between."""
    first = np.arange(min(len(chunk.events), max(0, _FIRST - len(sample))))
    chosen = np.union1d(first, np.arange(len(chunk.events))[-1:])
    sample = [*sample, *_digests(definition, chunk, chosen)]
    return sample if len(sample) <= _FIRST + _LATER else sample[:_FIRST] + sample[_FIRST::2]


def reach_of(sample: Digests) -> int:
    """The last record that `starts_alike` looks at."""
    return sample[:_FIRST][-1][0] + _MOST_MOVED if sample else 0


def starts_alike(sample: Digests, definition: StreamDefinition, chunks: Iterable[Chunk]) -> bool:
    """Whether most of the sample's first rows are in the file, in order and about where they were."""
    first = sample[:_FIRST]
    near = [record + moved for record, _ in first for moved in range(-_MOST_MOVED, _MOST_MOVED + 1)]
    found: list[int] = []
    for chunk in chunks:
        found += [digest for _, digest in _digests(definition, chunk, np.flatnonzero(np.isin(chunk.records, near)))]
        if chunk.end > reach_of(sample):
            break
    runs = SequenceMatcher(None, [digest for _, digest in first], found, autojunk=False).get_matching_blocks()
    return 2 * sum(run.size for run in runs) > len(first)


def is_in_place(
    sample: Digests, definition: StreamDefinition, chunks: Iterable[Chunk], refused: Collection[int]
) -> bool:
    """Whether the file has each of the sample's rows where it was, apart from those that were `refused`."""
    missing = {one for one in sample if one[0] not in refused}
    records = [record for record, _ in missing]
    for chunk in chunks:
        missing -= set(_digests(definition, chunk, np.flatnonzero(np.isin(chunk.records, records))))
    return not missing


def _digests(definition: StreamDefinition, chunk: Chunk, positions: Int64s) -> Digests:
    """A later version of the stream gives the same ones, though it widens numbers or adds fields."""
    unsaid = {one.name: (None, parse_json(one.default or "null", exact=False)) for one in definition.fields}
    texts = [
        dump_json({name: _plain(row[name]) for name in sorted(row) if row[name] not in unsaid[name]})
        for row in json_rows(definition.fields, chunk.events.rows.take(positions))
    ]
    return list(zip(chunk.records[positions].tolist(), map(zlib.crc32, texts), strict=True))


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
