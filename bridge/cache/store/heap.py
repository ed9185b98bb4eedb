"""Where a store's rows live: Arrow batches that are appended to, and rewritten when mostly dead."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.cache.store.journal import NOTHING
from bridge.cache.store.pieces import MOST_POINTS, ON_DISK, in_parts, points_in, unfolded
from bridge.cache.store.segments import Segment, stamped_schema
from bridge.streams import Events, Int64s, StreamDefinition, as_integers

_CHUNK_BYTES = 32 << 20
_SLACK_BYTES, _LEAST_SLACK_BYTES, _SLACK_BATCHES = 2 << 20, 32 << 10, 16
_SCAN_ROWS, _SCAN_BYTES = 122_880, 16 << 20
_FEW_ROWS, _MOST_UNMERGED = 500, 8
_BYTES_OF_AN_ARRAY = 400
"""What Arrow needs for a column of a chunk, besides its values."""


def _put_back(pieces: list[pa.RecordBatch], order: Int64s) -> pa.RecordBatch:
    """The rows were taken in this order."""
    rows = pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
    if (order[1:] > order[:-1]).all():
        return rows
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return rows.take(places)


class Heap:
    """Rows by number. Numbers rise in order of arrival, and `keep_only` renumbers without reordering.

    While the heap has `viewers`, each row also has an id, which rises likewise and never changes. A row in one
    of the `segments` has a number above all those in memory, which is also its id.
    """

    def __init__(self, definition: StreamDefinition, with_arrival: bool) -> None:
        schema, self._time = definition.arrow_schema, definition.time
        self.stamped_schema = stamped_schema(definition, with_arrival)
        self.segments: tuple[Segment, ...] = ()
        """In order of number."""
        self.next_on_disk = ON_DISK
        self.width = len(schema)
        self._schema = schema
        self._flat = [at for at, one in enumerate(schema) if not (one.type.num_fields or one.type == pa.null())]
        """The columns that Arrow can compare. The one that last told rows apart is first."""
        self._stamps = np.empty((1 + with_arrival, 0), np.int64)
        """By row number the sequences, and perhaps the arrivals. Only the unused end is ever written."""
        self._chunks: list[pa.RecordBatch] = []
        self._starts = [0]
        self._sizes: list[int] = []
        self._unmerged = 0
        self._bytes_after_rewrite = self._slack = 0
        self.nbytes = 0
        self.chunk_bytes = _CHUNK_BYTES
        """Fewer chunks are faster to take rows from, but a merge needs its chunks twice."""
        self.viewers = 0
        self._kept_ids = NOTHING
        """The ids of the rows that the last rewrite kept. A later row's is its number plus `_dropped`."""
        self._dropped = 0

    def __len__(self) -> int:
        """Of the rows in memory."""
        return self._starts[-1]

    @property
    def memory(self) -> int:
        arrays = _BYTES_OF_AN_ARRAY * self.width * len(self._chunks)
        return self.nbytes + arrays + self._kept_ids.nbytes + sum(one.nbytes for one in self.segments)

    @property
    def row_bytes(self) -> float:
        """On average, in memory."""
        rows = len(self) + sum(map(len, self.segments))
        return (self.nbytes + sum(one.row_bytes for one in self.segments)) / max(1, rows)

    def append(self, events: Events) -> Int64s:
        """Returns the number of each new row."""
        self._merge()  # only now, since a rewrite may have made it needless
        rows, first, before = events.rows, self._starts[-1], self.nbytes
        stop = first + rows.num_rows
        if not rows.schema.equals(self._schema):
            rows = pa.RecordBatch.from_arrays(rows.columns, schema=self._schema)
        if stop > self._stamps.shape[1]:
            stamps, self._stamps = self._stamps, np.empty((len(self._stamps), stop * 3 // 2), np.int64)
            self._stamps[:, :first] = stamps[:, :first]
        assert events.sequence is not None
        self._stamps[0, first:stop] = events.sequence
        if len(self._stamps) > 1:
            assert events.arrival is not None
            self._stamps[1, first:stop] = events.arrival
        self._push(rows)
        self._slack = _SLACK_BATCHES * (self.nbytes - before)
        return np.arange(first, stop)

    def _push(self, chunk: pa.RecordBatch) -> None:
        if count := chunk.num_rows:
            self._chunks.append(chunk)
            self._starts.append(self._starts[-1] + count)
            self._sizes.append(chunk.get_total_buffer_size() + 8 * len(self._stamps) * count)
            self.nbytes += self._sizes[-1]
            self._unmerged += 1

    def _merge(self) -> None:
        """Merging chunks of like size keeps them few, and copies each row a logarithmic number of times.

        A merge costs the same for one row as for hundreds, so small chunks wait for each other.
        """
        starts, sizes = self._starts, self._sizes
        if self._unmerged < _MOST_UNMERGED and (not self._unmerged or starts[-1] - starts[-2] < _FEW_ROWS):
            return
        first, waiting, size = len(sizes) - 1, len(sizes) - self._unmerged, sizes[-1]
        while first and (size := size + sizes[first - 1]) <= self.chunk_bytes:
            if first <= waiting and starts[first] - starts[first - 1] >= 2 * (starts[-1] - starts[first]):
                break
            first -= 1
        if first < len(sizes) - 1:
            merged = pa.concat_batches(self._chunks[first:])
            self.nbytes -= sum(sizes[first:])
            del self._chunks[first:], sizes[first:], starts[first + 1 :]
            self._push(merged)
        self._unmerged = 0

    def add_segment(self, segment: Segment) -> None:
        """Its numbers start at `next_on_disk` or above. The gap after them keeps a piece from reaching into another."""
        self.segments += (segment,)
        self.next_on_disk = (segment.base + len(segment)) // MOST_POINTS * MOST_POINTS + MOST_POINTS

    def frozen(self) -> Self:
        """The heap as it is now, to be read without the lock. No row is copied."""
        frozen = copy(self)
        frozen._chunks, frozen._starts, frozen._sizes = list(self._chunks), list(self._starts), list(self._sizes)
        return frozen

    def ids(self, numbers: Int64s) -> Int64s:
        ids = numbers + self._shift(numbers)
        kept = numbers < len(self._kept_ids)
        ids[kept] = self._kept_ids[numbers[kept]]
        return ids

    def numbers(self, ids: Int64s) -> Int64s:
        numbers = ids - self._shift(ids)
        kept = numbers < len(self._kept_ids)
        numbers[kept] = self._kept_ids.searchsorted(ids[kept])
        return numbers

    def _shift(self, given: Int64s) -> Int64s | int:
        return self._dropped * (given < ON_DISK) if self._has_on_disk(given) else self._dropped

    def _has_on_disk(self, numbers: Int64s) -> bool:
        return bool(self.segments) and numbers.max(initial=0) >= ON_DISK

    def rows_by_id(self, ids: Int64s) -> pa.RecordBatch:
        return self.rows(self.numbers(ids))

    def take(self, numbers: Int64s) -> Events:
        """These rows, in the order given. They stay as they are whatever happens to the heap."""
        if self._has_on_disk(numbers):
            rows = self.stamped(numbers)
            return Events(rows.select(range(self.width)), None, *(one.to_numpy() for one in rows.columns[self.width :]))
        arrival = self._stamps[1][numbers] if len(self._stamps) > 1 else None
        return Events(self.rows(numbers), None, self._stamps[0][numbers], arrival)

    def rows(self, numbers: Int64s, columns: Sequence[int] | None = None) -> pa.RecordBatch:
        """Like `take`, without sequences and arrivals."""
        if self._has_on_disk(numbers):
            rows = self.take(numbers).rows
        elif len(numbers) == 0:
            rows = pa.RecordBatch.from_arrays([pa.nulls(0, one.type) for one in self._schema], schema=self._schema)
        elif len(numbers) == 1:
            rows = self.row(numbers.item())
        else:
            order = np.argsort(numbers)
            return _put_back(self._pieces(numbers[order], columns), order)
        return rows if columns is None else rows.select(columns)

    def stamped(self, numbers: Int64s) -> pa.RecordBatch:
        """Like `take`, as a segment has them."""
        if not self._has_on_disk(numbers):
            columns = [*self.rows(numbers).columns, *map(pa.array, self._stamps.take(numbers, axis=1))]
            return pa.RecordBatch.from_arrays(columns, schema=self.stamped_schema)
        # With those on disk first, one key's points are in order already.
        order = np.argsort(numbers ^ ON_DISK, kind="stable")
        on_disk, in_memory = np.split(numbers[order], [np.count_nonzero(numbers >= ON_DISK)])
        return _put_back([*self._from_disk(on_disk), *([self.stamped(in_memory)] if len(in_memory) else [])], order)

    def _from_disk(self, rising: Int64s, columns: Sequence[int] | None = None) -> Iterator[pa.RecordBatch]:
        bounds = pairwise([*rising.searchsorted([one.base for one in self.segments]).tolist(), len(rising)])
        for segment, (low, high) in zip(self.segments, bounds, strict=True):
            if low < high:
                yield from segment.read(rising[low:high], columns)

    def times_of(self, rows: pa.RecordBatch) -> Int64s:
        times: Int64s = as_integers(rows.column(self._time)).to_numpy().astype(np.int64, copy=False)
        return times

    def times_on_disk(self, rising: Int64s) -> Int64s:
        batches = self._from_disk(rising, [self._schema.get_field_index(self._time)])
        return np.concatenate([NOTHING, *map(self.times_of, batches)])

    def _pieces(self, rising: Int64s, columns: Sequence[int] | None = None) -> list[pa.RecordBatch]:
        bounds = pairwise(rising.searchsorted(self._starts).tolist())
        return [
            (chunk if columns is None else chunk.select(columns)).take(rising[low:high] - start)
            for chunk, start, (low, high) in zip(self._chunks, self._starts, bounds, strict=False)
            if low < high
        ]

    @property
    def scanned_schema(self) -> pa.Schema:
        return pa.schema([*self._schema, ("_sequence", pa.int64()), ("_row", pa.int64())])

    def scan(self, rising: Int64s | None, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Some columns of these rows, or of all, a batch at a time. Rows that lie together are not copied.

        The two columns after the last are each row's sequence and its number. Rows on disk may be given as pieces.
        """
        if rising is not None and self._has_on_disk(rising):
            rising, on_disk = np.split(rising, [np.count_nonzero(rising < ON_DISK)])
            yield from self.scan(rising, columns)
            yield from self._scan_disk(on_disk, columns)
            return
        own = [at for at in columns if at < self.width]
        for chunk, start, size in zip(self._chunks, self._starts, self._sizes, strict=False):
            step, end = max(1, min(_SCAN_ROWS, len(chunk) * _SCAN_BYTES // size)), start + len(chunk)
            inside = range(start, end) if rising is None else rising[slice(*rising.searchsorted([start, end]))]
            for some in (inside[at : at + step] for at in range(0, len(inside), step)):
                batch, first, stop = chunk.select(own), some[0], some[-1] + 1
                is_run = stop - first == len(some)
                batch = batch.slice(first - start, len(some)) if is_run else batch.take(np.subtract(some, start))
                for place, at in enumerate(columns):
                    if at >= self.width:
                        numbers = np.arange(first, stop) if is_run else np.asarray(some)
                        name, values = (
                            ("_sequence", self._stamps[0][numbers]) if at == self.width else ("_row", numbers)
                        )
                        batch = batch.add_column(place, name, pa.array(values))
                yield batch

    def _scan_disk(self, entries: Int64s, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for part in in_parts(points_in(entries), _SCAN_ROWS):
            numbers = unfolded(entries[part])
            for batch in self._from_disk(numbers, [at for at in columns if at <= self.width]):
                if self.width + 1 in columns:
                    batch = batch.add_column(columns.index(self.width + 1), "_row", pa.array(numbers[: len(batch)]))
                numbers = numbers[len(batch) :]
                yield batch

    def same_row(self, one: int, other: int) -> bool:
        """Whether two rows hold equal values. A NaN equals nothing."""
        return bool(self.row(one).equals(self.row(other)))

    def row(self, number: int) -> pa.RecordBatch:
        if number >= ON_DISK and self.segments:
            return self.take(np.array([number])).rows
        at = bisect_right(self._starts, number) - 1
        return self._chunks[at].slice(number - self._starts[at], 1)

    def same_rows(self, ones: Int64s, others: Int64s) -> NDArray[np.bool_]:
        """`same_row` for many pairs."""
        same, count = np.ones(len(ones), bool), len(ones)
        numbers = np.concatenate([ones, others])
        # Most often the first column tells all rows apart, and the others are never read. The disk gives all at once.
        groups = [self._flat] if self._has_on_disk(numbers) else [self._flat[:1], self._flat[1:]]
        columns = (one for some in groups for one in self.rows(numbers, some).columns)
        for at, column in zip(self._flat, columns, strict=False):
            left, right = column[:count], column[count:]
            equal = pc.equal(left, right)
            equal = pc.coalesce(equal, pc.and_(left.is_null(), right.is_null())) if equal.null_count else equal
            same &= equal.to_numpy(zero_copy_only=False)
            if not same.any():
                self._flat = [at, *(other for other in self._flat if other != at)]
                break
        if len(self._flat) < self.width:
            same[same] = list(map(self.same_row, ones[same].tolist(), others[same].tolist()))
        return same

    def is_wasteful(self, live: int, eagerly: bool) -> bool:
        """Whether dead rows may hold half of the memory, or eagerly an eighth, judged by their count or by growth."""
        # The slack follows the size of the batches, so that a thousand quiet stores do not each keep megabytes.
        slack = min(_SLACK_BYTES, _LEAST_SLACK_BYTES + self._slack)
        if self.nbytes < (_LEAST_SLACK_BYTES if eagerly else slack) or live == len(self):
            return False
        if eagerly and len(self) > 1.15 * live:
            return True
        return len(self) > 2 * live or self.nbytes > 2 * self._bytes_after_rewrite + slack

    def keep_only(self, kept: NDArray[np.bool_], *, spare_newest: bool = False) -> Int64s:
        """Drop all other rows. Returns the new number of each of these, by its old one.

        With `spare_newest`, a batch that has just come stays whole if a third of it is live. The next batch is likely
        to replace most of that, so copying it now would be wasted.
        """
        newest = kept[self._starts[-2] :]
        if spare_newest and self._unmerged and 3 * np.count_nonzero(newest) >= len(newest) >= _FEW_ROWS:
            newest[:] = True
        numbers = np.flatnonzero(kept)
        old = [
            (chunk, kept[start : start + len(chunk)]) for chunk, start in zip(self._chunks, self._starts, strict=False)
        ]
        self._kept_ids = self.ids(numbers) if self.viewers else NOTHING
        self._dropped += len(self) - len(numbers)
        self._chunks, self._starts, self._sizes, self.nbytes, self._unmerged = [], [0], [], 0, 0
        self._stamps = self._stamps.take(numbers, axis=1)
        old.reverse()
        while old:  # each chunk is freed before the next is copied
            chunk, wanted = old.pop()
            self._merge()
            self._push(chunk if wanted.all() else chunk.take(np.flatnonzero(wanted)))
        self._unmerged = 0
        self._bytes_after_rewrite = self.nbytes
        renumbered = np.empty(len(kept), np.int64)
        renumbered[numbers] = np.arange(len(numbers))
        return renumbered
