"""One viewer on the network, whatever carries its messages."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from bridge.errors import BridgeError, Unavailable
from bridge.host import Bridge, Cache, Feed
from bridge.server.live.view_scheduler import Outgoing, ViewScheduler, some_of
from bridge.streams import StreamDefinition
from bridge.views import View, ViewRequest, ViewStep

DEFAULT_INTERVAL_MS, MIN_INTERVAL_MS, MAX_INTERVAL_MS = 100, 10, 60_000
_CHECK_SECONDS = 0.2


class Viewer(ABC):
    """Outlives any one cache: after a rebuild its rows are replaced by those of the new one."""

    def __init__(self, bridge: Bridge, stream: str, is_closing: Callable[[], bool]) -> None:
        self._bridge, self._stream, self._is_closing = bridge, stream, is_closing
        self._view, self._interval = View(), DEFAULT_INTERVAL_MS / 1000
        self._stage: ViewScheduler | None = None

    @abstractmethod
    async def attached(self, definition: StreamDefinition) -> None:
        """Called before the first update from each cache."""

    @abstractmethod
    def encode(self, step: ViewStep) -> Iterator[Any]: ...

    @abstractmethod
    async def send(self, message: Any) -> None: ...

    @abstractmethod
    async def refused(self, wish: ViewRequest, error: BridgeError) -> None: ...

    @abstractmethod
    async def checked(self, problem: str | None) -> None:
        """Called a few times a second, with why the cache is not caught up, if it is not."""

    def ask(self, wish: ViewRequest | None, interval_ms: int) -> None:
        self._view.wish, self._interval = wish, interval_ms / 1000
        if self._stage is not None:
            self._stage.wake()

    async def follow(self, cache: Cache | None) -> None:
        """Returns when the server is closing."""
        while cache is not None:
            await self.attached(cache.collector.definition)
            async with ViewScheduler.of(cache.collector, self._view) as self._stage:
                await self._follow_one(self._stage, cache)
                if self._is_closing():
                    return
                successor = await self._stage.hand_over(self._view)
                successor.wish, self._view = self._view.wish, successor
            cache = await self._next_cache()

    def _feed(self) -> Feed:
        """A bare name may come to mean a new major version, with a feed of its own."""
        return self._bridge.feed(self._stream)

    async def _follow_one(self, stage: ViewScheduler, cache: Cache) -> None:
        check_at = 0.0
        while not self._is_closing():
            if (now := time.monotonic()) >= check_at:
                check_at, feed = now + _CHECK_SECONDS, self._feed()
                if feed.cache is not cache:
                    return
                await self.checked(feed.problem())
            if outgoing := await stage.next(self._view, self.encode, self._interval):
                await self._deliver(outgoing)

    async def _deliver(self, outgoing: Outgoing) -> None:
        (wish, outcome, _), rest, ready, has_more = outgoing
        if isinstance(outcome, BridgeError):
            if self._view.wish is wish:
                self._view.wish = self._view.answered
            await self.refused(wish, outcome)
        while True:
            for message in ready:
                await self.send(message)
            if not has_more:
                return
            ready, has_more = await asyncio.to_thread(some_of, rest)

    async def _next_cache(self) -> Cache | None:
        while not self._is_closing():
            feed = self._feed()
            with suppress(Unavailable):
                return feed.caught_up({}, 0)
            await self.checked(feed.problem() or "it is being read from Kafka")
            await asyncio.sleep(_CHECK_SECONDS)
        return None
