"""Where a store's rows live: Arrow batches that are appended to, and rewritten when mostly dead."""

from bisect import bisect_right
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.streams import Events, Int64s

_CHUNK_BYTES = 32 << 20
_SLACK_BYTES = 2 << 20


class Heap:
    """Rows by number. Numbers rise in order of arrival, and `keep_only` renumbers without reordering.

    While the heap has `viewers`, each row also has an id, which rises likewise and never changes.
    """

    def __init__(self, schema: pa.Schema, with_arrival: bool) -> None:
        self.width = len(schema)
        self._with_arrival = with_arrival
        extras = [pa.field("_sequence", pa.int64()), pa.field("_arrival", pa.int64())]
        self._schema = pa.schema([*schema, *extras[: 1 + with_arrival]])
        self._row_schema = schema
        self._chunks: list[pa.RecordBatch] = []
        self._starts = [0]
        self._sizes: list[int] = []
        self._bytes_after_rewrite = 0
        self.nbytes = 0
        self.viewers = 0
        self._kept_ids = np.empty(0, np.int64)
        """The ids of the rows that the last rewrite kept. A later row's is its number plus `_dropped`."""
        self._dropped = 0

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, events: Events) -> Int64s:
        """Returns the number of each new row."""
        extras = [events.sequence, events.arrival][: 1 + self._with_arrival]
        first = len(self)
        self._push(pa.RecordBatch.from_arrays([*events.rows.columns, *map(pa.array, extras)], schema=self._schema))
        return np.arange(first, len(self))

    def _push(self, chunk: pa.RecordBatch) -> None:
        size = chunk.get_total_buffer_size()
        # Merging chunks of like size keeps them few, and copies each row a logarithmic number of times.
        while self._chunks and len(self._chunks[-1]) < 2 * len(chunk) and self._sizes[-1] + size <= _CHUNK_BYTES:
            self._starts.pop()
            self.nbytes -= self._sizes.pop()
            chunk = pa.concat_batches([self._chunks.pop(), chunk])
            size = chunk.get_total_buffer_size()
        if len(chunk):
            self._chunks.append(chunk)
            self._starts.append(len(self) + len(chunk))
            self._sizes.append(size)
            self.nbytes += size

    def frozen(self) -> Self:
        """The heap as it is now, to be read without the lock. No row is copied."""
        frozen = copy(self)
        frozen._chunks, frozen._starts = list(self._chunks), list(self._starts)
        return frozen

    def ids(self, numbers: Int64s) -> Int64s:
        ids = numbers + self._dropped
        kept = numbers < len(self._kept_ids)
        ids[kept] = self._kept_ids[numbers[kept]]
        return ids

    def rows_by_id(self, ids: Int64s) -> pa.RecordBatch:
        numbers = ids - self._dropped
        kept = numbers < len(self._kept_ids)
        numbers[kept] = self._kept_ids.searchsorted(ids[kept])
        return self._gather(numbers).select(range(self.width))

    def take(self, numbers: Int64s) -> Events:
        """These rows, in the order given. They stay as they are whatever happens to the heap."""
        rows = self._gather(numbers)
        arrival = rows.column(self.width + 1).to_numpy() if self._with_arrival else None
        return Events(rows.select(range(self.width)), None, rows.column(self.width).to_numpy(), arrival)

    def _gather(self, numbers: Int64s) -> pa.RecordBatch:
        if len(numbers) == 0:
            return pa.RecordBatch.from_arrays([pa.nulls(0, one.type) for one in self._schema], schema=self._schema)
        if len(numbers) == 1:
            return self._slice(int(numbers[0]))
        order = np.argsort(numbers)
        pieces = self._pieces(numbers[order])
        rows = pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
        return rows if (order[1:] > order[:-1]).all() else rows.take(np.argsort(order))

    def _pieces(self, rising: Int64s) -> list[pa.RecordBatch]:
        bounds = pairwise(rising.searchsorted(self._starts).tolist())
        return [
            chunk.take(rising[low:high] - start)
            for chunk, start, (low, high) in zip(self._chunks, self._starts, bounds, strict=False)
            if low < high
        ]

    def same_row(self, one: int, other: int) -> bool:
        """Whether two rows hold equal values. A NaN equals nothing."""
        fields = range(self.width)
        return bool(self._slice(one).select(fields).equals(self._slice(other).select(fields)))

    def _slice(self, number: int) -> pa.RecordBatch:
        at = bisect_right(self._starts, number) - 1
        return self._chunks[at].slice(number - self._starts[at], 1)

    def same_rows(self, ones: Int64s, others: Int64s) -> NDArray[np.bool_]:
        """`same_row` for many pairs."""
        same = np.ones(len(ones), bool)
        left, right = self._gather(ones), self._gather(others)
        flat = [at for at, one in enumerate(self._row_schema) if not (one.type.num_fields or one.type == pa.null())]
        for at in reversed(flat):
            neither = pc.and_(left.column(at).is_null(), right.column(at).is_null())
            same &= pc.coalesce(pc.equal(left.column(at), right.column(at)), neither).to_numpy(zero_copy_only=False)
            if not same.any():
                break
        if len(flat) < self.width:
            same[same] = list(map(self.same_row, ones[same].tolist(), others[same].tolist()))
        return same

    def is_wasteful(self, live: int) -> bool:
        """Whether dead rows may hold half of the memory, judged by their count or by growth."""
        if live == len(self) or self.nbytes < _SLACK_BYTES:
            return False
        return len(self) > 2 * live or self.nbytes > 2 * self._bytes_after_rewrite + _SLACK_BYTES

    def keep_only(self, live: Int64s) -> Int64s:
        """Drop all other rows. Returns the new number of each row in `live`."""
        kept = np.zeros(len(self), bool)
        kept[live] = True
        numbers = np.flatnonzero(kept)
        pieces = self._pieces(numbers)
        self._kept_ids = self.ids(numbers) if self.viewers else np.empty(0, np.int64)
        self._dropped += len(self) - len(numbers)
        self._chunks, self._starts, self._sizes, self.nbytes = [], [0], [], 0
        for piece in pieces:
            self._push(piece)
        self._bytes_after_rewrite = self.nbytes
        return np.cumsum(kept, dtype=np.int64)[live] - 1
