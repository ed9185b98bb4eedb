import io
import json
import random

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.formats.avro.buffers import joined
from bridge.formats.avro.decoding import decode
from bridge.formats.avro.encoding import encode
from bridge.streams import avro_schema, parse_definition
from bridge.streams.forms.from_avro import type_of_avro
from bridge.streams.values.columns import is_valid
from bridge.streams.values.render import python_values
from bridge.streams.values.rows import check_rows
from tests.strategies import FLAT, or_null, tables


def reference(schema, row):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, row)
    return out.getvalue()


def assert_matches_fastavro(definition, rows):
    schema = avro_schema(definition)
    expected = [reference(schema, row) for row in rows]
    checked = check_rows(definition, rows)
    assert checked.refusals == []
    batch = checked.events.rows
    assert encode(definition.fields, batch.columns).to_pylist() == expected
    assert encode(definition.fields, batch.slice(1).columns).to_pylist() == expected[1:]
    writer = type_of_avro(schema)
    records, faults = decode(writer, pa.array([b"sliced off", *expected], pa.binary())[1:])
    records.validate(full=True)
    assert faults == {}
    assert records.equals(batch.to_struct_array().cast(records.type)) if rows else len(records) == 0
    assert python_values(records, writer) == rows


@pytest.mark.parametrize("typed", FLAT + [or_null(one) for one in FLAT], ids=lambda typed: str(list(typed[0].values())))
@settings(max_examples=20)
@given(st.data())
def test_each_flat_type_matches_fastavro_byte_for_byte(typed, data):
    assert_matches_fastavro(*data.draw(tables(st.just(typed))))


@settings(max_examples=300)
@given(tables())
def test_mixed_and_nested_rows_match_fastavro_byte_for_byte(table):
    assert_matches_fastavro(*table)


@settings(max_examples=130)
@given(tables(), st.integers(0, 2**32))
def test_a_damaged_message_is_set_aside_or_read_as_fastavro_reads_it(table, seed):
    definition, rows = table
    writer = type_of_avro(avro_schema(definition))
    # fastavro makes a timedelta of a duration, which overflows, so it reads those as plain bytes here.
    schema = json.loads(json.dumps(avro_schema(definition)).replace(', "logicalType": "duration"', ""))
    sound = [reference(schema, row) for row in rows]
    draw = random.Random(seed)
    for _ in range(4):
        place = draw.randint(0, len(sound))
        victim = draw.choice(sound) if sound else b""
        cut = draw.randint(0, len(victim))
        damaged = victim[:cut] + draw.randbytes(draw.choice([0, 1, 1, 2, 11])) + victim[cut + draw.randint(0, 3) :]

        records, faults = decode(writer, pa.array([*sound[:place], damaged, *sound[place:]], pa.binary()))

        records.validate(full=True)
        read = python_values(records, writer)
        assert set(faults) <= {place}
        if not faults:
            stream = io.BytesIO(damaged)
            theirs = fastavro.schemaless_reader(stream, schema)
            assert stream.read() == b""
            assert reference(schema, read.pop(place)) == reference(schema, theirs)
        assert read == rows


@settings(max_examples=60)
@given(tables())
def test_every_truncation_and_every_extra_byte_is_found(table):
    definition, rows = table
    schema = avro_schema(definition)
    for whole in [reference(schema, row) for row in rows[:1]]:
        messages = [whole[:cut] for cut in range(len(whole))] + [whole + b"\0", whole]
        records, faults = decode(type_of_avro(schema), pa.array(messages, pa.binary()))
        assert sorted(faults) == list(range(len(whole) + 1))
        assert len(records) == 1


