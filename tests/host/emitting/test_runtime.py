"""Emitters on a real broker: failures, replicas, and what operators can do."""

import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from confluent_kafka import Consumer, TopicPartition

from bridge.errors import ConfigError, Unavailable
from bridge.host.ingest.ingest import Ingest
from bridge.kafka import Cluster
from bridge.kafka.reader import Gap, Reader
from bridge.plugin import Batch, CollectorPlugin, Emitter, Held, Publisher, Reject, Retry, Stop
from tests.bridges import kbridge
from tests.plain_kafka import frozen
from tests.support import eventually

NUMBERS = {"key": "k", "contract": "stream", "fields": {"k": "string", "n": "long"}}


def numbered(*numbers):
    return [{"k": f"k{n % 50}", "n": n} for n in numbers]


class Rig:
    """One emitter, `out`, that keeps what `before` lets through."""

    def __init__(self, start_bridge, kafka, name):
        self._start, self._kafka, self.name = start_bridge, kafka, name
        self.taken, self.before, self.definition = [], lambda batch: None, {"name": name, **NUMBERS}
        group = f"{start_bridge.namespace}.emitter.out"
        self.onlooker = Consumer({"bootstrap.servers": kafka.address, "group.id": group, "enable.auto.commit": False})

    def start(self, plugin=None, config=None, **settings):
        rig = self

        class Sink(Emitter):
            def emit(self, batch):
                rig.before(batch)
                rig.taken += [row["n"] for row in batch.rows]

        emitters = {"out": {"plugin": "sink", "stream": self.name, **settings}}
        config = {"streams": [self.definition], "emitters": emitters, **(config or {})}
        return self._start(config, plugins={"sink": plugin or Sink})

    def committed(self):
        """As any Kafka tool sees it."""
        places = [TopicPartition(self.name, one) for one in range(self.definition.get("partitions", 1))]
        return {one.partition: one.offset for one in self.onlooker.committed(places, 30) if one.offset >= 0}

    def members(self):
        (answer,) = self._kafka.admin.describe_consumer_groups([f"{self._start.namespace}.emitter.out"]).values()
        return {one.member_id for one in answer.result(30).members}


@pytest.fixture
def rig(start_bridge, kafka, name):
    yield (rig := Rig(start_bridge, kafka, name))
    rig.onlooker.close()


def order(bridge, verb, **params):
    response = bridge.http.post(f"/v1/emitters/out/{verb}", params=params)
    assert response.status_code == 200, response.text
    return response.json()


def reaches(bridge, state):
    return eventually(lambda: (status := bridge.plugin_status("out"))["state"] == state and status)


def test_an_outage_is_waited_out_in_the_group_and_moves_no_offset(rig):
    def fail(batch):
        attempts.append((batch.ids, rig.members()))
        if len(attempts) < 3:
            raise ConnectionError("the sink is down") if len(attempts) == 1 else Retry("busy", after=0.01)
        seen.append((bridge.plugin_status("out")["error"], rig.committed()))

    attempts, seen, rig.before = [], [], fail
    (bridge := rig.start()).post(rig.name, numbered(1))
    bridge.wait_until_delivered("out")
    assert attempts == [attempts[0]] * 3
    assert (seen, rig.taken, rig.committed()) == ([("busy", {0: 0})], [1], {0: 1})
    assert (bridge.plugin_status("out")["error"], bridge.letters(rig.name)) == (None, [])


def test_l2_b8_a_filtered_row_hides_no_undelivered_one_from_a_kill_and_sigterm_has_a_deadline(
    serve, kafka, name, tmp_path
):
    (tmp_path / "my_sink.py").write_text(
        "import threading\n"
        "from pathlib import Path\n"
        "from bridge.plugin import Emitter\n"
        "class Sink(Emitter):\n"
        "    def emit(self, batch):\n"
        "        if Path('down').exists():\n"
        "            raise ConnectionError('down')\n"
        "        with open('taken', 'ab') as file:\n"
        "            file.write(batch.json_lines())\n"
        "    def close(self):\n"
        "        if not self.wait(0):\n"
        "            threading.Event().wait()\n"
    )
    emitters = {"out": {"plugin": "./my_sink.py", "stream": name, "keys": "!k3"}}
    config = {"namespace": name, "streams": [{"name": name, **NUMBERS}], "emitters": emitters}
    (tmp_path / "bridge.json").write_text(json.dumps(config | {"timeouts": {"shutdown": "1s"}}))
    bridge = serve("bridge.json", "--kafka", kafka.address)
    bridge.post(name, numbered(1))
    eventually(lambda: bridge.plugin_status("out")["position"] == {"0": 1})
    (tmp_path / "down").touch()
    bridge.post(name, numbered(2, 3))
    eventually(lambda: bridge.plugin_status("out")["restarts"] >= 2)
    bridge.kill()
    (tmp_path / "down").unlink()
    bridge = serve("bridge.json", "--kafka", kafka.address)
    eventually(lambda: bridge.plugin_status("out")["position"] == {"0": 3})
    assert [json.loads(line)["n"] for line in (tmp_path / "taken").read_text().splitlines()] == [1, 2]
    bridge.process.terminate()
    assert bridge.process.wait(60) == 0
    assert "the emitter out did not stop in time, and is abandoned" in bridge.log()


