"""Rebuilding the cache from Kafka, whatever state the log is in."""

import threading

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from bridge.errors import Unavailable
from bridge.host.stream_reader import Decoder
from bridge.kafka.cluster import Cluster
from tests.plain_kafka import PlainKafka, frozen
from tests.support import eventually


@pytest.fixture
def stopped(start_bridge, kafka, name):
    """A ticker with the row A=1 and no bridge running. Gives a function that makes a message like it."""
    bridge = start_bridge()
    bridge.define(name)
    bridge.post(name, {"k": "A", "v": 1})
    bridge.stop()
    template = kafka.read(name)[0].value()
    return lambda key: {"key": key, "value": template[:-2] + key + template[-1:]}


def in_transaction(kafka, topic, *messages):
    producer = kafka.producer(transactional_id=topic)
    producer.init_transactions(60)
    producer.begin_transaction()
    for message in messages:
        producer.produce(topic, **message)
    producer.flush(60)
    return producer


def keys(bridge, name):
    return [row["k"] for row in bridge.get(name, "rows")["rows"]]


def test_c2_aborted_rows_are_invisible_at_a_cold_start(start_bridge, kafka, name, stopped):
    in_transaction(kafka, name, stopped(b"B")).commit_transaction(60)
    in_transaction(kafka, name, stopped(b"C"), {"key": b"A", "value": None}).abort_transaction(60)
    assert keys(start_bridge(), name) == ["A", "B"]


def test_a_cold_start_waits_for_rows_behind_an_open_transaction(start_bridge, kafka, name, stopped):
    producer = in_transaction(kafka, name, stopped(b"B"))
    kafka.write(name, stopped(b"C"))
    bridge = start_bridge(wait=False)
    eventually(lambda: "2 messages to go" in bridge.http.get("/readyz").text)
    producer.abort_transaction(60)
    assert keys(bridge, name) == ["A", "C"]


def test_c1_a_log_that_ends_in_a_marker_is_caught_up_also_after_compaction(start_bridge, fragile_broker, name):
    kafka = PlainKafka(fragile_broker.address)
    kafka.create(name, cleanup_policy="compact", segment_ms="1", delete_retention_ms="0", min_cleanable_dirty_ratio="0")
    bridge = start_bridge(address=kafka.address)
    bridge.define(name)
    bridge.post(name, {"k": "A", "v": 1})
    bridge.stop()

    def is_first_marker_gone():
        # Kafka never cleans the newest segment, so each try adds an aborted delete, and with it another marker.
        in_transaction(kafka, name, {"key": b"A", "value": None}).abort_transaction(60)
        try:
            segments = [
                one.read_bytes() for one in (fragile_broker.log_file.parent / "data" / f"{name}-0").glob("*.log")
            ]
        except FileNotFoundError:
            return False
        return {offset for segment in segments for offset in offsets_with_records(segment)} & {0, 1, 2} == {0}

    assert not is_first_marker_gone()
    assert keys(start_bridge(address=kafka.address), name) == ["A"]
    eventually(is_first_marker_gone, timeout=120)
    assert keys(start_bridge(address=kafka.address), name) == ["A"]


def offsets_with_records(segment):
    """A batch has its first offset at byte 0, its length at byte 8, and its number of records at byte 57."""
    at = 0
    while at + 61 <= len(segment):
        if int.from_bytes(segment[at + 57 : at + 61]):
            yield int.from_bytes(segment[at : at + 8])
        at += 12 + int.from_bytes(segment[at + 8 : at + 12])


def test_c3_a_log_emptied_at_offset_500_is_ready_and_empty(start_bridge, kafka, name):
    bridge = start_bridge()
    bridge.define(name, key="k", time="v")
    bridge.post(name, [{"k": "A", "v": value} for value in range(500)])
    bridge.stop()
    assert kafka.delete_records(name, 500) == 500
    bridge = start_bridge()
    assert keys(bridge, name) == []
    bridge.post(name, {"k": "B", "v": 1})
    assert keys(bridge, name) == ["B"]


def test_c4_records_deleted_during_a_restore_are_reported_and_the_rest_is_read(start_bridge, kafka, name, monkeypatch):
    bridge = start_bridge()
    bridge.define(name, key="k", time="v")
    for start in range(0, 50_000, 1000):
        bridge.client.publish(name, pa.table({"k": ["A"] * 1000, "v": range(start, start + 1000)}))
    bridge.stop()
    reading, deleted, decode = threading.Event(), threading.Event(), Decoder.events

    def decode_slowly(self, received):
        reading.set()
        deleted.wait(60)
        return decode(self, received)

    monkeypatch.setattr(Decoder, "events", decode_slowly)
    bridge = start_bridge({"kafka": {"queued.min.messages": 1, "max.partition.fetch.bytes": 1000}}, wait=False)
    assert reading.wait(60)
    kafka.delete_records(name, 40_000)
    deleted.set()
    values = bridge.client.history(name, "A").to_arrow()["v"].to_pylist()
    read_before = len(values) - 10_000
    assert values == [*range(read_before), *range(40_000, 50_000)]
    assert bridge.cache_status(name)["gaps"] == [
        f"offsets {read_before} to 39999 of partition 0 were deleted before being read"
    ]
    assert bridge.client.history(name, "A").snipped


