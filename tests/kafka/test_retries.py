"""A write whose fate is in doubt is sent again. Whatever befalls other writes meanwhile, it is stored once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bridge.errors import TooLarge, Unavailable
from bridge.formats import Messages
from bridge.kafka import Cluster, Writer
from tests.kafka.meddler import Meddler
from tests.support import eventually

TOO_LARGE = bytes(3000)


@pytest.fixture
def meddler(kafka):
    with closing(Meddler(kafka.address)) as made:
        yield made


@pytest.fixture
def writer(meddler):
    settings = {"bootstrap.servers": meddler.address, "batch.num.messages": 1, "compression.type": "none"}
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
    eventually(lambda: meddler.doubts[topic] > before)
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
