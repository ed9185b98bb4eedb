"""Definitions, events and schemas as other systems write them."""

import dataclasses
import io
import json

import fastavro
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from bridge.files import DataFile
from bridge.streams import avro_schema
from bridge.streams.values.render import json_rows
from tests.cli.in_process import command
from tests.support import eventually, shared


def test_every_public_definition_is_accepted_and_the_conflicting_twin_is_refused(start_bridge, fragile_broker):
    bridge = start_bridge(address=fragile_broker.address)
    paths = [*shared("wso2").glob("*.json"), *shared("wso2/lenient").iterdir(), *shared("avsc").iterdir()]
    answers = {path.name: bridge.http.post("/v1/streams", content=path.read_bytes()) for path in sorted(paths)}
    assert {name: answer.text for name, answer in answers.items() if not answer.is_success} == {}
    assert len({answer.json()["id"] for answer in answers.values()}) == len(paths) == 23
    refused = command("define", *shared("wso2/conflict").iterdir(), "--url", bridge.url)
    assert refused.returncode == 1
    assert "exists with a different definition: field " in refused.stderr


def test_wso2_events_are_taken_on_the_events_route(bridge, name):
    form = {"name": name, "metaData": [{"name": "ip", "type": "STRING"}], "payloadData": [{"name": "n", "type": "INT"}]}
    assert bridge.http.post("/v1/streams", json=[form]).json()[0]["id"] == f"{name}:1.0.0"
    events = [
        {"metaData": {"ip": "a"}, "payloadData": {"n": "5"}, "arbitraryDataMap": {"x": "y"}},
        {"payloadData": {"n": 6}},
    ]
    bridge.post(name, [{"event": event} for event in events])
    assert bridge.rows(name) == [
        {"meta_ip": "a", "n": 5, "arbitraryDataMap": {"x": "y"}},
        {"meta_ip": None, "n": 6, "arbitraryDataMap": {}},
    ]
    assert bridge.post(name, {"event": {"payloadData": {"n": 1, "m": 2}}}).json()["rejected"][0]["field"] == "m"


def test_a_csv_body_takes_its_options_from_its_content_type(bridge, name):
    def post(parameters):
        body, headers = "k;day\nŁódź;01/02/2024\n".encode("cp1250"), {"content-type": f"text/csv; {parameters}"}
        return bridge.http.post(f"/v1/streams/{name}/events", content=body, headers=headers)

    bridge.define(name, fields={"k": "string", "day": "date"})
    assert 'Content-Type: text/csv; date-order="' in post("charset=windows-1250").json()["detail"]
    assert post("charset=nonsense").status_code == 422
    post('charset=windows-1250; header=present; delimiter=";"; Date-Order=dmy')
    assert bridge.rows(name) == [{"k": "Łódź", "day": "2024-02-01"}]


def test_a_definition_is_printed_back_as_avsc_that_defines_the_same_fields(bridge, name):
    original = bridge.define(name, fields={"bid-price": "decimal(9,2)?", "k": "string"})
    printed = command("show", name, "--as", "avsc", "--url", bridge.url).stdout
    command("define", "-", "--stream", f"{name}-copy", "--key", "k", "--url", bridge.url, input=printed)
    copy = bridge.client.stream(f"{name}-copy")
    assert (copy.fields, copy.key) == (original.fields, ("k",))


def test_the_client_defines_from_a_dataclass_and_publishes_its_instances(bridge, name):
    room = dataclasses.make_dataclass("Room", [("room", str), ("celsius", float)])
    assert bridge.client.define(room, name=name, key="room").contract == "ticker"
    bridge.client.publish(name, room("attic", 19.5))
    assert bridge.rows(name) == [{"room": "attic", "celsius": 19.5}]


