"""A small number for each key, so that the rest of a store can be arrays."""

import sys
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, repeat

import numpy as np
import pyarrow as pa

from bridge.cache.store.batch_keys import pick
from bridge.cache.store.journal import ABSENT
from bridge.cache.store.key_lookup import KeyLookup
from bridge.cache.store.sorted_keys import SortedKeys
from bridge.streams import Int64s, Key, Type

MOST_LOOSE = 131_072
"""A table of up to this many keys has them all as Python objects, unless memory is short."""
LEAST_MERGED, _MERGED_SHARE = 2000, 24
_FEW_KEYS = 2000
"""A dict of up to this many stays in the processor's cache."""
_FEW_INSERTS, _PAGE_KEYS = 64, 1024
_INT_BYTES, _MERGED_BYTES = 32, 20


def _size_of(key: Key) -> int:
    return sys.getsizeof(key) + 8 + (sum(map(_size_of, key)) if isinstance(key, tuple) else 0)


def _keys_at(loose: dict[int, Key], merged: SortedKeys, slots: Int64s) -> list[Key]:
    if not merged:
        return list(map(loose.__getitem__, slots.tolist()))
    is_merged = merged.has(slots)
    keys = merged.keys_of(slots[is_merged])
    if len(keys) == len(slots):
        return keys
    keys += map(loose.__getitem__, slots[~is_merged].tolist())
    places = np.where(is_merged, is_merged.cumsum(), is_merged.sum() + (~is_merged).cumsum()) - 1
    return pick(keys, places)


