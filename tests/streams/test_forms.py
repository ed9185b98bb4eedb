import dataclasses
import datetime as dt
import enum
import json
import random
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal

import fastavro.schema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.errors import MalformedDefinition
from bridge.kafka.registry.schema import Schema
from bridge.streams import avro_schema, native_form, read_definitions
from bridge.streams.evolution import obstacles
from bridge.streams.values.render import json_rows
from bridge.streams.values.rows import check_all
from tests.support import shared

WSO2 = """{
\t'name': 'org.acme.door-events', 'nickName': "it's // no comment",
\t'MetaData': [{'name': 'id', 'type': 'Int'}], // a comment
\t'correlationData': [{'name': 'id', 'type': 'string'}],
\t'payloadData': [{'name': 'open', 'type': 'BOOL'}]
}"""
AVSC = """/* a licence */
{"type": "record", "name": "Trip", "namespace": "acme", "doc": "see http://example.com", "fields": [
  {"name": "from", "type": {"type": "record", "name": "Place",
    "fields": [{"name":"lat", "type": ["float","null"]}]}},
  {"name": "to", "type": ["null", "acme.Place"], "default": null}, // named above
  {"name": "fare", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "default": "\\u0000"}
]}"""


def test_wso2_lists_are_flattened_with_their_prefixes():
    (door,) = read_definitions(WSO2, key=["meta_id"])
    assert (door.id, door.contract) == ("org.acme.door-events:1.0.0", "ticker")
    assert {field.name: str(field.type) for field in door.fields} == {
        "meta_id": "int",
        "correlation_id": "string?",
        "open": "boolean",
        "arbitraryDataMap": "map<string>",
    }
    assert len(read_definitions(f"[{WSO2}, {WSO2.replace('door', 'gate')}]")) == 2


def test_an_avro_schema_keeps_its_named_and_logical_types_and_gets_null_first():
    (trip,) = read_definitions(AVSC)
    start, end, fare = avro_schema(trip)["fields"]
    assert (trip.name, trip.description) == ("Trip", "see http://example.com")
    assert start["type"]["fields"] == [{"name": "lat", "type": ["null", "float"], "default": None}]
    assert (end["type"], fare["default"]) == (["null", "acme.Place"], "\0")


def test_a_list_of_named_avro_types_defines_the_records_that_no_other_uses():
    side = {"type": "enum", "name": "Side", "namespace": "acme", "symbols": ["buy"]}
    leg = {"type": "record", "name": "acme.Leg", "fields": [{"name": "side", "type": "Side"}]}
    order = {"type": "record", "name": "Order", "fields": [{"name": n, "type": "acme.Leg"} for n in ("near", "far")]}
    (orders,) = read_definitions(json.dumps([side, leg, order]))
    assert (orders.name, str(orders.field("far").type.fields[0].type)) == ("Order", "enum(buy)")


def test_every_public_avro_schema_is_accepted_and_keeps_its_layout():
    paths = sorted(shared("avsc").glob("*.avsc"))
    assert len(paths) == 6
    for path in paths:
        (definition,) = read_definitions(path.read_bytes())
        theirs = json.loads("".join(line for line in path.read_text().splitlines() if not line.startswith("//")))
        assert [field.name for field in definition.fields] == [field["name"] for field in theirs["fields"]]
        assert read_definitions(avro_schema(definition))[0].fields == definition.fields
        fastavro.schema.parse_schema(avro_schema(definition))


class Side(enum.Enum):
    BUY = "buy"


@dataclasses.dataclass
class Leg:
    price: Annotated[Decimal, pydantic.Field(max_digits=6, decimal_places=2)] | None
    tags: list[str] = dataclasses.field(default_factory=list)


class Order(pydantic.BaseModel):
    id: int
    at: dt.datetime = pydantic.Field(default_factory=dt.datetime.now)
    side: Side = Side.BUY
    venue: Literal["a", "b"] | None = None
    legs: dict[str, Leg]


