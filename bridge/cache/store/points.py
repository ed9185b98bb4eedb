"""The store of a history: for each key, a run of points in order of time and then arrival.

All runs lie in one pair of arrays, each with room to grow. That lets a batch be added to thousands of keys in a few
NumPy calls, while one key is still a plain sorted slice for a query or for the per-key rules.
"""

from collections import OrderedDict, deque

import numpy as np
import pyarrow as pa

from bridge.cache.store.key_table import ABSENT
from bridge.cache.store.stores import Store
from bridge.streams import MAX_TIME, MIN_TIME, Int64s, Key

NEVER_CUT = MIN_TIME
_EDGE = np.ones(1, bool)
_INDEX_BYTES = 16
_FEW_POINTS = 40
"""Up to this many, a loop costs less than the NumPy calls for a batch."""
_REMEMBERED_KEYS = 100_000
"""Past this many evicted keys, any key may be one of the forgotten."""


def expand_runs(starts: Int64s, lengths: Int64s) -> Int64s:
    """The positions start .. start + length of each pair, end to end."""
    positions: Int64s = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return positions + np.arange(len(positions))


class PointStore(Store):
    """A key's `cut` is the highest time that a limit has evicted. Older points are not taken, so no hole forms.

    Once a key is evicted whole it starts afresh, and only `lost` remembers, so that answers can say so.
    """

    _BLANKS = Store._BLANKS | {"start": 0, "length": 0, "room": 0, "cut": NEVER_CUT}

    def __init__(self, schema: pa.Schema, with_arrival: bool, replaces: bool) -> None:
        super().__init__(schema, with_arrival)
        self.replaces = replaces
        self.has_cut = False
        """Whether this process has evicted a point."""
        self.times = np.zeros(1, np.int64)
        self.rows = np.zeros(1, np.int64)
        self._used = 0
        self._points = 0
        self._former_cuts: OrderedDict[Key, int] = OrderedDict()
        self._cut_of_forgotten_keys = NEVER_CUT

    def __len__(self) -> int:
        return self._points

    @property
    def nbytes(self) -> int:
        return super().nbytes + _INDEX_BYTES * len(self)

    def latest(self, slots: Int64s) -> Int64s:
        lengths = self.by_slot["length"][slots]
        return np.where(lengths > 0, self.rows[self.by_slot["start"][slots] + lengths - 1], ABSENT)

    # One key at a time

    def _latest_of(self, slot: int) -> int:
        start, stop = self.span(slot)
        return int(self.rows.item(stop - 1)) if start < stop else ABSENT

    def span(self, slot: int) -> tuple[int, int]:
        """Where the key's run lies in `times` and `rows`."""
        start = self.by_slot["start"].item(slot)
        return start, start + self.by_slot["length"].item(slot)

    def between(self, slot: int, low: int, high: int) -> tuple[int, int]:
        """The part of the run from time `low` to time `high`, both inclusive."""
        start, stop = self.span(slot)
        if start == stop or low > self.times.item(stop - 1):
            return stop, stop
        run = self.times[start:stop]
        first = start + int(run.searchsorted(low))
        return first, first if high < low else start + int(run.searchsorted(high, "right"))

    def cut(self, slot: int) -> int:
        return int(self.by_slot["cut"].item(slot))

    def lost(self, key: Key, slot: int) -> int:
        """The highest time at which limits may have cost the key a point."""
        return max(self.cut(slot), self._former_cuts.get(key, self._cut_of_forgotten_keys))

    def clear_cut(self, key: Key, slot: int) -> None:
        self.by_slot["cut"][slot] = NEVER_CUT
        self._former_cuts.pop(key, None)

    def lift_cuts(self, slots: Int64s) -> None:
        """Lift the cuts of keys that have no points left."""
        for slot in slots[self.by_slot["cut"][slots] != NEVER_CUT].tolist():
            key = self.keys.key_at[slot]
            self._former_cuts[key] = self.lost(key, slot)
            self.has_evicted = True
        self.by_slot["cut"][slots] = NEVER_CUT
        while len(self._former_cuts) > _REMEMBERED_KEYS:
            self._cut_of_forgotten_keys = max(self._cut_of_forgotten_keys, self._former_cuts.popitem(last=False)[1])

    def positions(self, first: int, last: int) -> list[tuple[int, int]]:
        """(time, tie) of some points, where the tie is the sequence if equal times are kept, else 0."""
        times = self.times[first:last].tolist()
        sequence = None if self.replaces else self.heap.take(self.rows[first:last]).sequence
        return list(zip(times, [0] * len(times) if sequence is None else sequence.tolist(), strict=True))

    def seek(self, slot: int, position: tuple[int, int]) -> int:
        """Where the key's first point at or above a position is."""
        first, last = self.between(slot, position[0], position[0])
        return first + sum(other < position for other in self.positions(first, last)) if first < last else first

    def is_below_cut(self, slot: int, time: int) -> bool:
        cut = self.cut(slot)
        return time < cut or (time == cut != NEVER_CUT and self.replaces)

    def append(self, slot: int, time: int, row: int, limit: int | None) -> bool:
        """Add a point that is later than all of the key's others, if it is, and there is room. False if not."""
        lengths = self.by_slot["length"]
        length = lengths.item(slot)
        stop = self.by_slot["start"].item(slot) + length
        if length in (0, limit, self.by_slot["room"].item(slot)) or time <= self.times.item(stop - 1):
            return False
        self.times[stop], self.rows[stop], lengths[slot] = time, row, length + 1
        self._points += 1
        if self.journals:
            self.note([slot], [row])
        return True

    def insert(self, slot: int, at: int, time: int, row: int) -> None:
        start, stop = self.span(slot)
        if stop - start == self.by_slot["room"].item(slot):
            self._grow(slot, start, stop)
            moved_to, stop = self.span(slot)
            at += moved_to - start
        for column, value in ((self.times, time), (self.rows, row)):
            if at < stop:
                column[at + 1 : stop + 1] = column[at:stop]
            column[at] = value
        self.by_slot["length"][slot] += 1
        self._points += 1
        if self.journals:
            self.note([slot], [row])

    def _grow(self, slot: int, start: int, stop: int) -> None:
        """`make_room` for one more point."""
        room = self.by_slot["room"][slot] = (stop - start + 1) * 3 // 2
        if self._used + room > len(self.times):
            self._repack()
            return
        for column in (self.times, self.rows):
            column[self._used : self._used + stop - start] = column[start:stop]
        self.by_slot["start"][slot] = self._used
        self._used += room

    def _add_one(self, slot: int, time: int, row: int) -> None:
        if self.append(slot, time, row, None) or self.is_below_cut(slot, time):
            return
        first, last = self.between(slot, time, time)
        if first < last and self.replaces:
            self.replace(slot, first, row)
        else:
            self.insert(slot, last, time, row)

    def replace(self, slot: int, at: int, row: int) -> int:
        """Returns the heap row that was there."""
        before: int = self.rows.item(at)
        self.rows[at] = row
        if self.journals:
            self.note([slot], [row], [before])
        return before

    def delete(self, slot: int, first: int, last: int) -> None:
        """Remove positions `first` up to but not including `last`."""
        start, stop = self.span(slot)
        count = last - first
        self.removals += count
        if self.journals:
            self.note([slot], left=self.rows[first:last])
        if first == start:
            self.by_slot["start"][slot] += count
            self.by_slot["room"][slot] -= count
        else:
            for column in (self.times, self.rows):
                column[first : stop - count] = column[last:stop]
        self.by_slot["length"][slot] -= count
        self._points -= count

    # Many keys at once

    def add(self, slots: Int64s, times: Int64s, rows: Int64s) -> Int64s:
        """Add points in order of arrival. Returns the slots that may have got any, each once."""
        if len(slots) <= _FEW_POINTS and not self.journals:
            given = slots.tolist()
            deque(map(self._add_one, given, times.tolist(), rows.tolist()), maxlen=0)
            return np.array(list(set(given)), np.int64)
        cuts = self.by_slot["cut"][slots]
        taken = ((times > cuts) | (cuts == NEVER_CUT) if self.replaces else times >= cuts).nonzero()[0]
        if len(taken) == 0:
            return taken
        # Sorting slot and position as one number is a stable sort by slot, and several times faster.
        order = np.sort((slots[taken] << 32) | taken) & 0xFFFFFFFF
        slots, times = slots[order], times[order]
        bounds = np.concatenate([_EDGE, slots[1:] != slots[:-1], _EDGE]).nonzero()[0]
        firsts = bounds[:-1]
        touched, counts = slots[firsts], bounds[1:] - firsts
        self.make_room(touched, counts)
        starts, lengths = self.by_slot["start"][touched], self.by_slot["length"][touched]
        indexes = expand_runs(starts + lengths, counts)
        self.times[indexes], self.rows[indexes] = times, rows[order]
        self.by_slot["length"][touched] = lengths + counts
        self._points += len(indexes)
        if self.journals:
            self.note(touched, rows[order])

        previous = self.times[indexes - 1]
        misplaced = times <= previous if self.replaces else times < previous
        misplaced[firsts[lengths == 0]] = False
        if misplaced.any():
            disordered = np.logical_or.reduceat(misplaced, firsts)
            earliest = np.minimum.reduceat(times, firsts)[disordered]
            starts, lengths = starts[disordered], lengths[disordered]
            self._sort_from(touched[disordered], self._first_at_least(starts, starts + lengths, earliest))
        return np.asarray(touched)

    def _first_at_least(self, low: Int64s, high: Int64s, times: Int64s | int) -> Int64s:
        """A binary search in many runs at once."""
        while (searching := low < high).any():
            middle = np.where(searching, (low + high) >> 1, 0)
            above = self.times[middle] < times
            low, high = np.where(searching & above, middle + 1, low), np.where(searching & ~above, middle, high)
        return low

    def _sort_from(self, slots: Int64s, firsts: Int64s) -> None:
        """Sort each run from a position on, and under `replace` keep the last arrival of each time."""
        counts = self.by_slot["start"][slots] + self.by_slot["length"][slots] - firsts
        indexes, owners = expand_runs(firsts, counts), np.repeat(np.arange(len(slots)), counts)
        indexes = indexes[np.lexsort((self.times[indexes], owners))]
        times, rows = self.times[indexes], self.rows[indexes]
        if self.replaces:
            last = np.append((times[1:] != times[:-1]) | (owners[1:] != owners[:-1]), True)
            replaced = np.bincount(owners[~last], minlength=len(slots))
            if self.journals:
                self.note(slots, left=rows[~last])
            times, rows, counts = times[last], rows[last], counts - replaced
            self.by_slot["length"][slots] -= replaced
            self._points -= int(replaced.sum())
        indexes = expand_runs(firsts, counts)
        self.times[indexes], self.rows[indexes] = times, rows

    def make_room(self, slots: Int64s, extra: Int64s) -> None:
        needed = self.by_slot["length"][slots] + extra
        too_small = needed > self.by_slot["room"][slots]
        if not too_small.any():
            return
        slots, rooms = slots[too_small], needed[too_small] * 3 // 2
        self.by_slot["room"][slots] = rooms
        if self._used + rooms.sum() > len(self.times):
            self._repack()
        else:
            self._move(slots, self.times, self.rows)

    def _repack(self) -> None:
        old_times, old_rows = self.times, self.rows
        size = int(self.by_slot["room"].sum()) * 3 // 2 + 1
        self.times, self.rows, self._used = np.empty(size, np.int64), np.empty(size, np.int64), 0
        self._move(self.keys.slots(), old_times, old_rows)

    def _move(self, slots: Int64s, times: Int64s, rows: Int64s) -> None:
        """Copy these runs from `times` and `rows` to the unused end of the store's arrays."""
        rooms, lengths = self.by_slot["room"][slots], self.by_slot["length"][slots]
        starts = self._used + rooms.cumsum() - rooms
        source, target = expand_runs(self.by_slot["start"][slots], lengths), expand_runs(starts, lengths)
        self.times[target], self.rows[target] = times[source], rows[source]
        self.by_slot["start"][slots] = starts
        self._used += int(rooms.sum())

    def counts_before(self, slots: Int64s, time: int) -> Int64s:
        starts: Int64s = self.by_slot["start"][slots]
        counts: Int64s = self._first_at_least(starts, starts + self.by_slot["length"][slots], time) - starts
        return counts

    def rows_between(self, slots: Int64s, lows: Int64s, highs: Int64s) -> Int64s:
        return self.rows[expand_runs(*self.runs_between(slots, lows, highs))]

    def runs_between(self, slots: Int64s, lows: Int64s, highs: Int64s) -> tuple[Int64s, Int64s]:
        """Where each key's points between two inclusive times start, and how many they are."""
        starts = self.by_slot["start"][slots]
        stops = starts + self.by_slot["length"][slots]
        firsts = self._first_at_least(starts, stops, lows)
        lasts = np.where(highs == MAX_TIME, stops, self._first_at_least(firsts, stops, highs + (highs < MAX_TIME)))
        return firsts, lasts - firsts

    def evict_oldest(self, slots: Int64s, counts: Int64s) -> None:
        if len(over := (counts > 0).nonzero()[0]) == 0:
            return
        slots, counts = slots[over], counts[over]
        self.removals += len(slots)
        self.has_cut = True
        if self.journals:
            self.note(slots, left=self.rows[expand_runs(self.by_slot["start"][slots], counts)])
        starts = self.by_slot["start"][slots] + counts
        self.by_slot["cut"][slots] = self.times[starts - 1]
        self.by_slot["start"][slots] = starts
        self.by_slot["room"][slots] -= counts
        self.by_slot["length"][slots] -= counts
        self._points -= int(counts.sum())

    def all_times(self) -> Int64s:
        return self.times[expand_runs(self.by_slot["start"], self.by_slot["length"])]

    def forget(self, slots: Int64s) -> None:
        if self.journals:
            self.note(slots, left=self.rows[expand_runs(self.by_slot["start"][slots], self.by_slot["length"][slots])])
        self._points -= int(self.by_slot["length"][slots].sum())
        super().forget(slots)

    def compact(self) -> None:
        if self.heap.is_wasteful(len(self)):
            indexes = expand_runs(self.by_slot["start"], self.by_slot["length"])
            self.rows[indexes] = self.heap.keep_only(self.rows[indexes])
            self.by_slot["room"] = np.minimum(self.by_slot["room"], 2 * self.by_slot["length"])
            self._repack()
