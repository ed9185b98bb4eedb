"""Reading the store a page at a time, as Arrow. The collector's lock must be held."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from bridge.cache.event import Index
from bridge.cache.hub import HistoryRules, Hub
from bridge.cache.store import ABSENT, NEVER_CUT, TailStore
from bridge.errors import NotHeld
from bridge.streams import Key, keys_of


@dataclass(frozen=True)
class Page:
    """Part of an answer."""

    rows: pa.RecordBatch
    next: Any
    """Pass it as `after` for the next page. None on the last."""
    snipped: bool
    """Whether rows may be missing because the collector does not keep them all."""
    pending: bool = False
    """Whether a publisher's transaction or listing on one of these keys is still open."""


def require_held(hub: Hub, keys: list[Key]) -> None:
    for key in keys:
        if not hub.holds(key):
            raise NotHeld(
                f"the cache of {hub.definition.name!r} does not hold the key {key!r}: "
                "subscribe to it, or turn store_everything on for it"
            )


def latest_page(hub: Hub, keys: list[Key] | None, after: Key | None, limit: int) -> Page:
    store = hub.store
    if keys is None:
        candidates, snipped = store.keys.in_order(after), store.has_evicted or not hub.stores_every_key
    else:
        candidates = (key for key in sorted(set(keys)) if after is None or key > after)
        lacking = [keys[at] for at in np.flatnonzero(store.latest(store.keys.find(keys)) == ABSENT)]
        snipped = any(store.has_evicted or not hub.stores_all(key) for key in lacking)
    held: list[tuple[Key, int]] = []
    while len(held) <= limit and (some := list(islice(candidates, limit + 1 - len(held)))):
        rows = store.latest(store.keys.find(some)).tolist()
        held += [(key, row) for key, row in zip(some, rows, strict=True) if row != ABSENT]
    numbers = np.array([row for _, row in held[:limit]], np.int64)
    states = hub.rules.states if hub.rules else {}
    pending = bool(states) and any(key in states and states[key].busy for key, _ in held[:limit])
    return Page(store.heap.take(numbers).rows, held[limit - 1][0] if len(held) > limit else None, snipped, pending)


def tail_page(hub: Hub, store: TailStore, keys: list[Key] | None, after: int | None, limit: int) -> Page:
    tail = store.heap.take(store.rows())
    assert tail.sequence is not None
    wanted = np.ones(len(tail), bool) if after is None else tail.sequence > after
    if keys is not None:
        wanted &= np.fromiter(map(set(keys).__contains__, keys_of(hub.definition, tail.rows)), bool, len(tail))
    order = np.flatnonzero(wanted)[np.argsort(tail.sequence[wanted])]
    last = int(tail.sequence[order[limit - 1]]) if len(order) > limit else None
    return Page(tail.rows.take(order[:limit]), last, store.has_evicted)


def lacks_points(rules: HistoryRules, key: Key, start: int) -> bool:
    """Whether the key may have had points from this time on that are not stored."""
    state, cut = rules.state(key), rules.store.lost(key, rules.slot(key))
    return (
        (cut != NEVER_CUT and start <= cut)
        or (state.snip is not None and start < state.snip)
        or not (state.stores_all or (state.has_listings and state.frontier <= start))
    )


def history_page(rules: HistoryRules, key: Key, start: int, end: int, after: Index | None, limit: int) -> Page:
    store, slot, state = rules.store, rules.slot(key), rules.state(key)
    first, last = store.between(slot, start, end)
    if after is not None:
        first = max(first, store.seek(slot, (after[0], after[1] + 1)))
    stop = min(last, first + limit)
    snipped = lacks_points(rules, key, start)
    following = store.positions(stop - 1, stop)[0] if stop < last else None
    return Page(store.heap.take(store.rows[first:stop]).rows, following, snipped, state.busy or state.in_listing)
