"""The reader for a file, by its content and then its name."""

import re
from codecs import BOM_UTF8
from functools import partial
from pathlib import Path

from bridge.errors import UnreadableInput
from bridge.files import text
from bridge.files.content import Content, load
from bridge.files.options import FileOptions, Format
from bridge.files.reader import FileReader, Note

_MAGIC: dict[Format, bytes] = {
    "parquet": rb"PAR1[^\n\r -~]",
    "arrow": rb"ARROW1\0\0|\xff\xff\xff\xff",
    "avro": rb"Obj\x01",
    "xlsx": rb"PK\x03\x04",
}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_HEAD = 1 << 16


def open_reader(source: Path | bytes | Content, options: FileOptions, note: Note, charset: str | None) -> FileReader:
    content = source if isinstance(source, Content) else load(source)
    head = content.read(0, 8)
    if head.startswith(_OLD_WORKBOOK):
        raise UnreadableInput("the file is an .xls workbook or has a password; save it as plain .xlsx or CSV")
    format_ = options.format or next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
    if content.size and format_ in _MAGIC:
        return _binary_reader(content, format_, options, note)
    content = text.as_utf8(content, options.encoding or text.declared_encoding(content, charset), note)
    head = content.read(text.text_start(content), _HEAD).lstrip()
    if not head and content.size <= _HEAD:
        raise UnreadableInput("the file is empty; check the export that made it")
    match format_ or _text_format(head, content.suffix, options):
        case "jsonl":
            return text.JsonReader(partial(text.read_json_lines, content), is_validated=True, note=note)
        case "json":
            return text.JsonReader(partial(text.read_json, content), is_validated=False, note=note)
    return text.CsvReader(content, given_dialect(options), options, note)


def given_dialect(options: FileOptions) -> text.Dialect | None:
    """None if the delimiter is to be worked out from the file."""
    return text.Dialect(options.delimiter or "\t") if options.delimiter or options.format == "tsv" else None


def line_format(content: Content, options: FileOptions) -> Format | None:
    """The format, if each record ends at a line end that can be found without decoding the bytes."""
    head = content.read(0, 8)
    if head.startswith(_OLD_WORKBOOK) or any(re.match(magic, head) for magic in _MAGIC.values()):
        return None
    if "\n".encode(options.encoding or text.unicode_encoding(content) or "utf-8").removeprefix(BOM_UTF8) != b"\n":
        return None
    format_ = options.format or _text_format(
        content.read(text.text_start(content), _HEAD).lstrip(), content.suffix, options
    )
    return format_ if format_ in ("csv", "tsv", "jsonl") else None


def _text_format(head: bytes, suffix: str, options: FileOptions) -> Format:
    if re.match(rb"<(\?xml|!doctype|html)", head, re.IGNORECASE):
        raise UnreadableInput("the file is HTML or XML, such as a page saved in place of a download; export it as CSV")
    starts_as_json = re.match(rb'(\[\s*)?\{\s*["}]|\[\s*\]', head)
    has_object_lines = re.search(rb"(^|[\r\n])\{.*\}[ \t]*([\r\n]|$)", head)
    is_named = suffix in (".json", ".jsonl", ".ndjson")
    if options.delimiter or not (starts_as_json or is_named or (has_object_lines and not suffix and b'{"' in head[:2])):
        return "csv"
    is_spread = re.match(rb"\[|\{\s*[\r\n]", head) or (b"\n" in head and not has_object_lines)
    return "json" if is_spread else "jsonl"


def _binary_reader(content: Content, format_: str | None, options: FileOptions, note: Note) -> FileReader:
    from bridge.files.typed import ArrowReader, AvroReader, sheet_as_csv  # their libraries are slow to import

    if format_ == "xlsx":
        as_csv, mark = sheet_as_csv(content, options.sheet, options.decimal, note)
        return text.CsvReader(
            as_csv,
            text.Dialect(",", one_line_each=True),
            options.model_copy(update={"decimal": mark, "quotes": "enclose"}),
            note,
        )
    if format_ == "avro":
        return AvroReader(content)
    return ArrowReader(content, is_parquet=format_ == "parquet")
