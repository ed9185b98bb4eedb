import csv
import io
import json
from contextlib import suppress
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.errors import BridgeError
from bridge.files.content import load
from bridge.files.text import records as records_module
from bridge.streams.values.render import json_rows
from bridge.streams.values.rows import check_rows
from tests.files.reading import read, stream

TEXTS = st.text(' ,;"\r\n\t|a1é\0\ufeff{', max_size=6) | st.sampled_from(["NA", "null", "007", "1,5"])
VALUES = {
    "string": TEXTS,
    "long": st.integers(-(2**63), 2**63 - 1),
    "double": st.floats() | st.just(1.234),
    "decimal(12,3)": st.decimals(-(10**8), 10**8, places=3),
    "boolean": st.booleans(),
    "bytes": st.binary(max_size=4) | st.just("null"),
    "date": st.dates(),
    "time": st.times(),
    "timestamp": st.datetimes(),
    "enum(NA, b)": st.sampled_from(["NA", "b"]),
    "list<string>": st.lists(TEXTS, max_size=2),
    "map<double>": st.dictionaries(TEXTS, st.floats(), max_size=2),
}
JSON = st.recursive(
    st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("xy ", min_size=1).map("z".__add__),
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(st.sampled_from(["1", "2"]), inner),
    max_leaves=6,
)


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.tuples(st.sampled_from(list(VALUES)), st.booleans()), min_size=1, max_size=4))
    definition = stream({f"f{at}": kind + "?" * nullable for at, (kind, nullable) in enumerate(kinds)})
    row = {
        f"f{at}": VALUES[kind] | st.none() if nullable else VALUES[kind] for at, (kind, nullable) in enumerate(kinds)
    }
    rows = draw(st.lists(st.fixed_dictionaries(row), min_size=1, max_size=5))
    return definition, json_rows(definition.fields, check_rows(definition, rows).events.rows)


def cell(value):
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return '"' + text.replace('"', '""') + '"' if value == "" or set(text) & set(',"\r\n') else text


@settings(max_examples=200)
@given(tables())
def test_printed_rows_read_back_unchanged(table):
    definition, rows = table
    lines = [",".join(rows[0]), *(",".join(map(cell, row.values())) for row in rows)]
    assert read("".join(f"{line}\n" for line in lines), definition).rows == rows
    assert read("\n".join(map(json.dumps, rows)), definition).rows == rows


@given(st.lists(JSON, min_size=1, max_size=4))
def test_json_fits_the_definition_inferred_from_it(values):
    got = read(json.dumps([{"x": value} for value in values]))
    assert (got.columns["x"], got.bad) == (values, [])


@given(
    st.lists(st.tuples(TEXTS, TEXTS), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 20),
    st.integers(0, 8),
)
def test_records_and_lines_are_those_of_the_csv_module(rows, line_end, piece, skip):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows([("a", "b"), *rows])
    reader = csv.reader(io.StringIO(text.getvalue(), newline=""))
    starts = [reader.line_num + 1 for _ in reader][:-1]
    with mock.patch.object(records_module.read_records, "__defaults__", (piece, False)):
        got = read(text.getvalue(), stream({"a": "string", "b": "string"}), skip=skip, encoding="utf-8")
    assert ([tuple(row.values()) for row in got.rows], got.lines) == (rows[skip:], starts[skip:])
    assert got.records == list(range(skip, len(rows)))


@settings(max_examples=200)
@given(st.text('a,"\r\n ', max_size=30), st.integers(1, 10), st.booleans())
def test_records_do_not_depend_on_where_pieces_are_cut(text, piece, padded):
    def records(size):
        found = records_module.read_records(load(text.encode()), records_module.Dialect(",", padded), 0, 1, size)
        return [one for some in found for one in zip(some.texts.to_pylist(), some.lines, some.misquoted, strict=True)]

    assert records(piece) == records(100)
    assert b"".join(record[0] for record in records(piece)) == text.encode()


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'a1,,;"\n\n\r {}[]:.-/\xff\0', "a,b\n", '{"a":', "NA", "13/01/2024"]), max_size=25))
def test_any_text_gives_rows_or_a_clear_refusal(parts):
    with suppress(BridgeError):
        got = read("".join(parts).encode("latin-1"))
        numbers = got.records + [bad.refusal.row for bad in got.bad]
        assert len(set(numbers)) == len(numbers)
        assert all(number < got.chunks[-1].end for number in numbers)
