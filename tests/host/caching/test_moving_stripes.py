"""Striped streams while replicas come, stop and die."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from bridge.host.stream_reader import Decoder
from tests.host.caching.test_stripes import KEYS, STRIPED, owned, shared_out
from tests.support import eventually


def rows_with(value):
    return [{"k": key, "v": value} for key in KEYS]


def config_of(name, **more):
    stream = {"name": name, "key": "k", "partitions": 6, "fields": {"k": "string", "v": "long"}}
    return {"streams": [stream], **STRIPED, **more}


@contextmanager
def always_asking(bridge, name):
    """Yields the outcomes so far: the number of rows in an answer, or its status."""
    outcomes, done = set(), threading.Event()

    def ask():
        with httpx2.Client(base_url=f"{bridge.url}/v1/streams/{name}", timeout=90, trust_env=False) as http:
            while not done.wait(0.02):
                for response in (http.get("/rows"), http.get("/rows", params={"key": KEYS})):
                    outcomes.add(len(response.json()["rows"]) if response.is_success else response.status_code)

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            yield outcomes
        finally:
            done.set()
        asking.result()


def test_answers_are_whole_or_503_while_replicas_join_stop_and_die(
    start_bridge, serve, kafka, name, tmp_path, subscribe
):
    config = config_of(name, kafka={"session.timeout.ms": 6000}, timeouts={"query": "300ms"})
    (tmp_path / "bridge.yaml").write_text(json.dumps({"namespace": start_bridge.namespace, **config}))
    first = start_bridge(config)
    first.post(name, rows_with(0))
    with always_asking(first, name) as outcomes, subscribe(first, name) as subscriber:
        subscriber.until_view(rows_with(0))
        second, doomed = start_bridge(config), serve("bridge.yaml", "--kafka", kafka.address)
        eventually(lambda: shared_out([first, second, doomed], name))
        first.post(name, rows_with(1))
        subscriber.until_view(rows_with(1))

        second.stop()
        eventually(lambda: shared_out([first, doomed], name))
        kept = owned(first, name)
        doomed.kill()
        first.post(name, rows_with(2))
        assert first.is_ready()
        assert len(
            eventually(lambda: first.http.get(f"/v1/streams/{name}/rows?partition={kept[0]}").json().get("rows"))
        )
        subscriber.until_view(rows_with(2))
        assert "stale" in subscriber.seen
        assert eventually(lambda: first.http.get(f"/v1/streams/{name}/rows").json().get("rows")) == rows_with(2)
    assert outcomes == {len(KEYS), 503}


def test_a_replica_that_reads_a_partition_it_took_over_stays_ready_and_says_503_for_it(start_bridge, name, monkeypatch):
    staying, leaving = (start_bridge(config_of(name, timeouts={"query": "300ms"})) for _ in range(2))
    staying.post(name, rows_with(0))
    eventually(lambda: shared_out([staying, leaving], name))
    eventually(lambda: staying.http.get(f"/v1/streams/{name}/rows").is_success)
    reading, go_on, decode = threading.Event(), threading.Event(), Decoder.events

    def decode_slowly(self, received):
        reading.set()
        go_on.wait(60)
        return decode(self, received)

    monkeypatch.setattr(Decoder, "events", decode_slowly)
    leaving.stop()
    assert reading.wait(60)
    response = staying.http.get(f"/v1/streams/{name}/rows")
    assert (response.status_code, "is not caught up" in response.text, staying.is_ready()) == (503, True, True)
    go_on.set()
    assert eventually(lambda: staying.http.get(f"/v1/streams/{name}/rows").json().get("rows")) == rows_with(0)


def test_owners_are_found_again_after_the_topic_was_replaced(start_bridge, kafka, name):
    def rows_at_both():
        return [one.http.get(f"/v1/streams/{name}/rows").json().get("rows") for one in replicas]

    replicas = [start_bridge(config_of(name, timeouts={"query": "300ms"})) for _ in range(2)]
    replicas[0].post(name, rows_with(0))
    eventually(lambda: shared_out(replicas, name))
    kafka.admin.delete_topics([name])[name].result(30)
    eventually(lambda: rows_at_both() == [[], []])
    eventually(lambda: replicas[1].post(name, rows_with(1)[:9]).is_success)
    eventually(lambda: rows_at_both() == [rows_with(1)[:9]] * 2)


def test_each_partition_has_a_checkpoint(start_bridge, name, tmp_path):
    bridge = start_bridge(config_of(name), data_dir=tmp_path)
    bridge.post(name, rows_with(0))
    bridge.rows(name)
    bridge.stop()
    bridge = start_bridge(config_of(name), data_dir=tmp_path)
    restores = [one["restore"] for one in bridge.cache_status(name)["stripes"]]
    assert [(one["from"], one["messages"]) for one in restores] == [("checkpoint", 0)] * 6
    assert bridge.rows(name) == rows_with(0)
