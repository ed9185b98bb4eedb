"""Where a collector's rows and keys are kept, in memory and on disk. Not thread-safe: the collector locks."""

from bridge.cache.store.batch_keys import BatchKeys, pick
from bridge.cache.store.heap import Heap
from bridge.cache.store.journal import ABSENT, NOTHING, Journal, union, without
from bridge.cache.store.pieces import (
    ON_DISK, expand_runs, first_of, in_parts, last_of, points_in, unfolded,
)
from bridge.cache.store.points import NEVER_CUT, PointStore
from bridge.cache.store.ranks import Ranks, grown
from bridge.cache.store.runs import ENTRIES_AT_ONCE
from bridge.cache.store.segments import (
    COMPRESSED, FILES_IN_USE, Segment, SegmentLost, file_at, stamped_schema, write_segment,
)
from bridge.cache.store.stores import Store, TailStore, TickerStore
