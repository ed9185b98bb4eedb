"""Streams and emitters share consumers and threads, and still hold up no other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa

from bridge.broker import EmbeddedKafka
from bridge.host.stream_reader import Decoder
from bridge.kafka import Cluster, backlog, supply
from bridge.plugin import CollectorPlugin, Emitter
from tests.plain_kafka import java_of
from tests.support import eventually

FORM = {"key": "k", "fields": {"k": "string", "v": "long"}}


def test_a_thousand_streams_are_all_right_after_a_kill(serve, tmp_path):
    def define_and_write(number):
        bridge.define(names[number])
        assert bridge.post(names[number], [{"k": "A", "v": -1}, {"k": "A", "v": number}]).is_success

    def threads():
        return psutil.Process(bridge.process.pid).num_threads()

    names = [f"stream-{number}" for number in range(1000)]
    # A broker of its own is killed at once, whereas the shared one would take a minute to delete these topics.
    with EmbeddedKafka(tmp_path / "broker") as broker:
        bridge = serve("--kafka", broker.address)
        when_empty = threads()
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(define_and_write, range(len(names))))
        bridge.kill()
        bridge = serve("--kafka", broker.address)
        eventually(lambda: threads() <= when_empty + 20)
        held = [bridge.get(one, "rows")["rows"] for one in names]
        bridge.kill()
        java_of(broker).kill()
    assert held == [[{"k": "A", "v": number}] for number in range(len(names))]


def test_a_cache_a_collector_and_an_emitter_that_block_hold_up_nobody_and_miss_nothing(start_bridge, name, monkeypatch):
    def decode_unless_stuck(decoder, received):
        if decoder.stream.definition.name == stuck and threading.current_thread().name == "the pool":
            go_on.wait()
        return decode(decoder, received)

    class Blocking(CollectorPlugin):
        def collect(self, events, into):
            go_on.wait()
            into.process(events)

    class Sink(Emitter):
        def emit(self, batch):
            if self.name == "slow":
                go_on.wait()
            taken[self.name] += [row["v"] for row in batch.rows]

    stuck, go_on, decode, taken = f"{name}-stuck", threading.Event(), Decoder.events, {"slow": [], "quick": []}
    monkeypatch.setattr(Decoder, "events", decode_unless_stuck)
    monkeypatch.setattr(backlog, "_MOST_MESSAGES", 100)
    config = {
        "streams": [{"name": one, "partitions": 2, "time": "v", **FORM} for one in (name, stuck)],
        "collectors": {"held": {"plugin": "blocking", "stream": name}},
        "emitters": {one: {"plugin": "sink", "stream": name} for one in taken},
    }
    bridge, count = start_bridge(config, plugins={"blocking": Blocking, "sink": Sink}), 0
    try:
        eventually(lambda: {bridge.plugin_status(one)["state"] for one in taken} == {"running"})
        for count in range(200, 1200, 200):
            values = range(count - 200, count)
            for one in (stuck, name):
                bridge.client.publish(one, pa.table({"k": [f"k{v % 10}" for v in values], "v": values}))
            assert max(row["v"] for row in bridge.rows(name)) == count - 1
            eventually(lambda count=count: len(taken["quick"]) == count)
        assert (bridge.cache_status(stuck)["rows"], bridge.cache_status("held")["rows"], taken["slow"]) == (0, 0, [])
    finally:
        go_on.set()
    bridge.wait_until_delivered("slow")
    assert bridge.rows(stuck) == bridge.rows("held") == bridge.rows(name)
    assert [bridge.cache_status(one)["received"] for one in (name, stuck, "held")] == [count] * 3
    assert sorted(taken["slow"]) == sorted(taken["quick"]) == list(range(count))


def test_a_reader_that_keeps_moving_between_consumers_gets_each_message_once(start_bridge, name, monkeypatch):
    class Sink(Emitter):
        def emit(self, batch):
            taken.extend(row["v"] for row in batch.rows)

    monkeypatch.setattr(supply, "_LIVE_SECONDS", 0.01)
    emitters, taken = {"out": {"plugin": "sink", "stream": name, "batch": {"wait": "20ms"}}}, []
    bridge = start_bridge({"streams": [{"name": name, **FORM}], "emitters": emitters}, plugins={"sink": Sink})
    for v in range(20):
        bridge.post(name, {"k": "A", "v": v}, **({"publisher": "p"} if v % 5 == 0 else {}))
        assert bridge.get(name, "rows")["rows"] == [{"k": "A", "v": v}]
        eventually(lambda v=v: v in taken)
    assert (taken, bridge.cache_status(name)["received"]) == (list(range(20)), 20)


def test_a_stream_without_a_cache_is_passed_on_and_says_why_it_has_no_rows(start_bridge, kafka, name):
    class Sink(Emitter):
        def emit(self, batch):
            taken.extend(batch.rows)

    config = {"cache": {"t*": {"enabled": False}}, "emitters": {"out": {"plugin": "sink", "stream": name}}}
    taken, bridge = [], start_bridge(config, plugins={"sink": Sink})
    for one in (name, unread := f"{name}-unread"):
        bridge.define(one)
        bridge.post(one, {"k": "A", "v": 1})
    eventually(lambda: taken == [{"k": "A", "v": 1}])
    for route in ("rows", "rows?key=A", "subscribe"):
        answer = bridge.http.get(f"/v1/streams/{name}/{route}")
        assert (answer.status_code, "has no cache" in answer.text) == (422, True)
    assert bridge.is_ready() and bridge.http.get("/metrics").is_success
    kafka.admin.delete_topics([unread])[unread].result(30)
    assert "was deleted" in eventually(lambda: bridge.cache_status(unread)["loss"])
    eventually(lambda: bridge.post(unread, {"k": "A", "v": 2}).is_success)


def test_one_look_at_many_topics_tells_of_each_by_itself(kafka, name):
    kafka.create(name, 2)
    kafka.write(name, {"value": b"x", "partition": 1})
    cluster = Cluster({"bootstrap.servers": kafka.address})
    assert cluster.ends([f"{name}-gone", name], 30) == {
        f"{name}-gone": (None, {}),
        name: (cluster.describe(name), {0: 0, 1: 1}),
    }
