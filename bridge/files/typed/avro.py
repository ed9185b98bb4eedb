"""Avro container files. fastavro unpacks their blocks, and the decoder of messages reads the records."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa

from bridge.errors import UnreadableInput
from bridge.files.content import PIECE, Content
from bridge.files.header import match_columns
from bridge.files.inference import Tally
from bridge.files.reader import Block
from bridge.files.text import tally_of_rows
from bridge.formats import decode_blocks, widest
from bridge.streams import Field, StreamDefinition, definable, python_rows, type_of_avro

_ROWS = 20_000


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
        return tally_of_rows(self._blocks(definition, as_dicts=True), name, whole=definition is None)

    def blocks(self, definition: StreamDefinition) -> Iterator[Block]:
        # In Arrow a union is a struct, which the value check would take for a record.
        return self._blocks(definition, as_dicts=self._type.has_union)

    def _blocks(self, definition: StreamDefinition | None, as_dicts: bool) -> Iterator[Block]:
        names, end = [member.name for member in self._type.fields], 0
        names = match_columns(names, definition) if definition else names
        fields = [replace(member, name=name) for member, name in zip(widest(self._type).fields, names, strict=True)]
        for records in self._records():
            rows = pa.RecordBatch.from_arrays(records.flatten(), names)
            end += len(rows)
            numbers = np.arange(end - len(rows), end)
            yield Block(python_rows(fields, rows) if as_dicts else rows, numbers, end, end / self._count)

    def _records(self) -> Iterator[pa.Array]:
        """Small blocks are decoded together, and a large one is handed on in parts."""
        counts, bodies, rows, size, left = [], [], 0, 0, self._count
        block: Any
        try:
            for block in filter(lambda one: one.num_records, fastavro.block_reader(self._content.open())):
                counts.append(block.num_records)
                bodies.append(block.bytes_.getvalue())
                rows, size = rows + counts[-1], size + len(bodies[-1])
                if rows >= min(_ROWS, left) or size >= PIECE:
                    records = decode_blocks(widest(self._type), counts, bodies)
                    step = max(1, min(2 * _ROWS, 2 * PIECE * rows // size))
                    yield from (records[start : start + step] for start in range(0, rows, step))
                    counts, bodies, rows, size, left = [], [], 0, 0, left - rows
        except Exception as error:
            raise _damaged(error) from None
