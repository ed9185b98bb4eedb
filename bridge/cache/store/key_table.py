"""A small number for each key, so that the rest of a store can be arrays."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from bridge.cache.store.key_lookup import KeyLookup
from bridge.cache.store.sorted_keys import SortedKeys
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
        self.order = SortedKeys()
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
        self.order.add(keys)
        self._added += len(keys)

    def remove(self, slots: list[int]) -> None:
        keys = list(map(self.key_at.__getitem__, slots))
        for slot, key in zip(slots, keys, strict=True):
            self.key_at[slot] = None
            del self.slot_of[key]
        self.order.remove(keys)
        self._free += slots
        self._lookup.forget(slots)

    def slots(self) -> Int64s:
        return np.fromiter(self.slot_of.values(), np.int64, len(self))

    def in_order(self, after: Key | None = None) -> Iterator[Key]:
        return self.order.between(0 if after is None else self.order.count_below(after, inclusive=True), len(self))

    def span(self, low: Key | None, high: Key | None) -> tuple[int, int]:
        """The positions in order of the keys that are at or above `low`, and below `high`."""
        below = self.order.count_below
        return 0 if low is None else below(low), len(self) if high is None else below(high)

    def slots_between(self, first: int, stop: int, *, in_order: bool = True) -> Int64s:
        return np.fromiter(map(self.slot_of.__getitem__, self.order.between(first, stop, in_order=in_order)), np.int64)