def test_schema_ids_in_headers_are_read(bridge, kafka, name):
    definition = bridge.define(name, key="n", fields={"n": "long", "v": "long"})
    registry = SchemaRegistryClient({"url": f"{bridge.url}/registry"})

    def in_header_form(schema, field, value):
        context = SerializationContext(name, field, headers=[])
        bare = AvroSerializer(registry, schema, conf={"schema.id.serializer": header_schema_id_serializer})(
            value, context
        )
        return {field.value: bare, "headers": context.headers}

    values = [
        in_header_form(json.dumps(avro_schema(definition)), MessageField.VALUE, {"n": n, "v": 7}) for n in (1, 2, 3)
    ]
    delete = in_header_form(registry.get_latest_version(f"{name}-key").schema, MessageField.KEY, {"n": 1})
    values[2]["headers"] = [("__value_schema_id", b"\x01" + bytes(16))]
    assert values[0]["value"] == b"\x02\x0e"
    kafka.write(name, *({"key": b"any", **one} for one in values), {**delete, "value": None})
    assert bridge.rows(name) == [{"n": 2, "v": 7}]
    assert [letter["reason"] for letter in bridge.letters(name)] == [
        "the schema GUID in its header is not in the registry"
    ]


def test_a1_a3_a4_interleaved_versions_and_defaults_give_the_same_values_and_types(bridge, name):
    bridge.define(name, fields={"a": "long", "b": "long"})
    bridge.post(name, {"a": 1, "b": 2})
    added = {"raw": ("bytes", "/w=="), "price": ("decimal(9,2)", 0), "at": ("timestamp", "2024-01-01T00:00:00Z")}
    fields = {
        "b": "long",
        "a": "long",
        **{one: {"type": type_, "default": default} for one, (type_, default) in added.items()},
    }
    bridge.define(name, version="1.1.0", fields=fields)
    for version in ("1.1.0", "1.0.0", "1.1.0"):
        bridge.post(f"{name}:{version}", {"a": 1, "b": 2})
    expected = {"b": 2, "a": 1, "raw": "/w==", "price": "0.00", "at": "2024-01-01T00:00:00.000000Z"}
    assert bridge.rows(name) == [expected] * 4
    assert {tuple(type(value).__name__ for value in row.values()) for row in bridge.client.examine(name)} == {
        ("int", "int", "bytes", "Decimal", "datetime")
    }


@pytest.mark.parametrize(("branches", "value"), [(["float", "double"], 0.1), (["double", "long"], 9007199254740993)])
def test_a2_a_value_takes_the_branch_that_holds_it_exactly(bridge, name, branches, value):
    bridge.http.post("/v1/streams", json={"type": "record", "name": name, "fields": [{"name": "u", "type": branches}]})
    bridge.post(name, {"u": value})
    assert bridge.client.examine(name).to_dicts() == [{"u": value}]


def test_a7_a_union_with_null_last_is_read_and_ours_has_null_first(bridge, kafka, name):
    schema = {"type": "record", "name": name, "fields": [{"name": "v", "type": ["float", "null"], "default": None}]}
    ours = avro_schema(bridge.client.define(schema))
    assert ours["fields"][0]["type"] == ["null", "float"]
    theirs = bridge.http.post(f"/registry/subjects/{name}-value/versions", json={"schema": json.dumps(schema)})
    frame = b"\0" + theirs.json()["id"].to_bytes(4)
    kafka.write(name, {"value": frame + b"\x00\x00\x00\xc0\x3f"}, {"value": frame + b"\x02"})
    assert bridge.rows(name) == [{"v": 1.5}, {"v": None}]


