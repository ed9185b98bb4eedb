"""Each stated limit, just within and just past. Those on bodies are in tests/server/routes/test_events.py."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from bridge.errors import MalformedDefinition, TooLarge
from bridge.files import DataFile
from bridge.streams import read_definitions
from tests.files.reading import read, stream


def parquet(columns):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), out)
    return out.getvalue()


def workbook(names):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(names)
    book.save(out)
    return out.getvalue()


@pytest.mark.parametrize(
    "spell",
    [
        lambda names: f"{','.join(names)}\n{','.join(names)}x\n".encode(),
        lambda names: json.dumps(dict.fromkeys(names, 1)).encode(),
        lambda names: parquet({name: [1] for name in names}),
        workbook,
    ],
    ids=["csv", "json", "parquet", "xlsx"],
)
def test_a_file_with_too_many_fields(spell):
    with pytest.raises((TooLarge, MalformedDefinition), match="more than 5,000"):
        DataFile(spell([f"c{at}" for at in range(5001)])).infer("s")


def test_a_definition_may_have_5000_fields():
    assert len(stream({f"c{at}": "long" for at in range(5000)}).fields) == 5000
    with pytest.raises(MalformedDefinition, match="more than 5,000"):
        stream({f"c{at}": "long" for at in range(5001)})


def nested(depth, inner, wrap):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


@pytest.mark.parametrize(
    "define",
    [
        lambda depth: stream({"x": nested(depth, "long", "list<{}>".format)}),
        lambda depth: read(json.dumps({"x": nested(depth, 1, lambda one: [one])})),
        lambda depth: read(parquet({"x": [nested(depth, 1, lambda one: {"y": one})]})),
        lambda depth: read_definitions(
            {
                "type": "record",
                "name": "s",
                "fields": [{"name": "x", "type": nested(depth, "long", lambda one: {"type": "map", "values": one})}],
            }
        ),
    ],
    ids=["native", "json", "parquet", "avro"],
)
def test_nesting(define):
    assert define(23)
    with pytest.raises((TooLarge, MalformedDefinition), match="24 levels"):
        define(25)


@pytest.mark.parametrize(("before", "after"), [(b'{"a":"x"}\n{"a":"', b'"}\n'), (b'[{"a":"x"},\n{"a":"', b'"}]')])
def test_a_json_row_past_the_limit(before, after):
    with pytest.raises(TooLarge, match=r"line 2 is longer than 16 MiB"):
        read(before + b"y" * (19 << 20) + after, stream({"a": "string"}))


def test_a_line_that_is_nested_without_end_is_one_bad_row():
    got = read('{"a":1}\n{"a":' + "[" * 100_000 + '\n{"a":2}\n', stream({"a": "long"}))
    assert (got.columns["a"], [bad.refusal.line for bad in got.bad]) == ([1, 2], [2])
