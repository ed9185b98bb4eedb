"""Where a collector's rows and keys are kept, as arrays. Nothing here is thread-safe: the collector locks."""

from bridge.cache.store.heap import Heap
from bridge.cache.store.journal import NOTHING, Journal, union, without
from bridge.cache.store.key_table import ABSENT
from bridge.cache.store.points import NEVER_CUT, PointStore, expand_runs
from bridge.cache.store.ranks import Ranks, grown
from bridge.cache.store.stores import Store, TailStore, TickerStore