def test_an_outside_registry_gives_the_ids_and_its_outage_makes_no_dead_letters(start_bridge, kafka, name):
    outside = start_bridge({"namespace": f"{name}-outside"})
    registry = SchemaRegistryClient({"url": f"{outside.url}/registry"})
    registry.register_schema("taken", Schema('"string"'))
    config = {
        "registry": {"url": f"{outside.url}/registry", "max.retries": 0},
        "timeouts": {"query": "500ms", "stale": "3s"},
    }
    bridge = start_bridge(config)
    bridge.define(name, key="n", fields={"n": "long", "v": "long?"})
    bridge.post(name, {"n": 1, "v": 1})
    (message,), read = kafka.read(name), AvroDeserializer(registry)
    assert read(message.value(), SerializationContext(name, MessageField.VALUE)) == {"n": 1, "v": 1}
    assert read(message.key(), SerializationContext(name, MessageField.KEY)) == {"n": 1}
    assert bridge.http.get("/registry/subjects").status_code == 404

    theirs = json.dumps({"type": "record", "name": "Theirs", "fields": [{"name": "n", "type": "long"}]})
    value = AvroSerializer(registry, theirs)({"n": 2}, SerializationContext(name, MessageField.VALUE))
    outside.stop()
    kafka.write(name, {"key": b"any", "value": value})
    assert bridge.http.get(f"/v1/streams/{name}/rows?write_token=latest").status_code == 503
    eventually(lambda: "the schema registry could not" in bridge.http.get("/readyz").text)
    start_bridge({"namespace": f"{name}-outside"}, port=outside.port)
    eventually(lambda: bridge.http.get(f"/v1/streams/{name}/rows?write_token=latest").is_success)
    assert (bridge.rows(name), bridge.letters(name)) == ([{"n": 1, "v": 1}, {"n": 2, "v": None}], [])

    without = start_bridge(wait=False)
    assert "defined with another schema registry" in str(eventually(lambda: without.bridge.fatal))


@pytest.mark.parametrize(
    ("level", "accepted"),
    [
        ("NONE", {"adds", "drops", "forgets", "revives"}),
        ("BACKWARD", {"drops", "forgets", "revives"}),
        ("FORWARD", {"adds", "forgets", "revives"}),
        ("FULL", {"forgets", "revives"}),
        ("BACKWARD_TRANSITIVE", {"drops", "forgets"}),
        ("FORWARD_TRANSITIVE", {"adds"}),
        ("FULL_TRANSITIVE", set()),
    ],
)
def test_each_compatibility_level(bridge, name, level, accepted):
    def schema(*fields):
        spelt = [{"name": one[0], "type": one[1]} | ({"default": one[2]} if one[2:] else {}) for one in fields]
        return {"schema": json.dumps({"type": "record", "name": "R", "fields": spelt})}

    a, b = ("a", "int"), ("b", "int", 0)
    bridge.http.put(f"/registry/config/{name}", json={"compatibility": "NONE"})
    for version in (schema(a, ("b", "int"), ("c", "int", 0)), schema(a, b)):
        bridge.http.post(f"/registry/subjects/{name}/versions", json=version)
    bridge.http.put(f"/registry/config/{name}", json={"compatibility": level})
    changes = {
        "adds": schema(a, b, ("d", "int")),
        "drops": schema(b),
        "forgets": schema(a),
        "revives": schema(a, b, ("c", "string", "")),
    }
    answers = {
        one: bridge.http.post(f"/registry/compatibility/subjects/{name}/versions", json=changes[one]).json()
        for one in changes
    }
    assert {one for one, answer in answers.items() if answer["is_compatible"]} == accepted
    assert all("field '" in message for answer in answers.values() for message in answer["messages"])


