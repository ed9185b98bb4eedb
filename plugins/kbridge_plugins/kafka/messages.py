"""Keys and values in someone else's topic: Avro in Confluent's framing, JSON, and Connect's JSON with a schema."""

import io
import uuid
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import fastavro
from confluent_kafka import Message
from fastavro.schema import SchemaParseException

from bridge.plugin import Stop
from kbridge_plugins.kafka.connect_types import Typing, avro_of_connect
from kbridge_plugins.kafka.schema_registry import SchemaRegistry
from kbridge_plugins.shared import from_json, to_json

_MISFITS = (
    EOFError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    MemoryError,
    RecursionError,
    SchemaParseException,
)


class Decoded(NamedTuple):
    value: Any
    schema: Any = None
    """In Avro, where the message has one."""


class MessageDecoder:
    """Its methods raise ValueError for a message that cannot be read."""

    def __init__(self, registry: SchemaRegistry | None, is_json: bool) -> None:
        self._registry, self._is_json = registry, is_json

    def check(self) -> None:
        """Raises Retry if there is a registry and it does not answer as one."""
        if self._registry is not None:
            with suppress(ValueError, *_MISFITS):
                self._registry.schema("ids/1")

    def value(self, message: Message) -> Decoded:
        return self._decode(message, message.value(), "__value_schema_id")

    def key(self, message: Message) -> Decoded:
        """A key that is neither Avro nor a JSON object is text."""
        data = message.key()
        if data and (data[:1] in b"\0{" or self._header(message, "__key_schema_id")):
            return self._decode(message, data, "__key_schema_id")
        return Decoded(None if data is None else data.decode())

    def _header(self, message: Message, name: str) -> Any:
        return dict(message.headers() or ()).get(name)

    def _decode(self, message: Message, data: bytes | None, header: str) -> Decoded:
        if data is None:
            return Decoded(None)
        try:
            if not self._is_json:
                if (told := self._header(message, header)) and len(told) == 17 and told[0] == 1:
                    return self._avro(f"guids/{uuid.UUID(bytes=told[1:])}", data)
                if len(data) >= 5 and data[0] == 0:
                    return self._avro(f"ids/{int.from_bytes(data[1:5])}", data[5:])
            return _json(data)
        except _MISFITS as error:
            raise ValueError(f"it does not fit its schema ({type(error).__name__}: {error})") from None

    def _avro(self, reference: str, data: bytes) -> Decoded:
        if self._registry is None:
            raise Stop("a message looks like Avro; give the `registry` that has its schema, or `format: json`")
        schema, source = self._registry.schema(reference), io.BytesIO(data)
        value = fastavro.schemaless_reader(source, schema.parsed)
        if source.tell() < len(data):
            raise ValueError("it is longer than its schema says")
        return Decoded(schema.typing.convert(value), schema.typing.schema)


def _json(data: bytes) -> Decoded:
    value = from_json(data)
    if not (
        isinstance(value, dict) and value.keys() == {"schema", "payload"} and isinstance(value["schema"], dict | None)
    ):
        return Decoded(value)
    if value["schema"] is None or value["payload"] is None:
        return Decoded(value["payload"])
    typing = _typing(to_json(value["schema"]))
    return Decoded(typing.convert(value["payload"]), typing.schema)


@lru_cache(100)
def _typing(connect_schema: bytes) -> Typing:
    return Typing(avro_of_connect(from_json(connect_schema)))
