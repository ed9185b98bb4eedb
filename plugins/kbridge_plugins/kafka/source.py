"""Someone else's topic, read from given offsets and outside any consumer group."""

import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from bridge.plugin import Retry, Stop

_TIMEOUT, _CHECK_SECONDS = 10, 3
_BATCH_SIZE = 5000
_DEFAULTS = {"log_level": 0, "group.id": "kbridge.source", "fetch.wait.max.ms": 250, "fetch.queue.backoff.ms": 10}
_RULES = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.partition.eof": False,
    "auto.offset.reset": "error",
    "allow.auto.create.topics": False,
}


def cluster_id(settings: Mapping[str, Any]) -> Any:
    try:
        return AdminClient({"log_level": 0, **settings}).list_topics(timeout=_TIMEOUT).cluster_id
    except KafkaException as error:
        raise Retry(f"cannot reach Kafka at {settings.get('bootstrap.servers')}: {error.args[0].str()}") from None


class SourceTopic:
    def __init__(
        self, settings: Mapping[str, Any], name: str, topic_id: str | None, offsets: Mapping[int, int]
    ) -> None:
        """The offsets count only if the topic is still the one with `topic_id`."""
        self.name, self.id, self.offsets = name, topic_id, dict(offsets)
        self.gaps: list[tuple[int, int, int]] = []
        """Partition, start and stop of offsets that were deleted before they were read."""
        self._assigned: set[int] = set()
        self._next_check = 0.0
        self._address = settings.get("bootstrap.servers") or settings.get("metadata.broker.list")
        try:
            self._admin = AdminClient({"log_level": 0, **settings})
            self._consumer = Consumer({**_DEFAULTS, **settings, **_RULES})
        except KafkaException as error:
            raise Stop(f"kafka: {error.args[0].str()}") from None

    def close(self) -> None:
        self._consumer.close()

    def read(self, timeout: float) -> list[Message]:
        """Committed messages, in order within each partition. `offsets` then point past them."""
        try:
            if time.monotonic() >= self._next_check:
                self._follow_topic()
            raw = self._consumer.consume(1, timeout)
            raw += self._consumer.consume(_BATCH_SIZE - 1, 0) if raw else []
            messages = []
            for message in raw:
                partition, error = message.partition() or 0, message.error()
                if error is None:
                    messages.append(message)
                    self.offsets[partition] = (message.offset() or 0) + 1
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    self._skip_gap(partition)
                else:
                    raise KafkaException(error)
        except KafkaException as exception:
            raise Retry(f"cannot read the topic {self.name!r} at {self._address}: {exception.args[0].str()}") from None
        return messages

    def _follow_topic(self) -> None:
        """Takes up new partitions, and starts from the top of a topic that was made anew."""
        (answer,) = self._admin.describe_topics(TopicCollection([self.name]), request_timeout=_TIMEOUT).values()
        topic = answer.result()
        if self.id != str(topic.topic_id):
            if self._assigned:
                raise Retry(f"the topic {self.name!r} was deleted and made anew")
            self.id, self.offsets = str(topic.topic_id), {}
        self._assign({one.id for one in topic.partitions} - self._assigned)
        self._next_check = time.monotonic() + _CHECK_SECONDS

    def _assign(self, partitions: set[int]) -> None:
        if partitions:
            places = [TopicPartition(self.name, one, self.offsets.get(one, OFFSET_BEGINNING)) for one in partitions]
            self._consumer.incremental_assign(places)
            self._assigned |= partitions

    def _skip_gap(self, partition: int) -> None:
        self._follow_topic()
        start, end = self._consumer.get_watermark_offsets(TopicPartition(self.name, partition), _TIMEOUT)
        position = self.offsets.get(partition, start)
        if position > end:
            raise Retry(f"partition {partition} of {self.name!r} ends at {end}, but was read up to {position}")
        if position < start:
            self.gaps.append((partition, position, start))
            self.offsets[partition] = start
        self._consumer.incremental_unassign([TopicPartition(self.name, partition)])
        self._assign({partition})