@pytest.mark.parametrize("kind", ["compressed", "dictionary", "nulls"])
def test_a_small_arrow_body_that_stands_for_a_huge_one_is_refused(bridge, name, kind):
    bridge.define(name, fields={"text": "string?"})

    def post(rows):
        once = pa.array(["x" * 10_000])
        column = {
            "compressed": lambda: pa.chunked_array([pa.repeat(once[0], 100)] * (rows // 100)),
            "dictionary": lambda: pa.DictionaryArray.from_arrays(pa.array([0] * rows), once),
            "nulls": lambda: pa.Array.from_buffers(pa.null(), rows * (10_000 if rows > 100 else 1), [None]),
        }[kind]()
        table, body = pa.table({"text": column}), pa.BufferOutputStream()
        with pa.ipc.new_stream(body, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write(table)
        assert body.tell() < 1 << 20
        headers = {"content-type": "application/vnd.apache.arrow.stream"}
        return bridge.http.post(f"/v1/streams/{name}/events", content=body.getvalue().to_pybytes(), headers=headers)

    assert (post(100).json()["accepted"], post(30_000).status_code) == (100, 413)


def test_publish_says_how_many_rows_replaced_an_earlier_one(bridge, name):
    loaded = command(
        "publish", "-", "--stream", name, "--key", "k", "--url", bridge.url, input="k,v\n-1,1\n-2,2\n-1,3\n-1,4\n"
    )
    assert "2 rows replaced an earlier row" in loaded.stderr
    assert bridge.rows(name) == [{"k": -2, "v": 2}, {"k": -1, "v": 4}]


def test_every_public_avro_file_is_published_and_read_back_unchanged(bridge, kafka, name):
    """tests/files holds what is read from these files to fastavro's values."""
    paths = sorted(shared("").rglob("*.avro"))
    assert len(paths) == 18
    for at, path in enumerate(paths):
        assert command("publish", path, "--stream", f"{name}-{at}", "--url", bridge.url).returncode == 0
        definition = bridge.client.stream(f"{name}-{at}")
        (chunk,) = DataFile(path).chunks(definition)
        assert bridge.rows(definition.name) == json_rows(definition.fields, chunk.events.rows), path.name
        assert len(chunk.events) == len(list(fastavro.reader(io.BytesIO(path.read_bytes()))))


@pytest.mark.parametrize("route", ["events", "files"])
def test_a_body_must_be_in_the_charset_that_it_declares(bridge, name, route):
    def post(town, encoding, charset):
        body, headers = f"k\n{town}\n".encode(encoding), {"content-type": f"text/csv; charset={charset}"}
        return bridge.http.post(f"/v1/streams/{name}/{route}", content=body, headers=headers)

    bridge.define(name, fields={"k": "string"})
    for encoding, charset in (("cp1250", "utf-8"), ("cp1250", "us-ascii"), ("utf-8", "cp1250")):
        refused = post("Plzeň", encoding, charset)
        assert (refused.status_code, "charset=" in refused.json()["detail"]) == (422, True)
    post("Třebíč", "cp1250", "cp1250")
    post("Łomża", "utf-8", "iso-8859-1")
    assert bridge.rows(name) == [{"k": "Třebíč"}, {"k": "Łomża"}]


def test_types_and_patterns_are_taken_by_the_command_and_both_routes(bridge, name):
    def post(route, row, parameters="header=present", **query):
        headers = {"content-type": f"text/csv; {parameters}"}
        body = f"zip,a,b\n{row}\n"
        return bridge.http.post(f"/v1/streams/{name}/{route}", content=body, headers=headers, params=query)

    flags = ["--type", "zip=string", "--time-format", "a=excel", "--time-format", "b=%Y%j"]
    command("publish", "-", "--stream", name, "--url", bridge.url, *flags, input="zip,a,b\n1,45365,2024032\n")
    post("files", "2,45365,2024032", type="zip=string", time_format=["a=excel", "b=%Y%j"])
    post("events", "3,45365,2024032", 'type="zip=string"; time-format="a=excel"; time-format="b=%Y%j"')
    for row, parameters, option in (("", 'type="zip=long"', "type"), ("\nTotal,4,", "header=present", "totals")):
        refused = post("events", f"4,2024-01-01,2024-01-01{row}", parameters)
        assert refused.status_code == 422 and "--" not in refused.text
        assert f"Content-Type: text/csv; {option}=" in refused.json()["detail"]
    table, as_arrow = pa.table({"zip": [5], "a": [45365], "b": ["2024032"]}), io.BytesIO()
    with pa.ipc.new_stream(as_arrow, table.schema) as writer:
        writer.write(table)
    for media_type, body in (
        ("application/json", '{"zip": 4, "a": 45365, "b": "2024032"}'),
        ("application/vnd.apache.arrow.stream", as_arrow.getvalue()),
    ):
        headers = {"content-type": f'{media_type}; type="zip=string"; time-format="a=excel"; time-format="b=%Y%j"'}
        bridge.http.post(f"/v1/streams/{name}/events", content=body, headers=headers).raise_for_status()
    assert bridge.rows(name) == [{"zip": zip_, "a": "2024-03-14", "b": "2024-02-01"} for zip_ in "12345"]
