"""Keys in order, without ever sorting them all at once.

New keys are sorted a run at a time, while they are still in the processor's cache, and each run is dealt out to buckets
of neighbouring keys. A reader splits and merges only the buckets that it comes to.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, filterfalse

from bridge.streams import Key

RUN_KEYS, BUCKET_KEYS = 16_384, 2048
_MOST_PARTS, _SAMPLES_PER_PART = 32, 8
_random = random.Random(0)


@dataclass(slots=True)
class _Bucket:
    runs: list[list[Key]] = field(default_factory=list)
    """Each is sorted."""
    loose: list[Key] = field(default_factory=list)
    """Too few to make a run."""
    size: int = 0
    """Without the keys that are gone."""

    def seal(self) -> None:
        if self.loose:
            self.runs.append(sorted(self.loose))
            self.loose = []


class SortedKeys:
    """An iterator is good only until the next `add` or `remove`."""

    def __init__(self) -> None:
        self._buckets = [_Bucket()]
        self._lows: list[Key] = []
        """Where each bucket but the first begins."""
        self._starts: list[int] = []
        """The position of each bucket's first key, and the count of all. Empty when out of date."""
        self._new: dict[Key, None] = {}
        self._gone: set[Key] = set()
        """Removed, but still in a bucket."""
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, keys: list[Key]) -> None:
        """Each is new, and given once."""
        self._count += len(keys)
        for start in range(0, len(keys), RUN_KEYS):
            self._new.update(dict.fromkeys(keys[start : start + RUN_KEYS]))
            if len(self._new) >= RUN_KEYS:
                self._deal_new()

    def remove(self, keys: list[Key]) -> None:
        self._count -= len(keys)
        for key in keys:
            if key in self._new:
                del self._new[key]
            else:
                self._gone.add(key)
                self._resize(key, -1)
        if len(self._gone) > max(RUN_KEYS, self._count):
            for at in reversed(range(len(self._buckets))):
                self._purge(at)

    def count_below(self, key: Key, *, inclusive: bool = False) -> int:
        self._deal_new()
        while not self._refine(at := bisect_right(self._lows, key)):
            pass
        return self._positions()[at] + (bisect_right if inclusive else bisect_left)(self._buckets[at].runs[0], key)

    def between(self, first: int, stop: int, *, in_order: bool = True) -> Iterator[Key]:
        """The keys from one position up to another. Many cost far less if they need not be in order."""
        self._deal_new()
        return chain.from_iterable(self._pieces(first, min(stop, self._count), in_order))

    def _pieces(self, first: int, stop: int, in_order: bool) -> Iterator[Iterable[Key]]:
        while first < stop:
            at = bisect_right(self._positions(), first) - 1
            bucket, start, end = self._buckets[at], *self._starts[at : at + 2]
            if not in_order and start == first and end <= stop:
                self._purge(at)
                yield chain(*bucket.runs)
            elif self._refine(at):
                yield bucket.runs[0][first - start : stop - start]
            else:
                continue
            first = end

    def _positions(self) -> list[int]:
        self._starts = self._starts or list(accumulate((bucket.size for bucket in self._buckets), initial=0))
        return self._starts

    def _resize(self, key: Key, change: int) -> None:
        self._buckets[bisect_right(self._lows, key)].size += change
        self._starts = []

    def _deal_new(self) -> None:
        if not self._new:
            return
        for key in self._gone.intersection(self._new) if self._gone else ():
            self._gone.remove(key)
            del self._new[key]
            self._resize(key, 1)
        self._deal(sorted(self._new))
        self._new = {}

    def _deal(self, run: list[Key]) -> None:
        first, self._starts = 0, []
        while first < len(run):
            at = bisect_right(self._lows, run[first])
            stop = bisect_left(run, self._lows[at], first) if at < len(self._lows) else len(run)
            bucket = self._buckets[at]
            bucket.size += stop - first
            if stop - first > BUCKET_KEYS // 32:
                bucket.runs.append(run[first:stop])
            else:
                bucket.loose += run[first:stop]
                if len(bucket.loose) > 2 * BUCKET_KEYS:
                    bucket.seal()
            first = stop

    def _purge(self, at: int) -> bool:
        """Leaves the bucket's keys in runs, without those that are gone. False if it was empty, and is no more."""
        bucket = self._buckets[at]
        bucket.seal()
        if sum(map(len, bucket.runs)) > bucket.size:
            kept = [list(filterfalse(self._gone.__contains__, run)) for run in bucket.runs]
            self._gone.difference_update(*bucket.runs)
            bucket.runs = list(filter(None, kept))
        if bucket.size or not self._lows:
            return True
        del self._buckets[at], self._lows[max(0, at - 1)]
        self._starts = []
        return False

    def _refine(self, at: int) -> bool:
        """Makes the bucket one short run, or else changes the buckets on the way to that and returns False."""
        if not self._purge(at):
            return False
        bucket = self._buckets[at]
        if bucket.size <= 2 * BUCKET_KEYS:
            if len(bucket.runs) != 1:
                bucket.runs = [sorted(chain(*bucket.runs))]
            return True
        parts = min(_MOST_PARTS, bucket.size // BUCKET_KEYS)
        runs = _random.choices(bucket.runs, list(map(len, bucket.runs)), k=parts * _SAMPLES_PER_PART)
        sample = sorted(set(map(_random.choice, runs)))
        step = -(-len(sample) // parts)
        self._lows[at:at] = lows = sample[step::step]
        self._buckets[at : at + 1] = [_Bucket() for _ in range(len(lows) + 1)]
        for run in bucket.runs:
            self._deal(run)
        return False
