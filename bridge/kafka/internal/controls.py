"""What operators have told emitters. It is kept in Kafka, so it holds on every replica and across restarts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from bridge.formats import Messages
from bridge.kafka.cluster import Cluster, Offsets, Topic
from bridge.kafka.internal.log import COMPACTED, InternalLog
from bridge.kafka.internal.records import PAUSE, REWIND
from bridge.kafka.writer import Writer


@dataclass(frozen=True)
class Rewind:
    id: int
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class ControlState:
    is_paused: bool = False
    rewinds: Mapping[str, Rewind] = field(default_factory=dict)
    """The last of each topic, by its id. Offsets that were committed there before it are void."""
    count: int = 0
    """Rises with each pause, resume and rewind, also with one that changes nothing."""


class Controls:
    """One emitter's. The pause and each topic's rewind have a record each, so that none can undo another."""

    def __init__(self, cluster: Cluster, emitter: str) -> None:
        self._state = ControlState()
        self._prefix = f"{emitter}/".encode()
        self._log = InternalLog(cluster, "controls", COMPACTED, self._apply)
        self._writer = Writer(cluster)

    def read(self) -> ControlState:
        self._log.catch_up()
        return self._state

    def pause(self, is_paused: bool) -> None:
        self._write("pause", PAUSE.write({"paused": is_paused}))

    def rewind(self, topic: Topic, offsets: Offsets) -> None:
        record = {"id": time.time_ns(), "topic_id": topic.id, "offsets": [offsets[one] for one in sorted(offsets)]}
        self._write(f"{topic.id}/rewind", REWIND.write(record))

    def close(self) -> None:
        self._log.close()
        self._writer.close()

    def _write(self, what: str, value: bytes) -> None:
        self._writer.write({self._log.name: Messages([self._prefix + what.encode()], [value])})

    def _apply(self, key: bytes | None, value: bytes | None) -> None:
        if key is None or not key.startswith(self._prefix):
            return
        state = replace(self._state, count=self._state.count + 1)
        if key.endswith(b"/pause") and (record := PAUSE.read(value)):
            self._state = replace(state, is_paused=record["paused"])
        elif key.endswith(b"/rewind") and (record := REWIND.read(value)):
            rewind = Rewind(record["id"], tuple(record["offsets"]))
            self._state = replace(state, rewinds={**state.rewinds, record["topic_id"]: rewind})
