"""Events that were read for an emitter: choosing among them, and gathering them into batches. No I/O."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bridge.cache import predicate
from bridge.config import Batching
from bridge.documents import did_you_mean
from bridge.kafka import Topic
from bridge.plugin import Delivery, Stop
from bridge.streams import Events, Int64s, Key, StreamDefinition, concat_events, keys_of

_TOPIC_IN_SOURCE = 100


class EventFilter:
    """The keys and columns that an emitter gets. Key and time always stay, since deletes name them."""

    def __init__(self, source: StreamDefinition, keys: Sequence[str] | None, columns: Sequence[str] | None) -> None:
        names = [member.name for member in source.fields]
        for name in columns or ():
            if name not in names:
                raise Stop(f"columns: {source.id} has no field {name!r}{did_you_mean(name, names)}")
        if keys is not None and not source.key:
            raise Stop(f"keys: {source.id} has no key")
        kept = {*(names if columns is None else columns), *source.key, source.time}
        self.stream = replace(source, fields=tuple(member for member in source.fields if member.name in kept))
        self._is_wanted = predicate(keys)

    def of(self, events: Events) -> tuple[Events, Int64s]:
        """What is chosen, and its positions in `events`."""
        events = replace(events, rows=events.rows.select(self.stream.arrow_schema.names))
        if self._is_wanted is None:
            return events, np.arange(len(events))
        keys = keys_of(self.stream, events.rows)
        verdicts = {key: self._is_wanted(key) for key in set(keys)}
        positions = np.flatnonzero(np.fromiter(map(verdicts.__getitem__, keys), np.bool_, len(keys)))
        return events.take(positions), positions


@dataclass
class _PartitionQueue:
    events: list[Events] = field(default_factory=list)
    sizes: list[Int64s] = field(default_factory=list)


class BatchAccumulator:
    """Waiting events. All are due once they fill one batch, or the oldest has waited long enough."""

    def __init__(self, limits: Batching, partitions: int, moved: StreamDefinition | None = None) -> None:
        """`moved` is the stream, if its keys may lie in several partitions. Its events then come in order of time."""
        self._limits, self._partitions, self._moved = limits, partitions, moved
        self._waiting: dict[tuple[int, int], _PartitionQueue] = {}
        """By round and partition. Within a round no key is in two partitions, so their order does not matter."""
        self._round = 0
        self._partition_of: dict[Key, int] = {}
        self._rows = self._bytes = 0
        self._due_at = 0.0

    def __len__(self) -> int:
        return self._rows

    @property
    def room(self) -> int:
        return self._limits.rows - self._rows

    def add(self, events: Events, sizes: Int64s, now: float) -> None:
        assert events.sequence is not None
        if not self._rows:
            self._due_at = now + self._limits.wait.total_seconds()
        self._rows, self._bytes = self._rows + len(events), self._bytes + int(sizes.sum())
        partitions = events.sequence % self._partitions
        for start, stop in self._rounds(events, partitions):
            for partition in np.flatnonzero(np.bincount(partitions[start:stop])).tolist():
                positions = start + np.flatnonzero(partitions[start:stop] == partition)
                waiting = self._waiting.setdefault((self._round, partition), _PartitionQueue())
                waiting.events.append(events if len(positions) == len(events) else events.take(positions))
                waiting.sizes.append(sizes[positions])

    def _rounds(self, events: Events, partitions: Int64s) -> Iterator[tuple[int, int]]:
        """Cuts the events wherever a key changes its partition, and starts a new round there."""
        start, keys = 0, keys_of(self._moved, events.rows) if self._moved else []
        for at, (key, partition) in enumerate(zip(keys, partitions[: len(keys)].tolist(), strict=True)):
            if self._partition_of.setdefault(key, partition) != partition:
                yield start, at
                start, self._round, self._partition_of = at, self._round + 1, {key: partition}
        yield start, len(events)

    def due_in(self, now: float) -> float | None:
        """Seconds, or None while it is empty."""
        if not self._rows:
            return None
        return 0 if self.room <= 0 or self._bytes >= self._limits.bytes else max(0, self._due_at - now)

    def take(self) -> Iterator[Events]:
        """Empties it into batches of one partition each. Only a batch of one row can pass the limit on bytes."""
        taken, self._waiting, self._rows, self._bytes = self._waiting, {}, 0, 0
        self._partition_of = {}
        for waiting in taken.values():
            events, ends, start = concat_events(waiting.events), np.concatenate(waiting.sizes).cumsum(), 0
            while start < len(events):
                fitting = int(ends.searchsorted((ends[start - 1] if start else 0) + self._limits.bytes, "right"))
                stop = min(max(fitting, start + 1), start + self._limits.rows)
                yield events if stop - start == len(events) else events.take(np.arange(start, stop))
                start = stop


def delivery_of(stream: StreamDefinition, events: Events, topic: Topic, rewind: int = 0) -> Delivery:
    """`events` are of one partition, and at least one."""
    assert events.sequence is not None
    partition = int(events.sequence[0]) % topic.partitions
    source = f"{topic.name[:_TOPIC_IN_SOURCE]}-{_digest(f'{topic.id} {rewind}')}-{partition}"
    id_prefix = f"{topic.name}:{_digest(topic.id)}:{partition}:"
    return Delivery(stream, events, topic.name, partition, events.sequence // topic.partitions, source, id_prefix)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
