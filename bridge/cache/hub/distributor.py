"""One provider of a collector."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bridge.cache.event import ALL
from bridge.cache.filters import KeyFilter
from bridge.cache.hub.agent import NO_HISTORY
from bridge.cache.hub.endpoint import Endpoint
from bridge.cache.hub.hub import Hub
from bridge.cache.hub.intake import process
from bridge.errors import BadRequest
from bridge.streams import Key, Rows, check_all, keys_of


class Demand(NamedTuple):
    """How the set of wanted keys has changed. A key is in at most one of the two."""

    added: dict[Key, int | None]
    """Each key with the earliest time wanted, or None if only its present is. A repeated key wants fresh state."""
    removed: list[Key]
    """May name a key that was never reported as added."""


class Distributor(Endpoint):
    """Publishes events and pulls demand. Made by `Collector.distributor`; safe to use from any thread."""

    def __init__(self, hub: Hub, name: str, labels: Mapping[str, str] | None, keys: KeyFilter | None) -> None:
        super().__init__(hub.lock, name, labels, keys)
        self._hub = hub
        self._changes: dict[Key, int | None] = {}
        self._published = 0

    def publish(self, rows: Rows) -> None:
        """Hand over rows, which may carry `_delete` and `_flags`. Keys outside the filter are left out.

        Raises RowsRefused and takes nothing if any row is bad. Waits while an agent that blocks has no room.
        """
        if self.closed:
            raise BadRequest(f"{self!r} is closed")
        events = check_all(self._hub.definition, rows).events
        if self._filter is not None:
            events = events.take(np.flatnonzero(list(map(self._filter, keys_of(self._hub.definition, events.rows)))))
        process(self._hub, events)
        self._published += len(events)

    def retrieve(self) -> Demand:
        """The changes in demand since the last call. The first call lists all demand."""
        with self._lock:
            changes, self._changes = self._changes, {}
            self._rearm()
        added = {key: None if time == NO_HISTORY else time for key, time in changes.items() if time is not None}
        return Demand(added, [key for key, time in changes.items() if time is None])

    async def __aiter__(self) -> AsyncIterator[Demand]:
        while not self.closed:
            await self.ready()
            if any(demand := self.retrieve()):
                yield demand

    def _offer(self, key: Key, from_time: int | None) -> None:
        if key is ALL or self._accepts(key):
            self._changes[key] = from_time
            self._wake()

    def _has_pending(self) -> bool:
        return bool(self._changes)

    def _detach(self) -> None:
        self._changes = {}
        self._hub.distributors.pop(self)

    def _stats(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "labels": dict(self.labels),
            "published": self._published,
            "queued": len(self._changes),
        }
