"""Finding where the items of lists and maps start, the one step that cannot be done for all messages at once."""

from collections.abc import Callable

import numpy as np

from bridge.codec._cursor import TRUNCATED, Cursor
from bridge.streams._events import Int64s
from bridge.streams._types import Type

# Takes the bytes, a position and the end of the message. Returns the position after one value.
_Skip = Callable[[bytes, int, int], int]
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8, "duration": 12}


class _Malformed(Exception):
    pass


def find_items(cursor: Cursor, container: Type) -> tuple[Cursor, Int64s]:
    """A cursor on every item, and the number of items of each list. Moves `cursor` past the lists."""
    raw, skip_item = cursor.source.raw, _item_skipper(container)
    starts: list[int] = []
    counts, stops = [], []
    for message, at, end in zip(cursor.owner.tolist(), cursor.at.tolist(), cursor.end.tolist(), strict=True):
        before = len(starts)
        try:
            at = _walk_blocks(raw, at, end, skip_item, starts)
        except (_Malformed, IndexError) as fault:
            cursor.source.faults.setdefault(message, str(fault) if isinstance(fault, _Malformed) else TRUNCATED)
            del starts[before:]
        counts.append(len(starts) - before)
        stops.append(at)
    cursor.at[:] = stops
    return Cursor(cursor.source, np.array(starts, np.int64), cursor.owner.repeat(counts)), np.array(counts, np.int64)


def _walk_blocks(raw: bytes, at: int, end: int, skip_item: _Skip, starts: list[int]) -> int:
    while True:
        count, at = _varint(raw, at)
        if count < 0:  # the block's size in bytes follows
            count, at = -count, _varint(raw, at)[1]
        # Every item takes a byte or more, so the work is bounded by the message's length.
        if count > end - at:
            raise _Malformed(TRUNCATED)
        if count == 0:
            return at
        for _ in range(count):
            starts.append(at)
            at = skip_item(raw, at, end)


def _varint(raw: bytes, at: int) -> tuple[int, int]:
    byte = raw[at]
    zigzag, shift = byte & 0x7F, 7
    while byte & 0x80:
        if shift > 63:
            raise _Malformed("a number has more than 64 bits")
        at += 1
        byte = raw[at]
        zigzag |= (byte & 0x7F) << shift
        shift += 7
    return (zigzag >> 1) ^ -(zigzag & 1), at + 1


def _skip_varint(raw: bytes, at: int, end: int) -> int:
    return at + 1 if raw[at] < 0x80 else _varint(raw, at)[1]


def _skip_span(raw: bytes, at: int, end: int) -> int:
    length, at = _varint(raw, at)
    if length < 0:
        raise _Malformed("a length is negative")
    return at + length


def _item_skipper(container: Type) -> _Skip:
    skip = _skipper(container.children[0])
    return skip if container.kind == "list" else lambda raw, at, end: skip(raw, _skip_span(raw, at, end), end)


def _skipper(type_: Type) -> _Skip:
    if type_.kind == "null" or not (type_.nullable or type_.kind == "union"):
        return _value_skipper(type_)
    branches = [_value_skipper(branch) for branch in (type_.children if type_.kind == "union" else [type_])]
    if type_.nullable:
        branches.insert(type_.null_at, lambda raw, at, end: at)

    def skip(raw: bytes, at: int, end: int) -> int:
        index, at = _varint(raw, at)
        if not 0 <= index < len(branches):
            raise _Malformed("a union has no such branch")
        return branches[index](raw, at, end)

    return skip


def _value_skipper(type_: Type) -> _Skip:
    if type_.size or type_.kind in _WIDTHS:
        width = type_.size or _WIDTHS[type_.kind]
        return lambda raw, at, end: at + width
    if type_.kind in ("list", "map"):
        skip_item = _item_skipper(type_)
        return lambda raw, at, end: _walk_blocks(raw, at, end, skip_item, [])
    if type_.kind != "record":
        return _skip_span if type_.kind in ("string", "bytes", "uuid", "decimal") else _skip_varint
    members = [_skipper(member.type) for member in type_.fields]

    def skip(raw: bytes, at: int, end: int) -> int:
        for skip_member in members:
            at = skip_member(raw, at, end)
        return at

    return skip
