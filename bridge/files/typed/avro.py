"""Avro container files."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import fastavro
import numpy as np

from bridge.errors import UnreadableInput
from bridge.files.content import PIECE, Content
from bridge.files.header import match_columns
from bridge.files.inference import Tally
from bridge.files.reader import Block
from bridge.files.text import tally_of_rows
from bridge.streams import Field, StreamDefinition, Type, definable, from_avro_name, type_of_avro

_ROWS = 20_000
_Convert = Callable[[Any], Any]


def _damaged(error: Exception) -> UnreadableInput:
    return UnreadableInput(
        f"the Avro file is cut short or damaged ({str(error) or type(error).__name__}); get it again"
    )


class AvroReader:
    def __init__(self, content: Content) -> None:
        self._content = content
        try:
            blocks = fastavro.block_reader(content.open())
            schema = json.loads(blocks.metadata["avro.schema"])
            self._schema = fastavro.parse_schema(json.loads(json.dumps(schema), object_hook=_as_stored))
            # Unpacking every block shows damage before any row is read.
            self._count = sum(block.num_records for block in blocks)
        except Exception as error:  # fastavro and its codecs raise all kinds
            raise _damaged(error) from None
        self._type = type_of_avro(schema)
        if self._type.kind != "record":
            raise UnreadableInput(f"the Avro file holds values of type {self._type}; a stream needs records")

    def fields(self, time: str | None) -> list[Field]:
        return list(definable(self._type).fields)

    def tally(self, name: str, definition: StreamDefinition | None) -> Tally:
        return tally_of_rows(self.blocks(definition), name, whole=definition is None)

    def blocks(self, definition: StreamDefinition | None) -> Iterator[Block]:
        names = [member.name for member in self._type.fields]
        convert = _record(self._type, match_columns(names, definition) if definition else names)
        rows, end, size = [], 0, 0
        block: Any
        try:
            for block in fastavro.block_reader(self._content.open()):
                for _ in range(block.num_records):
                    start = block.bytes_.tell()
                    rows.append(convert(fastavro.schemaless_reader(block.bytes_, self._schema)))
                    end, size = end + 1, size + block.bytes_.tell() - start
                    if len(rows) == _ROWS or size >= PIECE or end == self._count:
                        yield Block(rows, np.arange(end - len(rows), end), end, end / self._count)
                        rows, size = [], 0
        except Exception as error:
            raise _damaged(error) from None


def _as_stored(schema: dict[str, Any]) -> dict[str, Any]:
    """Keeps fastavro from counting a duration's months as 30 days, and from judging defaults that are not used."""
    dropped = ("default", "logicalType") if schema.get("logicalType") == "duration" else ("default",)
    return {name: value for name, value in schema.items() if name not in dropped}


def _record(type_: Type, names: list[str]) -> _Convert:
    converters = [_converter(member.type) for member in type_.fields]
    if not any(converters):
        return lambda row: dict(zip(names, row.values(), strict=True))
    return lambda row: {
        name: value if convert is None or value is None else convert(value)
        for name, convert, value in zip(names, converters, row.values(), strict=True)
    }


def _converter(type_: Type) -> _Convert | None:
    """What turns a value from fastavro into one that the value check takes. None if it takes it as it is."""
    if type_.kind.endswith("nanos"):
        return lambda count: f"{np.datetime64(count, 'ns')}{'Z' if type_.arrow.tz else ''}"
    if type_.kind == "uuid" and type_.size:
        return lambda raw: uuid.UUID(bytes=raw)
    if type_.kind == "enum":
        return from_avro_name
    if type_.kind == "record":
        return _record(type_, [member.name for member in type_.fields])
    if type_.kind == "union":
        return _converter(type_.children[0]) if len(type_.children) == 1 else None
    if type_.children and (convert := _converter(type_.children[0])):
        if type_.kind == "list":
            return lambda items: [None if item is None else convert(item) for item in items]
        return lambda items: {key: None if item is None else convert(item) for key, item in items.items()}
    return None
