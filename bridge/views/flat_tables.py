"""FlatBuffers tables by slot number, without generated code."""

from __future__ import annotations

import struct

import flatbuffers
from flatbuffers import number_types


class FlatTable:
    """A table to read. A broken buffer raises one of FAULTS."""

    FAULTS = (struct.error, IndexError)

    def __init__(self, buffer: bytes, at: int | None = None) -> None:
        self._buffer = buffer
        self._at = self._target(0) if at is None else at
        self._slots = self._at - struct.unpack_from("<i", buffer, self._at)[0]
        if self._slots < 0:
            raise IndexError("a table's slots lie before the start")

    def _position(self, slot: int) -> int:
        """Of the slot's value, or 0 if it is absent."""
        if 4 + 2 * slot >= struct.unpack_from("<H", self._buffer, self._slots)[0]:
            return 0
        offset: int = struct.unpack_from("<H", self._buffer, self._slots + 4 + 2 * slot)[0]
        return offset and self._at + offset

    def _target(self, at: int) -> int:
        return at + int(struct.unpack_from("<I", self._buffer, at)[0])

    def number(self, slot: int, kind: str) -> int:
        """`kind` is such as Int32 or Bool."""
        at = self._position(slot)
        return at and int(getattr(number_types, f"{kind}Flags").packer_type.unpack_from(self._buffer, at)[0])

    def vector(self, slot: int, width: int = 1) -> bytes | None:
        if not (at := self._position(slot)):
            return None
        start = self._target(at) + 4
        stop = start + width * struct.unpack_from("<I", self._buffer, start - 4)[0]
        if stop > len(self._buffer):
            raise IndexError("a vector runs past the end")
        return self._buffer[start:stop]

    def table(self, slot: int) -> FlatTable | None:
        return FlatTable(self._buffer, self._target(at)) if (at := self._position(slot)) else None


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
