"""Reading a whole file in a test."""

from types import SimpleNamespace

from bridge.files import DataFile, FileOptions
from bridge.streams import native_form, parse_definition
from bridge.streams.values.render import json_rows


def stream(fields, **more):
    return parse_definition({"name": "s", "fields": fields, **more})


def read(source, definition=None, *, key=(), time=None, skip=0, **options):
    """The rows in their JSON form, against the definition or the one that is inferred."""
    file = DataFile(source.encode() if isinstance(source, str) else source, FileOptions(**options))
    definition = definition or file.infer("s", key, time)
    assert parse_definition(native_form(definition)) == definition
    chunks = list(file.chunks(definition, skip=skip))
    rows = [row for chunk in chunks for row in json_rows(definition.fields, chunk.events.rows)]
    return SimpleNamespace(
        definition=definition,
        types={member.name: str(member.type) for member in definition.fields},
        chunks=chunks,
        rows=rows,
        columns={member.name: [row[member.name] for row in rows] for member in definition.fields},
        records=[record for chunk in chunks for record in chunk.records.tolist()],
        lines=[chunk.line_of(record) for chunk in chunks for record in chunk.records.tolist()],
        bad=[bad for chunk in chunks for bad in chunk.bad],
        notes="\n".join(file.notes),
    )
