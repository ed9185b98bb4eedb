"""A batch of messages as a consumer gave them."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from bridge.errors import Refusal
from bridge.files import BadRow, row_as_json
from bridge.formats import Decoded, Headers, Messages
from bridge.kafka.cluster import Offsets, Topic
from bridge.streams import Int64s


class Fingerprint(NamedTuple):
    """Of one message. If its offset is later found to hold another, the log was cut short and has grown again."""

    offset: int
    timestamp: int
    crc: int

    @classmethod
    def of(cls, message: Message) -> "Fingerprint":
        return cls(message.offset() or 0, message.timestamp()[1], zlib.crc32(message.value() or message.key() or b""))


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
        self.topic, self.raw = topic, raw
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
        return len(self.raw)

    def sequences(self) -> Int64s:
        return self.offsets * self.topic.partitions + self.partitions

    def arrivals(self) -> Int64s:
        return np.array([message.timestamp()[1] for message in self.raw], np.int64)

    @cached_property
    def fingerprints(self) -> dict[int, Fingerprint]:
        """Of each partition's last message."""
        if self.topic.partitions == 1:
            return {0: Fingerprint.of(self.raw[-1])}
        partitions, from_end = np.unique(self.partitions[::-1], return_index=True)
        return {int(one): Fingerprint.of(self.raw[-1 - at]) for one, at in zip(partitions, from_end, strict=True)}

    def next_offsets(self) -> Offsets:
        return {partition: last.offset + 1 for partition, last in self.fingerprints.items()}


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