def test_l4_scaling_from_one_to_three_to_one_loses_and_repeats_nothing(rig):
    class Slow(Emitter):
        def emit(self, batch):
            assert pace.acquire(timeout=60) or not self.wait(0)
            batches.append((self, batch.partition, batch.offsets.tolist(), batch.rows))

    def let_pass_until(condition):
        def step():
            pace.release()
            commits.append(rig.committed())
            return condition()

        eventually(step)

    batches, commits, pace = [], [], threading.Semaphore(0)
    rig.definition["partitions"] = 6
    bridges = [rig.start(Slow, batch={"rows": 10})]
    bridges[0].post(rig.name, numbered(*range(5_000)))
    let_pass_until(lambda: batches)
    bridges += [rig.start(Slow, batch={"rows": 10}) for _ in range(2)]
    let_pass_until(lambda: all(one.plugin_status("out")["rows"] for one in bridges))
    pace.release(10_000)
    bridges[0].post(rig.name, numbered(*range(5_000, 10_000)))
    for bridge in bridges[:2]:
        bridge.stop()
        commits.append(rig.committed())
    bridges[2].wait_until_delivered("out")
    for partition in range(6):
        offsets = [offset for _, of, some, _ in batches if of == partition for offset in some]
        assert offsets == list(range(len(offsets)))
        assert all(before.get(partition, 0) <= after.get(partition, 0) for before, after in pairwise(commits))
    assert sorted(row["n"] for *_, rows in batches for row in rows) == list(range(10_000))


@pytest.mark.parametrize("on_gap", ["stop", "continue"])
def test_l6_a_gap_is_reported_and_met_by_the_policy(rig, kafka, on_gap):
    (bridge := rig.start(on_gap=on_gap)).post(rig.name, numbered(*range(50)))
    bridge.wait_until_delivered("out")
    order(bridge, "pause")
    bridge.post(rig.name, numbered(*range(50, 100)))
    bridge.stop()
    kafka.delete_records(rig.name, 75)
    order(bridge := rig.start(on_gap=on_gap), "resume")
    if on_gap == "stop":
        report = reaches(bridge, "stopped")["error"]
        assert (rig.committed(), bridge.http.get("/healthz").json()["failing"]) == ({0: 50}, 1)
        assert order(bridge, "rewind", to="earliest")["position"] == {"0": 75}
        reaches(bridge, "running")
    bridge.wait_until_delivered("out")
    if on_gap == "continue":
        (report,) = bridge.plugin_status("out")["warnings"]
    assert report.startswith("25 events are lost: offsets 50 to 74 of partition 0")
    assert rig.taken == [*range(50), *range(75, 100)]


def test_what_was_read_before_a_gap_is_delivered_before_the_stop(rig, monkeypatch):
    def read(self, *arguments):
        if self.topic.name == rig.name and self.positions == {0: 2} and threading.current_thread().name.endswith("out"):
            self.gaps.append(Gap(0, 2, 5))
        return usual(self, *arguments)

    usual = Reader.read
    monkeypatch.setattr(Reader, "read", read)
    (bridge := rig.start(batch={"wait": "1h"})).post(rig.name, numbered(1, 2))
    assert reaches(bridge, "stopped")["error"].startswith("3 events are lost")
    assert (rig.taken, rig.committed()) == ([1, 2], {0: 2})


