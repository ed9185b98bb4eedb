"""The way out of Kafka. Caches, emitters and subscribers' replays all read their stream through this."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bridge.host.decoder import Decoder
from bridge.kafka import BATCH_SIZE, Cluster, Gap, Offsets, Reader, Received, Topic
from bridge.streams import Events, Int64s


class NewVersion(Exception):
    """The stream has a later version, which must read the messages instead."""


class Fetched(NamedTuple):
    events: Events | None = None
    gaps: Sequence[Gap] = ()
    """A gap comes by itself, before the events that follow it."""
    received: Received | None = None

    def sizes(self) -> Int64s:
        """The bytes of each event's message."""
        assert self.received is not None and self.events is not None and self.events.sequence is not None
        values = self.received.messages.values
        try:
            sizes = np.fromiter(map(len, values), np.int64, len(values))  # type: ignore[arg-type]
        except TypeError:  # a tombstone has no value
            sizes = np.fromiter((len(value or b"") for value in values), np.int64, len(values))
        is_whole = len(self.events) == len(values)
        return sizes if is_whole else sizes[np.isin(self.received.sequences(), self.events.sequence)]


class StreamReader:
    """For one thread at a time."""

    def __init__(self, cluster: Cluster, topic: Topic, start: Offsets, decoder: Decoder) -> None:
        self.decoder = decoder
        self.positions = dict(start)
        """Past all that `read` has returned. Replaced and never changed."""
        self._reader = Reader(cluster, topic, start)
        self._undecoded: Received | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def read(self, timeout: float, limit: int = BATCH_SIZE) -> Fetched:
        """After Unavailable, the next call tries the same messages again. Also raises NewVersion and TopicReplaced."""
        received = self._undecoded = self._undecoded or self._reader.read(timeout, limit)
        if gaps := self._reader.gaps:
            self._reader.gaps = []
            return Fetched(gaps=gaps)
        events = self.decoder.events(received) if received else None
        if self.decoder.is_outdated():
            raise NewVersion
        self._undecoded, self.positions = None, dict(self._reader.positions)
        return Fetched(events, received=received)
