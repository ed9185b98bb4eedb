import json
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka import Message

from bridge.plugin import Retry
from kbridge_plugins.kafka.messages import MessageDecoder
from kbridge_plugins.kafka.schema_registry import SchemaRegistry

GUID = uuid.UUID(int=7)
DAY = {"type": "int", "connect.name": "io.debezium.time.Date"}
INNER = {"type": "record", "name": "shop.Inner", "fields": [{"name": "day", "type": DAY}]}
OUTER = {"type": "record", "name": "shop.Outer", "fields": [{"name": "inner", "type": "Inner"}]}
REFERRING = {"schema": json.dumps(OUTER), "references": [{"name": "shop.Inner", "subject": "inner", "version": 1}]}
ANSWERS = {
    f"/schemas/guids/{GUID}": REFERRING,
    "/subjects/inner/versions/1": {"schema": json.dumps(INNER)},
    "/schemas/ids/2": {"schema": "syntax = 'proto3';", "schemaType": "PROTOBUF"},
}


class Answering(BaseHTTPRequestHandler):
    """What the bridge's own registry does not have: GUIDs, references and other schema types."""

    def do_GET(self):
        self.send_response(200 if self.path in ANSWERS else 404)
        self.end_headers()
        self.wfile.write(json.dumps(ANSWERS.get(self.path, {})).encode())


@pytest.fixture(scope="module")
def decoder():
    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with closing(SchemaRegistry(f"http://127.0.0.1:{server.server_port}")) as registry:
            yield MessageDecoder(registry, is_json=False)
        server.shutdown()


def test_a_schema_named_in_a_header_may_refer_to_others(decoder):
    decoded = decoder.value(Message(value=b"\2", headers=[("__value_schema_id", b"\1" + GUID.bytes)]))
    assert str(decoded.value["inner"]["day"]) == "1970-01-02"
    assert decoded.schema["fields"][0]["type"]["fields"][0]["type"] == {"type": "int", "logicalType": "date"}


def test_only_the_registrys_own_word_makes_a_message_bad(decoder):
    with pytest.raises(ValueError, match="PROTOBUF, not Avro"):
        decoder.value(Message(value=b"\0\0\0\0\2x"))
    with pytest.raises(Retry, match="answered 404"):
        decoder.value(Message(value=b"\0\0\0\0\3x"))


SCALED = [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]


@pytest.mark.parametrize(
    ("type_", "name", "given", "expected"),
    [
        ("struct", "io.debezium.data.VariableScaleDecimal", {"scale": 3, "value": "+go="}, "-1.526"),
        ("int64", "io.debezium.time.Timestamp", -1, "1969-12-31T23:59:59.999000000Z"),
        ("int64", "io.debezium.time.NanoTimestamp", 10**9 + 1, "1970-01-01T00:00:01.000000001Z"),
        ("int32", "io.debezium.time.Time", 3_600_001, "01:00:00.001000000"),
    ],
)
def test_debeziums_types_in_a_list(decoder, type_, name, given, expected):
    items = {"type": type_, "name": name, "fields": SCALED, "optional": True}
    document = {"schema": {"type": "array", "items": items}, "payload": [given, None]}
    assert decoder.value(Message(value=json.dumps(document).encode())).value == [expected, None]
