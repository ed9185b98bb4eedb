"""Writing messages. A write that returns has been acknowledged by all in-sync replicas."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import length_hint

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from bridge.errors import BridgeError, TooLarge, Unavailable
from bridge.formats import Messages
from bridge.kafka.cluster import Cluster

Write = Mapping[str, Messages]
"""Messages by topic."""

FENCED = "another bridge has taken over this publisher, or its transaction timed out; send again"
_POOL_SIZE = 8
_MOST_REPORTS = 500
"""Up to this many messages, a report for each costs less than asking Kafka where the topic now ends."""
_CONNECT_SECONDS = 0.5


class ExclusiveProducer:
    """A producer with one user at a time, so that each failure it reports belongs to that user's write."""

    def __init__(self, cluster: Cluster, settings: Mapping[str, object] | None = None) -> None:
        self._cluster = cluster
        self._failures: list[KafkaError] = []
        self._has_connected = False
        self.delivered: list[Message] = []
        """The last write's messages, unless `delivery.report.only.error` is set."""
        failures, delivered = self._failures, self.delivered

        def note(error: KafkaError | None, message: Message) -> None:
            if error is None:
                delivered.append(message)
            elif not failures:
                failures.append(error)

        self.producer: Producer = cluster.producer({**(settings or {}), "on_delivery": note})

    def connect(self, topic: str) -> None:
        """Saves time only: a producer that asks for its id before it has a connection waits 500 ms to ask again."""
        if not self._has_connected:
            self._has_connected = True
            with suppress(KafkaException):
                self.producer.list_topics(topic, timeout=_CONNECT_SECONDS)

    def send(self, write: Write) -> None:
        """Returns once every message is acknowledged. After an error, call `settle` or `close`."""
        try:
            for topic, messages in write.items():
                self.connect(topic)
                self._enqueue(topic, messages)
            # Every message leaves the queue by its delivery timeout. Only the reports tell how.
            while self.producer.flush(0.1) and not self._failures:
                pass
            self._raise_failure()
        except KafkaException as exception:
            raise self._explain(exception.args[0]) from None

    def settle(self) -> None:
        """Waits out the rest of a write that failed, so that none of it can arrive after the next write."""
        while self.producer.flush(0.1):
            pass
        self._failures.clear()

    def _enqueue(self, topic: str, messages: Messages) -> None:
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
        self.producer.flush(0.02)
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failures:
            raise KafkaException(self._failures[0])

    def _explain(self, error: KafkaError) -> BridgeError:
        if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
            return TooLarge(
                "Kafka refused a message as too large; keep kafka.message.max.bytes within the topic's limit"
            )
        if error.code() == KafkaError._FENCED:
            return Unavailable(FENCED)
        return self._cluster.unavailable("take the write", error.str())

    def close(self) -> None:
        """Drops what is not yet sent, so that a write which was reported as failed cannot arrive much later."""
        # A producer that has failed for good raises that again here, which would hide the error that explains it.
        with suppress(KafkaException):
            self.producer.purge(blocking=False)
            self.producer.poll(0)
        del self.producer


class Writer:
    """Writes without a transaction: after an error, some of the messages may be in Kafka."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = threading.BoundedSemaphore(_POOL_SIZE)
        self._idle: dict[bool, list[ExclusiveProducer]] = {False: [], True: []}
        """By whether they report successes too."""

    def write(self, write: Write) -> None:
        with self._borrowed(reports_all=False) as producer:
            producer.send(write)

    def write_and_locate(self, topic: str, messages: Messages) -> int | None:
        """For a topic of one partition. Gives the offset past the last message, where that is cheap to know."""
        with self._borrowed(reports_all=len(messages) <= _MOST_REPORTS) as producer:
            producer.send({topic: messages})
            # A message that Kafka recognized as sent twice may be acknowledged without an offset.
            offset = producer.delivered[-1].offset() if producer.delivered else None
            if any(map(Message.partition, producer.delivered)):  # someone has added partitions to the topic
                offset = None
            producer.delivered.clear()
        return None if offset is None or offset < 0 else offset + 1

    @contextmanager
    def _borrowed(self, reports_all: bool) -> Iterator[ExclusiveProducer]:
        if not self._slots.acquire(timeout=self._cluster.timeout):
            raise self._cluster.unavailable("take the write", f"{_POOL_SIZE} others are waiting for it")
        try:
            try:
                producer = self._idle[reports_all].pop()
            except IndexError:
                producer = ExclusiveProducer(self._cluster, {"delivery.report.only.error": not reports_all})
            try:
                yield producer
            except BaseException:
                producer.close()
                raise
            self._idle[reports_all].append(producer)
        finally:
            self._slots.release()

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
