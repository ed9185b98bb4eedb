"""Small writes. Many are under way at once on one producer, and none waits for another."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import count, groupby, repeat
from operator import length_hint
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from bridge.formats import Messages
from bridge.kafka.cluster import Cluster, Offsets
from bridge.kafka.producers import FEW_TOPICS, NO_TIMEOUT, connect, explain, write_timeout

Observer = Callable[[Sequence[list[Message]]], None]
"""Takes the delivery reports of a write that succeeded, as runs of one partition each."""
_SETTINGS = {
    "delivery.report.only.error": False,
    "linger.ms": 100,  # each write ends in a flush, which sends all its messages at once
    # The callers bound what is under way, and must never wait for room.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
    # When Kafka refuses a batch for good, the producer fails. Otherwise it would number other writes anew.
    "enable.gapless.guarantee": True,
    **NO_TIMEOUT,
}
_CUT_SHORT = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)
_STOPPING = KafkaError(KafkaError._FATAL, "the bridge is stopping")
_OTHER_REFUSED = KafkaError(KafkaError._FATAL, "it refused another write that was under way")
_IDLE_SECONDS = 5
"""How often the errors of an idle producer are taken from its queue."""
_LOOK_SECONDS, _LAST_CALL_SECONDS = 0.1, 1.0
"""It takes no more writes this long before one times out, so that those which can succeed are over by then."""
_log = logging.getLogger("bridge.kafka")


class SharedProducer:
    """Takes no more writes once one has failed, since the fault may lie in the producer. It ends those under way."""

    def __init__(self, cluster: Cluster, first_topic: str, refusing: set[str]) -> None:
        """It adds to `refusing` each topic that refuses a write."""
        self._cluster, self._producer, self._refusing = cluster, cluster.producer(_SETTINGS), refusing
        self._lock = threading.Lock()
        self._timeout = write_timeout(cluster.clients.producer())
        self._under_way: dict[Future[Offsets | None], float] = {}
        """With their deadlines, oldest first."""
        self._topics: set[str] = set()
        self._is_retired = False
        self._why_cut_short: KafkaError | None = None
        self._has_work = threading.Event()
        threading.Thread(target=self._flush, args=[first_topic], name="delivery reports", daemon=True).start()

    def start(self, topic: str, messages: Messages, observers: Sequence[Observer]) -> Future[Offsets | None] | None:
        """As `Writer.start`, for one message or more. None if the producer takes no more."""
        outcome: Future[Offsets | None] = Future()
        with self._lock:
            if self._is_retired:
                return None
            self._under_way[outcome] = time.monotonic() + self._timeout
        outcome.set_running_or_notify_cancel()
        reports: list[Any] = []
        unreported = count(len(messages) - 1, -1)

        def report(error: KafkaError | None, message: Message | None) -> None:
            reports.append(error or message)
            if not next(unreported):
                self._finish(topic, outcome, reports, observers)

        for refusal in self._enqueue(topic, messages, report):
            report(refusal, None)
        self._has_work.set()
        return outcome

    def _enqueue(self, topic: str, messages: Messages, report: Callable[..., None]) -> list[KafkaError]:
        """An error for each message that was not taken."""
        produce, keys, values = self._producer.produce, messages.keys, iter(messages.values)
        self._topics.add(topic)
        if len(self._topics) > FEW_TOPICS and not messages.headers:
            pairs = zip(keys, values, strict=True)
            batch: list[dict[str, Any]] = [{"key": key, "value": value} for key, value in pairs]
            is_taken = self._producer.produce_batch(topic, batch, -1, report) == len(batch)
            return [] if is_taken else [one["_error"] for one in batch if "_error" in one]
        try:
            if messages.headers:
                for at, value in enumerate(values):
                    produce(topic, value, keys[at], -1, report, headers=list(messages.headers.get(at, ())))
            else:
                deque(map(produce, repeat(topic), values, keys, repeat(-1), repeat(report)), maxlen=0)
        except KafkaException as exception:
            return [exception.args[0]] * (1 + length_hint(values))
        return []

    def _finish(
        self, topic: str, outcome: Future[Offsets | None], reports: list[Any], observers: Sequence[Observer]
    ) -> None:
        has_failed = KafkaError in map(type, reports)
        with self._lock:
            self._is_retired |= has_failed
            del self._under_way[outcome]
        if has_failed:
            errors = [one for one in reports if type(one) is KafkaError]
            own = next((one for one in errors if one.code() not in _CUT_SHORT), None)
            if own and own.code() > 0:  # from Kafka, and not from librdkafka
                self._refusing.add(topic)
            outcome.set_exception(explain(self._cluster, own or self._why_cut_short or errors[0]))
            return
        runs: list[list[Any]] = [list(run) for _, run in groupby(reports, Message.partition)]
        # A message that Kafka recognized as sent twice may be acknowledged without an offset.
        is_told = all(run[0].offset() is not None and run[-1].offset() is not None for run in runs)
        try:
            for observer in observers if is_told else ():
                observer(runs)
        except Exception:  # or this thread would end, and all later writes hang
            _log.exception("a reader was not told of a write, and will fetch it")
        outcome.set_result({run[-1].partition(): run[-1].offset() + 1 for run in runs} if is_told else None)

    def _flush(self, first_topic: str) -> None:
        connect(self._producer, first_topic)
        while not self._is_retired or self._under_way:  # in this order, since no write starts once it is retired
            self._has_work.wait(_IDLE_SECONDS)
            self._has_work.clear()
            try:
                while self._producer.flush(_LOOK_SECONDS):
                    self._give_up_if_late()
            except KafkaException as exception:  # it has failed for good, and reports that for each message too
                (error,) = exception.args
                self.close(_OTHER_REFUSED if error.code() == KafkaError._GAPLESS_GUARANTEE else error)
        del self._producer  # on this thread, since it waits for librdkafka's

    def _give_up_if_late(self) -> None:
        with self._lock:
            left = next(iter(self._under_way.values()), math.inf) - time.monotonic()
            self._is_retired |= left < min(_LAST_CALL_SECONDS, self._timeout / 2)
        if left < 0:
            self.close(KafkaError(KafkaError._MSG_TIMED_OUT))

    def close(self, why: KafkaError = _STOPPING) -> None:
        """Writes that are under way fail, and what of them is not yet sent is dropped."""
        with self._lock:
            producer = self._producer if self._under_way else None
            self._is_retired, self._why_cut_short = True, self._why_cut_short or why
        if producer is not None:
            with suppress(KafkaException):
                producer.purge(blocking=False)
        self._has_work.set()