@pytest.mark.parametrize(
    ("type_", "message", "reason"),
    [
        ("string", b"\x04\xff\xfe", "text is not UTF-8"),
        ("string", b"\x01", "a length is negative"),
        ("string", b"\x10abc", "the message ends too early"),
        ("string", b"\xfe" + b"\xff" * 8 + b"\x01", "the message ends too early"),
        ("long", b"\xff" * 9 + b"\x02", "a number has more than 64 bits"),
        ("long", b"\x02\x02", "bytes are left over after the last field"),
        ("int", b"\x80\x80\x80\x80\x80\x40", "a value is out of range for int"),
        ("boolean", b"\x02", "a boolean is neither 0 nor 1"),
        ("long?", b"\x01\x02", "a union has no such branch"),
        ("enum(a, b)", b"\x01", "an enum has no such symbol"),
        ("uuid", b"\x04ab", "a uuid is malformed"),
        ("decimal(2,0)", b"\x02\x64", "a value does not fit decimal(2,0)"),
        ("decimal(38,0)", b"\x22\x01" + bytes(16), "a value does not fit decimal(38,0)"),
        ("time", b"\x01", "a value is out of range for time"),
        ("list<long>", b"\xfe\xff\xff\xff\xff\xff\x7f", "the message ends too early"),
        ("map<long>", b"\x02\x02\xff\x02\x00", "text is not UTF-8"),
    ],
)
def test_a_mis_encoded_message_is_named(type_, message, reason):
    writer = type_of_avro(avro_schema(parse_definition({"name": "t", "fields": {"f": type_}})))
    records, faults = decode(writer, pa.array([message]))
    assert (len(records), faults) == (0, {0: reason})


@settings(max_examples=40)
@given(tables(), st.integers(0, 2**32))
def test_lists_that_are_read_in_step_give_what_they_give_one_by_one(table, seed):
    definition, rows = table
    schema, draw = avro_schema(definition), random.Random(seed)
    messages = [reference(schema, row) for row in draw.choices(rows, k=120 * bool(rows))]
    for at in range(0, len(messages), 10):
        cut = draw.randint(0, len(messages[at]))
        messages[at] = messages[at][:cut] + draw.randbytes(draw.randint(0, 2)) + messages[at][cut + 1 :]
    writer = type_of_avro(schema)
    records, faults = decode(writer, pa.array(messages, pa.binary()))
    alone = [decode(writer, pa.array(messages[at : at + 10], pa.binary())) for at in range(0, len(messages), 10)]
    assert set(faults) == {10 * part + at for part, (_, found) in enumerate(alone) for at in found}
    assert repr(python_values(records, writer)) == repr(
        [row for some, _ in alone for row in python_values(some, writer)]
    )


def test_lists_of_several_blocks_or_many_items_are_read_among_plain_ones():
    definition = parse_definition({"name": "t", "fields": {"f": "list<long>", "after": "long"}})
    schema, rows = avro_schema(definition), [{"f": list(range(at % 4)), "after": at} for at in range(200)]
    rows[7]["f"] = list(range(1000))
    messages = [reference(schema, row) for row in rows]
    messages[2], messages[3] = b"\x02\x00\x02\x02\x00\x04", b"\x05\x06\x00\x02\x04\x00\x06"
    records, faults = decode(type_of_avro(schema), pa.array(messages))
    assert (records.to_pylist(), faults) == (rows, {})


