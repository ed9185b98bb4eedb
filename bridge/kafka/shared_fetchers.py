"""The three consumers that all of a bridge's streams share.

librdkafka names every assigned partition in every fetch, and has one queue for all of them. So one consumer would make
a busy stream pay for each idle one, and keep it waiting behind a replay. Readers move among the three as they go.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from bridge.kafka.backlog import BATCH_BYTES, Backlog
from bridge.kafka.cluster import Cluster
from bridge.kafka.fetcher import BATCH_SIZE, Fetcher
from bridge.kafka.writer import Writer

_UNUSED_SECONDS = 5.0
"""After this long without a reader, a consumer is closed."""
_RETRY_SECONDS = 0.5
_PATIENCE_SECONDS, _AHEAD_BYTES = 1.0, BATCH_BYTES * 3 // 4
_REST_PER_PARTITION, _LONGEST_REST = 0.0002, 0.2
_log = logging.getLogger("bridge.kafka")


class SharedFetcher(Fetcher):
    """Polls on a thread of its own, from its first reader on."""

    def __init__(self, cluster: Cluster, purpose: str, poll_seconds: float, defaults: Mapping[str, Any]) -> None:
        """A new reader waits for the poll that is under way, and then for the fetch."""
        super().__init__(cluster, {name: value for name, value in defaults.items() if name not in cluster.settings})
        self._poll_seconds = poll_seconds
        self._needed, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"fetching for {purpose} readers", daemon=True)

    def follow(self, backlog: Backlog, partitions: Iterable[int]) -> None:
        super().follow(backlog, partitions)
        self._needed.set()
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()

    def note_taken(self) -> None:
        """A reader has taken from its backlog."""

    def stop(self) -> None:
        self._stopping.set()
        self._needed.set()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._partitions or self._changes:
                    self._pace(self.poll(self._poll_seconds))
                else:
                    self._sleep_until_needed()
            except Exception as error:
                _log.warning("%s will try again: %s", self._thread.name, error)
                self.reset()
                self._stopping.wait(_RETRY_SECONDS)
        self.close()

    def _sleep_until_needed(self) -> None:
        self._needed.clear()
        if not (self._changes or self._stopping.is_set() or self._needed.wait(_UNUSED_SECONDS)):
            self.close()
            self._needed.wait()

    def _pace(self, filled: set[Backlog]) -> None:
        """Called between two polls."""


class _BehindFetcher(SharedFetcher):
    """Stays one batch ahead of its readers. One that takes nothing for a second is cut off, and comes back later."""

    def __init__(self, cluster: Cluster) -> None:
        # librdkafka's queue is full for as long as a reader is behind, at about 400 bytes a message.
        super().__init__(cluster, "lagging", 0.02, {"fetch.wait.max.ms": 20, "queued.min.messages": 2 * BATCH_SIZE})
        self._filled: set[Backlog] = set()
        self._taken = threading.Event()

    def follow(self, backlog: Backlog, partitions: Iterable[int]) -> None:
        super().follow(backlog, partitions)
        self._taken.set()  # a reader that leaves may have been the one that was waited for

    def note_taken(self) -> None:
        self._taken.set()

    def _pace(self, filled: set[Backlog]) -> None:
        self._filled |= filled
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._is_ahead():
            if (left := deadline - time.monotonic()) <= 0 or not self._taken.wait(left):
                for backlog in self._filled:
                    self.cut_off(backlog)

    def _is_ahead(self) -> bool:
        self._taken.clear()
        self._filled = filled = {one for one in self._filled if one.messages and not one.is_cut_off}
        return sum(one.messages for one in filled) >= BATCH_SIZE or sum(one.bytes for one in filled) >= _AHEAD_BYTES


class _QuietFetcher(SharedFetcher):
    """Hears of a first message at once. Under load it rests between fetches, for longer the more each one costs."""

    def __init__(self, cluster: Cluster) -> None:
        # librdkafka fetches nothing more while a message is in its queue.
        super().__init__(cluster, "quiet", 0.2, {"fetch.wait.max.ms": 1000, "queued.min.messages": 1})

    def _pace(self, filled: set[Backlog]) -> None:
        if 0 < sum(one.messages for one in filled) < BATCH_SIZE:
            self._stopping.wait(min(_LONGEST_REST, _REST_PER_PARTITION * len(self._assigned)))


class SharedFetchers:
    def __init__(self, cluster: Cluster) -> None:
        self.behind: SharedFetcher = _BehindFetcher(cluster)
        """For readers that have not reached their topic's end."""
        self.live = SharedFetcher(cluster, "live", 0.02, {"fetch.wait.max.ms": 20})
        """For those that get messages which someone is waiting for."""
        self.quiet: SharedFetcher = _QuietFetcher(cluster)
        """For all others."""

    def close(self) -> None:
        for step in (SharedFetcher.stop, SharedFetcher.join):
            for fetcher in (self.behind, self.live, self.quiet):
                step(fetcher)


class Sharing(NamedTuple):
    """How a reader uses the shared fetchers."""

    fetchers: SharedFetchers
    on_ready: Callable[[], None]
    """Called on a fetcher's thread when there is something to read. It must not block."""
    is_awaited: Callable[[], bool] = lambda: True
    """Whether anyone minds a delay."""
    catches_up_alone: bool = False
    """While it is behind, it has a consumer of its own. For a reader that may be slow, or is not its topic's only."""
    writer: Writer | None = None
    """While nobody minds a delay, what this writes need not be fetched."""
