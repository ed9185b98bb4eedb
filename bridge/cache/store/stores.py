"""The stores of tickers and plain streams, and what all stores share. Not thread-safe: the collector locks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from bridge.cache.store.batch_keys import pick
from bridge.cache.store.heap import Heap
from bridge.cache.store.journal import ABSENT, Journal
from bridge.cache.store.key_table import KeyTable
from bridge.streams import Int64s, Key, StreamDefinition, key_fields


def _has_absent(numbers: Int64s) -> bool:
    """The cheapest test that NumPy has for a short array."""
    return len(numbers) > 0 and numbers.item(numbers.argmin()) == ABSENT


class Store(ABC):
    """Rows in a heap, and arrays by key slot that point into it.

    Each array has a spare last entry that no key uses, so that the slot ABSENT reads as an empty key.
    """

    _BLANKS: dict[str, int]

    def __init__(self, definition: StreamDefinition, with_arrival: bool) -> None:
        self.keys = KeyTable([member.type for member in key_fields(definition)])
        self.heap = Heap(definition, with_arrival)
        self._blanks = self._BLANKS | ({"arrived": 0} if with_arrival else {})
        self.by_slot = {name: np.full(1, blank, np.int64) for name, blank in self._blanks.items()}
        self.has_evicted = False
        """Whether a limit has ever cost the store a whole key, or a plain stream an event."""
        self.journals: list[Journal] = []
        """Empty unless someone views the store as a table."""
        self.removals = 0
        """Rises whenever rows go, with or without an event."""

    def note(self, slots: ArrayLike, entered: ArrayLike = (), left: ArrayLike = ()) -> None:
        """Tell the journals that these keys changed, and in a history which heap rows came and went."""
        for journal in self.journals:
            if journal.of_points:
                journal.note_points(*(self.heap.ids(np.asarray(rows, np.int64)) for rows in (entered, left)))
            else:
                journal.note_touched(np.asarray(slots, np.int64))

    def slots_for(self, keys: Sequence[Key], column: pa.Array | None = None) -> Int64s:
        """The slot of each key, new if need be. `column` holds the same keys."""
        slots = self.keys.find(keys) if column is None else self.keys.find_batch(keys, column)
        if _has_absent(slots):
            new = (slots == ABSENT).nonzero()[0]
            unknown = pick(keys, new)
            slot_of = self.keys.add(list(dict.fromkeys(unknown)))
            slots[new] = list(map(slot_of.__getitem__, unknown))
            count = self.keys.slot_count
            for name, column in self.by_slot.items():
                if count >= len(column):
                    self.by_slot[name] = np.append(
                        column, np.full(count * 9 // 8 + 8 - len(column), self._blanks[name])
                    )
        return slots

    def forget(self, slots: Int64s) -> None:
        """Drop these keys and all their rows. Each slot is given once."""
        if len(slots) == 0:
            return
        self.removals += len(slots)
        for journal in self.journals:
            journal.note_forgotten(slots)
        for name, blank in self._blanks.items():
            self.by_slot[name][slots] = blank
        self.keys.remove(slots)

    @property
    def nbytes(self) -> int:
        """About what the live rows and their keys need in memory, or would need if none were on disk."""
        return int(self.heap.row_bytes * len(self)) + self.keys.least_bytes + 8 * len(self.by_slot) * len(self.keys)

    @property
    def memory(self) -> int:
        """What it takes now, with dead rows and room to grow."""
        return self.heap.memory + self.keys.nbytes + sum(column.nbytes for column in self.by_slot.values())

    def shrink(self) -> None:
        """Give back memory, at some cost in time."""
        self.shrink_keys()
        self.compact(eagerly=True)

    def shrink_keys(self) -> None:
        """Only if they are a good part of the store, since merged keys take longer to find."""
        if 4 * (self.keys.nbytes - self.keys.least_bytes) > self.memory:
            self.keys.shrink()

    @abstractmethod
    def __len__(self) -> int:
        """The number of live rows."""

    @abstractmethod
    def latest(self, slots: Int64s) -> Int64s:
        """The heap row that is each key's latest, or ABSENT."""

    @abstractmethod
    def _latest_of(self, slot: int) -> int:
        """`latest` for one slot."""

    def latest_row(self, key: Key) -> pa.RecordBatch | None:
        """The key's latest row, without a copy. None if it has none."""
        number = self._latest_of(self.keys.slot(key))
        return None if number == ABSENT else self.heap.row(number)

    @abstractmethod
    def compact(self, *, eagerly: bool = False) -> None:
        """Give back the memory of dead rows, if it is worth the copy. Heap rows are renumbered."""


class TickerStore(Store):
    """The last arrival of each key."""

    _BLANKS = {"row": ABSENT}

    def __len__(self) -> int:
        return len(self.keys)

    def latest(self, slots: Int64s) -> Int64s:
        return self.by_slot["row"][slots]

    def _latest_of(self, slot: int) -> int:
        return int(self.by_slot["row"].item(slot))

    def put(self, slots: Int64s, rows: Int64s) -> None:
        """Upsert in order. The row ABSENT deletes."""
        self.by_slot["row"][slots] = rows  # NumPy assigns in order, so the last of a repeated slot stays
        if self.journals:
            self.note(slots)
        if _has_absent(rows):
            deleted = slots[rows == ABSENT]
            self.forget(np.unique(deleted[self.latest(deleted) == ABSENT]))

    def compact(self, *, eagerly: bool = False) -> None:
        if self.heap.is_wasteful(len(self), eagerly):
            rows = self.by_slot["row"]
            live, kept = rows != ABSENT, np.zeros(len(self.heap), bool)
            kept[rows[live]] = True
            rows[live] = self.heap.keep_only(kept, spare_newest=not eagerly)[rows[live]]


class TailStore(TickerStore):
    """The most recent events. A key's latest row is known for as long as it is among them."""

    def __init__(self, definition: StreamDefinition, with_arrival: bool) -> None:
        super().__init__(definition, with_arrival)
        self._first = 0

    def __len__(self) -> int:
        return len(self.heap) - self._first

    def rows(self) -> Int64s:
        return np.arange(self._first, len(self.heap))

    def span(self) -> tuple[int, int]:
        """The heap row of the oldest event, and that of the next to come."""
        return self._first, len(self.heap)

    def keep_last(self, count: int) -> None:
        if count < len(self):
            self.removals += 1
            self._first = len(self.heap) - count
            self.has_evicted = True
            rows = self.by_slot["row"]
            # Read without its sign, ABSENT is above every row.
            self.forget((rows.view(np.uint64) < self._first).nonzero()[0])

    def compact(self, *, eagerly: bool = False) -> None:
        if self.heap.is_wasteful(len(self), eagerly):
            self.heap.keep_only(np.arange(len(self.heap)) >= self._first)
            rows = self.by_slot["row"]
            rows[rows != ABSENT] -= self._first
            self._first = 0