def test_l7_a_bad_row_is_found_and_passed_only_once_its_dead_letter_is_kept(rig, monkeypatch):
    def refuse(batch):
        if any(row["n"] == 37 for row in batch.rows):
            raise Reject("it breaks a constraint")

    def no_letters(self, letters):
        raise Unavailable("the dead letters cannot be written")

    rig.before = refuse
    with monkeypatch.context() as patched:
        patched.setattr(Ingest, "set_aside", no_letters)
        (bridge := rig.start()).post(rig.name, numbered(*range(100)))
        eventually(lambda: bridge.plugin_status("out")["restarts"] >= 2 and rig.committed() == {0: 37})
        assert bridge.plugin_status("out")["error"] == "the dead letters cannot be written"
        assert bridge.http.get("/healthz").json()["failing"] == 1
    bridge.wait_until_delivered("out")
    assert rig.taken == [n for n in range(100) if n != 37]
    (letter,) = bridge.letters(rig.name)
    origin = f"emitter out, topic {rig.name}, partition 0, offset 37"
    assert (letter["origin"], letter["reason"], letter["emitter"]) == (origin, "it breaks a constraint", "out")


def test_b9_a_sink_that_blocks_past_the_poll_interval_stays_in_the_group(rig):
    def block(batch):
        before, rig.before = rig.members(), lambda batch: None
        threading.Event().wait(7)  # the blocking sink itself
        stayed.append(rig.members() == before)

    stayed, rig.before = [], block
    bridge = rig.start(config={"kafka": {"max.poll.interval.ms": 6000, "session.timeout.ms": 6000}})
    bridge.post(rig.name, numbered(1, 2))
    bridge.wait_until_delivered("out")
    assert (stayed, rig.taken) == ([True], [1, 2])


def test_held_rows_come_again_after_a_failure_and_are_flushed_at_shutdown(rig):
    class Buffering(Emitter):
        def open(self):
            self.buffer = []

        def emit(self, batch):
            seen.extend(row["n"] for row in batch.rows)
            if seen == [1, 2]:
                raise OSError("the disk is full")
            self.buffer += [row["n"] for row in batch.rows]
            return Held(3600)

        def flush(self):
            rig.taken += self.buffer

    seen, bridge = [], rig.start(Buffering)
    for n, expected in ((1, [1]), (2, [1, 2, 1, 2])):
        bridge.post(rig.name, numbered(n))
        eventually(lambda expected=expected: seen == expected)
    assert (rig.taken, bridge.http.get("/v1/emitters/out").json()["lag"]) == ([], 2)
    bridge.stop()
    assert (rig.taken, rig.committed()) == ([1, 2], {0: 2})


def test_pause_rewind_and_resume_hold_on_every_replica_and_across_restarts(rig, kafka):
    (first := rig.start()).post(rig.name, numbered(0))
    first.wait_until_delivered("out")
    first.post(rig.name, numbered(1))
    first.wait_until_delivered("out")
    second = rig.start()
    assert kbridge("emitters", "pause", "out", "--url", second.url).stderr == "Paused out, 0 offsets behind\n"
    reaches(first, "paused")
    first.post(rig.name, numbered(2))
    first.stop()
    second.stop()
    bridge = rig.start()
    assert reaches(bridge, "paused")["paused"]
    eventually(rig.members)  # or Kafka would forget its offsets in the end
    arrived = datetime.fromtimestamp(kafka.read(rig.name)[1].timestamp()[1] / 1000, UTC)
    assert (order(bridge, "rewind", to=arrived.isoformat())["lag"], rig.taken) == (2, [0, 1])
    listing = kbridge("emitters", "--url", bridge.url).stdout.splitlines()
    assert listing[-1].split()[:5] == ["out", "sink", rig.name, "paused", "2"]
    order(bridge, "resume")
    bridge.wait_until_delivered("out")
    bridge.stop()
    (bridge := rig.start()).post(rig.name, numbered(3))
    bridge.wait_until_delivered("out")
    assert rig.taken == [0, 1, 1, 2, 3]
    assert "did you mean 'out'" in bridge.http.post("/v1/emitters/ou/pause").json()["detail"]
    assert bridge.http.post("/v1/emitters/out/rewind?to=yesterday").status_code == 422


