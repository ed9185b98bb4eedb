"""Reading a topic as a member of a consumer group, which keeps the position in Kafka."""

import logging
from typing import Self

from confluent_kafka import KafkaException, TopicPartition

from bridge.kafka._cluster import Cluster, Offsets, Topic
from bridge.kafka._reader import Received, consume

_log = logging.getLogger("bridge.kafka")


class GroupReader:
    """The position moves only by `commit`. For one thread at a time."""

    def __init__(self, cluster: Cluster, topic: Topic, group: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._consumer = cluster.consumer(group, {"auto.offset.reset": "earliest"})
        self._consumer.subscribe([topic.name])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._consumer.close()

    def read(self, timeout: float, limit: int) -> Received | None:
        raw, events = consume(self._consumer, timeout, limit)
        for event in events:
            _log.warning("reading %s: %s", self._topic.name, event.error())
        return Received(self._topic, raw) if raw else None

    def commit(self, offsets: Offsets) -> None:
        """Raises Unavailable, after which the uncommitted messages will be read again."""
        places = [TopicPartition(self._topic.name, *place) for place in offsets.items()]
        try:
            self._consumer.commit(offsets=places, asynchronous=False)
        except KafkaException as exception:
            raise self._cluster.unavailable("store a position", exception.args[0].str()) from None
