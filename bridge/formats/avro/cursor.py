"""Reading Avro's primitives from many places at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.formats.avro.buffers import PADDING, SEVEN_BIT_GROUPS, alternate, binary_array, offsets_of, windows_over
from bridge.streams import Int64s, Type

TRUNCATED = "the message ends too early"
_WINDOW = PADDING
_MANY_POSITIONS, _FAR_APART = 2000, 128
_SMALL = np.array([(byte >> 1) ^ -(byte & 1) for byte in range(0x80)], np.int64)
"""The number that each varint of one byte stands for."""


class Source:
    """The messages of a batch end to end, and the first fault found in each."""

    def __init__(self, messages: pa.Array) -> None:
        offsets = offsets_of(messages).astype(np.int64)
        self.size = int(offsets[-1] - offsets[0])
        self.offsets = offsets - offsets[0]
        self.octets = np.frombuffer(messages.buffers()[2], np.uint8)[offsets[0] : offsets[-1] + PADDING]
        if len(self.octets) < self.size + PADDING:
            self.octets = np.concatenate([self.octets[: self.size], np.zeros(PADDING, np.uint8)])
        self.windows = windows_over(self.octets, _WINDOW)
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
            is_short = isinstance(lengths, int) and lengths < 256
            lengths = self.present.view(np.uint8) * lengths if is_short else self.present * lengths
        if isinstance(lengths, int):
            self._ahead += lengths
        elif not self._skip_mostly_alike(lengths):
            self.at += lengths

    def _skip_mostly_alike(self, lengths: NDArray[np.integer]) -> bool:
        """If only a few positions move by another amount than the rest, only their windows are fetched again."""
        usual = int(lengths[len(lengths) // 2])
        if self._windows is None or len(lengths) < _MANY_POSITIONS or self._ahead + usual > _WINDOW - 8:
            return False
        if 8 * np.count_nonzero(differs := lengths != usual) > len(lengths):
            return False
        odd = differs.nonzero()[0]
        starts = self._at[odd] + lengths[odd] - usual
        if starts.min(initial=0) < 0:
            return False
        self._at[odd], self._ahead = starts, self._ahead + usual
        self._windows[odd] = self.source.windows[np.minimum(starts, self.source.size)]
        return True

    def _peek(self, kind: str, width: int) -> NDArray[Any]:
        if self._windows is None or self._ahead + width > _WINDOW:
            self._windows = self._fetch()
        values: NDArray[Any] = np.ndarray(len(self._at), f"{kind}{width}", self._windows, self._ahead, _WINDOW)
        return values.copy() if self.present is None else values * self.present

    def _fetch(self) -> NDArray[np.void]:
        source, at = self.source, np.minimum(self.at, self.source.size)
        if len(at) < _MANY_POSITIONS or source.size < _FAR_APART * len(at):
            return source.windows[at]
        # NumPy waits for each window's memory in turn, but `take` asks for many bytes at once. So it goes ahead.
        windows = np.empty(len(at), source.windows.dtype)
        for start in range(0, len(at), 2 * _MANY_POSITIONS):
            some = at[start : start + 2 * _MANY_POSITIONS]
            source.octets.take(some, mode="clip")
            source.octets[_WINDOW - 1 :].take(some, mode="clip")
            windows[start : start + len(some)] = source.windows[some]
        return windows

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
        # The length of one number is a good guess at the others', and narrow words cost less.
        start = self._at.item(len(self) // 2) + self._ahead
        sample = self.source.octets[start : start + 4].tolist()
        if min(sample[:1], default=0) < 0x80 and (first := self._peek("u", 1)).max() < 0x80:
            self.skip(1)
            return _SMALL.take(first, mode="clip")
        zigzag = self._long_varints(4 if min(sample, default=0) < 0x80 else 8)
        signed = f"i{zigzag.itemsize}"
        values: Int64s = (zigzag >> 1).view(signed) ^ -(zigzag & 1).view(signed)
        return values.astype(np.int64, copy=False)

    def _long_varints(self, width: int) -> NDArray[Any]:
        # A word at once: mask off what follows the first clear top bit, then close the gaps between the groups.
        word, ones = self._peek("u", width), (1 << 8 * width) - 1
        stops = ~word
        stops &= 0x8080808080808080 & ones
        if width == 4 and not stops.min():
            return self._long_varints(8)
        mask = stops - 1
        mask ^= stops
        word &= mask
        shortest, longest = int(mask.min()).bit_length() // 8, int(mask.max()).bit_length() // 8
        for low, high, gap in SEVEN_BIT_GROUPS[: (longest - 1).bit_length()]:
            upper = word & (int(high) & ones)
            upper >>= int(gap)
            word &= int(low) & ones
            word |= upper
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
            return binary_array(np.arange(0, (len(self) + 1) * length, length, dtype=np.int32), self.fixed(length))
        starts, lengths = self.spans()
        return alternate(self.source.octets, starts, starts + lengths)
