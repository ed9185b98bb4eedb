"""The keys and values of another program's messages, as plain Python values."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from uuid import UUID

import pyarrow as pa

from bridge.formats.avro import LEFT_OVER, decode, widest
from bridge.formats.connect import ConnectSchema
from bridge.formats.json import read_json
from bridge.formats.messages import Messages
from bridge.streams import Type, python_values

_MISFITS = (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class Payload(NamedTuple):
    value: Any = None
    schema: Any = None
    """In Avro, if the message has one."""
    fault: str | None = None


class PayloadReader:
    def __init__(self, schema: Callable[[int | UUID], tuple[str, Type] | str], format: str) -> None:
        """`schema` gives the text and type under an id or GUID, or why it has none. `format` is `auto` or `json`."""
        self._schema, self._is_json = schema, format == "json"

    def read(self, messages: Messages, part: Literal["key", "value"], positions: Iterable[int]) -> dict[int, Payload]:
        """By position, in order. A key that is neither Avro nor a JSON object is text."""
        payloads = dict.fromkeys(positions, Payload())
        avro = defaultdict[int | UUID, dict[int, bytes]](dict)
        for at in payloads:
            if (data := (messages.keys if part == "key" else messages.values)[at]) is None:
                continue
            header = dict(messages.headers.get(at, ())).get(f"__{part}_schema_id")
            if part == "key" and not (data and (data[:1] in b"\0{" or header)):
                payloads[at] = _payload(lambda text: (text.decode(), None), data)
            elif not self._is_json and header and len(header) == 17 and header[0] == 1:
                avro[UUID(bytes=header[1:])][at] = data
            elif not self._is_json and len(data) >= 5 and data[0] == 0:
                avro[int.from_bytes(data[1:5])][at] = data[5:]
            else:
                payloads[at] = _payload(read_json, data)
        for reference, records in avro.items():
            payloads.update(zip(records, self._read_avro(reference, list(records.values())), strict=True))
        return payloads

    def _read_avro(self, reference: int | UUID, records: list[bytes]) -> list[Payload]:
        if isinstance(found := self._schema(reference), str):
            return [Payload(fault=found)] * len(records)
        text, type_ = found[0], widest(found[1])
        array, faults = decode(type_, pa.array(records, pa.binary()))
        payloads = [_payload(lambda one: (one, _connect_schema(text)), value) for value in python_values(array, type_)]
        for at, reason in sorted(faults.items()):
            fault = "is longer than its schema says" if reason == LEFT_OVER else f"does not fit its schema ({reason})"
            payloads.insert(at, Payload(fault=f"it {fault}"))
        return payloads


def _payload(read: Callable[[Any], tuple[Any, ConnectSchema | None]], given: Any) -> Payload:
    """What `read` makes of it, with Connect's named types converted."""
    try:
        value, connect = read(given)
        return Payload(value) if connect is None else Payload(connect.convert(value), connect.schema)
    except ValueError as error:
        return Payload(fault=str(error))
    except _MISFITS as error:
        return Payload(fault=f"it does not fit its schema ({type(error).__name__}: {error})")


@lru_cache(100)
def _connect_schema(avro: str) -> ConnectSchema:
    return ConnectSchema(json.loads(avro))
