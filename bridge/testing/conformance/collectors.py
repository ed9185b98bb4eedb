"""The conformance suite for collectors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from bridge.cache import Collector, Limits
from bridge.config import CacheSettings
from bridge.streams import Events
from bridge.testing.conformance.base import Conformance, as_json, difference, fail
from bridge.testing.conformance.samples import EVERY_TYPE, LATER_FIELDS, NULLS, Row, of_every_type, row

_ROWS = [row("A", 0), row("B", 1), row("A", 70), row("A", 2), row("B", 130), row("C", 3)]


class CollectorConformance(Conformance):
    """Give `plugin`, and `config` if it needs any. The stream is a history of `k`, `at`, `price`, `size` and `note`."""

    _kind = "collector"

    def row(self, key: str, second: int, **values: Any) -> Row:
        """A row of the stream, for tests of your own."""
        return row(key, second, **values)

    def collected(self, *batches: Sequence[Row]) -> list[Row]:
        """All that a new instance holds after these batches, with values as JSON carries them."""
        instance, offset = self._instance(), 0
        plugin = instance.plugin
        self._held = instance.call("define()", lambda: plugin.define(self.stream))
        instance.open()
        with Collector(self._held, store_everything=True, limits=Limits(tail=CacheSettings().tail)) as into:
            for rows in batches:
                events = replace(self._events(rows, "the sample"), sequence=np.arange(offset, offset + len(rows)))
                instance.call("collect()", lambda events=events: instance.run(plugin.collect(events, into)))  # type: ignore[misc]
                offset += len(rows)
            instance.stopping.set()
            instance.close()
            return self._contents(into)

    def test_crash_and_resume(self) -> None:
        """A new instance, which gets the topic from its start, holds the same as the one before."""
        if not (first := self.collected(_ROWS)):
            fail("the collector holds nothing of the sample")
        self._expect(first, self.collected(_ROWS), "a second instance holds something else than the first")

    def test_redelivery(self) -> None:
        """What is held does not depend on how the events were batched, which differs between replicas."""
        self._expect(self.collected(_ROWS), self.collected(*([one] for one in _ROWS)), "batching changes what is held")

    def test_deletes(self) -> None:
        """A deleted key leaves no trace."""
        without = self.collected([one for one in _ROWS if one["k"] != "A"])
        if self._held.contract == "stream":
            pytest.skip("a stream's tail keeps the events before a delete")
        deletes = [{"k": "A", "_delete": True}, {"k": "never", "_delete": True}]
        self._expect(without, self.collected(_ROWS, deletes), "a deleted key has left a trace")

    def test_nulls(self) -> None:
        self._check_values([row("A", 0, **NULLS), row("B", 1), row("C", 2, **NULLS)])

    def test_every_type(self) -> None:
        self._define(EVERY_TYPE)
        self._check_values(of_every_type())

    def test_schema_change(self) -> None:
        """A field is added, and an int becomes a long."""
        earlier = self.collected(_ROWS)
        self._define(LATER_FIELDS, "1.1.0")
        self._expect(earlier, self.collected(_ROWS), "a new version of the stream changes what is held of old events")

    def test_shutdown(self) -> None:
        """An instance that got nothing ends promptly."""
        self._expect(self.collected(), self.collected(), "two instances that got nothing differ")

    def _contents(self, collector: Collector) -> list[Row]:
        rows = collector.latest().rows
        if self._held.contract == "history":
            keys = [tuple(one.values()) for one in rows.select(self._held.key).to_pylist()]
            rows = collector.ranges((key if len(key) > 1 else key[0], None, None) for key in keys)
        return as_json(self._held, Events(rows))

    def _check_values(self, rows: list[Row]) -> None:
        """Any collector must take them, and one that keeps the stream's fields must keep their values."""
        held = self.collected(rows)
        if self._held.fields == self.stream.fields:
            given = {one["k"]: one for one in self._plain(rows)}
            self._expect([given.get(one["k"], {}) for one in held], held, "a value was changed")

    def _expect(self, expected: list[Row], found: list[Row], otherwise: str) -> None:
        if len(expected) != len(found):
            fail(f"{otherwise}: there are {len(found)} rows, not {len(expected)}")
        for at, (one, other) in enumerate(zip(expected, found, strict=True)):
            if fault := difference(one, other):
                fail(f"{otherwise}: in row {at}, {fault}")
