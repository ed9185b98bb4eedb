"""The way of a batch into the store. `process` takes the collector's lock, and the rest runs under it."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bridge.cache.event import EventBlock
from bridge.cache.hub.eviction import enforce_limits
from bridge.cache.hub.fan_out import among, offer_to_streams, offer_to_tickers, watched_positions
from bridge.cache.hub.history_rules import HistoryRules
from bridge.cache.hub.hub import Hub
from bridge.cache.store import ABSENT, BatchKeys, TickerStore, pick
from bridge.streams import REMOVE, Events, Int64s, Key, as_integers


def process(hub: Hub, events: Events) -> None:
    keys: Sequence[Key] = BatchKeys(hub.definition, events.rows)
    if hub.key_filter is not None:
        owned = np.flatnonzero(list(map(hub.key_filter, keys)))
        events, keys = events.take(owned), pick(keys, owned)
    done = 0
    while done < len(keys):
        with hub.lock:
            while (fitting := _fitting(hub, keys, done)) == done:
                hub.lock.room.wait()
            if fitting - done == len(keys):
                _ingest(hub, events, keys)
            else:
                _ingest(hub, events.take(np.arange(done, fitting)), keys[done:fitting])
        done = fitting


def _fitting(hub: Hub, keys: Sequence[Key], start: int) -> int:
    return min((fitting(keys, start) for fitting in hub.blocking.values()), default=len(keys))


def _ingest(hub: Hub, events: Events, keys: Sequence[Key]) -> None:
    if events.sequence is None:
        events = replace(events, sequence=np.arange(hub.received, hub.received + len(events)))
    if hub.with_arrival and events.arrival is None:
        events = replace(events, arrival=np.full(len(events), time.time_ns() // 10**6))
    hub.received += len(events)
    if hub.contracts["stream"]:
        offer_to_streams(hub, events, keys)
    if not hub.stores_every_key:
        held = np.flatnonzero(among(keys, {key for key in set(keys) if hub.holds(key)}))
        events, keys = events.take(held), pick(keys, held)
    if keys:
        _store_and_offer(hub, events, keys, hub.contracts["ticker"] > 0)
    enforce_limits(hub)
    hub.store.compact()


def _store_and_offer(hub: Hub, events: Events, keys: Sequence[Key], has_tickers: bool) -> None:
    store = hub.store
    if not hub.definition.key:
        store.heap.append(events)
        return
    first, *others = hub.definition.key
    slots = store.slots_for(keys, None if others else events.rows.column(first))
    if hub.with_arrival and events.arrival is not None:
        store.by_slot["arrived"][slots] = events.arrival
    watched = watched_positions(hub, keys) if has_tickers else slots[:0]
    watched_keys, before = (pick(keys, watched), store.latest(slots[watched])) if len(watched) else ([], watched)
    if isinstance(store, TickerStore):
        if events.flags is None:
            rows = store.heap.append(events)
        else:
            rows, kept = np.full(len(keys), ABSENT), np.flatnonzero((events.flags & REMOVE) == 0)
            rows[kept] = store.heap.append(events.take(kept))
        store.put(slots, rows)
        after = rows[watched]
    else:
        _store_points(hub, events, keys, slots)
        after = store.latest(store.keys.find(watched_keys)) if watched_keys else watched
    if watched_keys:
        offer_to_tickers(hub, watched_keys, before, after)


def _store_points(hub: Hub, events: Events, keys: Sequence[Key], slots: Int64s) -> None:
    """Plain points of keys that nobody follows go in together. The rest go through the rules, in order."""
    rules = hub.rules
    assert rules is not None
    rows = rules.store.heap.append(events)
    times = as_integers(events.rows.column(hub.definition.time))
    if events.flags is None and not rules.unsettled and hub.stores_every_key:
        _add_plain(hub, rules, slots, times, rows)
        return
    needs_rules = among(keys, rules.unsettled) if rules.unsettled else np.zeros(len(keys), bool)
    if events.flags is not None:
        needs_rules |= np.isin(slots, slots[events.flags != 0])
    if not hub.stores_every_key:
        needs_rules |= among(keys, {key for key in set(keys) if not hub.stores_all(key)})
    plain = np.flatnonzero(~needs_rules)
    _add_plain(hub, rules, slots[plain], times.take(plain), rows[plain])
    if len(plain) < len(keys):
        _apply_rules(hub, rules, events, keys, np.flatnonzero(needs_rules), slots, rows)


def _add_plain(hub: Hub, rules: HistoryRules, slots: Int64s, times: pa.Array, rows: Int64s) -> None:
    touched = rules.store.add(slots, times.to_numpy().astype(np.int64, copy=False), rows)
    if hub.limits.max_points is not None:
        rules.store.evict_oldest(touched, rules.store.counts(touched) - hub.limits.max_points)


def _apply_rules(
    hub: Hub, rules: HistoryRules, events: Events, keys: Sequence[Key], chosen: Int64s, slots: Int64s, rows: Int64s
) -> None:
    keys, events = pick(keys, chosen), events.take(chosen)
    states = {key: rules.state(key) for key in dict.fromkeys(keys)}
    for state in states.values():
        state.keeps_latest |= not state.stores_all and state.key not in hub.watchers
    rules.store.make_room(*np.unique(slots[chosen], return_counts=True))
    block = EventBlock(hub.definition, events, hub.with_arrival)
    flags = events.flags_or_zeros().tolist()
    for at, (key, slot, row) in enumerate(zip(keys, slots[chosen].tolist(), rows[chosen].tolist(), strict=True)):
        rules.apply(states[key], slot, flags[at], row, block, at)
    for state in states.values():
        rules.settle(state)
