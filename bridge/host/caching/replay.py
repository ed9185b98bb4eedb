"""Reading again from Kafka the events that a subscriber has missed."""

import threading
from collections.abc import Container
from typing import NamedTuple, Self

import numpy as np

from bridge.errors import Unavailable
from bridge.host.caching.feed import Cache
from bridge.host.decoder import Decoder
from bridge.host.services import Services
from bridge.kafka import Gap, Offsets, Reader, TopicReplaced
from bridge.streams import Events, Key, check_rows, keys_of


class ReplayedBatch(NamedTuple):
    events: Events
    offsets: Offsets
    """Past these events."""
    gaps: list[Gap]


class Replay:
    """The events of some keys, or with None of all, from `start` up to `stop`."""

    def __init__(
        self, services: Services, cache: Cache, start: Offsets, stop: Offsets, keys: Container[Key] | None
    ) -> None:
        self._definition, self._stop, self._keys = cache.source.definition, stop, keys
        self._decoder = Decoder(services.registry, cache.source, with_arrival=cache.collector.event_time)
        self._reader = Reader(services.cluster, cache.topic, start)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # Closing waits for a step that may still be running, which the caller's event loop must not do.
        threading.Thread(target=self._close, daemon=True).start()

    def _close(self) -> None:
        with self._lock:
            self._reader.close()

    def step(self, limit: int) -> ReplayedBatch | None:
        """Waits a moment at most, and may give no events. None once all have been given."""
        reader = self._reader
        with self._lock:
            if reader.has_reached(self._stop):
                return None
            try:
                received = reader.read(0.1, limit)
            except TopicReplaced as error:
                raise Unavailable(str(error)) from None
        gaps, reader.gaps = reader.gaps, []
        offsets = {one: min(reader.positions[one], stop) for one, stop in self._stop.items()}
        if received is None:
            return ReplayedBatch(check_rows(self._definition, []).events, offsets, gaps)
        events = self._decoder.events(received)
        assert events.sequence is not None
        offset, partition = np.divmod(events.sequence, reader.topic.partitions)
        wanted = offset < np.array([self._stop[one] for one in sorted(self._stop)])[partition]
        if self._keys is not None:
            wanted &= np.array([key in self._keys for key in keys_of(self._definition, events.rows)], bool)
        return ReplayedBatch(events.take(np.flatnonzero(wanted)), offsets, gaps)
