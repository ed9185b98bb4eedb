"""The stream contract: every event, as it came, through a bounded buffer."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from bridge.cache._agent import Agent, AgentOptions
from bridge.cache._event import Block, Event
from bridge.streams._keys import Key

if TYPE_CHECKING:
    from bridge.cache._hub import Hub


class StreamAgent(Agent):
    contract = "stream"

    def __init__(self, hub: Hub, options: AgentOptions) -> None:
        super().__init__(hub, options)
        self._queue: deque[Event] = deque()

    def _offer(self, block: Block, at: int, key: Key, flags: int) -> None:
        if len(self._queue) >= self._options.buffer:
            self.dropped += 1
            if self._options.overflow == "drop_newest":
                return
            self._queue.popleft()
        self._queue.append(block.event(at, key, flags, self._options.render))
        self._wake()

    def _fitting(self, keys: Sequence[Key], start: int) -> int:
        """The position of the first event from `start` on that the buffer has no room for."""
        wanted = (at for at in range(start, len(keys)) if self._wants(keys[at]))
        return next(islice(wanted, self._options.buffer - len(self._queue), None), len(keys))

    def _added(self, key: Key, from_time: int) -> None:
        pass

    def _removed(self, keys: list[Key]) -> None:
        self._queue = deque(event for event in self._queue if self._wants(event.key))
        self._guard.room.notify_all()

    def _pull(self, limit: int) -> list[Event]:
        self._guard.room.notify_all()
        return [self._queue.popleft() for _ in range(min(limit, len(self._queue)))]

    def _queued(self) -> int:
        return len(self._queue)
