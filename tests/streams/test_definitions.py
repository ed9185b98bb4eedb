import json

import avro.schema
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.documents import dump_document
from bridge.errors import MalformedDefinition
from bridge.streams import avro_schema, native_form, parse_definition
from bridge.streams.evolution import obstacles
from bridge.streams.forms.from_avro import type_of_avro
from bridge.streams.names import from_avro_name, to_avro_name, to_topic_name
from bridge.streams.values.render import json_rows
from bridge.streams.values.rows import check_rows
from bridge.streams.versions import row_type
from tests.strategies import tables

QUOTES = """
name: quotes
key: [symbol]
time: at
fields:
  symbol: string
  at: timestamp
  price: decimal(12,4)
  size: long
  note: {type: string, nullable: true, default: none given}
"""


def test_a_definition_maps_to_avro_and_arrow():
    quotes = parse_definition(QUOTES)
    assert (quotes.id, quotes.contract) == ("quotes:1.0.0", "history")
    assert avro_schema(quotes)["fields"] == [
        {"name": "symbol", "type": "string"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 4}},
        {"name": "size", "type": "long"},
        {"name": "note", "type": ["null", "string"], "default": "none given"},
    ]
    assert quotes.arrow_schema.types == [
        pa.string(),
        pa.timestamp("us", "UTC"),
        pa.decimal128(12, 4),
        pa.int64(),
        pa.string(),
    ]


@pytest.mark.parametrize(
    ("options", "contract"),
    [({}, "stream"), ({"time": "t"}, "stream"), ({"key": "k"}, "ticker"), ({"key": "k", "time": "t"}, "history")],
)
def test_the_contract_follows_from_key_and_time(options, contract):
    assert parse_definition({"name": "s", "fields": {"k": "string", "t": "date"}, **options}).contract == contract


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_however_it_was_saved(encoding):
    form = {"name": "s", "fields": {"😀": "long"}}
    assert parse_definition(json.dumps(form, indent="\t").encode(encoding)) == parse_definition(form)


def test_yaml_leaves_words_as_words():
    definition = parse_definition("name: s\nfields:\n  no: {type: enum, symbols: [NO, on, yes], default: NO}")
    assert (definition.fields[0].name, definition.fields[0].type.symbols) == ("no", ("NO", "on", "yes"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{name: s, fields: {p: 'decimal(2,5)'}}", "field 'p': scale 5 does not fit precision 2"),  # A6
        ("{name: s, fields: {p: decimal(12,4)}}", "no type"),
        ("{name: s, fields: {p: decimal}}", r"write decimal\(precision,scale\)"),
        ("{name: s, fields: {p: strng}}", "did you mean 'string'"),
        ("{name: s, fields: {p: bool}}", "did you mean 'boolean'"),
        ("{name: s, keys: p, fields: {p: long}}", "did you mean 'key'"),
        ("{name: s, fields: {p: {type: long, nulable: true}}}", "did you mean 'nullable'"),
        ("{name: s, key: prise, fields: {price: long}}", "did you mean 'price'"),
        ("{name: s, key: p, fields: {p: 'long?'}}", "cannot be nullable"),
        ("{name: s, key: p, fields: {p: double}}", "cannot be a double"),
        ("{name: s, time: p, fields: {p: string}}", "must be a timestamp"),
        ("{name: s, contract: history, key: p, fields: {p: long}}", "needs a key and a time"),
        ("{name: s, fields: {p: {type: long, default: 1.5}}}", "its default is refused"),
        ("{name: s, fields: {p: {type: long, default: null}}}", "null is not allowed"),
        ("{name: s, fields: {p: long, p: int}}", "duplicate key"),
        ("{name: s, fields: {p: long, q: {type: long, aliases: p}}}", "used twice"),
        ("{name: s, fields: {_delete: long}}", "reserved"),
        ("{name: s, fields: {}}", "no fields"),
        ("{name: s, fields: {p: list}}", "needs `items`"),
        ("{name: s, fields: {p: {type: long, items: int}}}", "does not apply"),
        ("{name: 'a:b', fields: {p: long}}", "without `:`"),
        ("{name: s, version: 1.0, fields: {p: long}}", "three numbers"),
        ("{name: s, zone: Mars/Olympus, fields: {p: long}}", "IANA"),
        ("{name: s, topic: 'a b', fields: {p: long}}", "topic 'a b'"),
        ("{name: s, fields: {p: '" + "list<" * 30 + "int" + ">" * 30 + "'}}", "levels deep"),
        (
            "a: &a [x, x, x, x, x, x, x, x]\n"
            + "".join(f"{n}: &{n} [{f'*{m}, ' * 9}]\n" for m, n in zip("abcdefgh", "bcdefghi", strict=True)),
            "entries",
        ),
        ("{name: s, fields: {p: {type: 'decimal(30,20)', default: 0.12345678901234567890}}}", "as a string"),
        ('{"name": "s", "fields": {"p": "long", "p": "int"}}', "duplicate key"),
        ("name: größe".encode("cp1252"), "save it as UTF-8"),
        ("[1, 2]", "expected a mapping"),
        ("name: [", "line 1"),
        ("name: s\n---\nname: t", "line 2: `---` starts a second document"),
        ("name: s\nfields:\n\tp: long", "line 3 is indented with a tab"),
        ("name:\xa0s\nfields:\n  p: long", "line 1 has a no-break space"),
    ],
)
def test_a_malformed_definition_is_refused_with_its_cause(text, message):
    with pytest.raises(MalformedDefinition, match=message):
        parse_definition(text)


