"""A producer for one write at a time, which suits large writes and transactions, and what all producers need."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from operator import length_hint
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from bridge.errors import BridgeError, TooLarge, Unavailable
from bridge.formats import Messages
from bridge.kafka.cluster import Cluster

Write = Mapping[str, Messages]
"""Messages by topic."""

FENCED = "another bridge has taken over this publisher, or its transaction timed out; send again"
NO_TIMEOUT = {"message.timeout.ms": 0}
"""When librdkafka times one message out, it numbers all others anew, and so doubles those that Kafka already has.
The bridge's producers therefore time whole writes out themselves."""
FEW_TOPICS = 50
"""For each message, `produce` searches the list of all topics that its producer has had."""
_CONNECT_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class PlacedMessages(Messages):
    """For an `ExclusiveProducer`: messages that keep the place and time that they had in another topic."""

    partitions: Sequence[int]
    """-1 leaves it to the key."""
    arrivals: Sequence[int]


def connect(producer: Producer, topic: str) -> None:
    """Saves time only: a producer that asks for its id before it has a connection waits 500 ms to ask again.

    Each answer makes it ask, but the first comes on the bootstrap connection, which it then drops.
    """
    with suppress(KafkaException):
        for _ in range(2):
            producer.list_topics(topic, timeout=_CONNECT_SECONDS)


def write_timeout(settings: Mapping[str, Any]) -> float:
    """In seconds."""
    return float(settings["message.timeout.ms"]) / 1000 or math.inf


def explain(cluster: Cluster, error: KafkaError) -> BridgeError:
    if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
        return TooLarge("Kafka refused a message as too large; keep kafka.message.max.bytes within the topic's limit")
    if error.code() == KafkaError._FENCED:
        return Unavailable(FENCED)
    return cluster.unavailable("take the write", error.str())


class ExclusiveProducer:
    """A producer with one user at a time, so that each failure it reports belongs to that user's write."""

    def __init__(self, cluster: Cluster, settings: Mapping[str, object] | None = None) -> None:
        settings = dict(settings or {})
        self._cluster, self._timeout = cluster, write_timeout(cluster.clients.producer() | settings)
        self._failures: list[KafkaError] = []
        self.topics: set[str] = set()
        failures = self._failures

        def note(error: KafkaError | None, message: Message) -> None:
            if error is not None and not failures:
                failures.append(error)

        self.producer: Producer = cluster.producer({**NO_TIMEOUT, **settings, "on_delivery": note})

    def connect(self, topic: str) -> None:
        if not self.topics:
            connect(self.producer, topic)
        self.topics.add(topic)

    def send(self, write: Write) -> None:
        """Returns once every message is acknowledged. After an error, call `close`, or after TooLarge `settle`."""
        try:
            for topic, messages in write.items():
                self.connect(topic)
                self._enqueue(topic, messages)
            self._await_reports()
        except KafkaException as exception:
            raise explain(self._cluster, exception.args[0]) from None

    def settle(self) -> None:
        """Waits out the rest of a write that failed, so that none of it can arrive after the next write."""
        try:
            self._await_reports(heed_failures=False)
        except KafkaException as exception:
            raise explain(self._cluster, exception.args[0]) from None
        self._failures.clear()

    def _enqueue(self, topic: str, messages: Messages) -> None:
        if isinstance(messages, PlacedMessages):
            self._enqueue_placed(topic, messages)
            return
        start = 0
        for at in [*sorted(messages.headers), len(messages)]:
            self._enqueue_plain(topic, messages, start, at)
            while at < len(messages):
                try:
                    headers = messages.headers[at]
                    self.producer.produce(topic, messages.values[at], messages.keys[at], headers=list(headers))
                    break
                except BufferError:
                    self._wait_for_room()
            start = at + 1

    def _enqueue_placed(self, topic: str, messages: PlacedMessages) -> None:
        produce, headers = self.producer.produce, messages.headers
        rows = zip(messages.values, messages.keys, messages.partitions, messages.arrivals, strict=True)
        for at, (value, key, partition, arrival) in enumerate(rows):
            while True:
                try:
                    produce(topic, value, key, partition, timestamp=arrival, headers=list(headers.get(at, ())))
                    break
                except BufferError:
                    self._wait_for_room()

    def _enqueue_plain(self, topic: str, messages: Messages, start: int, stop: int) -> None:
        while start < stop:
            is_all = stop - start == len(messages)
            values = iter(messages.values if is_all else messages.values[start:stop])
            keys = messages.keys if is_all else messages.keys[start:stop]
            try:
                # A loop in C. It beats `produce_batch`, which needs a dict for each message.
                deque(map(self.producer.produce, repeat(topic), values, keys), maxlen=0)
                return
            except BufferError:
                start = stop - length_hint(values) - 1
                self._wait_for_room()

    def _wait_for_room(self) -> None:
        self._await_reports(most_left=max(0, len(self.producer) - 1))

    def _await_reports(self, most_left: int = 0, heed_failures: bool = True) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            left = self.producer.flush(0.02)
            if self._failures and heed_failures:
                raise KafkaException(self._failures[0])
            if left <= most_left:
                return
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT))

    def close(self) -> None:
        """Drops what is not yet sent, so that a write which was reported as failed cannot arrive much later."""
        # A producer that has failed for good raises that again here, which would hide the error that explains it.
        with suppress(KafkaException):
            self.producer.purge(blocking=False)
            self.producer.poll(0)
        del self.producer
