"""Reading a topic in order of time, for when a key's messages lie in more than one partition."""

from bisect import bisect_left
from collections import Counter
from time import time as now

from confluent_kafka import Message

from bridge.kafka.cluster import Cluster, Offsets, Topic
from bridge.kafka.fetcher import BATCH_SIZE
from bridge.kafka.reader import Reader
from bridge.kafka.received import Fingerprint, Received
from bridge.kafka.shared_fetchers import Sharing

_MOST_SKEW_SECONDS = 86_400


class MergingReader(Reader):
    """Gives a message only once no partition can still have an older one. Each partition keeps its own order.

    A partition that is far ahead of the others is paused, so at most two batches of each wait here.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: Topic,
        start: Offsets,
        group_id: str | None = None,
        fingerprints: dict[int, Fingerprint] | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        # It must be told of each partition's end, which delivery reports do not do.
        super().__init__(cluster, topic, start, group_id, fingerprints, sharing and sharing._replace(writer=None))
        self._waiting: list[tuple[int, int, int, Message]] = []
        """Time, partition, offset and message, sorted."""
        self._counts: Counter[int] = Counter()
        self._times = dict.fromkeys(start, -1)
        """The highest timestamp that each partition has had so far."""

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._count_ready()

    def _read(self, timeout: float, limit: int) -> Received | None:
        if not self._count_ready():
            fetched = self._fetch(timeout, BATCH_SIZE)
            horizon = (now() + _MOST_SKEW_SECONDS) * 1000
            for message in fetched.raw if fetched else ():
                partition, stamp = message.partition() or 0, message.timestamp()[1]
                # One wrong time far ahead would put all the rest of its partition last.
                self._times[partition] = time = max(self._times[partition], stamp if stamp < horizon else 0)
                self._waiting.append((time, partition, message.offset() or 0, message))
                self._counts[partition] += 1
            self._waiting.sort()
        count = min(limit, self._count_ready())
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        self._counts.subtract(partition for _, partition, _, _ in ready)
        self._supply.pause({partition for partition, waiting in self._counts.items() if waiting >= BATCH_SIZE})
        received = Received(self.topic, [message for *_, message in ready]) if ready else None
        self.positions |= received.next_offsets() if received else {}
        self.positions |= {one: offset for one, offset in self._fetched.items() if not self._counts[one]}
        return received

    def _count_ready(self) -> int:
        behind = [time for one, time in self._times.items() if self._fetched[one] != self._ends.get(one)]
        return bisect_left(self._waiting, (min(behind) + 1,)) if behind else len(self._waiting)
