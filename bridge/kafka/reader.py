"""Reading a topic's committed messages in batches."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from bridge.closing import Closing
from bridge.errors import Unavailable
from bridge.kafka.cluster import Cluster, Offsets, Topic
from bridge.kafka.received import Fingerprint, Received

BATCH_SIZE = 20_000
_log = logging.getLogger("bridge.kafka")


class TopicReplaced(Exception):
    """The topic is no longer the one that was being read, so all that was read from it is void."""


class LogTruncated(TopicReplaced):
    """Kafka no longer has messages that were read, as after a restore. Their offsets may now hold others."""

    def __init__(self, topic: str, partition: int) -> None:
        super().__init__(f"partition {partition} of the topic {topic} has gone back, and lost messages that it had")


@dataclass(frozen=True)
class Gap:
    """Offsets that Kafka deleted before they were read."""

    partition: int
    start: int
    stop: int

    def __str__(self) -> str:
        return f"offsets {self.start} to {self.stop - 1} of partition {self.partition} were deleted before being read"


def consume(consumer: Consumer, timeout: float, limit: int) -> tuple[list[Message], list[Message]]:
    """Messages and error events. Returns as soon as there is any, with all that is ready by then."""
    raw = consumer.consume(limit, 0) or consumer.consume(1, timeout)
    if len(raw) == 1 and limit > 1:
        raw += consumer.consume(limit - 1, 0)
    if not any(map(Message.error, raw)):
        return raw, []
    return [one for one in raw if not one.error()], [one for one in raw if one.error()]


class Reader(Closing):
    """Reads all partitions of a topic, outside any consumer group. For one thread at a time.

    After an outage it reads each partition's last message again, and raises LogTruncated unless that is still there.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: Topic,
        start: Offsets | None = None,
        group_id: str | None = None,
        fingerprints: dict[int, Fingerprint] | None = None,
    ) -> None:
        """`group_id` is only for ACLs: the reader joins no group and commits nothing. `fingerprints` are of the last
        messages before `start`, and are verified first."""
        self.topic = topic
        self.positions = dict(start or cluster.offsets(topic.name, topic.partitions, "start"))
        """Past all that was returned, and past transaction markers and compacted stretches behind it."""
        self.gaps: list[Gap] = []
        self.error: str | None = None
        """The last error that the consumer reported. It goes on trying by itself."""
        self._cluster, self._fetched, self._last = cluster, dict(self.positions), dict(fingerprints or {})
        self._unverified = {partition: {last.offset: last} for partition, last in self._last.items()}
        self._out_of_range: set[int] = set()
        self._settings = {"enable.partition.eof": True, **({"group.id": group_id} if group_id else {})}
        self._connect()

    def _connect(self) -> None:
        errors = set[int]()
        self._consumer = self._cluster.consumer("reader", self._settings | {"error_cb": lambda e: errors.add(e.code())})
        self._consumer.assign(list(map(self._resume_point, self._fetched)))
        self._errors, self._has_answered, self._paused = errors, False, set[int]()
        self._ends: Offsets = {}

    def close(self) -> None:
        self._consumer.close()

    @property
    def is_verifying(self) -> bool:
        return bool(self._unverified)

    def read(self, timeout: float, limit: int = BATCH_SIZE) -> Received | None:
        received = self._fetch(timeout, limit)
        self.positions = dict(self._fetched)
        return received

    def read_until(self, offsets: Offsets, timeout: float) -> Iterator[Received]:
        """Raises Unavailable if nothing comes for `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not has_reached(self.positions, offsets):
            if received := self.read(0.1):
                yield received
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline:
                raise Unavailable(f"cannot read {self.topic.name} to its end: Kafka is away, or a transaction is open")

    def _fetch(self, timeout: float, limit: int) -> Received | None:
        while self._out_of_range:
            self._recover(next(iter(self._out_of_range)))
        raw, events = consume(self._consumer, timeout, limit)
        new = list(filter(self._is_new, raw)) if self._unverified else raw
        received, before = Received(self.topic, new) if new else None, self._last
        if received:
            self._last = before | received.fingerprints
            self._fetched |= received.next_offsets()
        for event in events:
            self._note(event)
        # The consumer's position passes a last commit marker sooner than the end of the partition is reported.
        for one in self._consumer.position([TopicPartition(self.topic.name, one) for one in self._fetched]):
            if one.partition not in self._out_of_range:
                self._fetched[one.partition] = max(self._fetched[one.partition], one.offset)
        if KafkaError._ALL_BROKERS_DOWN in self._errors and self._has_answered:
            # This batch may be from before the outage or after it, so the message before it is verified too.
            for partition, last in self._last.items():
                self._unverified.setdefault(partition, {one.offset: one for one in (before.get(partition, last), last)})
            # The old consumer would ignore a restored broker for ever, since its leader epochs have gone back.
            old = self._consumer
            self._connect()
            old.close()
        elif raw or events:
            self._has_answered = True
            self._errors.clear()
        return received

    def _note(self, event: Message) -> None:
        error, partition, offset = event.error(), event.partition() or 0, event.offset() or 0
        assert error is not None
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._out_of_range.add(partition)
        elif error.code() != KafkaError._PARTITION_EOF:
            self.error = error.str()
            _log.warning("reading %s: %s", self.topic.name, self.error)
        elif partition in self._unverified and offset < self._fetched[partition]:
            self._out_of_range.add(partition)
        else:
            self._unverified.pop(partition, None)  # compaction has removed the message
            self._ends[partition], self._fetched[partition] = offset, max(offset, self._fetched[partition])

    def _is_new(self, message: Message) -> bool:
        """False for one that was read again to verify it."""
        partition, found = message.partition() or 0, Fingerprint.of(message)
        is_new = found.offset >= self._fetched[partition]
        if expected := self._unverified.get(partition):
            if not is_new and (expected.get(found.offset, found) != found or found.offset > max(expected)):
                raise LogTruncated(self.topic.name, partition)
            if found.offset >= max(expected):
                del self._unverified[partition]
        return is_new

    def _recover(self, partition: int) -> None:
        name, position = self.topic.name, self._fetched[partition]
        if (now := self._cluster.describe(name)) is None or now.id != self.topic.id:
            raise TopicReplaced(f"the topic {name} was deleted")
        start, end = (self._cluster.offsets(name, self.topic.partitions, at)[partition] for at in ("start", "end"))
        if position > end:
            raise LogTruncated(name, partition)
        if position < start:
            self.gaps.append(Gap(partition, position, start))
            _log.warning("%s: %s", name, self.gaps[-1])
        self._fetched[partition] = max(position, start)
        self._unverified.pop(partition, None)
        if (last := self._last.pop(partition, None)) and last.offset >= start:
            self._last[partition], self._unverified[partition] = last, {last.offset: last}
        self._consumer.incremental_unassign([TopicPartition(name, partition)])
        self._consumer.incremental_assign([self._resume_point(partition)])
        self._out_of_range.remove(partition)

    def _resume_point(self, partition: int) -> TopicPartition:
        offset = min(self._unverified.get(partition, ()), default=self._fetched[partition])
        return TopicPartition(self.topic.name, partition, offset)

    def _has_fetched_all(self, partition: int) -> bool:
        """As far as the broker's last answer shows."""
        _, high = self._consumer.get_watermark_offsets(TopicPartition(self.topic.name, partition), cached=True)
        return self._fetched[partition] == self._ends.get(partition) or 0 <= high <= self._fetched[partition]

    def _pause(self, partitions: set[int]) -> None:
        """Resumes all others."""
        changes = {self._consumer.pause: partitions - self._paused, self._consumer.resume: self._paused - partitions}
        for change, some in changes.items():
            if some:
                change([TopicPartition(self.topic.name, partition) for partition in some])
        self._paused = partitions


def has_reached(positions: Offsets, offsets: Offsets) -> bool:
    return all(positions.get(partition, 0) >= offset for partition, offset in offsets.items())


def lag_behind(positions: Offsets, target: Offsets) -> int:
    """The lag in offsets, which transaction markers and compacted messages take up too."""
    return sum(max(0, offset - positions.get(partition, 0)) for partition, offset in target.items())
