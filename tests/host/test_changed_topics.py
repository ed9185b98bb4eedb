"""What others do to a stream's topic never leads to a wrong answer without a word."""

import json
import shutil
import time
from collections import Counter

import pyarrow as pa
import pytest
from confluent_kafka.admin import NewPartitions

from bridge.broker import EmbeddedKafka
from bridge.kafka import Cluster, LogTruncated, Reader
from bridge.plugin import Batch, Emitter, Publisher
from tests.bridges import RunningBridge, kbridge
from tests.host.caching.test_checkpoints import change_about
from tests.plugins.postgres.server import Postgres
from tests.support import eventually

FORM = {"key": "k", "fields": {"k": "string", "v": "long"}}


def rows(*values):
    return [{"k": f"k{v:02}", "v": v} for v in values]


def read_to_end(reader, cluster):
    return list(reader.read_until(cluster.offsets(reader.topic.name, 1, "end"), 60))


def test_a_restored_kafka_is_noticed_though_its_log_has_grown_past_the_old_end(tmp_path):
    by_id = {}

    class ById(Emitter):
        def emit(self, batch):
            for id_, row in zip(batch.ids, batch.rows, strict=True):
                by_id.setdefault(id_, row["v"])

    def run(*values, emitters, **options):
        config = {"streams": [{"name": "s", **FORM}], "emitters": emitters}
        with RunningBridge(broker.address, config, plugins={"by-id": ById}, **options) as bridge:
            bridge.client.publish("s", rows(*values))
            for name in emitters:
                bridge.wait_until_delivered(name)
            warned = {name for name in emitters if "has gone back" in str(bridge.plugin_status(name)["warnings"])}
            loss = bridge.cache_status("s")["loss"]
            if loss:
                assert bridge.http.post("/v1/streams/s/acknowledge-loss").json() == {"losses": [loss]}
            return [row["v"] for row in bridge.rows("s")], loss, warned

    def values_in(paths):
        return sorted(json.loads(line)["v"] for path in paths for line in path.read_text().splitlines())

    data, backup, kept, lost, new = tmp_path / "data", tmp_path / "backup", [1, 2], range(10, 15), range(20, 27)
    with Postgres(fsync="off") as postgres, EmbeddedKafka(data) as broker:
        sinks = {
            "table": {"plugin": "postgres", "url": postgres.url},
            "appended": {"plugin": "file", "path": str(tmp_path / "all.jsonl")},
            "rolled": {"plugin": "file", "path": str(tmp_path / "rolled"), "format": "jsonl", "roll_after": "100ms"},
            "ids": {"plugin": "by-id"},
        }
        sinks = {name: {**settings, "stream": "s"} for name, settings in sinks.items()}
        assert run(*kept, emitters=sinks) == (kept, None, set())
        broker.stop()
        shutil.copytree(data, backup)
        broker.start()
        assert run(*lost, emitters=sinks, data_dir=tmp_path / "replica") == ([*kept, *lost], None, set())
        cluster = Cluster({"bootstrap.servers": broker.address})
        with Reader(cluster, cluster.describe("s")) as busy:
            assert sum(map(len, read_to_end(busy, cluster))) == 7
            broker.stop()
            shutil.rmtree(data)
            backup.rename(data)
            broker.start()
            # Five new rows fill the very offsets of the lost ones, so that a rolled file would get the same name.
            held, loss, warned = run(*new[:5], emitters=sinks)
            assert (held, warned) == ([*kept, *new[:5]], {"table", "appended", "rolled"})
            assert "partition 0 of the topic s has gone back" in loss
            assert run(*new[5:], emitters=sinks) == ([*kept, *new], None, set())
            with pytest.raises(LogTruncated):
                eventually(lambda: busy.read(0.1) and False, timeout=30)
        assert run(emitters={}, data_dir=tmp_path / "replica")[0] == [*kept, *new]
        everything = [*kept, *lost, *new]
        assert [v for (v,) in postgres.run("SELECT v FROM s ORDER BY v")] == everything
    assert values_in([tmp_path / "all.jsonl"]) == values_in((tmp_path / "rolled").glob("*.jsonl")) == everything
    assert sorted(by_id.values()) == everything


@pytest.mark.parametrize("age", [0, 600])
def test_a_checkpoint_of_messages_that_kafka_has_replaced_is_not_served(start_bridge, name, tmp_path, age):
    bridge = start_bridge(data_dir=tmp_path)
    bridge.define(name)
    bridge.client.publish(name, rows(1, 2))
    cache = bridge.bridge.cache(name)
    with cache.lock:  # as if it had read another message at the last offset
        cache.collector.distributor("test").publish(rows(99))
        cache.fingerprints = {0: cache.fingerprints[0]._replace(timestamp=1)}
    bridge.stop()
    change_about(next(tmp_path.rglob(f"{name}.checkpoint")), written_at=time.time() - age)
    restarted = start_bridge(data_dir=tmp_path)
    assert restarted.rows(name) == rows(1, 2)
    assert "has gone back" in restarted.cache_status(name)["loss"]


def add_partitions(kafka, topic, count):
    kafka.admin.create_partitions([NewPartitions(topic, count)])[topic].result(30)
    eventually(lambda: len(kafka.admin.list_topics(topic, timeout=30).topics[topic].partitions) == count)


