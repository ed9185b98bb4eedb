"""Commands that read definitions: define and validate."""

import json
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.common import StreamName, Token, Url, rereadable
from bridge.cli.files import KeyFields, Source, TimeField, describe, noting, with_file_options
from bridge.client import Client
from bridge.documents import dump_document
from bridge.errors import BadRequest, MalformedDefinition, UnreadableInput
from bridge.files import DataFile, FileOptions
from bridge.streams import StreamDefinition, avro_schema, is_definition, load_form, native_form, read_definitions

_MAX_DEFINITION_BYTES = 1 << 20
_ALWAYS_DEFINITIONS = (".yaml", ".yml", ".avsc")
_ALWAYS_ROWS = (".csv", ".tsv", ".jsonl", ".ndjson", ".avro", ".parquet", ".arrow", ".xlsx")
NewName = Annotated[
    str | None, typer.Option("--stream", help="The stream's name.", show_default="the definition's, or the file's")
]


class DefinitionFormat(StrEnum):
    yaml = "yaml"
    avsc = "avsc"


PrintedAs = Annotated[DefinitionFormat, typer.Option("--as", help="The native form, or the Avro schema.")]


def _read(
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


def _print(definitions: list[StreamDefinition], form: DefinitionFormat) -> None:
    forms = [native_form(one) if form is DefinitionFormat.yaml else avro_schema(one) for one in definitions]
    document = forms[0] if len(forms) == 1 else forms
    sys.stdout.buffer.write(
        dump_document(document) if form is DefinitionFormat.yaml else json.dumps(document, indent=2).encode() + b"\n"
    )


@with_file_options
def define(
    file: Source,
    stream: NewName = None,
    key: KeyFields = None,
    time: TimeField = None,
    url: Url = None,
    token: Token = None,
    *,
    options: FileOptions,
) -> None:
    """Define streams from the native form, WSO2's, an Avro schema or a file of rows, and print their ids."""
    with rereadable(file) as path, Client(url, token=token) as client:
        for definition in map(client.define, _read(path, stream, key, time, options)):
            describe(definition, "Defined")
            print(definition.id)


@with_file_options
def validate(
    file: Source,
    stream: NewName = None,
    key: KeyFields = None,
    time: TimeField = None,
    form: PrintedAs = DefinitionFormat.yaml,
    *,
    options: FileOptions,
) -> None:
    """Print what `define` would define. Needs no bridge."""
    with rereadable(file) as path:
        _print(_read(path, stream, key, time, options), form)


def show(stream: StreamName, form: PrintedAs = DefinitionFormat.yaml, url: Url = None, token: Token = None) -> None:
    """Print a stream's definition."""
    with Client(url, token=token) as client:
        _print([client.stream(stream)], form)
