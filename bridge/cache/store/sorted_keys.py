"""Many keys in order, as Arrow columns. A Python object for each would take five times the memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from copy import copy
from itertools import repeat
from operator import eq, lt
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.cache.store.batch_keys import pick
from bridge.cache.store.journal import ABSENT
from bridge.streams import Int64s, Key, Type, python_values

_SLOT, _MIXER = 0xFFFFFFFF, 0x5851F42D4C957F2D
_FEW_KEYS, _MOST_SHORT_BYTES = 8, 1 << 30
_AT_ONCE = 20_000
"""Keys that are made Python objects at a time."""
Int32s = NDArray[np.int32]


def _hashes(keys: Sequence[Key]) -> Int64s:
    """In the upper half, which leaves room for a slot."""
    hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
    return hashes * _MIXER & ~_SLOT


def _joined(column: pa.Array, values: Sequence[Key]) -> pa.Array:
    """Offsets take four bytes until they need eight."""
    if column.nbytes > _MOST_SHORT_BYTES:
        column = column.cast(
            {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(column.type, column.type)
        )
    return pa.concat_arrays([column, pa.array(values, column.type)])


class SortedKeys:
    """Keys are compared as Python values, so order and equality are those of a list and a dict.

    A key that is removed keeps its place until the next merge, and has no slot.
    """

    def __init__(self, types: Sequence[Type]) -> None:
        self._types = [Type("string") if one.kind.endswith("nanos") else one for one in types]  # as Python has them
        self._columns = [pa.array([], one.arrow) for one in self._types]
        self._slots: Int32s = np.empty(0, np.int32)
        """By place."""
        self._places: Int32s = np.full(1, ABSENT, np.int32)
        """By slot. The last is spare, and stands for all higher slots."""
        self._index: Int64s = np.empty(0, np.int64)
        """Each key's hash and slot as one number, sorted."""
        self._gaps: Int64s | None = None
        """The places of the removed keys, or None when that is out of date."""
        self.removed = 0

    def __len__(self) -> int:
        return len(self._slots) - self.removed

    @property
    def nbytes(self) -> int:
        arrays = (self._slots, self._places, self._index)
        return int(sum(one.nbytes for one in arrays) + sum(one.get_total_buffer_size() for one in self._columns))

    def frozen(self) -> Self:
        """Only for `keys_of`."""
        frozen = copy(self)
        frozen._places = self._places.copy()
        return frozen

    def _keys(self, places: NDArray[np.integer]) -> list[Key]:
        parts = [
            python_values(column.take(places), one) for column, one in zip(self._columns, self._types, strict=True)
        ]
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))

    def _key(self, place: int) -> Key:
        parts = tuple(column[place].as_py() for column in self._columns)
        return parts[0] if len(parts) == 1 else parts

    # By slot

    def has(self, slots: Int64s) -> NDArray[np.bool_]:
        has: NDArray[np.bool_] = self._places.take(slots, mode="clip") != ABSENT
        return has

    def keys_of(self, slots: Int64s) -> list[Key]:
        return self._keys(self._places[slots])

    def slots(self) -> Int64s:
        return np.flatnonzero(self._places != ABSENT)

    def slot(self, key: Key) -> int:
        low = (hash(key) * _MIXER + 2**63) % 2**64 - 2**63 & ~_SLOT
        for at in range(self._index.searchsorted(low), len(self._index)):
            if (slot := self._index.item(at) - low) > _SLOT:
                break
            if (place := self._places.item(slot)) != ABSENT and self._key(place) == key:
                return int(slot)
        return ABSENT

    def find(self, keys: Sequence[Key]) -> Int64s:
        if len(keys) <= _FEW_KEYS:
            return np.array(list(map(self.slot, keys)), np.int64)
        hashes, found = _hashes(keys), np.full(len(keys), ABSENT)
        asked = hashes.argsort()  # in this order the searches stay in the processor's cache
        at = self._index.searchsorted(hashes[asked])
        while len(asked):
            slots = self._index.take(at, mode="clip") ^ hashes[asked]
            is_alike = (slots >> 32 == 0) & (at < len(self._index))
            asked, at, slots = asked[is_alike], at[is_alike], slots[is_alike]
            places = self._places[slots]
            is_same = np.fromiter(map(eq, self._keys(places.clip(0)), pick(keys, asked)), bool)
            is_same &= places != ABSENT
            found[asked[is_same]] = slots[is_same]
            asked, at = asked[~is_same], at[~is_same] + 1
        return found

    def remove(self, slots: Int64s) -> None:
        self._slots[self._places[slots]] = ABSENT
        self._places[slots] = ABSENT
        self._gaps, self.removed = None, self.removed + len(slots)

    # By position among the keys that are left

    def _gap_places(self) -> Int64s:
        if self._gaps is None:
            self._gaps = np.flatnonzero(self._slots == ABSENT)
        return self._gaps

    def _place(self, position: int) -> int:
        gaps = self._gap_places()
        return position + bisect_right(range(len(gaps)), position, key=lambda at: gaps.item(at) - at)

    def __getitem__(self, position: int) -> Key:
        return self._key(self._place(position))

    def count_below(self, key: Key, *, inclusive: bool = False) -> int:
        place = (bisect_right if inclusive else bisect_left)(range(len(self._slots)), key, key=self._key)
        return place - int(self._gap_places().searchsorted(place))

    def slots_between(self, first: int, stop: int) -> Int64s:
        slots = self._slots[self._place(first) : self._place(stop)].astype(np.int64)
        return slots.compress(slots != ABSENT)

    def ranks(self, rising: list[Key], first: int, stop: int) -> Int64s:
        """`count_below` for many new keys, each of which is known to give from `first` to `stop`."""
        places = self._places_for(rising, self._place(first), min(self._place(stop), len(self._slots)))
        ranks: Int64s = places - self._gap_places().searchsorted(places)
        return ranks

    def _places_for(self, rising: list[Key], first: int, stop: int) -> Int64s:
        """A binary search for all at once. Its first steps are taken in a sample, which they share."""
        if not rising or first == stop:
            return np.full(len(rising), first)
        sampled = np.arange(first, stop, -((first - stop) // len(rising)))
        above = np.fromiter(map(bisect_left, repeat(self._keys(sampled)), rising), np.int64, len(rising))
        low, high = np.append(first, sampled + 1)[above], np.append(sampled, stop)[above]
        while (is_open := low < high).any():
            middle = np.minimum((low + high) >> 1, stop - 1)
            is_above = np.fromiter(map(lt, self._keys(middle), rising), bool, len(rising))
            low, high = np.where(is_open & is_above, middle + 1, low), np.where(is_open & ~is_above, middle, high)
        return np.asarray(low)

    # Merging

    def merge(self, rising: list[Key], slots: Int64s, slot_count: int) -> None:
        """Take new keys in, and drop the removed ones."""
        count, found = len(self._slots), [np.zeros(1, np.int64)]
        for start in range(0, len(rising), _AT_ONCE):
            some = rising[start : start + _AT_ONCE]
            found.append(self._places_for(some, found[-1][-1], bisect_left(range(count), some[-1], key=self._key)))
        order = np.insert(np.arange(count, dtype=np.int32), np.concatenate(found)[1:], count + np.arange(len(rising)))
        if self.removed:
            self._index = self._index[self._places[self._index & _SLOT] != ABSENT]
            order = order[np.append(self._slots != ABSENT, np.ones(len(rising), bool))[order]]
        parts = [rising] if len(self._columns) == 1 else list(zip(*rising, strict=True)) or [()] * len(self._columns)
        self._columns = [_joined(*pair).take(order) for pair in zip(self._columns, parts, strict=True)]
        self._slots = np.append(self._slots, slots.astype(np.int32))[order]
        self._places = np.full(slot_count + 1, ABSENT, np.int32)
        self._places[self._slots] = np.arange(len(order), dtype=np.int32)
        new = np.sort(_hashes(rising) | slots)
        self._index = np.insert(self._index, self._index.searchsorted(new), new)
        self._gaps, self.removed = None, 0
