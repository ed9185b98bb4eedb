"""The ticker contract: the latest value of each key, conflated for a slow reader."""

from collections import OrderedDict
from itertools import islice

from bridge.cache.event import ALL, Event
from bridge.cache.hub.agent import Agent, AgentOptions
from bridge.cache.hub.hub import Hub
from bridge.streams import Key

_MANY_KEYS = 1000


class TickerAgent(Agent):
    """Queues each key at most once, in order of first change, so it never overflows."""

    contract = "ticker"

    def __init__(self, hub: Hub, options: AgentOptions) -> None:
        super().__init__(hub, options)
        self._queue: dict[Key, Event | None] = {}
        """None is read from the store when pulled, which suits many keys at once."""
        self._unseen: set[Key] = set()

    def _offer(self, news: dict[Key, Event | None]) -> None:
        if news:
            self._queue.update(news)
            self._wake()

    def _offer_one(self, key: Key, event: Event | None) -> None:
        self._queue[key] = event
        self._wake()

    def _added(self, key: Key, from_time: int) -> None:
        if type(self._queue) is dict and (key is ALL or len(self._from_times) > _MANY_KEYS):
            self._queue = OrderedDict(self._queue)  # a dict is lighter, but slows with each key taken from its front
        held = self._hub.store.keys
        for one in filter(self._accepts, held.in_order()) if key is ALL else [key] if key in held else []:
            self._queue.setdefault(one)
            self._unseen.add(one)

    def _removed(self, keys: list[Key]) -> None:
        for key in list(self._queue) if ALL in keys else keys:
            if not self._wants(key):
                self._queue.pop(key, None)
                self._unseen.discard(key)

    def _pull(self, limit: int) -> list[Event]:
        queue = self._queue
        if len(queue) <= limit:
            keys, events = list(queue), list(queue.values())
            queue.clear()
        else:
            keys = list(islice(queue, limit))
            events = list(map(queue.pop, keys))
        if self._unseen:
            self._unseen.difference_update(keys)
        if all(events):
            return events  # type: ignore[return-value]
        unread = [key for key, event in zip(keys, events, strict=True) if event is None]
        read = iter(self._hub.latest_events.read(unread, self._options.render, self._hub.contracts["ticker"] > 1))
        return list(filter(None, (event or next(read) for event in events)))

    def _queued(self) -> int:
        return len(self._queue)

    def _is_loading(self) -> bool:
        return bool(self._unseen)
