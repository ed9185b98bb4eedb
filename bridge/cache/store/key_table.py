"""A small number for each key, so that the rest of a store can be arrays."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
from sortedcontainers import SortedList

from bridge.cache.store.key_lookup import KeyLookup
from bridge.streams import Int64s, Key

ABSENT = -1
_FEW_KEYS = 2000
"""A dict of up to this many stays in the processor's cache."""


class KeyTable:
    """Slots are reused, so memory is bounded by the most keys held at one time."""

    def __init__(self) -> None:
        self.slot_of: dict[Key, int] = {}
        self.key_at: list[Key] = []
        self._free: list[int] = []
        self._sorted: SortedList[Key] = SortedList()
        self._unsorted: set[Key] = set()
        self._lookup = KeyLookup()
        self._added = 0
        """Since the last batch. New keys cost more through the lookup than through the dict."""

    def __len__(self) -> int:
        return len(self.slot_of)

    def find(self, keys: Sequence[Key]) -> Int64s:
        return np.fromiter(map(self.slot_of.get, keys, repeat(ABSENT)), np.int64, len(keys))

    def find_batch(self, keys: Sequence[Key], column: pa.Array) -> Int64s:
        """Like `find`, and faster for many. The column holds the same keys."""
        is_worthwhile, self._added = len(self) > _FEW_KEYS and 4 * self._added < len(keys), 0
        packed = self._lookup.pack(column, len(self.key_at)) if is_worthwhile else None
        if packed is None:
            return self.find(keys)
        slots, missed = self._lookup.find(packed)
        slots[missed] = self.find(list(map(keys.__getitem__, missed.tolist())))
        known = missed[slots[missed] != ABSENT]
        self._lookup.learn(packed[known], slots[known])
        return slots

    def add(self, keys: list[Key]) -> None:
        """Each is new, and given once."""
        slots = self._free[: -len(keys) - 1 : -1]
        del self._free[len(self._free) - len(slots) :]
        for slot, key in zip(slots, keys, strict=False):
            self.key_at[slot] = key
        reused = len(slots)
        slots += range(len(self.key_at), len(self.key_at) + len(keys) - reused)
        self.key_at += keys[reused:]
        self.slot_of.update(zip(keys, slots, strict=True))
        self._unsorted.update(keys)
        self._added += len(keys)

    def remove(self, slots: list[int]) -> None:
        key_at, slot_of, unsorted = self.key_at, self.slot_of, self._unsorted
        for slot in slots:
            key, key_at[slot] = key_at[slot], None
            del slot_of[key]
            (unsorted if key in unsorted else self._sorted).remove(key)
        self._free += slots
        self._lookup.forget(slots)

    def slots(self) -> Int64s:
        return np.fromiter(self.slot_of.values(), np.int64, len(self))

    def in_order(self, after: Key | None = None) -> Iterator[Key]:
        return self.sorted().irange(after, None, inclusive=(False, True))

    def sorted(self) -> SortedList[Key]:
        """New keys are sorted in here, so intake never pays for order."""
        if self._unsorted:
            self._sorted.update(self._unsorted)
            self._unsorted = set()
        return self._sorted
