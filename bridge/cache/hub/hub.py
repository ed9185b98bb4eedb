"""The inside of a collector: who watches what, and the way of a batch into the store and on to agents."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bridge.cache.event import ALL, Event, EventBlock, Render, removal
from bridge.cache.filters import Predicate
from bridge.cache.hub.agent import Agent
from bridge.cache.hub.endpoint import CollectorLock
from bridge.cache.hub.history_rules import HistoryRules
from bridge.cache.hub.limits import Limits, enforce_limits
from bridge.cache.hub.stream_agent import StreamAgent
from bridge.cache.hub.ticker_agent import TickerAgent
from bridge.cache.store import ABSENT, PointStore, Store, TailStore, TickerStore
from bridge.streams import MAX_TIME, REMOVE, Events, Int64s, Key, StreamDefinition, as_integers, keys_of

if TYPE_CHECKING:
    from bridge.cache.hub.distributor import Distributor


def _among(keys: Sequence[Key], chosen: Container[Key]) -> NDArray[np.bool_]:
    return np.fromiter(map(chosen.__contains__, keys), bool, len(keys))


def _pick(keys: Sequence[Key], positions: Int64s) -> list[Key]:
    return list(map(keys.__getitem__, positions.tolist()))


class Hub:
    """All methods but `process` expect the guard to be held."""

    def __init__(
        self,
        definition: StreamDefinition,
        guard: CollectorLock,
        *,
        owns: Predicate | None,
        stores: Predicate | bool,
        limits: Limits,
        min_time: int,
        with_arrival: bool,
        listing_timeout: float,
    ) -> None:
        self.definition, self.guard, self.limits, self.min_time = definition, guard, limits, min_time
        self.agents: dict[Agent, None] = {}
        self._contracts: Counter[str] = Counter()
        self._blocking: list[StreamAgent] = []
        self.distributors: dict[Distributor, None] = {}
        self.watchers: dict[Key, dict[Agent, int]] = {}
        """For each subscribed key, `ALL` included, its agents and their from-times."""
        self.received = self.dropped_for_closed = 0
        self._owns, self._stores, self._with_arrival = owns, stores, with_arrival
        self._untold: dict[Key, None] = {}
        """Changed keys whose ticker agents are yet to be told: a history's wait until its transaction ends."""
        self.rules: HistoryRules | None = None
        self.store: Store
        if definition.contract == "history":
            self.store = PointStore(definition.arrow_schema, with_arrival, definition.same_time == "replace")
            self.rules = HistoryRules(self.store, self.stores_all, limits.max_points, int(listing_timeout * 1000))
        else:
            kind = TickerStore if definition.contract == "ticker" else TailStore
            self.store = kind(definition.arrow_schema, with_arrival)

    # Which keys

    def owns(self, key: Key) -> bool:
        return self._owns is None or self._owns(key)

    @property
    def stores_every_key(self) -> bool:
        return self._stores is True or isinstance(self.store, TailStore)

    def stores_all(self, key: Key) -> bool:
        return self._stores if isinstance(self._stores, bool) else self._stores(key)

    def holds(self, key: Key) -> bool:
        wanted = key in self.watchers or any(agent._wants(key) for agent in self.watchers.get(ALL, ()))
        return self.owns(key) and (self.stores_every_key or wanted or self.stores_all(key))

    def _watchers_of(self, key: Key) -> Iterable[Agent]:
        named = self.watchers.get(key, ())
        if ALL not in self.watchers:
            return named
        return [*named, *(agent for agent in self.watchers[ALL] if agent not in named and agent._accepts(key))]

    # Subscriptions

    def attach(self, agent: Agent) -> None:
        self.agents[agent] = None
        self._contracts[agent.contract] += 1
        if isinstance(agent, StreamAgent) and agent._options.overflow == "block":
            self._blocking.append(agent)

    def detach(self, agent: Agent) -> None:
        del self.agents[agent]
        self.dropped_for_closed += agent.dropped
        self._contracts[agent.contract] -= 1
        self._blocking = [one for one in self._blocking if one is not agent]

    def demand(self, key: Key) -> int | None:
        return max(min(self.watchers[key].values()), self.min_time) if key in self.watchers else None

    def watch(self, agent: Agent, key: Key, from_time: int) -> None:
        before = self.demand(key)
        self.watchers.setdefault(key, {})[agent] = from_time
        self._demand_changed(key, before)

    def unwatch(self, agent: Agent, keys: list[Key]) -> None:
        for key in keys:
            before = self.demand(key)
            del self.watchers[key][agent]
            if not self.watchers[key]:
                del self.watchers[key]
            self._demand_changed(key, before)
        self.store.tidy()

    def _demand_changed(self, key: Key, before: int | None) -> None:
        if (demand := self.demand(key)) != before:
            for distributor in self.distributors:
                distributor._offer(key, demand)
        if key is not ALL:
            self._hold_as_wanted(key)
        elif not self.stores_every_key:
            for held in {*self.store.keys.slot_of, *(self.rules.states if self.rules else ())}:
                self._hold_as_wanted(held)

    def _hold_as_wanted(self, key: Key) -> None:
        if self.rules is not None:
            state, demand = self.rules.state(key), self.demand(key)
            keeps_latest = not state.stores_all and any(one.contract != "history" for one in self._watchers_of(key))
            self.rules.set_demand(state, MAX_TIME if demand is None else demand, keeps_latest)
            self.rules.settle(state)
        elif key in self.store.keys.slot_of and not self.holds(key):
            self.store.forget(self.store.keys.find([key]))

    # Events

    def process(self, events: Events) -> None:
        keys = keys_of(self.definition, events.rows)
        if self._owns is not None:
            owned = np.flatnonzero(list(map(self._owns, keys)))
            events, keys = events.take(owned), _pick(keys, owned)
        done = 0
        while done < len(keys):
            with self.guard:
                while (fitting := self._fitting(keys, done)) == done:
                    self.guard.room.wait()
                if fitting - done == len(keys):
                    self._take_in(events, keys)
                else:
                    self._take_in(events.take(np.arange(done, fitting)), keys[done:fitting])
            done = fitting

    def _fitting(self, keys: list[Key], start: int) -> int:
        return min((agent._fitting(keys, start) for agent in self._blocking), default=len(keys))

    def _take_in(self, events: Events, keys: list[Key]) -> None:
        if events.sequence is None:
            events = replace(events, sequence=np.arange(self.received, self.received + len(events)))
        if self._with_arrival and events.arrival is None:
            events = replace(events, arrival=np.full(len(events), time.time_ns() // 10**6))
        self.received += len(events)
        if self._contracts["stream"]:
            self._offer_to_streams(events, keys)
        if not self.stores_every_key:
            held = np.flatnonzero(_among(keys, {key for key in set(keys) if self.holds(key)}))
            events, keys = events.take(held), _pick(keys, held)
        if keys:
            self._store_and_offer(events, keys, self._contracts["ticker"] > 0)
        enforce_limits(self)
        self.store.tidy()

    def _watched(self, keys: Sequence[Key]) -> Int64s:
        return np.arange(len(keys)) if ALL in self.watchers else np.flatnonzero(_among(keys, self.watchers))

    def _offer_to_streams(self, events: Events, keys: list[Key]) -> None:
        watched = self._watched(keys)
        if len(watched) == 0:
            return
        events = events if len(watched) == len(keys) else events.take(watched)
        block = EventBlock(self.definition, events, self._with_arrival)
        flags = events.flags_or_zeros().tolist()
        keys, of_all = _pick(keys, watched), self.watchers.get(ALL, {})
        made: dict[Render, list[Event]] = {}
        for agent in of_all:
            if type(agent) is StreamAgent:
                if (render := agent._options.render) not in made:
                    made[render] = block.events(keys, flags, render)
                agent._offer(
                    made[render] if agent._filter is None else [*compress(made[render], map(agent._filter, keys))]
                )
        for at, key in self._named(keys):
            for agent in self.watchers[key]:
                if type(agent) is StreamAgent and agent not in of_all:
                    agent._offer([block.event(at, key, flags[at], agent._options.render)])

    def _named(self, keys: Sequence[Key]) -> Iterable[tuple[int, Key]]:
        """Those that some agent has subscribed to by name, with their positions."""
        return compress(enumerate(keys), map(self.watchers.__contains__, keys))

    def _store_and_offer(self, events: Events, keys: list[Key], has_tickers: bool) -> None:
        store = self.store
        if not self.definition.key:
            store.heap.append(events)
            return
        first, *others = self.definition.key
        slots = store.slots_for(keys, None if others else events.rows.column(first))
        if events.arrival is not None:
            store.by_slot["arrived"][slots] = events.arrival
        watched = self._watched(keys) if has_tickers else slots[:0]
        watched_keys, before = _pick(keys, watched), store.latest(slots[watched])
        if isinstance(store, TickerStore):
            kept = None if events.flags is None else np.flatnonzero((events.flags & REMOVE) == 0)
            rows = np.full(len(keys), ABSENT)
            rows[slice(None) if kept is None else kept] = store.heap.append(
                events if kept is None else events.take(kept)
            )
            store.put(slots, rows)
            after = rows[watched]
        else:
            self._store_points(events, keys, slots)
            after = store.latest(store.keys.find(watched_keys))
        if watched_keys:
            self._offer_to_tickers(watched_keys, before, after)

    def _store_points(self, events: Events, keys: list[Key], slots: Int64s) -> None:
        """Plain points of keys that nobody follows go in together. The rest go through the rules, in order."""
        rules = self.rules
        assert rules is not None
        rows = rules.store.heap.append(events)
        times = as_integers(events.rows.column(self.definition.time))
        ruled = _among(keys, rules.unsettled) if rules.unsettled else np.zeros(len(keys), bool)
        if events.flags is not None:
            ruled |= np.isin(slots, slots[events.flags != 0])
        if not self.stores_every_key:
            ruled |= _among(keys, {key for key in set(keys) if not self.stores_all(key)})
        plain = np.flatnonzero(~ruled)
        touched = rules.store.add(slots[plain], times.take(plain).to_numpy().astype(np.int64), rows[plain])
        if self.limits.max_points is not None:
            rules.store.evict_oldest(touched, rules.store.by_slot["length"][touched] - self.limits.max_points)
        if len(plain) < len(keys):
            self._apply_rules(rules, events, keys, np.flatnonzero(ruled), slots, rows)

    def _apply_rules(
        self, rules: HistoryRules, events: Events, keys: list[Key], chosen: Int64s, slots: Int64s, rows: Int64s
    ) -> None:
        keys, events = _pick(keys, chosen), events.take(chosen)
        states = {key: rules.state(key) for key in dict.fromkeys(keys)}
        for state in states.values():
            state.keeps_latest |= not state.stores_all and state.key not in self.watchers
        rules.store.make_room(*np.unique(slots[chosen], return_counts=True))
        block = EventBlock(self.definition, events, self._with_arrival)
        flags = events.flags_or_zeros().tolist()
        for at, (key, slot, row) in enumerate(zip(keys, slots[chosen].tolist(), rows[chosen].tolist(), strict=True)):
            rules.take_in(states[key], slot, flags[at], row, block, at)
        for state in states.values():
            rules.settle(state)

    def _offer_to_tickers(self, keys: list[Key], before: Int64s, after: Int64s) -> None:
        changed = before != after
        both = np.flatnonzero(changed & (before != ABSENT) & (after != ABSENT))
        if len(both):
            changed[both] = ~self.store.heap.same_rows(before[both], after[both])
        self._untold.update(dict.fromkeys(_pick(keys, np.flatnonzero(changed))))
        self.tell_committed()

    def tell_committed(self) -> None:
        states = self.rules.states if self.rules else {}
        untold, self._untold = self._untold, {key: None for key in self._untold if key in states and states[key].busy}
        if len(untold) > len(self._untold):
            self.tell_tickers([key for key in untold if key not in self._untold])

    def tell_tickers(self, keys: list[Key]) -> None:
        """Tell ticker agents what these keys are now."""
        rows = self.store.latest(self.store.keys.find(keys))
        # A wildcard's rows are read when they are pulled, unless a tail may have moved on by then.
        named = np.flatnonzero((rows != ABSENT) & (isinstance(self.store, TailStore) | _among(keys, self.watchers)))
        block = EventBlock(self.definition, self.store.heap.take(rows[named]))
        named_keys, of_all = _pick(keys, named), self.watchers.get(ALL, {})
        unread: dict[Key, Event | None] = dict.fromkeys(keys)
        unread |= {key: removal(key, None) for key in _pick(keys, np.flatnonzero(rows == ABSENT))}
        for agent in of_all:
            if type(agent) is TickerAgent:
                read = block.events(named_keys, [0] * len(named_keys), agent._options.render)
                news = unread | dict(zip(named_keys, read, strict=True))
                agent._offer(news if agent._filter is None else dict(compress(news.items(), map(agent._filter, news))))
        places = dict(zip(named_keys, range(len(named_keys)), strict=True))
        for _, key in self._named(keys):
            for agent in self.watchers[key]:
                if type(agent) is TickerAgent and agent not in of_all:
                    agent._offer({key: unread[key] or block.event(places[key], key, 0, agent._options.render)})
