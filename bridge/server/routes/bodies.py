"""Rows from the body of a request."""

from email.message import Message
from functools import lru_cache

from bridge.errors import UnreadableInput
from bridge.files import REPEATABLE, DataFile, FileOptions, JsonColumns
from bridge.host import CheckedBatch
from bridge.server.http import validated
from bridge.server.routes.arrow import read_table
from bridge.streams import StreamDefinition, parse_json, unwrapped, walk
from bridge.wire import ARROW

JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines", "application/jsonlines")
_AS_FILES = {"text/csv": "csv", "text/tab-separated-values": "tsv", **dict.fromkeys(JSON_LINES, "jsonl")}
_SHORTCUT_PAYS_FROM = 30_000
_shortcut = lru_cache(256)(JsonColumns)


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
    if media_type == ARROW:
        return CheckedBatch.of(definition, read_table(body))
    if media_type in _AS_FILES:
        try:
            options = _options(_AS_FILES[media_type], content_type)
            chunks = list(DataFile(body, options, charset_of(content_type)).chunks(definition))
        except UnreadableInput as error:
            if error.option:
                name = error.option.replace("_", "-")
                raise UnreadableInput(f'{error}. Here that is Content-Type: {media_type}; {name}="..."') from None
            raise
        return CheckedBatch.of_chunks(definition, chunks)
    columns = _shortcut(definition).of_array(body) if len(body) >= _SHORTCUT_PAYS_FROM else None
    if columns is not None and not (batch := CheckedBatch.of(definition, columns)).bad:
        return batch
    has_decimals = any(type_.kind == "decimal" for member in definition.fields for type_ in walk(member.type))
    try:
        rows = parse_json(body, exact=has_decimals)
    except ValueError as error:
        raise UnreadableInput(
            f"the body is not JSON: {error}. For other forms set Content-Type: {JSON_LINES[0]}, text/csv or {ARROW}"
        ) from None
    return CheckedBatch.of(definition, unwrapped(definition, rows if isinstance(rows, list) else [rows]))


def _options(format_: str, content_type: str) -> FileOptions:
    """From the type's parameters, which are named as the command's flags are. Others, such as `header`, do no harm."""
    pairs = [(name.replace("-", "_"), value) for name, value in _header(content_type).get_params([])[1:]]
    given = dict(pairs) | {option: [value for name, value in pairs if name == option] for option in REPEATABLE}
    known = {name: value for name, value in given.items() if name in FileOptions.model_fields}
    # The answer has no notes, so no row may be left out unasked.
    return validated(FileOptions, {"totals": "refuse", **known, "format": format_}, "Content-Type: ")
