"""One death of the broker, and what becomes of those who were writing to it."""

import json
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from tests.bridges import ServeProcess
from tests.client.publishing.outside import numbered, started
from tests.conftest import unique
from tests.plain_kafka import PlainKafka, java_of
from tests.plugins.landed import landed, log_stream, values
from tests.support import eventually

GRACE_SECONDS = 30
"""What Kubernetes allows between SIGTERM and SIGKILL."""


def append(path, numbers):
    with path.open("a") as file:
        file.writelines(f"k,{number}\n" for number in numbers)


def open_transaction(kafka, topic):
    kafka.create(topic)
    producer = kafka.producer(transactional_id=topic, transaction_timeout_ms=3000)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"never committed")
    producer.flush(60)
    return producer


def terminate_while_writing(bridge, stream):
    """Sends SIGTERM to an application and to its bridge, each with 1,000 rows that Kafka has not taken."""
    with (
        started(bridge.url, stream, 1000, stderr=subprocess.PIPE) as client,
        closing(HTTPConnection("127.0.0.1", bridge.port, timeout=GRACE_SECONDS)) as connection,
    ):
        connection.request("POST", f"/v1/streams/{stream}/events", json.dumps(numbered(0, 1000)))
        assert client.stdout.readline() == "accepted\n"
        client.terminate()
        bridge.process.terminate()
        answer = connection.getresponse()
        return SimpleNamespace(
            answer=(answer.status, answer.headers["Retry-After"]),
            bridge=(bridge.process.wait(GRACE_SECONDS), bridge.log()),
            client=(client.wait(GRACE_SECONDS), client.stderr.read()),
        )


@pytest.fixture(scope="module")
def outage(fragile_broker, tmp_path_factory):
    """The broker is killed and started again. In between, one bridge is killed and another is told to stop."""
    directory, name = tmp_path_factory.mktemp("outage"), unique()
    (file := directory / "a.csv").write_text("k,v\nk,0\n")
    following = {
        "streams": [log_stream(name)],
        "publishers": {"feed": {"plugin": "file", "stream": name, "path": "a.csv", "interval": "100ms"}},
        "timeouts": {"kafka": "2s"},
        "kafka": {"transaction.timeout.ms": 2000},
    }
    plain = {"streams": [log_stream(f"{name}-plain")], "timeouts": {"shutdown": "1s"}}
    with ExitStack() as running:

        def serve(label, config):
            (path := directory / f"{label}.yaml").write_text(json.dumps(config | {"namespace": f"{name}-{label}"}))
            return running.enter_context(ServeProcess(directory, path, "--kafka", fragile_broker.address))

        killed, stopped = serve("following", following), serve("plain", plain)
        landed(killed, name, 1)
        producer = open_transaction(PlainKafka(fragile_broker.address), f"{name}-open")
        java_of(fragile_broker).kill()
        try:
            producer.purge()
            eventually(lambda: not fragile_broker.is_running)
            append(file, range(1, 101))
            ended = terminate_while_writing(stopped, f"{name}-plain")
            eventually(lambda: "feed will try again" in killed.log())
            killed.kill()
        finally:
            fragile_broker.start()
        yield SimpleNamespace(name=name, file=file, ended=ended, restarted=serve("following", following))


def test_l3_lines_added_while_kafka_is_away_outlive_a_killed_bridge(outage):
    landed(outage.restarted, outage.name, 101)
    append(outage.file, [101])
    assert values(outage.restarted, outage.name, 102) == list(range(102))


def test_b7_an_application_ends_in_time_and_reports_the_count(outage):
    status, log = outage.ended.client
    assert (status, "1,000 undelivered" in log) == (0, True), log


def test_b7_a_bridge_ends_in_time_reports_the_count_and_tells_the_sender(outage):
    status, log = outage.ended.bridge
    assert (status, "1,000 undelivered" in log, "Traceback" in log) == (0, True, False), log
    assert outage.ended.answer == (503, "1")


def test_a_transaction_that_was_open_when_the_broker_died_is_really_aborted(outage, fragile_broker):
    kafka, topic = PlainKafka(fragile_broker.address), f"{outage.name}-open"
    kafka.write(topic, {"value": b"after"})
    eventually(lambda: [message.value() for message in kafka.read(topic)] == [b"after"], timeout=30)