def test_a_stopped_emitter_says_why_and_can_be_resumed(rig):
    def quit_once(batch):
        rig.before = lambda batch: None
        raise Stop("the licence has expired")

    rig.before = quit_once
    (bridge := rig.start()).post(rig.name, numbered(1))
    assert (reaches(bridge, "stopped")["error"], bridge.is_ready()) == ("the licence has expired", True)
    order(bridge, "resume")
    eventually(lambda: rig.taken == [1])


def test_a_start_at_the_end_is_kept_across_a_restart(rig, start_bridge):
    (plain := start_bridge({"streams": [rig.definition]})).post(rig.name, numbered(1))
    reaches(bridge := rig.start(start="latest"), "running")
    bridge.stop()
    plain.post(rig.name, numbered(2))
    rig.start(start="latest").wait_until_delivered("out")
    assert rig.taken == [2]


def test_new_versions_are_followed_and_an_earlier_topic_is_finished_first(rig):
    rig.before = lambda batch: versions.append(batch.stream.version)
    versions, bridge = [], rig.start(start="latest", columns="n")
    reaches(bridge, "running")
    bridge.define(rig.name, version="1.1.0", **NUMBERS | {"fields": {"k": "string", "n": "long", "more": "long?"}})
    bridge.post(rig.name, numbered(1))
    bridge.wait_until_delivered("out")
    order(bridge, "pause")
    bridge.post(rig.name, numbered(2))
    bridge.define(rig.name, version="2.0.0", key="k", fields={"k": "long", "n": "long"})
    bridge.post(rig.name, {"k": 1, "n": 3})
    bridge.stop()
    order(rig.start(start="latest", columns="n"), "resume")
    eventually(lambda: rig.taken == [1, 2, 3])
    assert versions == ["1.1.0", "1.1.0", "2.0.0"]


def test_an_emitter_further_behind_than_deletes_are_kept_says_so(rig, kafka):
    kafka.create(rig.name, cleanup_policy="compact", delete_retention_ms="1")
    rig.definition["contract"] = "ticker"
    (bridge := rig.start()).post(rig.name, numbered(1))
    bridge.wait_until_delivered("out")
    order(bridge, "pause")
    bridge.post(rig.name, {"k": "k1", "_delete": True})
    assert "may miss some" in eventually(lambda: bridge.plugin_status("out")["warnings"])[0]


def test_p2_every_sink_is_closed_though_one_raises(start_bridge, name, caplog):
    class Sink(Emitter):
        def close(self):
            closed.append(self.name)
            if self.name == "b":
                raise OSError("cannot close")

    closed, names = [], ["a", "b", "c"]
    emitters = {one: {"plugin": "sink", "stream": name} for one in names}
    config = {"streams": [{"name": name, **NUMBERS}], "emitters": emitters}
    bridge = start_bridge(config, plugins={"sink": Sink})
    eventually(lambda: all(bridge.plugin_status(one)["state"] == "running" for one in names))
    bridge.stop()
    assert sorted(closed) == names
    assert "b failed to close" in caplog.messages


def test_async_plugins_of_every_kind_run_and_are_cancelled_at_shutdown(start_bridge, name):
    class Source(Publisher):
        async def read(self, after):
            try:
                yield Batch(numbered(1, 2), position=2)
                await asyncio.Event().wait()
            finally:
                ended.append("read")

    class First(CollectorPlugin):
        async def collect(self, events, into):
            await asyncio.sleep(0)
            into.process(self.rows(events)[:1])

    class Sink(Emitter):
        async def open(self):
            self.queue = asyncio.Queue()
            self.task = asyncio.create_task(self.drain())

        async def drain(self):
            while True:
                taken.extend((await self.queue.get()).rows)
                self.queue.task_done()

        async def emit(self, batch):
            self.queue.put_nowait(batch)
            await self.queue.join()

        async def close(self):
            ended.append("close")

    taken, ended = [], []
    kinds = {"publishers": "source", "collectors": "held", "emitters": "sink"}
    config = {kind: {plugin: {"plugin": plugin, "stream": name}} for kind, plugin in kinds.items()}
    plugins = {"source": Source, "held": First, "sink": Sink}
    bridge = start_bridge({"streams": [{"name": name, **NUMBERS}], **config}, plugins=plugins)
    eventually(lambda: taken == numbered(1, 2))
    assert bridge.rows("held")[0] == numbered(1)[0]
    bridge.stop()
    assert sorted(ended) == ["close", "read"]


