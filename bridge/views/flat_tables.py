"""FlatBuffers tables by slot number, without generated code."""

from __future__ import annotations

import struct

import flatbuffers
from flatbuffers import number_types


class FlatTable:
    """A table to read. A broken buffer raises one of FAULTS."""

    FAULTS = (struct.error, TypeError, IndexError)

    def __init__(self, buffer: bytes, at: int | None = None) -> None:
        self._table = flatbuffers.Table(buffer, struct.unpack_from("<I", buffer)[0] if at is None else at)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def number(self, slot: int, kind: str) -> int:
        """`kind` is such as Int32 or Bool."""
        return int(self._table.GetSlot(4 + 2 * slot, 0, getattr(number_types, f"{kind}Flags")))

    def vector(self, slot: int, width: int = 1) -> bytes | None:
        if not (offset := self._offset(slot)):
            return None
        start, length = self._table.Vector(offset), self._table.VectorLen(offset) * width
        if start + length > len(self._table.Bytes):
            raise IndexError("a vector runs past the end")
        return bytes(self._table.Bytes[start : start + length])

    def table(self, slot: int) -> FlatTable | None:
        offset = self._offset(slot)
        return FlatTable(self._table.Bytes, self._table.Indirect(self._table.Pos + offset)) if offset else None


def add_table(builder: flatbuffers.Builder, *slots: tuple[str, int] | None) -> int:
    """Each slot is absent, or a kind and a value. The kind of a table or a vector is UOffsetTRelative."""
    builder.StartObject(len(slots))
    for at, slot in enumerate(slots):
        if slot is not None:
            getattr(builder, f"Prepend{slot[0]}Slot")(at, slot[1], 0)
    return int(builder.EndObject())


def reference(offset: int) -> tuple[str, int]:
    return "UOffsetTRelative", offset


def add_bytes(builder: flatbuffers.Builder, content: bytes | None) -> tuple[str, int] | None:
    return None if content is None else reference(builder.CreateByteVector(content))


def add_pairs(builder: flatbuffers.Builder, content: bytes) -> tuple[str, int]:
    """A vector of structs of two longs."""
    builder.StartVector(16, len(content) // 16, 8)
    builder.head -= len(content)
    builder.Bytes[builder.head : builder.head + len(content)] = content
    return reference(builder.EndVector())


def finished(builder: flatbuffers.Builder, root: int) -> bytes:
    builder.Finish(root)
    return bytes(builder.Output())
