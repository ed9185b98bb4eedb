"""Finding where the items of lists and maps start.

All lists take a step at once: past their first items, then past their second. The few that are much longer than the
rest, or are written in several blocks, are walked one by one.
"""

from collections.abc import Callable

import numpy as np

from bridge.formats.avro.buffers import offsets_from
from bridge.formats.avro.cursor import TRUNCATED, Cursor
from bridge.streams import Int64s, Type

# Takes the bytes, a position and the end of the message. Returns the position after one value.
_Skip = Callable[[memoryview, int, int], int]
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8, "duration": 12}
_SPANS = ("string", "bytes", "uuid", "decimal")
_FEWEST_IN_STEP = 50


class _Malformed(Exception):
    pass


def find_items(cursor: Cursor, container: Type) -> tuple[Cursor, Int64s]:
    """A cursor on every item, and the number of items of each list. Moves `cursor` past the lists."""
    if len(cursor) < _FEWEST_IN_STEP:
        return _find_one_by_one(cursor, container)
    ahead = cursor.subset(np.arange(len(cursor)))
    counts = ahead.varints()
    is_plain = (counts >= 0) & (counts <= ahead.end - ahead.at)
    counts[~is_plain] = 0
    is_plain &= counts <= np.partition(counts, -_FEWEST_IN_STEP)[-_FEWEST_IN_STEP]
    counts[~is_plain] = 0
    firsts = offsets_from(counts)
    starts = np.empty(firsts[-1], np.int64)
    which = filled = np.flatnonzero(counts)
    for step in range(counts.max()):
        which = which[counts[which] > step]
        some = ahead.subset(which)
        starts[firsts[which] + step] = some.at
        if container.kind == "map":
            some.spans()
        _step_over(some, container.children[0])
        ahead.at[which] = some.at
    is_plain[filled] = ahead.source.octets.take(ahead.at[filled], mode="clip") == 0
    ahead.at[filled] += 1
    if len(others := np.flatnonzero(~is_plain)):
        starts = starts[is_plain.repeat(counts)]
        items, counts[others] = _find_one_by_one(rest := cursor.subset(others), container)
        ahead.at[others] = rest.at
        merged, is_from_steps = np.empty(counts.sum(), np.int64), is_plain.repeat(counts)
        merged[is_from_steps], merged[~is_from_steps] = starts, items.at
        starts = merged
    cursor.at[:] = ahead.at
    return Cursor(cursor.source, starts, cursor.owner.repeat(counts)), counts


def _step_over(cursor: Cursor, type_: Type) -> None:
    if type_.kind == "null" or not (type_.nullable or type_.kind == "union"):
        _step_over_value(cursor, type_)
        return
    for present, branch in cursor.branches(type_):
        if len(which := np.flatnonzero(present)):
            _step_over_value(some := cursor.subset(which), branch)
            cursor.at[which] = some.at


def _step_over_value(cursor: Cursor, type_: Type) -> None:
    if type_.size or type_.kind in _WIDTHS:
        cursor.skip(type_.size or _WIDTHS[type_.kind])
    elif type_.kind in ("list", "map"):
        find_items(cursor, type_)
    elif type_.kind == "record":
        for member in type_.fields:
            _step_over(cursor, member.type)
    elif type_.kind in _SPANS:
        cursor.spans()
    else:
        cursor.varints()


def _find_one_by_one(cursor: Cursor, container: Type) -> tuple[Cursor, Int64s]:
    raw, skip_item = cursor.source.octets.data, _item_skipper(container)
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


def _walk_blocks(raw: memoryview, at: int, end: int, skip_item: _Skip, starts: list[int]) -> int:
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


def _varint(raw: memoryview, at: int) -> tuple[int, int]:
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


def _skip_varint(raw: memoryview, at: int, end: int) -> int:
    return at + 1 if raw[at] < 0x80 else _varint(raw, at)[1]


def _skip_span(raw: memoryview, at: int, end: int) -> int:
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

    def skip(raw: memoryview, at: int, end: int) -> int:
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
        return _skip_span if type_.kind in _SPANS else _skip_varint
    members = [_skipper(member.type) for member in type_.fields]

    def skip(raw: memoryview, at: int, end: int) -> int:
        for skip_member in members:
            at = skip_member(raw, at, end)
        return at

    return skip