@pytest.mark.parametrize("bits", range(64))
def test_numbers_of_every_length_are_written_alone_and_beside_short_ones(bits):
    definition = parse_definition({"name": "t", "fields": {"f": "long", "g": "long?"}})
    edges = [2**bits - 1, -(2**bits)]
    for numbers in (edges, [*edges, 0, 1 << bits // 2]):
        assert_matches_fastavro(definition, [{"f": one, "g": one or None} for one in numbers])


def test_other_writers_spellings_are_read():
    schema = {
        "type": "record",
        "name": "t",
        "fields": [
            {"name": "null_last", "type": ["float", "null"], "default": None},
            {"name": "blocks", "type": {"type": "array", "items": ["long", "null"]}},
            {"name": "id", "type": {"type": "fixed", "name": "id", "size": 16, "logicalType": "uuid"}},
        ],
    }
    two_blocks_one_with_its_size = b"\x02\x00\x02" + b"\x03\x06\x02\x00\x06" + b"\x00"
    writer = type_of_avro(schema)
    records, faults = decode(writer, pa.array([b"\x02" + two_blocks_one_with_its_size + bytes(range(16))]))
    assert faults == {}
    assert is_valid(records, writer)
    assert python_values(records, writer) == [
        {"null_last": None, "blocks": [1, None, 3], "id": "00010203-0405-0607-0809-0a0b0c0d0e0f"}
    ]
    assert encode(writer.fields, records.flatten()).to_pylist() == [
        b"\x02" + b"\x06\x00\x02\x02\x00\x06\x00" + bytes(range(16))
    ]


@pytest.mark.parametrize("length", [0, 1, 7, 8, 30, 31, 32, 33, 63, 64])
@pytest.mark.parametrize("odd_one", [None, "", "é"])
def test_text_of_one_length_is_written_and_read_alone_and_beside_another(length, odd_one):
    fields = {"a": "string", "n": "long", "b": "string?", "x": "double", "c": "bytes"}
    texts = [chr(97 + at) * length for at in range(11)]
    rows = [{"a": text, "n": 1 << 5 * at, "b": text, "x": at / 3, "c": text.encode()} for at, text in enumerate(texts)]
    rows[9] |= {"b": odd_one} if odd_one is None else {"a": odd_one, "b": odd_one}
    definition = parse_definition({"name": "t", "fields": fields})
    assert_matches_fastavro(definition, rows)
    assert encode(definition.fields, check_rows(definition, rows).events.rows[9:].columns, b"frame").to_pylist() == [
        b"frame" + reference(avro_schema(definition), row) for row in rows[9:]
    ]


def test_what_lies_under_a_null_is_not_written():
    definition = parse_definition({"name": "t", "fields": {"s": "string?", "n": "long?", "x": "float?"}})
    whole = [pa.array(["a", "hidden", "c"]), pa.array([1, -(2**63), 3]), pa.array([0.5, 7, 1.5], pa.float32())]
    columns = [pa.Array.from_buffers(one.type, 3, [pa.py_buffer(b"\x05"), *one.buffers()[1:]]) for one in whole]
    rows = [{"s": "a", "n": 1, "x": 0.5}, dict.fromkeys("snx"), {"s": "c", "n": 3, "x": 1.5}]
    assert encode(definition.fields, columns).to_pylist() == [reference(avro_schema(definition), row) for row in rows]


def test_a_cut_message_among_equally_long_texts_takes_nothing_from_the_next():
    writer = type_of_avro(avro_schema(parse_definition({"name": "t", "fields": {"f": "string"}})))
    records, faults = decode(writer, pa.array([b"\x06abc", b"\x06d", b"\x06ghi", b"\x06\xffk"]))
    assert records.to_pylist() == [{"f": "abc"}, {"f": "ghi"}]
    assert faults == dict.fromkeys((1, 3), "the message ends too early")


@pytest.mark.parametrize("seed", range(4))
def test_many_large_messages_that_are_mostly_alike_are_read_as_in_small_batches(seed):
    draw = random.Random(seed)
    usual = {"long": 2**19, "int": 300, "long?": 2**40, "double?": 0.5, "int?": 1, "string": "x" * 9, "string?": "y"}
    kinds = draw.choices(list(usual), k=60)
    definition = parse_definition({"name": "s", "fields": {f"f{at}": kind for at, kind in enumerate(kinds)}})

    def value(kind, rarity):
        if draw.random() > rarity:
            return usual[kind]
        if "?" in kind and draw.random() < 0.5:
            return None
        bits = draw.randrange(32 if "int" in kind else 64)
        return "é" * bits if "string" in kind else 1.5 if "double" in kind else draw.randrange(-(2**bits), 2**bits)

    rows = [{f"f{at}": value(kind, rarity) for at, kind in enumerate(kinds)} for rarity in [0.5] + [0.03] * 4500]
    messages = encode(definition.fields, check_rows(definition, rows).events.rows.columns).to_pylist()
    damaged = {*draw.sample(range(1, len(rows)), 40), len(rows) - 1}
    for at in damaged:
        messages[at] = messages[at][: draw.randrange(1, len(messages[at]))] + draw.randbytes(draw.choice([0, 0, 9]))
    writer = type_of_avro(avro_schema(definition))
    records, faults = decode(writer, joined(messages))
    parts = {at: decode(writer, pa.array(messages[at : at + 900])) for at in range(0, len(rows), 900)}
    assert records.equals(pa.concat_arrays([some for some, _ in parts.values()]))
    assert set(faults) == {first + at for first, (_, some) in parts.items() for at in some} <= damaged
    read = dict(zip(sorted(set(range(len(rows))) - set(faults)), python_values(records, writer), strict=True))
    assert all(read[at] == row for at, row in enumerate(rows) if at not in damaged)