def test_a_class_defines_a_stream_and_its_instances_are_rows():
    (orders,) = read_definitions(Order, name="orders", key=["id"], time="at")
    assert [field.name for field in orders.fields if field.required] == ["id", "at", "legs"]
    assert native_form(orders)["fields"]["legs"]["values"]["fields"]["price"] == {
        "type": "decimal(6,2)",
        "nullable": True,
    }
    order = Order(id=1, at=dt.datetime(2024, 1, 1), legs={"x": Leg(Decimal("1.5"))})
    assert json_rows(orders.fields, check_all(orders, [order]).events.rows) == [
        {
            "id": 1,
            "at": "2024-01-01T00:00:00.000000Z",
            "side": "buy",
            "venue": None,
            "legs": {"x": {"price": "1.50", "tags": []}},
        }
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (WSO2.replace("BOOL", "BOOLEAN"), "attribute 'open' has the type 'BOOLEAN'"),
        (WSO2.replace("'open'", "'meta_id'"), "used twice"),
        (AVSC.replace('"acme.Place"', '"Nowhere"'), "unknown type"),
        (AVSC.replace('"bytes"', '"Bytes"'), r"unknown type 'Bytes' \(did you mean 'bytes'"),
        ('{"type": "enum", "name": "E", "symbols": ["a"]}', "a stream needs a record"),
        (AVSC.replace('"acme.Place"', '"Trip"'), "contains itself"),
        (AVSC.replace("null}, //", "null //"), "line 6"),
        (dataclasses.make_dataclass("Odd", [("tags", set[str])]), "field 'tags'"),
        (int, "neither a dataclass"),
        ("just words", "expected a mapping"),
    ],
)
def test_a_faulty_form_is_refused_with_its_cause(source, message):
    with pytest.raises(MalformedDefinition, match=message):
        read_definitions(source)


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 99)
    | st.sampled_from(["", "record", "fixed", "enum", "null", "a.b", "long", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "name", "size", "items"]), inner, max_size=3)
    ),
    max_leaves=4,
)


def places(node):
    for step, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, step
        yield from places(child)


@settings(max_examples=600)
@given(st.sampled_from(["wso2", "avro", "avro list", "native"]), st.data())
def test_a_damaged_definition_is_accepted_whole_or_refused_but_never_crashes(form, data):
    document = json.loads(SAMPLES[form])
    node, step = data.draw(st.sampled_from(list(places(document))))
    node[step] = data.draw(JUNK)
    try:
        definition = read_definitions(json.dumps(document))[-1]
        avro_schema(definition)
    except MalformedDefinition:
        return
    assert read_definitions(json.dumps(native_form(definition))) == [definition]


def test_damaged_text_is_accepted_or_refused_but_never_crashes():
    draw, accepted = random.Random(5), 0
    yaml = (
        "name: s\nkey: [k]\nretention:\nfields:\n  k: string\n  d: {type: date, default: 2024-01-31}\n  m: map<long?>\n"
    )
    junk = [
        *"{}[]:,'\"\n\t #&*!|>%?<-\\\0\ud800\xa0",
        "",
        "/*",
        "//",
        "!!binary ",
        "!!int ",
        "!!set ",
        "<<: ",
        "99",
        "1e999",
    ]
    for _ in range(600):
        text = draw.choice([yaml, yaml, WSO2, AVSC])
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice(junk) + text[at + draw.randint(0, 2) :]
        with suppress(MalformedDefinition):
            accepted += bool(avro_schema(read_definitions(text)[0]))
    assert 0 < accepted < 600


def test_a_damaged_schema_is_registered_or_refused_but_never_crashes():
    draw, accepted = random.Random(5), 0
    junk = [
        None,
        True,
        -1,
        3,
        "",
        "long",
        "Order",
        "\ud800",
        [],
        {},
        ["null"],
        {"type": "fixed"},
        {"type": {"type": "int"}},
    ]
    for _ in range(600):
        document = json.loads(SAMPLES["avro"])
        node, step = draw.choice(list(places(document)))
        node[step] = draw.choice(junk)
        with suppress(MalformedDefinition):
            schema = Schema.parse(json.dumps(document), ['"int"'] * draw.randint(0, 1))
            accepted += 1
            assert Schema.parse(schema.text).identity == schema.identity
            assert obstacles(schema.type, schema.type, exact=False) == []
    assert 0 < accepted < 600


SAMPLES = {
    "wso2": json.dumps(
        {"name": "s", "version": "1.0.0", "metaData": [{"name": "a", "type": "INT"}], "payloadData": []}
    ),
    "avro": json.dumps(avro_schema(read_definitions(Order)[0])),
    "avro list": json.dumps([{"type": "fixed", "name": "a.b", "size": 2}, avro_schema(read_definitions(Order)[0])]),
    "native": json.dumps(native_form(read_definitions(Order, key=["id"], time="at")[0])),
}
