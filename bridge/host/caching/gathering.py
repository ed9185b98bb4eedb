"""Letting a cache's small batches gather while nobody is waiting for them, since each batch has a fixed cost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bridge.cache import Collector, is_watched
from bridge.host.pool import Steps
from bridge.kafka import BULK_MESSAGES, Offsets, Reader

_GATHER_SECONDS, _GATHER_PER_STREAM = 0.1, 0.005
"""With many streams it gathers for longer, though never past the next look at the topic's end."""
_ASKED_SECONDS, _AWAITED_SECONDS = 1.0, 30.0
"""For how long after a query nothing gathers, and for how long the next is expected."""


class Gathering:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._asked_at = float("-inf")
        self._collector: Collector | None = None
        self._reader: Reader | None = None
        self._is_gathering = False
        self._owed: Offsets = {}

    @contextmanager
    def of(self, collector: Collector, reader: Reader) -> Iterator[None]:
        self._collector, self._reader, self._owed = collector, reader, {}
        try:
            yield
        finally:
            self._collector = self._reader = None

    # For other threads

    def ask(self) -> Offsets:
        """Notes a query. Gives the offsets of what has gathered, which the answer must include."""
        was_awaited, self._asked_at = self._was_asked(_AWAITED_SECONDS), time.monotonic()
        if self._is_gathering and (reader := self._reader):
            self._owed = reader.arrived if reader.waiting else self._owed
            self._wake()
        elif not was_awaited:
            self._wake()  # so that its reader moves to the live fetcher
        return self._owed

    def on_ready(self) -> None:
        reader = self._reader
        if not self._is_gathering or reader is None or reader.has_bulk or reader.is_cut_off:
            self._wake()

    # For the feed

    def is_awaited(self) -> bool:
        return self._was_asked(_AWAITED_SECONDS) or self._is_watched()

    def is_worthwhile(self, last_batch: int) -> bool:
        reader = self._reader
        is_trickle = reader is not None and not reader.has_bulk and last_batch + reader.waiting < BULK_MESSAGES
        return is_trickle and not self._was_asked(_ASKED_SECONDS) and not self._is_watched()

    def wait(self, streams: int) -> Steps:
        self._is_gathering = True
        # A query may have come just before it could see the flag.
        yield 0 if self._was_asked(_ASKED_SECONDS) else max(_GATHER_SECONDS, _GATHER_PER_STREAM * streams)
        self._is_gathering = False

    def _was_asked(self, seconds: float) -> bool:
        return time.monotonic() - self._asked_at < seconds

    def _is_watched(self) -> bool:
        return self._collector is not None and is_watched(self._collector)