@pytest.mark.parametrize(("before", "after"), [(1, 4), (2, 3)])
def test_a_keys_latest_event_wins_after_its_topic_gains_partitions(start_bridge, kafka, name, before, after):
    table, seen, steps_back = {}, Counter(), []

    class Table(Emitter):
        def emit(self, batch):
            for row in batch.rows:
                value = row.get("v", 10**9)
                steps_back.extend([row] if value < seen[row["k"]] else [])
                seen[row["k"]] = value
                table[row["k"]] = row.get("v")

    keys, count = [f"key{number:03}" for number in range(1000)], 150_000
    stream = {"name": name, "key": "k", "partitions": before, "fields": {"k": "string", "v": "long", "pad": "string?"}}
    kafka.create(name, before, cleanup_policy="compact", min_compaction_lag_ms="86400000")
    first = start_bridge({"streams": [stream]})
    pads = [f"{number * 0x9E3779B97F4A7C15 % 2**64:x}" for number in range(count)]  # so that they take many fetches
    first.client.publish(name, pa.table({"k": keys * (count // 1000), "v": range(count), "pad": pads}))
    first.stop()
    add_partitions(kafka, name, after)
    second = start_bridge()
    second.client.publish(name, [{"k": key, "v": count} for key in keys])
    second.client.publish(name, [{"k": key, "_delete": True} for key in keys[:100]])
    latest = [{"k": key, "v": count, "pad": None} for key in keys[100:]]
    assert second.client.examine(name).to_dicts() == latest
    assert int(kafka.settings(name)["delete.retention.ms"]) > 50 * 365 * 86_400_000
    second.stop()

    config = {"emitters": {"out": {"plugin": "table", "stream": name}}}
    paused = start_bridge(
        {"emitters": {"out": {**config["emitters"]["out"], "start": "latest"}}}, plugins={"table": Table}
    )
    assert paused.http.post("/v1/emitters/out/pause").is_success
    assert paused.http.post("/v1/emitters/out/rewind", params={"to": "earliest"}).is_success
    replica = start_bridge(config, plugins={"table": Table})
    assert paused.rows(name) == replica.rows(name) == latest
    assert replica.http.post("/v1/emitters/out/resume").is_success
    eventually(lambda: {one.plugin_status("out")["state"] for one in (paused, replica)} == {"running", "standby"})
    replica.wait_until_delivered("out")
    assert (table, steps_back) == (dict.fromkeys(keys[:100]) | dict.fromkeys(keys[100:], count), [])


def test_partitions_that_were_added_while_an_emitter_was_away_are_delivered(start_bridge, kafka, name):
    taken = []

    class Sink(Emitter):
        def emit(self, batch):
            taken.extend(row["v"] for row in batch.rows)

    config = {
        "streams": [{"name": name, **FORM}],
        "emitters": {"out": {"plugin": "sink", "stream": name, "start": "latest"}},
    }
    bridge = start_bridge(config, plugins={"sink": Sink})
    eventually(lambda: bridge.plugin_status("out")["state"] == "running")
    bridge.stop()
    add_partitions(kafka, name, 3)
    striped = start_bridge({"cache": {name: {"striped": True}}})
    striped.client.publish(name, rows(*range(20)))
    refusal = striped.http.get(f"/v1/streams/{name}/rows")
    assert (refusal.status_code, striped.is_ready()) == (503, True) and "has gained partitions" in refusal.text
    start_bridge(config, plugins={"sink": Sink}).wait_until_delivered("out")
    assert sorted(taken) == list(range(20))


@pytest.mark.parametrize("is_running", [True, False])
def test_a_deleted_topic_is_reported_until_acknowledged_and_takes_its_positions_along(
    start_bridge, kafka, name, tmp_path, is_running
):
    class Once(Publisher):
        def read(self, after):
            yield Batch([] if after else rows(7), position="done")
            while self.wait(0.05):
                yield Batch([], position="done")

    def start():
        config = {"streams": [{"name": name, **FORM}], "publishers": {"in": {"plugin": "once", "stream": name}}}
        return start_bridge(config, plugins={"once": Once})

    def upload():
        answer = bridge.http.post(f"/v1/streams/{name}/files", content=b"k,v\nk01,1\n")
        return answer.is_success and (answer.json()["accepted"], answer.json()["duplicates"])

    bridge = start()
    assert (upload(), upload(), bridge.cache_status(name)["loss"]) == ((1, 0), (0, 1), None)
    eventually(lambda: bridge.rows(name) == rows(1, 7))
    if not is_running:
        bridge.stop()
    kafka.admin.delete_topics([name])[name].result(30)
    bridge = bridge if is_running else start()
    assert f"the topic {name} was deleted" in eventually(lambda: bridge.cache_status(name)["loss"])
    assert (eventually(upload), upload()) == ((1, 0), (0, 1))
    eventually(lambda: bridge.rows(name) == rows(1, 7))

    replica = start_bridge()
    assert f'kbridge_cache_data_lost{{stream="{name}",topic="{name}"}} 1.0' in replica.http.get("/metrics").text
    if is_running:
        assert f"acknowledge {name}` ends this report" in " ".join(
            kbridge("status", "--url", replica.url).stderr.split()
        )
        assert "Acknowledged: the topic" in kbridge("acknowledge", name, "--url", replica.url).stderr
        eventually(lambda: bridge.cache_status(name)["loss"] is None)
        assert replica.http.post(f"/v1/streams/{name}/acknowledge-loss").json() == {"losses": []}
