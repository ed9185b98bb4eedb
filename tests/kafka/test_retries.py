"""A batch that fails, or whose fate is in doubt, is sent again. It is stored once, whatever befalls the others."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bridge.errors import TooLarge, Unavailable
from bridge.formats import Messages
from bridge.kafka import Cluster, NamedWriters, Position, Writer
from kbridge_plugins.kafka import KafkaEmitter
from tests.kafka.meddler import Meddler
from tests.plugins.direct import batch_of, numbered, opened, stream_of
from tests.support import eventually

TOO_LARGE = random.Random(1).randbytes(3000)


@pytest.fixture
def meddler(kafka):
    with closing(Meddler(kafka.address)) as made:
        yield made
    assert not made.leaderless, "a write that was to be refused never came"


@pytest.fixture
def settings(meddler):
    """Each message is a batch. The last two would do harm if the bridge let them hold."""
    patient = {"message.timeout.ms": 120_000, "transaction.timeout.ms": 120_000}
    return {"bootstrap.servers": meddler.address, **patient, "batch.num.messages": 1, "max.in.flight": 5, "retries": 1}


@pytest.fixture
def writer(settings):
    with closing(Writer(Cluster(settings))) as made:
        yield made


@pytest.fixture
def topics(kafka, name):
    for one in (names := (f"{name}-doubted", f"{name}-other")):
        kafka.create(one, max_message_bytes=2000)
    return names


def of(*values):
    return Messages([None] * len(values), list(values))


def stored(kafka, topic):
    return [message.value() for message in kafka.read(topic)]


def in_doubt(meddler, writer, topic, value):
    meddler.doubted.add(topic)
    before, outcome = meddler.doubts[topic], writer.start(topic, of(value))
    eventually(lambda: meddler.doubts[topic] > before + 1)  # which would use up `retries`
    return outcome


def test_a_small_write_is_stored_once_while_another_topic_changes_its_leader(kafka, meddler, writer, topics):
    doubted, other = topics
    writer.write({other: of(b"before")})
    outcome = in_doubt(meddler, writer, doubted, b"once")
    meddler.leaderless.add(other)
    writer.write({other: of(b"first", b"second")})
    meddler.doubted.clear()
    assert outcome.result(60) == {0: 1}
    assert [stored(kafka, one) for one in topics] == [[b"once"], [b"before", b"first", b"second"]]


def test_a_write_to_two_topics_is_stored_once_while_one_changes_its_leader(kafka, meddler, writer, topics):
    doubted, other = topics
    writer.write({doubted: of(b"before"), other: of(b"before")})
    meddler.doubted.add(doubted)
    meddler.leaderless.add(other)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(writer.write, {doubted: of(b"once"), other: of(b"first", b"second")})
        eventually(lambda: meddler.doubts and len(stored(kafka, other)) == 3)
        meddler.doubted.clear()
        outcome.result(60)
    assert [stored(kafka, one) for one in topics] == [[b"before", b"once"], [b"before", b"first", b"second"]]


def test_a_refusal_doubles_no_other_write_and_only_a_topics_first_fails_one(kafka, meddler, writer, topics):
    doubted, other = topics

    def beside_a_refusal(value):
        outcome = in_doubt(meddler, writer, doubted, value)
        with pytest.raises(TooLarge):
            writer.write({other: of(TOO_LARGE)})
        meddler.doubted.clear()
        outcome.exception(60)
        return outcome

    first, second = beside_a_refusal(b"first"), beside_a_refusal(b"second")
    assert stored(kafka, doubted) == [b"first", b"second"]
    with pytest.raises(Unavailable, match="another write"):
        first.result()
    assert second.result() == {0: 2}
    assert writer.write({other: of(b"small")}) == {0: 1}


@pytest.fixture
def changing_leader(kafka, meddler, topics):
    """Kafka takes any batch as a producer's first, and librdkafka takes that to mean that it has those before."""
    kafka.write(topics[1], {"value": b"null"})
    meddler.leaderless.add(topics[1])
    return topics[1]


def test_a_named_publishers_first_batch_is_not_overtaken(kafka, settings, changing_leader, name):
    with closing(NamedWriters(Cluster(settings, name))) as named, named.session("scope", "publisher") as session:
        session.commit({changing_leader: of(b"first", b"second")}, Position(2))
    assert stored(kafka, changing_leader) == [b"null", b"first", b"second"]


def test_an_emitters_first_batch_is_not_overtaken(kafka, settings, changing_leader):
    stream, rows = stream_of("log"), numbered(0, 2)
    with opened(KafkaEmitter, stream, topic=changing_leader, kafka=settings) as emitter:
        emitter.emit(batch_of(stream, rows))
    assert list(map(json.loads, stored(kafka, changing_leader))) == [None, *rows]