@pytest.mark.parametrize("spelt", [": *hunter2", ": !hunter2", ": !!hunter2 x", ": !a!hunter2", ":hunter2", "=hunter2"])
def test_a_mistyped_value_is_not_repeated_since_it_may_be_a_secret(spelt):
    with pytest.raises(MalformedDefinition, match=r"in quotes|a colon and a space") as refusal:
        parse_definition(f"{{name: s, fields: {{p: long}}, description{spelt} }}")
    assert "hunter2" not in str(refusal.value)


def test_a8_forbidden_names_are_mapped_and_apache_avro_parses_the_result():
    names = ["bid-price", "bid_price", "bid_x002D_price", "Exchange rate", "2nd", "größe", "😀"]
    fields = dict.fromkeys(names, "long") | {
        "string": "enum(a b, 1)",
        "in ner": {"type": "record", "fields": {"a.b": "int"}},
    }
    definition = parse_definition({"name": "app-events", "fields": fields})
    parsed = avro.schema.parse(json.dumps(avro_schema(definition)), validate_names=True)
    assert [from_avro_name(field.name) for field in parsed.fields] == list(fields)
    assert (to_topic_name("app-events"), to_topic_name("app events")) == ("app-events", "app_x0020_events")


@given(st.text("_x02D-é😀a", min_size=1) | st.text(min_size=1).filter(str.isprintable))
def test_the_mapping_of_names_is_reversible(name):
    assert to_avro_name(name).isidentifier()
    assert from_avro_name(to_avro_name(name)) == name


@settings(max_examples=60)
@given(tables())
def test_a_definition_with_defaults_survives_yaml_and_avro(table):
    plain, rows = table
    form = native_form(plain)
    for row in json_rows(plain.fields, check_rows(plain, rows[:1]).events.rows):
        spelt_out = {name: {"type": one} if isinstance(one, str) else one for name, one in form["fields"].items()}
        form["fields"] = {name: {**one, "default": row[name]} for name, one in spelt_out.items()}
    definition = parse_definition(form)
    assert parse_definition(dump_document(native_form(definition))) == definition
    read_back = type_of_avro(json.loads(json.dumps(avro_schema(definition))))
    assert obstacles(row_type(definition), read_back) == obstacles(read_back, row_type(definition)) == []
    if "union" not in str(form):  # Avro's JSON does not say which branch a default belongs to
        assert [field.default for field in read_back.fields] == [field.default for field in definition.fields]
