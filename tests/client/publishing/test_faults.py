"""Clients, bridges and brokers that stall, stop and die."""

import json
import random
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from bridge.client import SQLiteStore, TablePublisher
from tests.client.publishing import application
from tests.client.publishing.outside import FIELDS, committed, numbered, sequenced, started, value_of, values
from tests.plain_kafka import PlainKafka, frozen, java_of
from tests.support import eventually


@pytest.fixture
def start_application():
    with ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(started(*arguments, **options))


@pytest.fixture
def serve_on(serve, tmp_path, name):
    """Starts a bridge process on a broker. Those of one test are replicas."""
    settings = {"namespace": name, "timeouts": {"kafka": "3s"}, "kafka": {"transaction.timeout.ms": 4000}}
    (config := tmp_path / "bridge.yaml").write_text(json.dumps(settings))
    return lambda broker, port=0: serve(config, "--kafka", broker.address, port=port)


@pytest.mark.timeout(900)
def test_200_000_rows_arrive_once_whatever_is_killed(fragile_broker, serve_on, start_application, tmp_path, name):
    total, chance, note = 200_000, random.Random(4), tmp_path / "events.db.accepted"
    victims = chance.sample(["client", "client", "bridge", "bridge", "broker"], 5)
    # The store holds 10,000 rows, so each moment comes only once rows flow again after the one before.
    moments = [start + chance.randrange(15_000) for start in range(15_000, 180_000, 35_000)]
    bridge = serve_on(fragile_broker)
    bridge.define(name, key="k", contract="stream", partitions=4)

    def accepted():
        return int.from_bytes(note.read_bytes())

    def resume(after):
        client = start_application(bridge.url, name, total, tmp_path / "events.db")
        assert int(client.stdout.readline()) >= after, "the store has lost accepted rows"
        return client

    client = resume(0)
    for victim, moment in zip(victims, moments, strict=True):
        eventually(lambda: accepted() >= moment, timeout=180)  # noqa: B023
        if victim == "client":
            client.kill()
            client.wait()
            client = resume(accepted())
        elif victim == "bridge":
            bridge.kill()
            bridge = serve_on(fragile_broker, bridge.port)
        else:
            java_of(fragile_broker).kill()
            eventually(lambda: not fragile_broker.is_running)
            fragile_broker.start()
    client.stdin.close()
    assert client.wait(180) == 0
    by_key = defaultdict(list)
    for message in committed(PlainKafka(fragile_broker.address), name):
        by_key[message.key().decode()].append(value_of(message))
    keys = application.KEYS
    assert by_key == {f"k{first % keys}": list(range(first, total + 1, keys)) for first in range(1, keys + 1)}


def test_l12_sigterm_right_after_accepting_loses_nothing(kafka, serve_on, start_application, tmp_path, name):
    bridge = serve_on(kafka)
    bridge.define(name)
    client = start_application(bridge.url, name, 500, tmp_path / "events.db")
    assert [client.stdout.readline(), client.stdout.readline()] == ["0\n", "accepted\n"]
    client.terminate()
    client.wait(60)
    assert bridge.post(name, numbered(1000, 1500)).json()["accepted"] == 500
    bridge.process.terminate()
    bridge.process.wait(90)
    with SQLiteStore(tmp_path / "events.db") as store:
        spooled = {number for event in store.list() for number in range(event.sequence, event.sequence + len(event))}
    assert spooled | set(values(kafka, name)) == {*range(1, 501), *range(1000, 1500)}


def test_an_application_that_just_ends_sends_or_reports_what_it_holds(bridge, kafka, start_application, name):
    bridge.define(name)
    client = start_application(bridge.url, name, 10, stderr=subprocess.PIPE)
    _, log = client.communicate(timeout=60)
    # On a busy machine the time allowed at exit may not be enough, and then it must say so.
    assert values(kafka, name) == list(range(1, 11)) or "10 undelivered" in log


def test_b6_a_stalled_broker_makes_publishers_wait_or_retry(fragile_broker, start_bridge, name):
    impatient = {"timeouts": {"kafka": "2s"}, "kafka": {"transaction.timeout.ms": 2000}}
    bridge = start_bridge(impatient, address=fragile_broker.address)
    eventually(lambda: bridge.http.post("/v1/streams", json={"name": name, "fields": FIELDS}).is_success)

    def post(at):
        return bridge.post(name, sequenced(at, at + 1), publisher=f"p{at}")

    for at in range(4):
        eventually(lambda: bridge.post(name, numbered(-1, 0), publisher=f"p{at}").is_success)  # noqa: B023
    with ThreadPoolExecutor(8) as pool, TablePublisher(name, bridge.url) as publisher:
        with frozen(fragile_broker):
            publisher.publish(numbered(8, 208))
            posts = [pool.submit(post, at) for at in range(8)]
            while wait(posts, timeout=0.2).not_done:
                assert bridge.http.get("/healthz").status_code == 200
        assert {(one.result().status_code, one.result().headers["Retry-After"]) for one in posts} == {(503, "1")}
        list(pool.map(lambda at: eventually(lambda: post(at).is_success), range(8)))
        publisher.flush(timeout=120)
    assert sorted(set(found := values(PlainKafka(fragile_broker.address), name)) - {-1}) == list(range(208))
    assert len(found) - found.count(-1) == 208
