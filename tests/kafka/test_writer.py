"""Writes of either size, read back by a stock client."""

import time
from collections import Counter
from contextlib import closing

import pytest

from bridge.errors import TooLarge, Unavailable
from bridge.formats import Messages
from bridge.kafka import SMALL_WRITE, Cluster, Reader, Writer, shared_producer, writer
from bridge.kafka.backlog import BATCH_BYTES
from tests.plain_kafka import PlainKafka, frozen


@pytest.fixture
def cluster(kafka):
    return Cluster({"bootstrap.servers": kafka.address})


def read_all(cluster, topic):
    with Reader(cluster, topic) as reader:
        return list(reader.read_until(cluster.offsets(topic.name, topic.partitions, "end"), 60))


@pytest.fixture(params=[0, 50], ids=["many topics", "few topics"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(shared_producer, "FEW_TOPICS", request.param)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("headers", [{}, {1: [("name", b"text")]}])
def test_a_small_write_keeps_null_apart_from_empty_and_tells_where_each_partition_ends(cluster, name, headers):
    topic = cluster.ensure_topic(name, 3, {})
    pairs = [(None, b"v"), (b"k", None), (b"k", b""), *((b"%d" % at, b"v") for at in range(30))]
    with closing(Writer(cluster)) as writing:
        ends = writing.write({name: Messages(*map(list, zip(*pairs, strict=True)), headers)})
    assert ends == cluster.offsets(name, 3, "end")
    stored = [message for received in read_all(cluster, topic) for message in received.raw]
    assert Counter((one.key(), one.value()) for one in stored) == Counter(pairs)
    assert [one.headers() for one in stored if one.headers()] == list(headers.values())


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("headers", [{}, {0: [("name", b"text")]}])
def test_a_message_that_the_producer_refuses_fails_its_write_and_not_the_next(cluster, name, headers):
    cluster.ensure_topic(name, 1, {})
    with closing(Writer(cluster)) as writing:
        with pytest.raises(TooLarge):
            writing.write({name: Messages([None] * 3, [b"a", bytes(2_000_000), b"c"], headers)})
        assert writing.write({name: Messages([None], [b"d"])}) == cluster.offsets(name, 1, "end")


def test_large_writes_go_on_after_their_producer_is_replaced(cluster, name, monkeypatch):
    monkeypatch.setattr(writer, "FEW_TOPICS", 2)
    names, count = [cluster.ensure_topic(f"{name}{at}", 1, {}).name for at in range(3)], SMALL_WRITE + 1
    with closing(Writer(cluster)) as writing:
        for one in names:
            writing.write({one: Messages([None] * count, [b"v"] * count)})
    assert [cluster.offsets(one, 1, "end") for one in names] == [{0: count}] * 3


def test_large_messages_are_read_in_batches_of_bounded_bytes(cluster, name):
    topic, values = cluster.ensure_topic(name, 1, {}), [at.to_bytes(4) * 25_000 for at in range(200)]
    with closing(Writer(cluster)) as writing:
        writing.write({name: Messages([None] * len(values), values)})
    batches = [received.messages.values for received in read_all(cluster, topic)]
    assert [value for batch in batches for value in batch] == values
    assert max(map(len, batches)) * len(values[0]) < 2 * BATCH_BYTES


def test_a_write_that_times_out_does_not_double_the_one_behind_it(fragile_broker, name):
    """The broker takes both from its socket when it wakes, by which time the producer has closed the connection."""
    kafka = PlainKafka(fragile_broker.address)
    kafka.create(name)
    with closing(Writer(Cluster({"bootstrap.servers": kafka.address, "message.timeout.ms": 5000}))) as writing:
        writing.write({name: Messages([None], [b"before"])})
        with frozen(fragile_broker):
            first = writing.start(name, Messages([None], [b"first"]))
            time.sleep(3.5)  # so that the second has time left when the first has none
            second = writing.start(name, Messages([None], [b"second"]))
            with pytest.raises(Unavailable, match="timed out"):
                first.result(60)
        has_failed = second.exception(60) is not None
        writing.write({name: Messages([None], [b"after"])})
    copies = Counter(message.value() for message in kafka.read(name))
    assert max(copies.values()) == 1 and (has_failed or copies[b"second"])


@pytest.mark.parametrize("room", [100, 100_000])
def test_a_large_write_times_out_as_a_whole_and_doubles_nothing(fragile_broker, name, room):
    kafka, values = PlainKafka(fragile_broker.address), [b"%d" % at for at in range(2 * SMALL_WRITE + 2)]
    kafka.create(name)
    settings = {"bootstrap.servers": kafka.address, "message.timeout.ms": 3000, "queue.buffering.max.messages": room}
    stored, failed = ({name: Messages([None] * (SMALL_WRITE + 1), values[at::2])} for at in range(2))
    with closing(Writer(Cluster(settings))) as writing:
        writing.write(stored)
        with frozen(fragile_broker), pytest.raises(Unavailable, match="timed out"):
            writing.write(failed)
        writing.write({name: Messages([None], [b"after"])})
    copies = Counter(message.value() for message in kafka.read(name))
    assert max(copies.values()) == 1 and copies.keys() >= {*values[::2], b"after"}
