"""Reading definitions from a file of any kind, and printing them. Slow to import."""

import json
import re
import sys
from pathlib import Path

from bridge.cli.files import noting
from bridge.documents import dump_document
from bridge.errors import BadRequest, MalformedDefinition, UnreadableInput
from bridge.files import DataFile, FileOptions
from bridge.streams import StreamDefinition, avro_schema, is_definition, load_form, native_form, read_definitions

_MAX_DEFINITION_BYTES = 1 << 20
_ALWAYS_DEFINITIONS = (".yaml", ".yml", ".avsc")
_ALWAYS_ROWS = (".csv", ".tsv", ".jsonl", ".ndjson", ".avro", ".parquet", ".arrow", ".xlsx")


def definitions_in(
    path: Path, name: str | None, key: list[str] | None, time: str | None, options: FileOptions
) -> list[StreamDefinition]:
    """The definitions that the file holds, or else the one that its rows imply."""
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_DEFINITION_BYTES + 1)
    except OSError as error:
        raise UnreadableInput(f"cannot read {path}: {error.strerror}") from None
    is_rows = options.format is not None or path.suffix.lower() in _ALWAYS_ROWS
    if path.suffix.lower() in _ALWAYS_DEFINITIONS or (not is_rows and _holds_definitions(text)):
        if len(text) > _MAX_DEFINITION_BYTES:
            raise MalformedDefinition(f"{path.name} is larger than a definition may be, which is 1 MiB")
        if options.type:
            raise BadRequest(f"--type is for a file of rows, and {path.name} is a definition; write the type there")
        definitions = read_definitions(text, name=name, key=key or (), time=time)
    else:
        data = DataFile(path, options)
        with noting(data):
            definitions = [data.infer(name or path.name.partition(".")[0], key or (), time)]
    for definition in definitions:
        avro_schema(definition)
    return definitions


def _holds_definitions(text: bytes) -> bool:
    """One that does not parse counts too, since as rows it would give a baffling error, or none."""
    marks = re.search(
        rb"""^fields:|["' {,]fields["']?\s*:|(meta|correlation|payload)Data["']?\s*:""", text, re.I | re.M
    )
    if len(text) > _MAX_DEFINITION_BYTES or not (marks or text.startswith((b"\xff\xfe", b"\xfe\xff"))):
        return False
    try:
        return is_definition(load_form(text))
    except ValueError:
        return bool(marks) and not re.match(rb"\s*\{.*\}\s*\n\s*\{", text)  # JSON Lines


def print_definitions(definitions: list[StreamDefinition], as_avro: bool) -> None:
    forms = list(map(avro_schema if as_avro else native_form, definitions))
    document = forms[0] if len(forms) == 1 else forms
    sys.stdout.buffer.write(json.dumps(document, indent=2).encode() + b"\n" if as_avro else dump_document(document))
