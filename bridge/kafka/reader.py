"""Reading a topic's committed messages in batches."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from bridge.closing import Closing
from bridge.errors import Refusal, Unavailable
from bridge.files import BadRow, row_as_json
from bridge.formats import Decoded, Headers, Messages
from bridge.kafka.cluster import Cluster, Offsets, Topic
from bridge.streams import Int64s

BATCH_SIZE = 20_000
_log = logging.getLogger("bridge.kafka")


class TopicReplaced(Exception):
    """The topic is no longer the one that was being read, so all that was read from it is void."""


@dataclass(frozen=True)
class Gap:
    """Offsets that Kafka deleted before they were read."""

    partition: int
    start: int
    stop: int

    def __str__(self) -> str:
        return f"offsets {self.start} to {self.stop - 1} of partition {self.partition} were deleted before being read"


class _Keys(Sequence[bytes | None]):
    """Messages' keys, fetched on demand. Few are ever needed, since a row holds its own key."""

    def __init__(self, raw: list[Message]) -> None:
        self._raw = raw

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, at: Any) -> Any:
        return _Keys(self._raw[at]) if isinstance(at, slice) else self._raw[at].key()


class Received:
    """Messages with their places in the topic. Each accessor of a message costs, so they are used on demand."""

    def __init__(self, topic: Topic, raw: list[Message]) -> None:
        self.topic, self._raw = topic, raw
        self.partitions: Int64s = np.zeros(len(raw), np.int64)
        if topic.partitions > 1:
            self.partitions = np.fromiter(map(Message.partition, raw), np.int64, len(raw))
        first, last = raw[0].offset() or 0, raw[-1].offset() or 0
        self.offsets: Int64s = np.arange(first, first + len(raw))
        if topic.partitions > 1 or last != self.offsets[-1]:
            self.offsets = np.fromiter(map(Message.offset, raw), np.int64, len(raw))
        headers: list[Headers | None] = list(map(Message.headers, raw))  # type: ignore[arg-type]
        with_headers = {at: some for at, some in enumerate(headers) if some} if any(headers) else {}
        self.messages = Messages(_Keys(raw), list(map(Message.value, raw)), with_headers)

    def __len__(self) -> int:
        return len(self._raw)

    def sequences(self) -> Int64s:
        return self.offsets * self.topic.partitions + self.partitions

    def arrivals(self) -> Int64s:
        return np.array([message.timestamp()[1] for message in self._raw], np.int64)

    def next_offsets(self) -> Offsets:
        if self.topic.partitions == 1:
            return {0: int(self.offsets[-1]) + 1}
        return {int(one): int(self.offsets[self.partitions == one].max()) + 1 for one in np.unique(self.partitions)}


def origin_of(received: Received, at: int) -> str:
    return f"topic {received.topic.name}, partition {received.partitions[at]}, offset {received.offsets[at]}"


def bad_rows_of(received: Received, decoded: Decoded) -> list[BadRow]:
    return [
        BadRow(
            Refusal(at, None, reason),
            received.messages.values[at] or received.messages.keys[at] or b"",
            row_as_json([decoded.refused_rows.get(at)], 0),
            origin_of(received, at),
        )
        for at, reason in sorted(decoded.faults.items())
    ]


def consume(consumer: Consumer, timeout: float, limit: int) -> tuple[list[Message], list[Message]]:
    """Messages and error events. Returns as soon as there is any, with all that is ready by then."""
    raw = consumer.consume(limit, 0) or consumer.consume(1, timeout)
    if len(raw) == 1 and limit > 1:
        raw += consumer.consume(limit - 1, 0)
    if not any(map(Message.error, raw)):
        return raw, []
    return [one for one in raw if not one.error()], [one for one in raw if one.error()]


class Reader(Closing):
    """Reads all partitions of a topic, outside any consumer group. For one thread at a time."""

    def __init__(
        self, cluster: Cluster, topic: Topic, start: Offsets | None = None, group_id: str | None = None
    ) -> None:
        """`group_id` is only for ACLs: the reader joins no group and commits nothing."""
        self.topic = topic
        self.positions = dict(start or cluster.offsets(topic.name, topic.partitions, "start"))
        """Past all that was returned, and past transaction markers and compacted stretches behind it."""
        self.gaps: list[Gap] = []
        self.error: str | None = None
        """The last error that the consumer reported. It goes on trying by itself."""
        self._cluster = cluster
        self._out_of_range: set[int] = set()
        named = {"group.id": group_id} if group_id else {}
        self._consumer = cluster.consumer("reader", {"enable.partition.eof": True} | named)
        self._consumer.assign([TopicPartition(topic.name, *place) for place in self.positions.items()])

    def close(self) -> None:
        self._consumer.close()

    def read(self, timeout: float, limit: int = BATCH_SIZE) -> Received | None:
        while self._out_of_range:
            self._recover(next(iter(self._out_of_range)))
        raw, events = consume(self._consumer, timeout, limit)
        received = Received(self.topic, raw) if raw else None
        reached = list(received.next_offsets().items()) if received else []
        for event in events:
            error, partition = event.error(), event.partition()
            assert error is not None
            if error.code() == KafkaError._PARTITION_EOF:
                reached.append((partition or 0, event.offset() or 0))
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._out_of_range.add(partition or 0)
            else:
                self.error = error.str()
                _log.warning("reading %s: %s", self.topic.name, self.error)
        # The consumer's position passes a last commit marker sooner than the end of the partition is reported.
        places = self._consumer.position([TopicPartition(self.topic.name, one) for one in self.positions])
        reached += [(one.partition, one.offset) for one in places if one.partition not in self._out_of_range]
        for partition, offset in reached:
            self.positions[partition] = max(self.positions[partition], offset)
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

    def _recover(self, partition: int) -> None:
        name, position = self.topic.name, self.positions[partition]
        start, end = (self._cluster.offsets(name, self.topic.partitions, at)[partition] for at in ("start", "end"))
        if position > end:
            raise TopicReplaced(f"the topic {name} is shorter than it was")
        if position < start:
            self.gaps.append(Gap(partition, position, start))
            _log.warning("%s: %s", name, self.gaps[-1])
        self.positions[partition] = max(position, start)
        self._consumer.incremental_unassign([TopicPartition(name, partition)])
        self._consumer.incremental_assign([TopicPartition(name, partition, self.positions[partition])])
        self._out_of_range.remove(partition)


def has_reached(positions: Offsets, offsets: Offsets) -> bool:
    return all(positions.get(partition, 0) >= offset for partition, offset in offsets.items())


def lag_behind(positions: Offsets, target: Offsets) -> int:
    """The lag in offsets, which transaction markers and compacted messages take up too."""
    return sum(max(0, offset - positions.get(partition, 0)) for partition, offset in target.items())
