"""One consumer of a collector."""

from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from bridge.cache.event import ALL, Event, Render, Wildcard
from bridge.cache.filters import KeyFilter
from bridge.cache.hub.endpoint import Subscriber
from bridge.cache.hub.hub import Hub
from bridge.errors import BadRequest
from bridge.streams import MAX_TIME, Key, parse_bound, parse_keys

Overflow = Literal["drop_oldest", "drop_newest", "block"]
Subscription = Iterable[Key] | Mapping[Key, Any] | Wildcard
"""Keys, or for a history a mapping of keys to the time from which each is wanted. `ALL` is every key."""

KEYS_PER_LOCK = _EVENTS_PER_PULL = 10_000
_EVENTS_PER_LOOP = 256
NO_HISTORY = MAX_TIME
"""The from-time of a subscription that wants no past points."""


@dataclass(frozen=True)
class AgentOptions:
    name: str
    labels: Mapping[str, str] | None
    keys: KeyFilter | None
    buffer: int
    overflow: Overflow
    render: Render
    always_snapshot: bool


class Agent(Subscriber):
    """Subscribes to keys and pulls their events. Made by `Collector.agent`; safe to use from any thread."""

    def __init__(self, hub: Hub, options: AgentOptions) -> None:
        super().__init__(hub.lock, options.name, options.labels, options.keys)
        self.dropped = 0
        """Events that the buffer had no room for. For a history, each cost a fresh snapshot and lost nothing."""
        self._hub, self._options = hub, options
        self._from_times: dict[Key, int] = {}
        self._pulled: deque[Event] = deque()
        self._delivered = 0

    def subscribe(self, keys: Subscription, from_time: Any = None) -> None:
        """Add keys. Adding a key again sends its current state again. Keys outside the filter are ignored."""
        self._change(self._parse(keys, from_time).items())

    def set_subscription(self, keys: Subscription, from_time: Any = None) -> None:
        """Subscribe to these keys and no others. Entries that do not change are left alone."""
        wanted, current = self._parse(keys, from_time), self.subscription()
        self._change((key, time) for key, time in wanted.items() if key not in current or self._from_times[key] != time)
        self._change((key, None) for key in current if key not in wanted)

    def unsubscribe(self, keys: Subscription) -> None:
        """Remove keys, and discard their events that were not yet pulled."""
        self._change((key, None) for key in self._parse(keys, None))

    def subscription(self) -> dict[Key, int | None]:
        """The subscribed keys, each with its from-time if this is a history."""
        with self._lock:
            return {key: None if time == NO_HISTORY else time for key, time in self._from_times.items()}

    def retrieve(self, limit: int = _EVENTS_PER_PULL) -> list[Event]:
        """Pull up to `limit` events without waiting. `has_more` then says whether any remain."""
        with self._lock:
            return self._retrieve(limit)[0]

    def _retrieve(self, limit: int) -> tuple[list[Event], bool]:
        if self._pulled:
            events = [self._pulled.popleft() for _ in range(min(limit, len(self._pulled)))]
            events += self._pull(limit - len(events))
        else:
            events = self._pull(limit)
        self._delivered += len(events)
        return events, self._rearm()

    def _next(self) -> list[Event]:
        """One event or none. The rest of its batch stays here, so that leaving a loop loses nothing."""
        with self._lock:
            if not self._pulled:
                self._pulled.extend(self._pull(_EVENTS_PER_LOOP))
        return self.retrieve(1)

    @property
    def has_more(self) -> bool:
        with self._lock:
            return self._has_pending()

    @property
    def loading(self) -> bool:
        """Whether part of the current state of a subscribed key is still to be pulled."""
        with self._lock:
            return self._is_loading()

    def __iter__(self) -> Iterator[Event]:
        """Events as they come, until the agent is closed."""
        while self.wait() and not self.closed:
            yield from self._next()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not self.closed:
            await self.ready()
            for event in self._next():
                yield event

    def _parse(self, keys: Subscription, from_time: Any) -> dict[Key, int]:
        definition = self._hub.definition
        given = [keys] if isinstance(keys, str | Wildcard) else list(keys)
        times = list(keys.values()) if isinstance(keys, Mapping) else [from_time] * len(given)
        if self.contract != "history":
            if any(time is not None for time in times):
                raise BadRequest(f"a {self.contract} subscription has no from-time; only a history has")
            bounds = [NO_HISTORY] * len(given)
        elif ALL in given:
            raise BadRequest("a history subscription names its keys; subscribe to all keys as a ticker or a stream")
        else:
            parsed = {time: min(parse_bound(definition, time), NO_HISTORY - 1) for time in set(times)}
            bounds = [parsed[time] for time in times]
        named = iter(parse_keys(definition, [key for key in given if key is not ALL]))
        wanted = {ALL if key is ALL else next(named): bound for key, bound in zip(given, bounds, strict=True)}
        return {key: time for key, time in wanted.items() if key is ALL or (self._accepts(key) and self._hub.owns(key))}

    def _change(self, changes: Iterable[tuple[Key, int | None]]) -> None:
        pending = iter(changes)
        while some := list(islice(pending, KEYS_PER_LOCK)):
            with self._lock:
                if not self.closed:
                    self._apply(some)

    def _apply(self, changes: list[tuple[Key, int | None]]) -> None:
        removed = [key for key, time in changes if time is None and self._from_times.pop(key, None) is not None]
        if removed:
            self._removed(removed)
            self._pulled = deque(event for event in self._pulled if self._wants(event.key))
            self._hub.unwatch(self, removed)
        for key, time in changes:
            if time is not None:
                self._from_times[key] = time
                self._hub.watch(self, key, time)
                self._added(key, time)
        if self._rearm():
            self._wake()

    def _wants(self, key: Key) -> bool:
        return key in self._from_times or (ALL in self._from_times and self._accepts(key))

    def _detach(self) -> None:
        self._apply([(key, None) for key in self._from_times])
        self._hub.detach(self)

    def _stats(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "labels": dict(self.labels),
            "contract": self.contract,
            "subscribed": len(self._from_times),
            "queued": self._queued(),
            "delivered": self._delivered,
            "dropped": self.dropped,
        }

    def _has_pending(self) -> bool:
        return bool(self._pulled) or self._queued() > 0

    def _is_loading(self) -> bool:
        return False

    @abstractmethod
    def _added(self, key: Key, from_time: int) -> None: ...

    @abstractmethod
    def _removed(self, keys: list[Key]) -> None: ...

    @abstractmethod
    def _pull(self, limit: int) -> list[Event]: ...

    @abstractmethod
    def _queued(self) -> int: ...


def try_retrieve(agent: Agent, limit: int) -> tuple[bool, list[Event], bool] | None:
    """`loading`, `retrieve` and `has_more`, in that order and at one moment. None if the collector's lock is held."""
    if not agent._lock.try_acquire():
        return None
    try:
        return agent._is_loading(), *agent._retrieve(limit)
    finally:
        agent._lock.__exit__()
