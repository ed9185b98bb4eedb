"""The conformance suite for emitters."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bridge.host import AckTracker, delivery_of
from bridge.kafka import Topic
from bridge.plugin import Delivery, Stop
from bridge.testing.conformance.base import Conformance, Instance, difference, fail, latest
from bridge.testing.conformance.samples import EVERY_TYPE, LATER_FIELDS, NULLS, Row, numbered, of_every_type, row


class _EmitterUnderTest:
    """An open instance, fed from a log of rows whose positions are their offsets."""

    def __init__(self, suite: "EmitterConformance", instance: Instance, start: int) -> None:
        self._suite, self.instance, self._next = suite, instance, start
        instance.open()
        self._acks = AckTracker(instance.plugin, instance.run, {0: start}, self._rejected, time.monotonic)

    @property
    def acknowledged(self) -> int:
        return self._acks.safe[0]

    def emit(self, rows: list[Row]) -> None:
        offsets, self._next = np.arange(self._next, self._next + len(rows)), self._next + len(rows)
        events = replace(self._suite._events(rows, "the sample"), sequence=offsets)
        parts = [delivery_of(self._suite.stream, events, Topic(self._suite.name, self._suite.name, 1))]
        try:
            while parts:
                parts[:1] = self.instance.call("emit()", lambda: self._acks.offer(parts[0]))
        except Stop as stop:
            fail(f"the emitter stopped: {stop}")

    def flush(self) -> None:
        self.instance.call("flush()", self._acks.flush)

    def _rejected(self, bad: Delivery, reason: str) -> None:
        fail(f"the emitter rejected the good row {bad.json_rows[0]}: {reason}")


class EmitterConformance(Conformance):
    """Give `plugin`, `config` and `delivered`. The stream is a ticker whose key is `k`."""

    exactly_once: ClassVar[bool] = False
    """Whether an event that is delivered again must not appear in `delivered` again."""
    _kind = "emitter"

    def delivered(self) -> Iterable[Mapping[str, Any]]:
        """All that the other system has durably now: its rows, or its events in order, deletes with `_delete`.

        Values may be Python's or JSON's. Names that the stream lacks are ignored.
        """
        raise NotImplementedError("define delivered(), which reads back what the other system holds")

    def test_crash_and_resume(self) -> None:
        """What is acknowledged is durable at once, and a new instance completes what a failed one held."""
        rows, running = numbered(range(9)), self._start()
        for start in (0, 3):
            running.emit(rows[start : start + 3])
            self._expect(rows[: running.acknowledged], "was acknowledged before it was durable", only=False)
        running.instance.close()
        self._deliver(rows[running.acknowledged :], start=running.acknowledged)
        self._expect(rows, "was lost in a restart")
        self._expect_once()

    def test_redelivery(self) -> None:
        """Events that come again, batched differently, do no harm."""
        rows = [row("A", 0), row("B", 1), row("A", 2), row("C", 3), row("B", 4), row("D", 5), row("A", 6)]
        self._deliver(rows[:2], rows[2:5])
        self._deliver(rows[1:3], rows[3:6], rows[6:], start=1)
        self._expect(rows, "is wrong after events came again")
        self._expect_once()

    def test_deletes(self) -> None:
        """Of an earlier row, within a batch, of a key that never was, and undone by a later row."""
        first = [row("A", 0), row("B", 1), row("C", 2), row("D", 3)]
        second = [_delete("A"), row("E", 4), _delete("E"), _delete("never"), _delete("B"), row("B", 5)]
        self._deliver(first, second, [_delete("C")])
        self._expect([*first, *second, _delete("C")], "is wrong after deletes")

    def test_nulls(self) -> None:
        """In a batch's first row, and in place of an earlier value."""
        first, second = [row("A", 0, **NULLS), row("B", 1), row("C", 2)], [row("B", 3, **NULLS), row("C", 4)]
        self._deliver(first, second)
        self._expect([*first, *second], "is wrong after nulls")

    def test_every_type(self) -> None:
        self._define(EVERY_TYPE)
        self._deliver(of_every_type())
        self._expect(of_every_type(), "did not arrive as it was")

    def test_schema_change(self) -> None:
        """A field is added, and an int becomes a long."""
        earlier, later = numbered(range(2)), numbered(range(1, 3), size=2**40, venue="XPAR")
        self._deliver(earlier)
        self._define(LATER_FIELDS, "1.1.0")
        self._deliver(later, start=len(earlier))
        self._expect([*earlier, *later], "is wrong after a new version of the stream")

    def test_shutdown(self) -> None:
        """An instance ends promptly, also one that got nothing, and what it flushed stays."""
        self._start().instance.close()
        rows, running = numbered(range(3)), self._start()
        running.emit(rows)
        running.instance.stopping.set()
        running.flush()
        self._expect(rows, "was not durable when flush() returned at shutdown")
        running.instance.close()
        self._expect(rows, "was lost by close()")

    def _start(self, start: int = 0) -> _EmitterUnderTest:
        return _EmitterUnderTest(self, self._instance(), start)

    def _deliver(self, *batches: list[Row], start: int = 0) -> None:
        running = self._start(start)
        for rows in batches:
            running.emit(rows)
        running.flush()
        running.instance.close()

    def _found(self) -> list[Row]:
        names = self.stream.arrow_schema.names
        rows = [
            _delete(one["k"]) if one.get("_delete") else {name: one[name] for name in names if name in one}
            for one in self.delivered()
        ]
        return self._plain(rows, "what delivered() gave")

    def _expect(self, rows: list[Row], otherwise: str, *, only: bool = True) -> None:
        if not rows:
            return
        expected, found = latest(self._plain(rows)), latest(self._found())
        for key, one in expected.items():
            if fault := "delivered() does not have it" if key not in found else difference(one, found[key]):
                fail(f"the row of key {key!r} {otherwise}: {fault}")
        for key in sorted(found.keys() - expected.keys()) if only else ():
            fail(f"the key {key!r} was deleted, but delivered() still has it: the emitter must act on `_delete`")

    def _expect_once(self) -> None:
        counts = Counter((one["k"], one.get("at")) for one in self._found())
        for (key, _), count in counts.items() if self.exactly_once else ():
            if count > 1:
                fail(f"an event of key {key!r} is there {count} times, though the emitter claims exactly once")


def _delete(key: str) -> Row:
    return {"k": key, "_delete": True}
