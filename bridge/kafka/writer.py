"""Writing messages. A write that succeeds has been acknowledged by all in-sync replicas."""

import threading
from concurrent.futures import Future

from bridge.formats import Messages
from bridge.kafka.cluster import Cluster, Offsets
from bridge.kafka.producers import FEW_TOPICS, ExclusiveProducer, Write
from bridge.kafka.shared_producer import Observer, SharedProducer

SMALL_WRITE = 1500
"""Up to this many messages, a report for each costs less than asking Kafka where the topic now ends."""
_POOL_SIZE = 8


class Writer:
    """Writes without a transaction: after an error, some of the messages may be in Kafka."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slots = threading.BoundedSemaphore(_POOL_SIZE)
        self._idle: list[ExclusiveProducer] = []
        self._refusing: set[str] = set()
        self._shared: dict[bool, SharedProducer] = {}
        """A refusal fails all writes of its producer, so topics that have refused one get a producer apart."""
        self._replacing = threading.Lock()
        self._observers: dict[str, tuple[Observer, ...]] = {}

    def observe(self, topic: str, observer: Observer) -> None:
        """It is told of most small writes to the topic, before their writers are. It must be quick."""
        with self._replacing:
            self._observers[topic] = (*self._observers.get(topic, ()), observer)

    def ignore(self, topic: str, observer: Observer) -> None:
        with self._replacing:
            if others := tuple(one for one in self._observers.pop(topic, ()) if one != observer):
                self._observers[topic] = others

    def write(self, write: Write) -> Offsets | None:
        """Waits. Gives the outcome of `start` for a small write to one topic, and otherwise None."""
        (topic, messages), *others = write.items() or [("", Messages([], []))]
        if 0 < len(messages) <= SMALL_WRITE and not others:
            return self.start(topic, messages).result()
        self._write_alone(write)
        return None

    def _write_alone(self, write: Write) -> None:
        if not self._slots.acquire(timeout=self._cluster.timeout):
            raise self._cluster.unavailable("take the write", f"{_POOL_SIZE} others are waiting for it")
        try:
            try:
                producer = self._idle.pop()
            except IndexError:
                producer = ExclusiveProducer(self._cluster)
            try:
                producer.send(write)
            except BaseException:
                producer.close()
                raise
            if len(producer.topics) < FEW_TOPICS:
                self._idle.append(producer)
            else:
                producer.close()
        finally:
            self._slots.release()

    def start(self, topic: str, messages: Messages) -> Future[Offsets | None]:
        """Never waits. The outcome comes once no message can still arrive: an error, or the offsets past the messages
        in their partitions, if Kafka has told them. There must be a message."""
        with self._replacing:
            observers = () if messages.headers else self._observers.get(topic, ())  # a report has no headers
            shared = self._shared.get(is_apart := topic in self._refusing)
            while shared is None or (outcome := shared.start(topic, messages, observers)) is None:
                shared = self._shared[is_apart] = SharedProducer(self._cluster, topic, self._refusing)
        return outcome

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        for shared in list(self._shared.values()):
            shared.close()
