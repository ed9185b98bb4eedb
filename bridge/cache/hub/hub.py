"""What the parts of a collector share: its store, who subscribes to what, and so which keys it holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bridge.cache.event import ALL
from bridge.cache.filters import Predicate
from bridge.cache.hub.endpoint import CollectorLock, Endpoint, Subscriber
from bridge.cache.hub.history_rules import HistoryRules
from bridge.cache.hub.latest_events import LatestEvents
from bridge.cache.store import PointStore, Store, TailStore, TickerStore
from bridge.streams import MAX_TIME, Key, StreamDefinition


@dataclass(frozen=True)
class Limits:
    """Subscribers are told of what a limit evicts, and an answer that it cuts says so."""

    max_points: int | None = None
    """Points kept per key of a history. The oldest go first."""
    max_bytes: int | None = None
    """Roughly what the rows may take. The oldest points, or the keys updated longest ago, go first."""
    tail: int = 0
    """Recent events that a collector with the stream contract keeps for examining."""

    def __post_init__(self) -> None:
        if self.tail < 0 or any(limit is not None and limit < 1 for limit in (self.max_points, self.max_bytes)):
            raise ValueError("a limit must be above 0")


class Hub:
    """Its methods expect the collector's lock to be held."""

    def __init__(
        self,
        definition: StreamDefinition,
        lock: CollectorLock,
        *,
        owns: Predicate | None,
        stores: Predicate | bool,
        limits: Limits,
        min_time: int,
        with_arrival: bool,
        listing_timeout: float,
    ) -> None:
        self.definition, self.lock, self.limits, self.min_time = definition, lock, limits, min_time
        self.agents: dict[Subscriber, None] = {}
        self.contracts: Counter[str] = Counter()
        self.blocking: dict[Subscriber, Callable[[Sequence[Key], int], int]] = {}
        """Agents that hold up publishers when full, each with the function that says how far a batch fits."""
        self.distributors: dict[Endpoint, Callable[[Key, int | None], None]] = {}
        """Each with the function that tells it of a change in demand."""
        self.watchers: dict[Key, dict[Subscriber, int]] = {}
        """For each subscribed key, `ALL` included, its agents and their from-times."""
        self.received = self.dropped_for_closed = 0
        self.key_filter, self._stores, self.with_arrival = owns, stores, with_arrival
        self.unannounced: dict[Key, None] = {}
        """Changed keys that ticker agents have not been told of. A history's keys wait for their commit."""
        self.rules: HistoryRules | None = None
        self.store: Store
        if definition.contract == "history":
            self.store = PointStore(definition, with_arrival)
            self.rules = HistoryRules(self.store, self.stores_all, limits.max_points, int(listing_timeout * 1000))
        else:
            kind = TickerStore if definition.contract == "ticker" else TailStore
            self.store = kind(definition, with_arrival)
        self.latest_events = LatestEvents(definition, self.store)

    # Which keys

    def owns(self, key: Key) -> bool:
        return self.key_filter is None or self.key_filter(key)

    @property
    def stores_every_key(self) -> bool:
        return self._stores is True or isinstance(self.store, TailStore)

    def stores_all(self, key: Key) -> bool:
        return self._stores if isinstance(self._stores, bool) else self._stores(key)

    def holds(self, key: Key) -> bool:
        return self.owns(key) and (
            self.stores_every_key
            or key in self.watchers
            or any(agent._wants(key) for agent in self.watchers.get(ALL, ()))
            or self.stores_all(key)
        )

    def _watchers_of(self, key: Key) -> Iterable[Subscriber]:
        named = self.watchers.get(key, ())
        if ALL not in self.watchers:
            return named
        return [*named, *(agent for agent in self.watchers[ALL] if agent not in named and agent._accepts(key))]

    # Subscriptions

    def attach(self, agent: Subscriber) -> None:
        self.agents[agent] = None
        self.contracts[agent.contract] += 1

    def detach(self, agent: Subscriber) -> None:
        del self.agents[agent]
        self.dropped_for_closed += agent.dropped
        self.contracts[agent.contract] -= 1
        self.blocking.pop(agent, None)
        if self.contracts["ticker"] < 2:
            self.latest_events.forget()

    def demand(self, key: Key) -> int | None:
        if key not in self.watchers:
            return None
        return max(min(self.watchers[key].values()), self.min_time) if self.contracts["history"] else MAX_TIME

    def watch(self, agent: Subscriber, key: Key, from_time: int) -> None:
        before = self.demand(key)
        self.watchers.setdefault(key, {})[agent] = from_time
        self._demand_changed(key, before)

    def unwatch(self, agent: Subscriber, keys: list[Key]) -> None:
        for key in keys:
            before = self.demand(key)
            del self.watchers[key][agent]
            if not self.watchers[key]:
                del self.watchers[key]
            self._demand_changed(key, before)
        self.store.compact()

    def _demand_changed(self, key: Key, before: int | None) -> None:
        if (demand := self.demand(key)) != before:
            for offer in self.distributors.values():
                offer(key, demand)
        if key is not ALL:
            self._hold_as_wanted(key)
        elif not self.stores_every_key:
            for held in {*self.store.keys.keys_at(self.store.keys.slots()), *(self.rules.states if self.rules else ())}:
                self._hold_as_wanted(held)

    def _hold_as_wanted(self, key: Key) -> None:
        if self.rules is not None:
            state, demand = self.rules.state(key), self.demand(key)
            keeps_latest = not state.stores_all and any(one.contract != "history" for one in self._watchers_of(key))
            self.rules.set_demand(state, MAX_TIME if demand is None else demand, keeps_latest)
            self.rules.settle(state)
        elif key in self.store.keys and not self.holds(key):
            self.store.forget(self.store.keys.find([key]))
