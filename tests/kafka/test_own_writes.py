"""A reader that takes its own process's delivery reports gets what a stock consumer fetches."""

import random
from contextlib import ExitStack, closing

import pytest

from bridge.formats import Messages
from bridge.kafka import (
    SMALL_WRITE,
    Cluster,
    MergingReader,
    Reader,
    SharedFetchers,
    Sharing,
    TopicReplaced,
    Writer,
    has_reached,
    own_writes,
)
from bridge.kafka.backlog import Backlog
from tests.support import eventually


class Site(ExitStack):
    def __init__(self, kafka, name):
        super().__init__()
        self.kafka, self.name, self.is_awaited, self.read = kafka, name, False, []
        self.cluster = self.enter_context(closing(Cluster({"bootstrap.servers": kafka.address})))
        self.writer = self.enter_context(closing(Writer(self.cluster)))
        self.fetchers = self.enter_context(closing(SharedFetchers(self.cluster)))

    def start(self, partitions=1, only=None, reader=Reader, alone=False, **settings):
        self.kafka.create(self.name, partitions, **settings)
        topic = eventually(lambda: self.cluster.describe(self.name))
        sharing = Sharing(self.fetchers, lambda: None, lambda: self.is_awaited, alone, self.writer)
        start = only or dict.fromkeys(range(partitions), 0)
        self.reader = self.enter_context(reader(self.cluster, topic, start, sharing=sharing))

    def write(self, count=40, headers=None):
        """With a tombstone, an empty value, an empty key and no key."""
        pairs = [(b"k", None), (b"k", b""), (b"", b"v"), (None, b"v"), *((b"%d" % at, b"v") for at in range(count - 4))]
        return self.writer.write({self.name: Messages(*map(list, zip(*pairs, strict=True)), headers or {})})

    def step(self):
        received = self.reader.read(0)
        self.read += received.raw if received else []

    @property
    def is_fetching(self):
        return self.reader._supply._written.backlog is None

    def stop_fetching(self):
        def write_and_read():
            ends = {one: end for one, end in self.write().items() if one in self.reader.positions}
            eventually(lambda: self.step() or has_reached(self.reader.positions, ends))
            return not self.is_fetching

        eventually(write_and_read)

    def assert_has_all(self):
        stored = [one for one in self.kafka.read(self.name) if one.partition() in self.reader.positions]
        eventually(lambda: self.step() or len(self.read) >= len(stored))
        assert list(map(facts, sorted(self.read, key=lambda one: one.partition()))) == list(map(facts, stored))


def facts(message):
    return message.partition(), message.offset(), message.key(), message.value(), message.timestamp(), message.headers()


@pytest.fixture
def site(kafka, name, monkeypatch):
    for limit, value in {"_LEAST_MESSAGES": 1, "_WINDOW_SECONDS": 600, "_LEASE_SECONDS": 600}.items():
        monkeypatch.setattr(own_writes, limit, value)
    with Site(kafka, name) as made:
        yield made
    assert not made.writer._observers


@pytest.mark.parametrize("few_topics", [0, 50])
@pytest.mark.parametrize(("partitions", "only"), [(1, None), (3, None), (3, {1: 0})])
def test_reports_are_what_kafka_holds_and_pass_its_verification(site, partitions, only, few_topics, monkeypatch):
    monkeypatch.setattr("bridge.kafka.shared_producer.FEW_TOPICS", few_topics)
    site.start(partitions, only)
    site.stop_fetching()
    for _ in range(3):
        site.write()
        site.step()  # nothing is waited for, since the reports are in before the write returns
        assert site.reader.positions.items() <= site.cluster.offsets(site.name, partitions, "end").items()
    assert not site.is_fetching
    site.is_awaited = True
    eventually(lambda: site.step() or (site.is_fetching and not site.reader.is_verifying))
    site.write()
    site.assert_has_all()


