"""Filling a backlog from this process's delivery reports, which are the messages as Kafka has them."""

import threading
import time
from collections.abc import Sequence

from confluent_kafka import TIMESTAMP_CREATE_TIME, Message

from bridge.kafka.backlog import Backlog, offset_of
from bridge.kafka.cluster import Offsets

_LEAST_MESSAGES, _WINDOW_SECONDS = 5000, 0.25
"""At a lower rate, leaving a fetcher and coming back would cost more than the fetches."""
_LEASE_SECONDS = 1.0
"""Then it is cut off, since reports tell nothing of what others have written after them, or to other partitions."""


class OwnWrites:
    """Stands in for a fetcher while nobody else writes to the topic, which the offsets show. Safe for any thread.

    It always ends by cutting the backlog off, so the reader verifies the last message against Kafka.
    """

    def __init__(self) -> None:
        self.backlog: Backlog | None = None
        self._lock = threading.Lock()
        self._ends: Offsets = {}
        self._count = 0
        """Of the messages that have come without a gap since `_counted_from`."""
        self._counted_from = self._followed_at = 0.0

    def note(self, runs: Sequence[list[Message]]) -> None:
        """Takes the reports of an acknowledged write. Each run is of one partition."""
        with self._lock:
            if (now := time.monotonic()) - self._counted_from > _WINDOW_SECONDS:
                self._count, self._counted_from = 0, now
            backlog = self.backlog
            for run in runs:
                partition, start, stop = run[0].partition() or 0, offset_of(run[0]), offset_of(run[-1]) + 1
                is_next = self._ends.get(partition, start) == start == stop - len(run) and _has_own_times(run)
                self._ends[partition], self._count = stop, self._count + len(run) if is_next else 0
                if backlog and (not is_next or backlog.is_full()):
                    backlog.cut_off()
                elif backlog and partition in backlog.next:
                    backlog.add(partition, run, sum(map(len, run)))
        if backlog:
            backlog.on_ready()

    def follow(self, backlog: Backlog) -> bool:
        """Whether it fills the backlog from now on. That must have been fetched to the end of these writes."""
        with self._lock:
            if self._count < _LEAST_MESSAGES or (now := time.monotonic()) - self._counted_from > _WINDOW_SECONDS:
                return False
            reached = dict(backlog.next)
            if not all(one in backlog.ended and self._ends.get(one, end) == end for one, end in reached.items()):
                return False
            self.backlog, self._followed_at = backlog, now
            self._ends |= reached
            return True

    @property
    def is_expired(self) -> bool:
        return time.monotonic() - self._followed_at > _LEASE_SECONDS


def _has_own_times(run: list[Message]) -> bool:
    """Kafka answers a batch that was sent twice with one time for all its messages, which is not what it stores."""
    return run[0].timestamp()[0] == run[-1].timestamp()[0] == TIMESTAMP_CREATE_TIME
