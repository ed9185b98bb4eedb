"""The three contracts. Every stream is held by the one that its definition names; a configuration can add others."""

from dataclasses import replace

import numpy as np

from bridge.cache import Collector
from bridge.plugin import CollectorPlugin
from bridge.streams import Events, Flag, StreamDefinition


class Ticker(CollectorPlugin):
    """The last arrival of each key."""

    def define(self, source: StreamDefinition) -> StreamDefinition:
        return replace(source, contract="ticker", same_time="keep", retention=None)

    def collect(self, events: Events, into: Collector) -> None:
        if events.flags is not None and self.stream.time is not None:
            # Removing one point of a history does not remove its key.
            has_time = events.rows.column(self.stream.time).is_valid().to_numpy(zero_copy_only=False)
            events = events.take(np.flatnonzero(~has_time | (events.flags & Flag.REMOVE_EVENT.value == 0)))
        into.process(events)


class Stream(CollectorPlugin):
    """The most recent events."""

    def define(self, source: StreamDefinition) -> StreamDefinition:
        return replace(source, contract="stream", same_time="keep")


class History(CollectorPlugin):
    """Every point of each key, by time."""

    def define(self, source: StreamDefinition) -> StreamDefinition:
        return replace(source, contract="history")
