"""Streams of any shape."""

import tempfile
from pathlib import Path

from hypothesis import given, settings

from bridge.files import DataFile
from bridge.plugin import Reject
from bridge.streams import native_form
from kbridge_plugins.file.emitter import FileEmitter
from kbridge_plugins.postgres.emitter import PostgresEmitter
from tests.conftest import unique
from tests.plugins.direct import batch_of, opened, stream_of
from tests.strategies import tables

EXAMPLES = 30


def keyed(table):
    """With a key for each row, and a delete at the end."""
    stream, rows = table
    stream = stream_of(unique(), {"k": "long", **native_form(stream)["fields"]}, key="k")
    return stream, batch_of(stream, [*({"k": k, **row} for k, row in enumerate(rows)), {"k": -1, "_delete": True}])


@settings(max_examples=EXAMPLES)
@given(tables())
def test_files_read_back_unchanged(table):
    stream, batch = keyed(table)
    for form in ("parquet", "avro", "csv"):
        with tempfile.TemporaryDirectory() as directory:
            with opened(FileEmitter, stream, path=directory, format=form, raw=form == "csv") as emitter:
                emitter.emit(batch)
                emitter.flush()
            (chunk,) = DataFile(*Path(directory).glob(f"*.{form}")).chunks(stream)
        assert chunk.events.rows.equals(batch.events.rows), form
        assert chunk.events.flags.tolist() == batch.events.flags.tolist()


@settings(max_examples=EXAMPLES)
@given(tables())
def test_postgres_holds_each_value_or_rejects_a_nul(postgres, table):
    stream, batch = keyed(table)
    try:
        with opened(PostgresEmitter, stream, url=postgres.url) as emitter:
            emitter.emit(batch)
    except Reject:
        assert b"\\u0000" in batch.json_lines()
        return
    found = postgres.run(f"SELECT * FROM {stream.name} ORDER BY k")
    rows = [dict(zip(stream.arrow_schema.names, row, strict=True)) for row in found]
    assert batch_of(stream, [*rows, {"k": -1, "_delete": True}]).json_rows == batch.json_rows
