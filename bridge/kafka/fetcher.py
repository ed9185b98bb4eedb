"""One consumer that fills the backlogs of any number of readers."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from bridge.kafka.backlog import BATCH_BYTES, Backlog, code_of, offset_of
from bridge.kafka.cluster import Cluster, Offsets, Topic

BATCH_SIZE = 20_000
_FULL_BACKLOGS = 16
"""More backlogs than this share what this many may hold."""
_FEW_TOPICS = 5
_Place = tuple[str, int]
_log = logging.getLogger("bridge.kafka")


class Fetcher:
    """Joins no consumer group. `follow` is for any thread, and the other methods for one at a time.

    It never waits for a reader. It cuts off a backlog that is full, and after an outage all of them.
    """

    def __init__(self, cluster: Cluster, settings: Mapping[str, Any]) -> None:
        self._cluster, self._settings = cluster, {"enable.partition.eof": True, **settings}
        self._lock = threading.Lock()
        self._changes: dict[Backlog, frozenset[int]] = {}
        self._partitions: dict[Backlog, frozenset[int]] = {}
        self._backlogs: dict[_Place, list[Backlog]] = {}
        self._consumer: Consumer | None = None
        self._assigned: dict[_Place, int] = {}
        """With the offset from which the consumer goes on."""
        self._at_end: dict[_Place, Message] = {}
        """The event that told of a partition's end, until a message follows it."""
        self._topics: dict[str, Topic] = {}
        """All that the consumer has been given."""
        self._errors: set[int] = set()
        self._has_answered = False

    def follow(self, backlog: Backlog, partitions: Iterable[int]) -> None:
        """From the next poll on, these partitions are fetched for the backlog, and no others."""
        with self._lock:
            self._changes[backlog] = frozenset(partitions)

    def poll(self, timeout: float, limit: int = BATCH_SIZE) -> set[Backlog]:
        """Returns as soon as anything has come, with the backlogs that it was for. Those have been told."""
        self.assign()
        if self._consumer is None:
            return set()
        raw, events = _consume(self._consumer, timeout, limit)
        if KafkaError._ALL_BROKERS_DOWN in self._errors and self._has_answered:
            # This batch may be from before the outage or after it, so it is dropped. The old consumer would ignore a
            # restored broker for ever, since its leader epochs have gone back.
            self.reset()
            return set()
        if raw or events:
            self._has_answered = True
            self._errors.clear()
        concerned = self._hand_out(raw) | self._hand_out_events(events)
        for backlog in concerned:
            if backlog.is_cut_off:
                self.follow(backlog, ())
            backlog.on_ready()
        return concerned

    def positions(self) -> Offsets:
        """Of a fetcher of one topic. They pass a last commit marker sooner than the end of a partition is reported."""
        places = [TopicPartition(*place) for place in self._assigned]
        return {one.partition: one.offset for one in self._consumer.position(places)} if self._consumer else {}

    def cut_off(self, backlog: Backlog) -> None:
        backlog.cut_off()
        self.follow(backlog, ())
        backlog.on_ready()

    def reset(self) -> None:
        for backlog in self._partitions:
            self.cut_off(backlog)
        self.close()

    def close(self) -> None:
        consumer, self._consumer, self._assigned, self._at_end, self._topics = self._consumer, None, {}, {}, {}
        if consumer is not None:
            consumer.close()

    def assign(self) -> None:
        """Carries out what `follow` has asked for."""
        if not self._changes:
            return
        with self._lock:
            changes, self._changes = self._changes, {}
        places = {place for change in changes.items() for place in self._change(*change)}
        if self._consumer is None:
            self._topics, places = {one.topic.name: one.topic for one in self._partitions}, set(self._backlogs)
        starts = {one: min(its.next[one[1]] for its in self._backlogs[one]) for one in places if one in self._backlogs}
        if ended := [one for one in places if one in self._assigned and not self._can_go_on(one)]:
            self._connected().incremental_unassign([TopicPartition(*place) for place in ended])
            for place in ended:
                del self._assigned[place]
                self._at_end.pop(place, None)
        if begun := {place: start for place, start in starts.items() if place not in self._assigned}:
            is_running = self._consumer is not None
            self._connected().incremental_assign([TopicPartition(*place, start) for place, start in begun.items()])
            if is_running:
                _ask_for_leaders(self._connected(), {name for name, _ in begun})
            self._assigned |= begun
        # An end is told of only once, so it is told again for those who came later.
        for backlog in self._hand_out_events([self._at_end[place] for place in places if place in self._at_end]):
            backlog.on_ready()

    def _can_go_on(self, place: _Place) -> bool:
        """Whether the partition is still wanted, by readers that are at its end and need nothing that it has passed."""
        backlogs, (_, partition) = self._backlogs.get(place, []), place
        offset = self._assigned[place]
        return bool(backlogs) and all(partition in one.ended and one.next[partition] >= offset for one in backlogs)

    def _change(self, backlog: Backlog, partitions: frozenset[int]) -> list[_Place]:
        name, before = backlog.topic.name, self._partitions.pop(backlog, frozenset())
        if partitions:
            self._partitions[backlog] = partitions
            if self._topics.setdefault(name, backlog.topic) != backlog.topic:
                self.close()  # it remembers the id and the leader epochs of an earlier topic of that name
        for partition in before - partitions:
            self._backlogs[name, partition].remove(backlog)
            if not self._backlogs[name, partition]:
                del self._backlogs[name, partition]
        for partition in partitions - before:
            self._backlogs.setdefault((name, partition), []).append(backlog)
        return [(name, partition) for partition in before ^ partitions]

    def _connected(self) -> Consumer:
        if self._consumer is None:
            self._errors = errors = set[int]()
            self._has_answered = False
            settings = self._settings | {"error_cb": lambda error: errors.add(error.code())}
            self._consumer = self._cluster.consumer("reader", settings)
        return self._consumer

    def _hand_out(self, raw: list[Message]) -> set[Backlog]:
        concerned: set[Backlog] = set()
        share = max(1, len(self._partitions) / _FULL_BACKLOGS)
        for place, run in self._runs(raw):
            self._assigned[place], size = offset_of(run[-1]) + 1, sum(map(len, run))
            self._at_end.pop(place, None)
            if len(self._backlogs[place]) > 1:
                # The first call frees a message's native headers, and another thread can enter it meanwhile.
                deque(map(Message.headers, run), maxlen=0)
            for backlog in self._backlogs[place]:
                if backlog not in concerned:
                    concerned.add(backlog)
                    if backlog.is_full(share):
                        backlog.cut_off()
                backlog.add(place[1], run, size)
                if place[1] not in backlog.ended and self._has_fetched_all(place):
                    backlog.ended.add(place[1])
        return concerned

    def _has_fetched_all(self, place: _Place) -> bool:
        """But perhaps for a commit marker. An event tells of the end only after an empty fetch, which a busy
        partition never has."""
        try:
            end: int = self._connected().get_watermark_offsets(TopicPartition(*place), cached=True)[1]
        except KafkaException:  # its topic is gone
            return False
        return end - self._assigned[place] <= 1

    def _runs(self, raw: list[Message]) -> Iterator[tuple[_Place, list[Message]]]:
        """Each accessor of a message costs, so none is used where there is nothing to tell apart."""
        if raw and len(self._assigned) == 1:
            yield next(iter(self._assigned)), raw
            return
        by_topic: Iterable[tuple[str | None, Iterable[Message]]] = groupby(raw, Message.topic)
        for name, messages in [(min(self._topics), raw)] if len(self._topics) == 1 else by_topic:
            for partition, run in groupby(messages, Message.partition):
                yield (name or "", partition or 0), list(run)

    def _hand_out_events(self, events: list[Message]) -> set[Backlog]:
        concerned: set[Backlog] = set()
        for event in events:
            name, code = event.topic(), code_of(event)
            backlogs = self._backlogs.get(place := (name or "", event.partition() or 0), [])
            if code == KafkaError._PARTITION_EOF and backlogs:
                if offset_of(event) >= self._assigned[place]:  # or messages came after it in the same batch
                    self._assigned[place], self._at_end[place] = offset_of(event), event
            elif code == KafkaError._AUTO_OFFSET_RESET and backlogs:
                self._assigned[place] = 2**63  # it has stopped, so any reader that comes needs it started again
            elif code not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
                backlogs = backlogs or [one for one in self._partitions if name in (None, one.topic.name)]
                names = {one.topic.name for one in backlogs}
                what = names.pop() if len(names) == 1 else "from Kafka"
                _log.warning("reading %s: %s", what, event.error().str())  # type: ignore[union-attr]
            for backlog in backlogs:
                backlog.add_event(event)
            concerned.update(backlogs)
        return concerned


def _ask_for_leaders(consumer: Consumer, topics: set[str]) -> None:
    """Without waiting for the answers. A running consumer asks by itself only once a second, which suits many."""
    for name in topics if len(topics) <= _FEW_TOPICS else ():
        with suppress(KafkaException):
            consumer.list_topics(name, timeout=0.001)


def _consume(consumer: Consumer, timeout: float, limit: int) -> tuple[list[Message], list[Message]]:
    """Messages and error events. Returns as soon as there is any, with all that is ready by then."""
    raw = consumer.consume(1, timeout)
    if raw and limit > 1:
        raw += consumer.consume(min(limit - 1, BATCH_BYTES // (len(raw[0]) + 1)), 0)
    if not any(map(Message.error, raw)):
        return raw, []
    return [one for one in raw if not one.error()], [one for one in raw if one.error()]
