"""Rows from the body of a request."""

import re
from dataclasses import replace
from email.message import Message
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from bridge.errors import BadRequest, TooLarge, UnreadableInput
from bridge.files import REPEATABLE, DataFile, FileOptions
from bridge.host import CheckedBatch
from bridge.kafka import SMALL_WRITE
from bridge.server.http import validated
from bridge.server.routes.arrow import read_table
from bridge.server.writes import MOST_BYTES
from bridge.streams import JsonColumns, StreamDefinition, parse_json, unwrapped, walk
from bridge.wire import ARROW, REFUSED

JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines", "application/jsonlines")
_AS_FILES = {"text/csv": "csv", "text/tab-separated-values": "tsv", **dict.fromkeys(JSON_LINES, "jsonl")}
_GIVES_SPELLING = re.compile(r';\s*(time[-_]format=|type="[^"]*=)', re.IGNORECASE)
_FLAG = re.compile(rf"(?<![^ (])--({'|'.join(FileOptions.model_fields).replace('_', '-')})\b")
_SHORTCUT_PAYS_FROM = 10_000
_HARMLESS = ("", "charset=utf-8")


@lru_cache(4096)
def _shortcut(definition: StreamDefinition) -> JsonColumns:
    return JsonColumns(definition.fields)


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def charset_of(content_type: str) -> str | None:
    return _header(content_type).get_content_charset() or None


def _header(content_type: str) -> Message:
    header = Message()
    header["content-type"] = content_type
    return header


def check_body(definition: StreamDefinition, body: bytes, content_type: str) -> CheckedBatch:
    """A body of any type but Arrow, CSV and JSON Lines is read as JSON, whatever curl calls it."""
    media_type = media_type_of(content_type)
    table = read_table(body) if media_type == ARROW else None
    if media_type in _AS_FILES or _GIVES_SPELLING.search(content_type):
        format_ = _AS_FILES.get(media_type, "json" if table is None else "arrow")
        return _check_as_file(definition, body, content_type, format_)
    if table is not None:
        return CheckedBatch.of(definition, table)
    columns = _shortcut(definition).of_array(body) if len(body) >= _SHORTCUT_PAYS_FROM else None
    if columns is not None and not (batch := CheckedBatch.of(definition, columns)).bad:
        return batch
    return CheckedBatch.of(definition, _json_rows(definition, body))


def few_rows(definition: StreamDefinition, body: bytes, content_type: str) -> list[Any] | pa.Table | None:
    """The unchecked rows of a small body of plain JSON or Arrow. None for any other, and for one that is wrong."""
    media_type, _, parameters = content_type.lower().partition(";")
    if len(body) > MOST_BYTES or media_type.strip() in _AS_FILES or parameters.strip() not in _HARMLESS:
        return None
    try:
        if media_type.strip() == ARROW:
            rows = read_table(body, 2 * len(body), 2 * len(body))  # or a compressed body could hold the event loop
        elif len(body) < _SHORTCUT_PAYS_FROM:
            rows = _json_rows(definition, body)
        elif _most_rows(body) <= SMALL_WRITE and (columns := _shortcut(definition).of_array(body)) is not None:
            rows = pa.Table.from_batches([columns])
        else:
            return None
    except (UnreadableInput, TooLarge):
        return None
    has_notes = isinstance(rows, pa.Table) and REFUSED in (rows.schema.metadata or ())
    return None if has_notes or len(rows) > SMALL_WRITE else rows


def _most_rows(body: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("{")))  # six times as fast as `body.count`


@lru_cache(4096)
def _has_decimals(definition: StreamDefinition) -> bool:
    return any(type_.kind == "decimal" for member in definition.fields for type_ in walk(member.type))


def _json_rows(definition: StreamDefinition, body: bytes) -> list[Any]:
    try:
        rows = parse_json(body, exact=_has_decimals(definition))
    except ValueError as error:
        raise UnreadableInput(
            f"the body is not JSON: {error}. For other forms set Content-Type: {JSON_LINES[0]}, text/csv or {ARROW}"
        ) from None
    return unwrapped(definition, rows if isinstance(rows, list) else [rows])


def _check_as_file(definition: StreamDefinition, body: bytes, content_type: str, format_: str) -> CheckedBatch:
    reworded = partial(_without_flags, media_type_of(content_type))
    try:
        chunks = list(DataFile(body, _options(format_, content_type), charset_of(content_type)).chunks(definition))
    except (UnreadableInput, BadRequest, TooLarge) as error:
        raise type(error)(reworded(str(error))) from None
    batch = CheckedBatch.of_chunks(definition, chunks)
    bad = [replace(one, refusal=replace(one.refusal, reason=reworded(one.refusal.reason))) for one in batch.bad]
    return replace(batch, bad=bad)


def _without_flags(media_type: str, message: str) -> str:
    """Names the content type's parameters in place of the command's flags."""
    if (first := _FLAG.search(message)) is None:
        return message
    message = _FLAG.sub(lambda flag: f"`{flag[1]}`", message)
    return f'{message}. Here options are parameters, as in Content-Type: {media_type}; {first[1]}="..."'


def _options(format_: str, content_type: str) -> FileOptions:
    """From the type's parameters, which are named as the command's flags are. Others, such as `header`, do no harm."""
    pairs = [(name.replace("-", "_"), value) for name, value in _header(content_type).get_params([])[1:]]
    given = dict(pairs) | {option: [value for name, value in pairs if name == option] for option in REPEATABLE}
    known = {name: value for name, value in given.items() if name in FileOptions.model_fields}
    # The answer has no notes, so no row may be left out unasked.
    return validated(FileOptions, {"totals": "refuse", **known, "format": format_}, "Content-Type: ")
