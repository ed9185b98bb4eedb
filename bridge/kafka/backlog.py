"""What has been fetched for one reader, and not yet taken."""

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from itertools import chain

from confluent_kafka import KafkaError, Message

from bridge.kafka.cluster import Offsets, Topic

BULK_MESSAGES = 10_000
_MOST_MESSAGES, _MOST_BYTES = 4 * BULK_MESSAGES, 32 << 20
BATCH_BYTES = 6 << 20
"""About how much is read at once. A larger batch is slower to decode, since it leaves the processor's cache."""
Runs = list[tuple[int, int]]
"""Each stretch of one partition's messages in turn: the partition, and how many they are."""


class Backlog:
    """Holds each partition's messages once and in order, even while two fetchers fill it. Safe for any thread."""

    def __init__(self, topic: Topic, start: Offsets, on_ready: Callable[[], None]) -> None:
        """A fetcher calls `on_ready` after it has added something."""
        self.topic, self.on_ready = topic, on_ready
        self.next = dict(start)
        """Past all that was added."""
        self.ended: set[int] = set()
        """The partitions that have been fetched to their end at some time."""
        self.messages = self.bytes = 0
        self.is_cut_off = False
        """Nothing more is added. The reader goes on with a new backlog once it has emptied this one."""
        self._waiting: deque[tuple[int, list[Message], int] | Message] = deque()
        """Runs of one partition's messages with their bytes, and error events."""
        self._lock = threading.Lock()

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    @property
    def is_bulk(self) -> bool:
        """Whether it holds enough that the fixed cost of a batch no longer matters."""
        return self.messages >= BULK_MESSAGES or self.bytes >= BATCH_BYTES // 2

    def is_full(self, sharers: float = 1) -> bool:
        """Whether to cut it off when more comes for it. That many backlogs share the room of one."""
        return self.messages * sharers >= _MOST_MESSAGES or self.bytes * sharers >= _MOST_BYTES

    def add(self, partition: int, run: list[Message], size: int) -> None:
        with self._lock:
            if offset_of(run[0]) < self.next[partition]:
                run = run[bisect_left(run, self.next[partition], key=offset_of) :]
            if run and not self.is_cut_off:
                self._waiting.append((partition, run, size))
                self.next[partition] = offset_of(run[-1]) + 1
                self.messages, self.bytes = self.messages + len(run), self.bytes + size

    def add_event(self, event: Message) -> None:
        partition, code = event.partition() or 0, code_of(event)
        with self._lock:
            if self.is_cut_off:
                return
            if code == KafkaError._PARTITION_EOF:
                self.ended.add(partition)
                if offset_of(event) < self.next[partition]:
                    return
                self.next[partition] = offset_of(event)
            self._waiting.append(event)
            self.is_cut_off = code == KafkaError._AUTO_OFFSET_RESET

    def cut_off(self) -> None:
        with self._lock:
            self.is_cut_off = True

    def clear(self) -> None:
        """Also cuts it off."""
        with self._lock:
            self._waiting.clear()
            self.is_cut_off, self.messages, self.bytes = True, 0, 0

    def take(self, limit: int) -> tuple[list[Message], Runs, list[Message]]:
        """Messages, their runs, and error events. No event is given before the messages that came before it.

        Other readers may have the same list of messages.
        """
        parts, count, runs, events = list[list[Message]](), 0, Runs(), list[Message]()
        with self._lock:
            if self.bytes > 2 * BATCH_BYTES:
                limit = min(limit, self.messages * BATCH_BYTES // self.bytes + 1)
            while self._waiting and count < limit:
                if not isinstance(first := self._waiting.popleft(), tuple):
                    events.append(first)
                    continue
                (partition, run, size), room = first, limit - count
                if len(run) > room:
                    left = size * (len(run) - room) // len(run)
                    self._waiting.appendleft((partition, run[room:], left))
                    run, size = run[:room], size - left
                parts.append(run)
                count += len(run)
                runs.append((partition, len(run)))
                self.messages, self.bytes = self.messages - len(run), self.bytes - size
        return parts[0] if len(parts) == 1 else list(chain.from_iterable(parts)), runs, events


def offset_of(message: Message) -> int:
    return message.offset() or 0


def code_of(event: Message) -> int:
    error = event.error()
    assert error is not None
    return error.code()