@pytest.mark.parametrize("seed", range(3))
def test_whatever_else_is_written_is_read_in_its_place(site, seed):
    def in_transaction(end):
        producer.begin_transaction()
        producer.produce(site.name, b"in a transaction", b"k")
        producer.flush(60)
        site.write()
        site.step()
        end(60)

    site.start(1 + seed)
    (producer := site.kafka.producer(transactional_id=site.name)).init_transactions(60)
    interruptions = [
        lambda: site.kafka.write(site.name, {"key": b"k", "value": b"another's"}),
        lambda: site.write(headers={1: [("name", b"text")]}),
        lambda: site.write(SMALL_WRITE + 1),
        lambda: in_transaction(producer.commit_transaction),
        lambda: in_transaction(producer.abort_transaction),
    ]
    for interrupt in random.Random(seed).sample(interruptions, len(interruptions)):
        site.stop_fetching()
        backlog = site.reader._supply.backlog
        interrupt()
        site.write()
        assert backlog.is_cut_off
    site.is_awaited = True
    site.assert_has_all()


def test_anothers_last_word_is_read_once_the_lease_is_over(site, monkeypatch):
    site.start(2)
    site.stop_fetching()
    site.kafka.write(site.name, {"value": b"another's"})
    monkeypatch.setattr(own_writes, "_LEASE_SECONDS", 0)
    site.assert_has_all()


def test_a_reader_that_takes_nothing_is_cut_off(site, monkeypatch):
    monkeypatch.setattr("bridge.kafka.backlog._MOST_MESSAGES", 100)
    site.start()
    site.stop_fetching()
    for _ in range(5):
        site.write(60)
    assert (site.reader.is_cut_off, site.reader.waiting) == (True, 120)
    site.assert_has_all()


@pytest.mark.parametrize(
    ("least", "settings"),
    [(100, {}), (1, {"message.timestamp.type": "LogAppendTime"}), (1, {"reader": MergingReader}), (1, {"alone": True})],
)
def test_who_goes_on_fetching(site, monkeypatch, least, settings):
    monkeypatch.setattr(own_writes, "_LEAST_MESSAGES", least)
    site.start(**settings)
    site.write(99)
    site.assert_has_all()
    eventually(lambda: site.step() or site.reader._supply.backlog.ended)
    site.step()
    assert site.is_fetching


def test_a_write_that_was_partly_fetched_does_not_hide_anothers_message_inside_it(site):
    site.kafka.create(site.name, 2)
    site.kafka.write(site.name, *({"partition": one, "value": b"v"} for one in (0, 1, 1, 1)))
    first, fetched, _anothers, last = sorted(site.kafka.read(site.name), key=lambda one: one.partition())
    written, backlog = own_writes.OwnWrites(), Backlog(site.cluster.describe(site.name), {0: 1, 1: 1}, lambda: None)
    backlog.ended = {0, 1}
    written.note([[first]])
    assert written.follow(backlog)
    written.note([[fetched, last]])
    assert (backlog.is_cut_off, backlog.next) == (True, {0: 1, 1: 1})


def test_an_observer_that_fails_holds_up_no_write(site):
    site.kafka.create(site.name)
    site.writer.observe(site.name, failing := lambda runs: 1 / 0)
    assert [site.writer.start(site.name, Messages([None], [b"v"])).result(60) for _ in range(2)] == [{0: 1}, {0: 2}]
    site.writer.ignore(site.name, failing)


def test_a_topic_that_was_replaced_meanwhile_is_noticed(site):
    site.start()
    site.stop_fetching()
    site.cluster.delete_topics([site.name])
    eventually(lambda: site.cluster.describe(site.name) is None)
    site.kafka.create(site.name)
    site.kafka.write(site.name, *[{"value": b"new"}] * 50)
    site.is_awaited = True
    with pytest.raises(TopicReplaced):
        eventually(site.step)
    assert b"new" not in [one.value() for one in site.read]
