"""Reading Avro's primitives from many places at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.formats.avro.buffers import SEVEN_BIT_GROUPS, alternate, binary_array, offsets_of, windows_over
from bridge.streams import Int64s, Type

TRUNCATED = "the message ends too early"
_WINDOW = 32
_TOP_BITS = np.uint64(0x8080808080808080)
_SMALL = np.array([(byte >> 1) ^ -(byte & 1) for byte in range(0x80)], np.int64)
"""The number that each varint of one byte stands for."""


class Source:
    """The messages of a batch end to end, and the first fault found in each."""

    def __init__(self, messages: pa.Array) -> None:
        offsets = offsets_of(messages).astype(np.int64)
        self.size = int(offsets[-1] - offsets[0])
        self.offsets = offsets - offsets[0]
        self.raw = b"".join([messages.buffers()[2][offsets[0] : offsets[-1]], bytes(_WINDOW)])
        self.octets = np.frombuffer(self.raw, np.uint8)
        self.windows = windows_over(self.raw, _WINDOW)
        self.faults: dict[int, str] = {}


class Cursor:
    """A vector of read positions, each inside the message that `owner` names.

    Positions only move forward, and reads stay inside the batch. After a fault a position yields harmless
    placeholders, so one bad message costs the others nothing.

    Fetching a window of bytes from each position costs no more than fetching one. So while all positions move by the
    same amount, the next values are read from the same windows.
    """

    def __init__(self, source: Source, at: Int64s, owner: Int64s) -> None:
        self.source, self.owner = source, owner
        self.end = source.offsets[owner + 1]
        self.present: NDArray[np.bool_] | None = None
        """While this is set, the other positions read zeros and do not move."""
        self._at, self._ahead = at, 0
        self._windows: NDArray[np.void] | None = None

    def __len__(self) -> int:
        return len(self._at)

    @property
    def at(self) -> Int64s:
        """The positions, which the caller may move."""
        if self._ahead:
            self._at += self._ahead
        self._ahead, self._windows = 0, None
        return self._at

    @at.setter
    def at(self, positions: Int64s) -> None:
        self._at, self._ahead, self._windows = positions, 0, None

    def skip(self, lengths: NDArray[np.integer] | int) -> None:
        if self.present is not None:
            self.at += self.present * lengths
        elif isinstance(lengths, int):
            self._ahead += lengths
        else:
            self.at += lengths

    def _peek(self, kind: str, width: int) -> NDArray[Any]:
        if self._windows is None or self._ahead + width > _WINDOW:
            self._windows = self.source.windows[np.minimum(self.at, self.source.size)]
        values: NDArray[Any] = np.ndarray(len(self._at), f"{kind}{width}", self._windows, self._ahead, _WINDOW)
        return values.copy() if self.present is None else values * self.present

    def subset(self, which: Int64s) -> Cursor:
        return Cursor(self.source, self.at[which], self.owner[which])

    def fail(self, bad: NDArray[np.bool_] | Int64s, reason: str) -> None:
        overrun = self.at[bad] > self.end[bad]
        for message, truncated in zip(self.owner[bad].tolist(), overrun.tolist(), strict=True):
            self.source.faults.setdefault(message, TRUNCATED if truncated else reason)

    def within(self, values: Int64s, low: int, high: int, reason: str) -> Int64s:
        """The values, with a fault and `low` in place of each that is out of bounds."""
        if low <= values.min() and values.max() <= high:
            return values
        bad = (values < low) | (values > high)
        self.fail(bad, reason)
        return np.where(bad, low, values)

    def branches(self, type_: Type) -> list[tuple[NDArray[np.bool_], Type]]:
        """Reads the index of a union or a nullable type. For each branch but null, which positions take it."""
        branches = type_.children if type_.kind == "union" else (type_,)
        index = self._peek("u", 1)
        # The usual union has two branches, whose indexes are written as 0 and 2.
        if len(branches) + type_.nullable == 2 and not np.bitwise_or.reduce(index) & 0xFD:
            self.skip(1)
            step = 2
        else:
            index = self.within(self.varints(), 0, len(branches) - 1 + type_.nullable, "a union has no such branch")
            step = 1
        return [
            (index == step * (at + (type_.nullable and at >= type_.null_at)), branch)
            for at, branch in enumerate(branches)
        ]

    def varints(self) -> Int64s:
        first = self._peek("u", 1)
        if first.max() < 0x80:
            self.skip(1)
            return _SMALL.take(first, mode="clip")
        zigzag = self._long_varints()
        return (zigzag >> 1).view(np.int64) ^ -(zigzag & 1).view(np.int64)

    def _long_varints(self) -> NDArray[np.uint64]:
        # Eight bytes at once: mask off what follows the first clear top bit, then close the gaps between the groups.
        word: NDArray[np.uint64] = self._peek("u", 8)
        stops = ~word & _TOP_BITS
        mask = stops ^ (stops - 1)
        word &= mask
        shortest, longest = int(mask.min()).bit_length() // 8, int(mask.max()).bit_length() // 8
        for low, high, gap in SEVEN_BIT_GROUPS[: (longest - 1).bit_length()]:
            word = (word & low) | ((word & high) >> gap)
        self.skip(longest if shortest == longest else np.bitwise_count(mask) >> 3)
        if longest == 8 and not stops.all():
            longer = np.flatnonzero(stops == 0)
            ninth, tenth = (self.source.octets.take(self.at[longer] + skip, mode="clip") for skip in (0, 1))
            tenth[ninth < 0x80] = 0
            word[longer] |= ((ninth & 0x7F).astype(np.uint64) << 56) | (tenth.astype(np.uint64) << 63)
            self.at[longer] += 1 + (ninth >= 0x80)
            self.fail(longer[tenth > 1], "a number has more than 64 bits")
        return word

    def fixed(self, width: int) -> NDArray[Any]:
        """A value, or a row of bytes, for each position."""
        if width > _WINDOW:
            values = self.source.octets.take(self.at[:, None] + np.arange(width), mode="clip")
        else:
            values = self._peek("u" if width in (1, 4, 8) else "V", width)
        self.skip(width)
        return values

    def spans(self) -> tuple[Int64s, Int64s]:
        """The start and length of values that have their length in front."""
        lengths = self.varints()
        left = self.end - self.at
        if lengths.min() < 0 or (lengths > left).any():
            bad = (lengths < 0) | (lengths > left)
            self.fail(lengths < 0, "a length is negative")
            self.fail(bad, TRUNCATED)
            lengths[bad] = 0
        starts = np.minimum(self.at, self.end)
        self.at += lengths
        return starts, lengths

    def binaries(self) -> pa.Array:
        first = self._peek("u", 1)
        length, is_negative = divmod(int(first[0]), 2)
        # Codes are often equally long. One that overruns its message is found when the message ends.
        if self.present is None and 0 < length < _WINDOW and not is_negative and (first == first[0]).all():
            self.skip(1)
            return binary_array(np.arange(0, (len(self) + 1) * length, length), self.fixed(length))
        starts, lengths = self.spans()
        return alternate(self.source.raw, starts, starts + lengths)
