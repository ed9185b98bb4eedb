"""Plugins that lose data. test_conformance.py runs this file, and expects it to fail."""

import threading

from bridge.plugin import Batch, CollectorPlugin, Emitter, Publisher
from bridge.streams import parse_definition
from bridge.testing import CollectorConformance, EmitterConformance, PublisherConformance

TABLES, SOURCES = {}, {}


class Table(Emitter):
    def open(self):
        self.table = TABLES.setdefault(self.name, {})

    def emit(self, batch):
        for row in batch.rows:
            self.apply(row)

    def apply(self, row):
        if row.get("_delete"):
            self.table.pop(row["k"], None)
        else:
            self.table[row["k"]] = row


class TestSoundEmitter(EmitterConformance):
    plugin = Table
    exactly_once = True

    def delivered(self):
        return TABLES[self.name].values()


class TestAcknowledgesEarly(TestSoundEmitter):
    class plugin(Table):
        buffer = ()

        def emit(self, batch):
            self.buffer = [*self.buffer, *batch.rows]

        def close(self):
            for row in self.buffer:
                self.apply(row)


class TestIgnoresDeletes(TestSoundEmitter):
    class plugin(Table):
        def apply(self, row):
            if not row.get("_delete"):
                super().apply(row)


class TestKeepsValuesOverNulls(TestSoundEmitter):
    class plugin(Table):
        def apply(self, row):
            super().apply(self.table.get(row["k"], {}) | {name: one for name, one in row.items() if one is not None})


class TestRoundsLongs(TestSoundEmitter):
    class plugin(Table):
        def apply(self, row):
            super().apply({name: int(float(one)) if type(one) is int else one for name, one in row.items()})


class TestDoubles(TestSoundEmitter):
    class plugin(Table):
        def apply(self, row):
            self.table[len(self.table)] = row


class Source(Publisher):
    late = 0

    def read(self, after):
        rows = SOURCES[self.name]
        for at in range(0 if after is None else after + self.late, len(rows)):
            yield Batch([rows[at]], position=at + 1)


class TestSoundPublisher(PublisherConformance):
    plugin = Source

    def supply(self, rows):
        SOURCES.setdefault(self.name, []).extend(rows)


class TestResumesLate(TestSoundPublisher):
    class plugin(Source):
        late = 1


class TestResumesEarly(TestSoundPublisher):
    class plugin(Source):
        late = -1


class TestTellsTheSourceEarly(TestSoundPublisher):
    exactly_once = False

    class plugin(Publisher):
        def read(self, after):
            while SOURCES[self.name]:
                yield Batch([SOURCES[self.name].pop(0)])


class TestNeverStops(TestSoundPublisher):
    patience = 3
    unsupported = dict.fromkeys(
        ("crash_and_resume", "redelivery", "deletes", "nulls", "every_type", "schema_change"), "each would wait"
    )

    class plugin(Source):
        def read(self, after):
            yield from super().read(after)
            threading.Event().wait()


class TestForgetsPositions(PublisherConformance):
    class plugin(Publisher):
        def define(self, name):
            return parse_definition({"name": name, "fields": {"n": "long"}})

        def read(self, after):
            for n in range(10):
                yield Batch([{"n": n}])


class TestCannotOpen(TestSoundEmitter):
    class plugin(Table):
        def open(self):
            raise ConnectionError("the server is down")

        def close(self):
            self.connection.close()


class TestSeesOnlyABatchsLastRow(CollectorConformance):
    class plugin(CollectorPlugin):
        def collect(self, events, into):
            into.process(self.rows(events)[-1:])


class TestCollectorIgnoresDeletes(CollectorConformance):
    class plugin(CollectorPlugin):
        def collect(self, events, into):
            into.process([row for row in self.rows(events) if not row.get("_delete")])
