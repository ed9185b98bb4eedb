"""Barrage's RowSet: sorted numbers as steps, where a negative step ends a range."""

import struct

import numpy as np

from bridge.streams import Int64s
from bridge.views.viewport import Ranges

_ONE, _SHORTS, _BYTES, _END = 0x08, 0x10, 0x18, 0x20
_FORMATS = {4: "<b", 1: "<h", 2: "<i", 3: "<q"}
EMPTY = bytes([_END])


def of_numbers(numbers: Int64s) -> bytes:
    if len(numbers) == 0:
        return EMPTY
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    return _of_runs(numbers[np.append(0, breaks + 1)], numbers[np.append(breaks, -1)])


def of_ranges(ranges: Ranges) -> bytes:
    runs = np.array([(first, stop - 1) for first, stop in ranges if first < stop], np.int64)
    return _of_runs(*runs.T) if len(runs) else EMPTY


def _of_runs(firsts: Int64s, lasts: Int64s) -> bytes:
    steps = np.column_stack([firsts - np.append(0, lasts[:-1]), firsts - lasts]).ravel()
    is_kept = np.ones(len(steps), bool)
    is_kept[1::2] = firsts != lasts
    steps = steps[is_kept]
    parts, start = [], 0
    for large in [*np.flatnonzero(np.abs(steps) > 0x7FFF).tolist(), len(steps)]:
        if start < large:
            small = steps[start:large]
            kind, type_ = (_BYTES, "i1") if np.abs(small).max() <= 0x7F else (_SHORTS, "<i2")
            parts += [_command(kind, len(small)), small.astype(type_).tobytes()]
        if large < len(steps):
            parts.append(_command(_ONE, steps.item(large)))
        start = large + 1
    return b"".join([*parts, EMPTY])


def _command(kind: int, number: int) -> bytes:
    width = 4 if abs(number) < 2**7 else 1 if abs(number) < 2**15 else 2 if abs(number) < 2**31 else 3
    return bytes([kind | width]) + struct.pack(_FORMATS[width], number)


def to_ranges(content: bytes) -> Ranges:
    """Raises ValueError."""
    ranges: list[tuple[int, int]] = []
    reached = 0
    for step in _steps(content):
        reached += abs(step)
        if reached >= 2**63 or (not ranges and step < 0) or (ranges and step == 0):
            raise ValueError("its positions are out of order")
        if ranges and step <= 1:
            ranges[-1] = (ranges[-1][0], reached + 1)
        else:
            ranges.append((reached, reached + 1))
    return tuple(ranges)


def _steps(content: bytes) -> list[int]:
    steps: list[int] = []
    at = 0
    try:
        while content[at] != _END:
            kind, form = content[at] & ~7, _FORMATS[content[at] & 7]
            (number,) = struct.unpack_from(form, content, at + 1)
            at += 1 + struct.calcsize(form)
            if kind == _ONE:
                steps.append(number)
            else:
                form = f"<{number}{ {_SHORTS: 'h', _BYTES: 'b'}[kind] }"
                steps += struct.unpack_from(form, content, at)
                at += struct.calcsize(form)
    except (LookupError, struct.error):
        raise ValueError("it is not a RowSet") from None
    return steps