def test_an_offset_in_a_deleted_topic_does_not_count_in_its_successor(rig, kafka):
    def replace_topic(batch):
        ids.extend(batch.ids)
        if len(ids) == len(batch):
            kafka.admin.delete_topics([rig.name])[rig.name].result(30)
            eventually(lambda: bridge.bridge.emitters["out"]._plan.topic.id != first)
            kafka.write(rig.name, *again)

    ids, bridge = [], rig.start(start="latest")
    reaches(bridge, "running")
    first = bridge.bridge.cluster.describe(rig.name).id
    order(bridge, "pause")
    bridge.post(rig.name, numbered(1, 2))
    again = [{"key": one.key(), "value": one.value()} for one in kafka.read(rig.name)] * 2
    rig.before = replace_topic
    order(bridge, "resume")
    eventually(lambda: len(rig.taken) > 2)
    bridge.wait_until_delivered("out")
    assert (rig.taken, len(set(ids))) == ([1, 2, 1, 2, 1, 2], 6)


def test_a_rewind_leaves_the_position_in_other_topics_alone(rig):
    bridge = rig.start()
    for n, key in enumerate(["string", "long", "boolean"], 1):
        if n > 1:
            bridge.define(rig.name, version=f"{n}.0.0", key="k", fields={"k": key, "n": "long"})
        reaches(bridge, "running")
        bridge.post(rig.name, {"k": ["a", 1, True][n - 1], "n": n})
        eventually(lambda n=n: n in rig.taken)
        bridge.wait_until_delivered("out")
        if n > 1:
            order(bridge, "rewind", to="latest")
    bridge.post(rig.name, {"k": True, "n": 4})
    eventually(lambda: 4 in rig.taken)
    assert rig.taken == [1, 2, 3, 4]


def test_an_order_ends_a_long_wait_and_an_idle_emitter_recovers(rig):
    class Panic(BaseException):
        pass

    class Sink(Emitter):
        def open(self):
            if failures:
                raise failures.pop()

    failures = [Retry("busy", after=timedelta(hours=1)), Panic("as a Rust library does")]
    bridge = rig.start(Sink)
    eventually(lambda: bridge.plugin_status("out")["error"] == "busy")
    order(bridge, "resume")
    assert reaches(bridge, "running")["error"] is None


def test_a_rewind_to_the_future_is_refused_and_skips_nothing(rig):
    bridge = rig.start(start="2999-01-01T00:00:00Z")
    assert "`start` is in the future" in bridge.plugin_status("out")["warnings"][0]
    reaches(bridge, "running")
    order(bridge, "pause")
    bridge.post(rig.name, numbered(1, 2))
    refusal = bridge.http.post("/v1/emitters/out/rewind", params={"to": "2999-01-01T00:00:00Z"})
    assert refusal.status_code == 422 and "in the future" in refusal.text
    order(bridge, "resume")
    bridge.wait_until_delivered("out")
    assert rig.taken == [1, 2]


def test_an_idle_emitter_says_when_kafka_is_frozen(start_bridge, fragile_broker, name):
    class Sink(Emitter):
        def emit(self, batch):
            pass

    config = {"streams": [{"name": name, **NUMBERS}], "emitters": {"out": {"plugin": "sink", "stream": name}}}
    # A session that outlasts the freeze, so that the group notices nothing.
    config |= {"timeouts": {"kafka": "2s"}, "kafka": {"session.timeout.ms": 120_000}}
    bridge = start_bridge(config, plugins={"sink": Sink}, address=fragile_broker.address)
    reaches(bridge, "running")
    with frozen(fragile_broker):
        status = reaches(bridge, "retrying")
    assert (status["lag"], "Kafka at" in status["error"]) == (None, True)
    eventually(
        lambda: [bridge.plugin_status("out")[name] for name in ("state", "error", "lag")] == ["running", None, 0]
    )


def test_a_consumer_that_cannot_be_made_for_a_moment_stops_no_emitter(rig, monkeypatch):
    def consumer(self, *arguments):
        if failures and threading.current_thread().name == "the emitter out" and arguments[0] == "reader":
            raise failures.pop()
        return usual(self, *arguments)

    failures, usual = [ConfigError("kafka: Failed to create consumer: Too many open files")], Cluster.consumer
    monkeypatch.setattr(Cluster, "consumer", consumer)
    (bridge := rig.start()).post(rig.name, numbered(1))
    bridge.wait_until_delivered("out")
    assert (rig.taken, failures) == ([1], [])
