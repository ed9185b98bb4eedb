"""The stream contract: every event, as it came, through a bounded buffer."""

import sys
from collections import deque
from collections.abc import Sequence
from itertools import islice

from bridge.cache.event import Event
from bridge.cache.hub.agent import Agent, AgentOptions
from bridge.cache.hub.hub import Hub
from bridge.streams import Key


class StreamAgent(Agent):
    contract = "stream"

    def __init__(self, hub: Hub, options: AgentOptions) -> None:
        super().__init__(hub, options)
        self._queue: deque[Event] = deque(maxlen=min(options.buffer, sys.maxsize))

    def _offer(self, events: Sequence[Event]) -> None:
        surplus = max(0, len(self._queue) + len(events) - self._options.buffer)
        self.dropped += surplus
        if self._options.overflow == "drop_newest":
            events = events[: len(events) - surplus]
        self._queue.extend(events)
        if events:
            self._wake()

    def _fitting(self, keys: Sequence[Key], start: int) -> int:
        """The position of the first event from `start` on that the buffer has no room for."""
        wanted = (at for at in range(start, len(keys)) if self._wants(keys[at]))
        return next(islice(wanted, self._options.buffer - len(self._queue), None), len(keys))

    def _added(self, key: Key, from_time: int) -> None:
        pass

    def _removed(self, keys: list[Key]) -> None:
        self._queue = deque((event for event in self._queue if self._wants(event.key)), self._queue.maxlen)
        self._lock.room.notify_all()

    def _pull(self, limit: int) -> list[Event]:
        if self._options.overflow == "block":
            self._lock.room.notify_all()
        if len(self._queue) <= limit:
            events = list(self._queue)
            self._queue.clear()
            return events
        return [self._queue.popleft() for _ in range(limit)]

    def _queued(self) -> int:
        return len(self._queue)
