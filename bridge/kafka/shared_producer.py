"""Small writes. Many are under way at once on one producer, and none waits for another."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message

from bridge.formats import Messages
from bridge.kafka.cluster import Cluster, Offsets
from bridge.kafka.producers import connect, explain

_SETTINGS = {
    "delivery.report.only.error": False,
    "linger.ms": 100,  # each write ends in a flush, which sends all its messages at once
    # The callers bound what is under way, and must never wait for room.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}
_IDLE_SECONDS = 5
"""How often the errors of an idle producer are taken from its queue."""


class _Write:
    def __init__(self, count: int) -> None:
        self.unreported = count
        self.ends: Offsets = {}
        self.failure: KafkaError | None = None
        self.outcome: Future[Offsets | None] = Future()
        self.outcome.set_running_or_notify_cancel()


class SharedProducer:
    """Takes no more writes once one has failed, since the fault may lie in the producer. It ends those under way."""

    def __init__(self, cluster: Cluster, first_topic: str) -> None:
        self._cluster, self._producer = cluster, cluster.producer(_SETTINGS)
        self._lock = threading.Lock()
        self._under_way, self._is_retired = 0, False
        self._has_work = threading.Event()
        threading.Thread(target=self._flush, args=[first_topic], name="delivery reports", daemon=True).start()

    def start(self, topic: str, messages: Messages) -> Future[Offsets | None] | None:
        """As `Writer.start`, for one message or more. None if the producer takes no more."""
        with self._lock:
            if self._is_retired:
                return None
            self._under_way += 1
        write = _Write(len(messages))
        report, produce = partial(self._note, write), self._producer.produce
        for at, (key, value) in enumerate(zip(messages.keys, messages.values, strict=True)):
            try:
                produce(topic, value, key, on_delivery=report, headers=list(messages.headers.get(at, ())) or None)
            except KafkaException as exception:
                self._note(write, exception.args[0], None, len(messages) - at)
                break
        self._has_work.set()
        return write.outcome

    def _note(self, write: _Write, error: KafkaError | None, message: Message | None, count: int = 1) -> None:
        if error is None and message is not None:
            # A message that Kafka recognized as sent twice may be acknowledged without an offset.
            write.ends[message.partition() or 0] = -1 if (offset := message.offset()) is None else offset + 1
        with self._lock:
            write.failure = write.failure or error
            write.unreported -= count
            if write.unreported:
                return
            self._is_retired |= write.failure is not None
            self._under_way -= 1
        if write.failure is not None:
            write.outcome.set_exception(explain(self._cluster, write.failure))
        else:
            write.outcome.set_result(write.ends if min(write.ends.values()) > 0 else None)

    def _flush(self, first_topic: str) -> None:
        connect(self._producer, first_topic)
        while not self._is_retired or self._under_way:  # in this order, since no write starts once it is retired
            self._has_work.wait(_IDLE_SECONDS)
            self._has_work.clear()
            try:
                while self._producer.flush(_IDLE_SECONDS):
                    pass
            except KafkaException:  # it has failed for good, and reports that for each message too
                self.close()
        del self._producer  # on this thread, since it waits for librdkafka's

    def close(self) -> None:
        """Writes that are under way fail, and what of them is not yet sent is dropped."""
        with self._lock:
            producer = self._producer if self._under_way else None
            self._is_retired = True
        if producer is not None:
            with suppress(KafkaException):
                producer.purge(blocking=False)
        self._has_work.set()
