"""One look for all at where topics end, and at whether they are still the same topics."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from bridge.errors import BridgeError
from bridge.host.worker import Worker
from bridge.kafka import Cluster, TopicEnd

_LOOK_SECONDS, _TOPICS_PER_SECOND = 1.0, 40


class Look(NamedTuple):
    found: TopicEnd | BridgeError
    monotonic: float
    wall: float
    """These two are from before Kafka was asked."""


class Watch:
    def __init__(self, on_look: Callable[[], None]) -> None:
        self.on_look = on_look
        self.last: Look | None = None
        """Never from before the watch began."""


class EndWatch:
    """Looks at each topic once a second. With many topics it takes them in turn, so that its cost stays the same, but
    each so often that one failed look leaves no cache stale."""

    def __init__(self, cluster: Cluster, stale_seconds: float) -> None:
        self.worker = Worker("the watch over topics' ends", self._run)
        self._cluster, self._longest = cluster, max(_LOOK_SECONDS, stale_seconds * 0.4)
        self._watches: dict[str, list[Watch]] = {}
        """By topic, with the one first that was looked at longest ago."""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._watches)

    @property
    def _interval(self) -> float:
        """The seconds between two looks at one topic."""
        return min(self._longest, max(_LOOK_SECONDS, len(self._watches) / _TOPICS_PER_SECOND))

    @contextmanager
    def watching(self, topic: str, on_look: Callable[[], None]) -> Iterator[Watch]:
        """`on_look` must not block."""
        watch = Watch(on_look)
        with self._lock:
            self._watches.setdefault(topic, []).append(watch)
            self.worker.start()
        try:
            yield watch
        finally:
            with self._lock:
                self._watches[topic].remove(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def _run(self, worker: Worker) -> None:
        began = time.monotonic()
        while not worker.stopping.wait(began + _LOOK_SECONDS - time.monotonic()):
            before, began, wall = began, time.monotonic(), time.time()
            due = self._take_turn((began - before) / self._interval)
            for name, found in self._cluster.ends(list(due), min(self._cluster.timeout, self._timeout)).items():
                for watch in due[name]:
                    watch.last = Look(found, began, wall)
                    watch.on_look()
            worker.made_progress()

    @property
    def _timeout(self) -> float:
        """A broker that does not answer delays the look at all topics, which must not make the others' caches stale."""
        return max(2 * _LOOK_SECONDS, 0.75 * self._longest)

    def _take_turn(self, part: float) -> dict[str, list[Watch]]:
        with self._lock:
            names = list(islice(self._watches, math.ceil(part * len(self._watches))))
            for name in names:
                self._watches[name] = self._watches.pop(name)
            return {name: list(self._watches[name]) for name in names}
