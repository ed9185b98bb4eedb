"""The ticker contract: the latest value of each key, conflated for a slow reader."""

from collections import OrderedDict
from itertools import compress, islice

from bridge.cache.event import ALL, Event, EventBlock
from bridge.cache.hub.agent import Agent, AgentOptions
from bridge.cache.hub.hub import Hub
from bridge.cache.store import ABSENT
from bridge.streams import Key


class TickerAgent(Agent):
    """Queues each key at most once, in order of first change, so it never overflows."""

    contract = "ticker"

    def __init__(self, hub: Hub, options: AgentOptions) -> None:
        super().__init__(hub, options)
        self._queue: OrderedDict[Key, Event | None] = OrderedDict()
        """None is read from the store when pulled, which suits many keys at once."""
        self._unseen: set[Key] = set()

    def _offer(self, news: dict[Key, Event | None]) -> None:
        if news:
            self._queue.update(news)
            self._wake()

    def _added(self, key: Key, from_time: int) -> None:
        held = self._hub.store.keys
        for one in filter(self._accepts, held.in_order()) if key is ALL else [key] if key in held.slot_of else []:
            self._queue.setdefault(one)
            self._unseen.add(one)

    def _removed(self, keys: list[Key]) -> None:
        for key in list(self._queue) if ALL in keys else keys:
            if not self._wants(key):
                self._queue.pop(key, None)
                self._unseen.discard(key)

    def _pull(self, limit: int) -> list[Event]:
        taken = dict(self._queue if len(self._queue) <= limit else islice(self._queue.items(), limit))
        if None in taken.values():
            unread = [key for key, event in taken.items() if event is None]
            store = self._hub.store
            rows = store.latest(store.keys.find(unread))
            block = EventBlock(self._hub.definition, store.heap.take(rows[rows != ABSENT]))
            held = list(compress(unread, (rows != ABSENT).tolist()))
            taken.update(zip(held, block.events(held, [0] * len(held), self._options.render), strict=True))
        for key in taken:
            del self._queue[key]
        self._unseen.difference_update(taken)
        return list(filter(None, taken.values()))

    def _queued(self) -> int:
        return len(self._queue)

    def _is_loading(self) -> bool:
        return bool(self._unseen)
