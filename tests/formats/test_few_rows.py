"""A small batch, which goes a row at a time, gives what the columns would."""

import random
from contextlib import ExitStack
from unittest.mock import patch
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.formats import Messages, StreamCodec
from bridge.formats.avro import codec as codec_module
from bridge.streams import Type, check_rows, json_rows, key_fields, parse_definition, row_type
from bridge.streams.values import render, rows
from tests.strategies import FLAT, LONGS, or_null, tables

NANOS = [
    ({"type": kind}, st.just("2024-03-05T08:30:00.123456789")) for kind in ("timestamp-nanos", "local-timestamp-nanos")
]
PLAIN = [one for one in FLAT if one[0]["type"] in ("string", "bytes", "boolean", "int", "long", "double", "date")]
PLAIN += [one for one in FLAT if "time" in one[0]["type"]] + NANOS
TABLES = tables(st.sampled_from(PLAIN + [or_null(one) for one in PLAIN])) | tables()
ODD = (
    st.none()
    | LONGS
    | st.floats()
    | st.booleans()
    | st.sampled_from(["", "12", "NaN", "2024-02-30T00:00:00Z", "\ud800"])
)


def both_ways(work):
    with ExitStack() as patches:
        for module, limit in ((rows, "FEW_ROWS"), (render, "FEW_ROWS"), (codec_module, "MOST_ROWS")):
            patches.enter_context(patch.object(module, limit, -1))
        by_columns = work()
    return work(), by_columns


def codec_of(definition, key_id=None):
    schemas = {1: row_type(definition), 2: Type("record", fields=key_fields(definition))}
    return StreamCodec(definition, 1, key_id, schemas.get)


def exactly(definition, batch):
    """Equal only if the schema and every bit are, also where a value is NaN."""
    batch.validate(full=True)
    return batch.schema, codec_module.avro_records(definition, batch).to_pylist()


@settings(max_examples=150)
@given(TABLES, st.data())
def test_the_same_values_and_refusals(table, data):
    definition, given_rows = table
    if given_rows and data.draw(st.booleans()):
        row, name = data.draw(st.sampled_from(given_rows)), data.draw(st.sampled_from(["f0", "f1", "_delete"]))
        row[name] = data.draw(ODD)
        if data.draw(st.integers(0, 3)) == 0:
            del row[name]

    def check():
        checked = check_rows(definition, given_rows)
        return exactly(definition, checked.events.rows), checked.positions.tolist(), checked.refusals

    ours, theirs = both_ways(check)
    assert ours == theirs


@pytest.mark.parametrize(
    ("type_", "spoilt"),
    [
        ("long", pa.array([1, None])),
        ("string?", pa.array([b"a", b"\xff"]).view(pa.string())),
        ("timestamp?", pa.array([None, 2**62], pa.timestamp("us", "UTC"))),
        ("uuid", pa.array([str(UUID(int=1)), "no uuid"])),
    ],
)
def test_arrow_in_the_stored_schema_is_checked_like_any_other(type_, spoilt):
    definition = parse_definition({"name": "s", "fields": {"v": type_}})
    schema = definition.arrow_schema
    stored = pa.RecordBatch.from_arrays([spoilt], schema=schema)
    assert [one.row for one in check_rows(definition, stored).refusals] == [1]
    assert check_rows(definition, stored[:1]).events.rows.equals(stored[:1])


@settings(max_examples=150)
@given(TABLES, st.integers(0, 2**32))
def test_the_same_bytes_faults_and_json(table, seed):
    definition, given_rows = table
    events, codec, draw = check_rows(definition, given_rows).events, codec_of(definition), random.Random(seed)
    ours, theirs = both_ways(lambda: (codec.encode(events).values, json_rows(definition.fields, events.rows)))
    assert ours == theirs

    def decode(values):
        decoded = codec.decode(Messages([None] * len(values), values))
        return exactly(definition, decoded.events.rows), decoded.positions.tolist(), decoded.faults

    sound = ours[0]
    for victim in (b"", *sound):
        cut = draw.randint(0, len(victim))
        damaged = victim[:cut] + draw.randbytes(draw.choice([0, 1, 1, 2, 9])) + victim[cut + draw.randint(0, 3) :]
        ours, theirs = both_ways(lambda values=[*sound, damaged] if victim else sound: decode(values))
        assert ours == theirs


def test_a_time_or_int_out_of_range_is_a_fault_in_a_small_batch_too():
    for kind in ("int", "date", "time", "timestamp"):
        codec = codec_of(parse_definition({"name": "t", "fields": {"v": kind}}))
        decoded = codec.decode(Messages([None], [b"\0\0\0\0\1" + b"\xfe" * 9 + b"\1"]))
        assert decoded.faults == {0: f"a value is out of range for {kind}"}


def test_a_few_plain_rows_with_defaults_and_a_framed_key_take_no_column_step():
    fields = {"k": "long", "day": "date", "v": {"type": "double", "default": 1.5}, "note": "string?"}
    definition = parse_definition({"name": "t", "key": ["k", "day"], "fields": fields})
    codec, given_rows = codec_of(definition, key_id=2), [{"k": 1, "day": "1970-01-03"}]
    with patch.object(rows, "_Check"), patch.object(codec_module, "encode"), patch.object(codec_module, "decode"):
        messages = codec.encode(check_rows(definition, given_rows).events)
        decoded = codec.decode(messages).events.rows
    assert messages.keys == [b"\0\0\0\0\2\2\4"]
    assert decoded == pa.record_batch([[1], [2], [1.5], [None]], schema=definition.arrow_schema)