class KeyTable:
    """New keys are loose, in dicts. When those are many, they are merged into `SortedKeys`.

    Slots are reused, so memory is bounded by the most keys held at one time.
    """

    def __init__(self, types: Sequence[Type]) -> None:
        self.slot_count = 0
        self._free = array("i")
        self._merged = SortedKeys(types)
        self._start_loose()

    def _start_loose(self) -> None:
        self._slot_of: dict[Key, int] = {}
        self._key_at: dict[int, Key] = {}
        self._sorted: list[Key] = []
        self._unsorted: dict[Key, None] = {}
        self._gone: set[Key] = set()
        """Removed, but still in `_sorted`."""
        self._key_bytes = 0.0
        """Of a loose key, on average."""
        self._lookup = KeyLookup()
        self._added = 0
        """Since the last batch. New keys cost more through the lookup than through the dict."""

    def __len__(self) -> int:
        return len(self._slot_of) + len(self._merged)

    def __contains__(self, key: Key) -> bool:
        return self.slot(key) != ABSENT

    @property
    def nbytes(self) -> int:
        containers = (self._slot_of, self._key_at, self._sorted, self._unsorted, self._gone, self._free)
        objects = (len(self._slot_of) + len(self._gone)) * (self._key_bytes + _INT_BYTES)
        return int(objects) + sum(map(sys.getsizeof, containers)) + self._lookup.nbytes + self._merged.nbytes

    @property
    def least_bytes(self) -> int:
        """About what the keys take once they are merged."""
        loose = len(self._slot_of) * (max(8, self._key_bytes - _size_of("")) + _MERGED_BYTES)
        return int(loose) + self._merged.nbytes * len(self._merged) // max(1, len(self._merged) + self._merged.removed)

    # Keys and slots

    def slot(self, key: Key) -> int:
        slot = self._slot_of.get(key, ABSENT)
        return self._merged.slot(key) if slot == ABSENT and self._merged else slot

    def find(self, keys: Sequence[Key]) -> Int64s:
        slots = np.fromiter(map(self._slot_of.get, keys, repeat(ABSENT)), np.int64, len(keys))
        if self._merged:
            missed = (slots == ABSENT).nonzero()[0]
            slots[missed] = self._merged.find(pick(keys, missed))
        return slots

    def find_batch(self, keys: Sequence[Key], column: pa.Array) -> Int64s:
        """Like `find`, and faster for many. The column holds the same keys."""
        is_worthwhile, self._added = len(self) > _FEW_KEYS and 4 * self._added < len(keys) and not self._merged, 0
        packed = self._lookup.pack(column, self.slot_count) if is_worthwhile else None
        if packed is None:
            return self.find(keys)
        slots, missed = self._lookup.find(packed)
        slots[missed] = self.find(pick(keys, missed))
        known = missed[slots[missed] != ABSENT]
        self._lookup.learn(packed[known], slots[known])
        return slots

    def keys_at(self, slots: Int64s) -> list[Key]:
        return _keys_at(self._key_at, self._merged, slots)

    def frozen(self) -> Callable[[Int64s], list[Key]]:
        """`keys_at` as it is now."""
        return partial(_keys_at, dict(self._key_at), self._merged.frozen())

    def slots(self) -> Int64s:
        return np.append(self._merged.slots(), np.fromiter(self._key_at, np.int64, len(self._key_at)))

    def add(self, keys: list[Key]) -> dict[Key, int]:
        """Each is new, and given once. Returns a dict that has their slots."""
        if len(self._slot_of) > (self._least_merged if self._merged else MOST_LOOSE):
            self._merge()
        slots = self._free[: -len(keys) - 1 : -1].tolist()
        del self._free[len(self._free) - len(slots) :]
        slots += range(self.slot_count, slot_count := self.slot_count + len(keys) - len(slots))
        self.slot_count = slot_count
        self._slot_of.update(zip(keys, slots, strict=True))
        self._key_at.update(zip(slots, keys, strict=True))
        self._unsorted.update(dict.fromkeys(keys))
        sample = keys[:: 1 + len(keys) // 16]
        self._key_bytes += (sum(map(_size_of, sample)) / len(sample) - self._key_bytes) * len(keys) / len(self._slot_of)
        self._added += len(keys)
        return self._slot_of

    def remove(self, slots: Int64s) -> None:
        loose = slots
        if self._merged:
            is_merged = self._merged.has(slots)
            self._merged.remove(slots[is_merged])
            loose = slots[~is_merged]
        for key in map(self._key_at.pop, loose.tolist()):
            del self._slot_of[key]
            if self._unsorted.pop(key, True):
                self._gone.add(key)
        self._free.fromlist(slots.tolist())
        self._lookup.forget(slots)
        if self._merged.removed > len(self._merged) // 4:
            self._merge()
        elif len(self._gone) > _FEW_INSERTS + len(self._slot_of) // 4:
            self._loose_in_order()

    @property
    def _least_merged(self) -> int:
        """A merge copies all keys, so it waits for a share of new ones."""
        return max(LEAST_MERGED, len(self._merged) // _MERGED_SHARE)

    def shrink(self) -> None:
        if len(self._slot_of) > self._least_merged:
            self._merge()

    def _merge(self) -> None:
        keys = self._loose_in_order()
        slots = np.fromiter(map(self._slot_of.__getitem__, keys), np.int64, len(keys))
        self._merged.merge(keys, slots, self.slot_count)
        self._start_loose()

    # Order

    def _loose_in_order(self) -> list[Key]:
        keys = self._sorted
        if len(self._gone) + len(self._unsorted) <= _FEW_INSERTS:
            for key in self._gone:
                del keys[bisect_left(keys, key)]
            for key in self._unsorted:
                insort(keys, key)
        else:
            keys[:] = filterfalse(self._gone.__contains__, keys) if self._gone else keys
            keys += self._unsorted
            keys.sort()
        self._gone, self._unsorted = set(), {}
        return keys

    def count_below(self, key: Key, *, inclusive: bool = False) -> int:
        loose = (bisect_right if inclusive else bisect_left)(self._loose_in_order(), key)
        return loose + self._merged.count_below(key, inclusive=inclusive) if self._merged else loose

    def span(self, low: Key | None, high: Key | None) -> tuple[int, int]:
        """The positions in order of the keys that are at or above `low`, and below `high`."""
        return 0 if low is None else self.count_below(low), len(self) if high is None else self.count_below(high)

    def _loose_among_first(self, count: int) -> int:
        loose, merged = self._loose_in_order(), self._merged
        taken = range(max(0, count - len(merged)), min(count, len(loose)))
        return taken.start + bisect_left(taken, True, key=lambda at: not loose[at] < merged[count - at - 1])

    def slots_between(self, first: int, stop: int) -> Int64s:
        """In order of key."""
        first, stop = min(first, len(self)), min(max(first, stop), len(self))
        loose_first, loose_stop = self._loose_among_first(first), self._loose_among_first(stop)
        keys = self._sorted[loose_first:loose_stop]
        slots = np.fromiter(map(self._slot_of.__getitem__, keys), np.int64, len(keys))
        if (first := first - loose_first) == (stop := stop - loose_stop):
            return slots
        return np.insert(self._merged.slots_between(first, stop), self._merged.ranks(keys, first, stop) - first, slots)

    def in_order(self, after: Key | None = None) -> Iterator[Key]:
        """Good only until the next `add` or `remove`."""
        for first in range(0 if after is None else self.count_below(after, inclusive=True), len(self), _PAGE_KEYS):
            yield from self.keys_at(self.slots_between(first, first + _PAGE_KEYS))