def test_c6_a_start_whose_offset_request_times_out_says_503_and_not_404(
    start_bridge, fragile_broker, name, monkeypatch
):
    bridge = start_bridge(address=fragile_broker.address)
    bridge.define(name)
    bridge.post(name, {"k": "A", "v": 1})
    bridge.stop()
    asking, answer, offsets = threading.Event(), threading.Event(), Cluster.offsets

    def offsets_once_frozen(self, topic, *arguments):
        if topic == name:
            asking.set()
            answer.wait(60)
        return offsets(self, topic, *arguments)

    monkeypatch.setattr(Cluster, "offsets", offsets_once_frozen)
    bridge = start_bridge({"timeouts": {"kafka": "1s", "query": "200ms"}}, address=fragile_broker.address, wait=False)
    assert asking.wait(60)
    with frozen(fragile_broker):
        answer.set()
        eventually(lambda: f"could not find the offsets of '{name}'" in bridge.http.get("/readyz").text)
        paths = [f"/v1/streams/{name}/rows?key=A", "/v1/streams/unheard-of/rows", "/readyz", "/healthz"]
        assert [bridge.http.get(path).status_code for path in paths] == [503, 503, 503, 200]
    eventually(bridge.is_ready)
    assert bridge.client.examine(name).to_dicts() == [{"k": "A", "v": 1}]


def test_a_write_that_times_out_is_never_acknowledged_and_the_cache_says_it_is_stale(
    start_bridge, fragile_broker, name
):
    config = {"kafka": {"message.timeout.ms": 2000}, "timeouts": {"kafka": "2s", "stale": "3s", "query": "200ms"}}
    bridge = start_bridge(config, address=fragile_broker.address)
    bridge.define(name)
    bridge.client.publish(name, {"k": "A", "v": 1})
    with frozen(fragile_broker):
        with pytest.raises(Unavailable, match="could not take the write"):
            bridge.client.publish(name, {"k": "B", "v": 2})
        eventually(lambda: bridge.http.get(f"/v1/streams/{name}/rows").status_code == 503)
    eventually(lambda: bridge.post(name, {"k": "A", "v": 3}).is_success)
    assert bridge.client.examine(name, ["A"]).to_dicts() == [{"k": "A", "v": 3}]


def test_a_topic_that_was_replaced_is_read_anew_and_old_cursors_are_refused(start_bridge, kafka, name):
    bridge = start_bridge()
    bridge.define(name)
    bridge.client.publish(name, [{"k": key, "v": 1} for key in "ABC"])
    cursor = bridge.get(name, "rows", limit=1)["next"]
    kafka.admin.delete_topics([name])[name].result(30)
    eventually(lambda: bridge.http.get(f"/v1/streams/{name}/rows").json().get("rows") == [])
    assert "replaced" in bridge.http.get(f"/v1/streams/{name}/rows", params={"cursor": cursor}).json()["detail"]
    eventually(lambda: bridge.post(name, {"k": "D", "v": 1}).is_success)
    assert bridge.client.examine(name).to_dicts() == [{"k": "D", "v": 1}]


def test_c10_memory_levels_off_under_a_million_updates_with_unique_strings(serve, kafka, name, tmp_path):
    (tmp_path / "bridge.yaml").write_text(f"namespace: {name}")
    bridge = serve("bridge.yaml", "--kafka", kafka.address)
    bridge.define(name, key="k", fields={"k": "string", "text": "string"})
    key_column = pa.array([f"key{number % 1000}" for number in range(10_000)])

    def publish(start):
        texts = pc.utf8_lpad(pa.array(range(start, start + 10_000)).cast(pa.string()), 400, "x")
        bridge.client.publish(name, pa.table({"k": key_column, "text": texts}))
        assert len(bridge.client.examine(name)) == 1000
        return psutil.Process(bridge.process.pid).memory_info().rss

    resident = [publish(start) for start in range(0, 1_000_000, 10_000)]
    assert bridge.client.examine(name, ["key999"]).to_dicts()[0]["text"].lstrip("x") == "999999"
    # Keeping the last 800,000 strings would take 320 MB.
    assert min(resident[-10:]) < max(resident[:20]) + (80 << 20)
