"""Keys' latest rows as events, for ticker agents that read them only when they pull."""

from itertools import compress

import numpy as np

from bridge.cache.event import Event, EventBlock, Render
from bridge.cache.store import ABSENT, Store
from bridge.streams import Key, StreamDefinition

_MOST_REMEMBERED = 20_000


class LatestEvents:
    """Remembers recent events by their row in the heap, so that a row is rendered once however many pull it."""

    def __init__(self, definition: StreamDefinition, store: Store) -> None:
        self._definition, self._store = definition, store
        self._remembered: dict[Render, dict[int, Event]] = {}
        self._count = self._numbering = 0

    def read(self, keys: list[Key], render: Render, remember: bool) -> list[Event | None]:
        """None for a key that has no row."""
        heap = self._store.heap
        if self._count > _MOST_REMEMBERED or self._numbering != heap._dropped:
            self.forget()
        known = self._remembered.setdefault(render, {}) if remember else {}
        rows = self._store.latest(self._store.keys.find(keys)).tolist()
        is_new = [row != ABSENT and row not in known for row in rows]
        if new := list(compress(rows, is_new)):
            block = EventBlock(self._definition, heap.take(np.array(new, np.int64)))
            known.update(zip(new, block.events(list(compress(keys, is_new)), [0] * len(new), render), strict=True))
            self._count += len(new)
        return list(map(known.get, rows))

    def forget(self) -> None:
        self._remembered, self._count, self._numbering = {}, 0, self._store.heap._dropped
