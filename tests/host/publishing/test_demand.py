"""Demand from subscribers to publishers, through Kafka."""

import datetime as dt
import json
import queue

import pytest

from bridge.cache import ALL, HistoryModel
from bridge.errors import NotHeld
from bridge.host.publishing.demand import DemandTable
from bridge.plugin import Publisher, hookimpl
from tests.support import eventually

HISTORY = {"key": "k", "time": "t", "fields": {"k": "string", "t": "long"}}


def record(process, added=(), removed=(), renewal=False):
    entries = [{"key": key, "from_time": time} for key, time in dict(added).items()]
    return {"process": process, "lease_ms": 10_000, "renewal": renewal, "added": entries, "removed": list(removed)}


def test_demand_is_the_earliest_time_of_all_processes_and_lapses_unless_renewed():
    table = DemandTable()
    steps = [
        (record("p", {"A": 300}), 0, ({"A": 300}, [])),
        (record("q", {"A": 400}), 1, ({"A": 300}, [])),
        (record("q", {"A": 400}, renewal=True), 8, ({}, [])),
        (record("r", {"B": None}, renewal=True), 9, ({"B": None}, [])),
        (record("r", removed=["A"]), 11, ({"A": 400}, [])),
        (record("r", removed=["B"]), 19, ({}, ["B", "A"])),
    ]
    for said, now, expected in steps:
        table.apply(said, now)
        table.expire(now)
        assert table.drain() == expected


def test_a_publisher_learns_of_another_processs_subscribers_and_of_its_death(
    start_bridge, serve, kafka, name, tmp_path
):
    class Listening(Publisher):
        def read(self, after):
            while self.wait(0):
                if any(demand := self.demand(1)):
                    told.put(tuple(demand))
            yield from ()

    class Module:
        @hookimpl
        def bridge_publishers(self):
            return {"listening": Listening}

    told, shared = queue.Queue(), {"streams": [{"name": name, **HISTORY}], "timeouts": {"demand_lease": "9s"}}
    (tmp_path / "other.json").write_text(json.dumps({"namespace": start_bridge.namespace, **shared}))
    other = serve("other.json", "--kafka", kafka.address)
    with other.client.subscribe(name, ["A"], from_time=300) as updates:
        start_bridge({**shared, "publishers": {"p": {"plugin": "listening", "stream": name}}}, plugins=[Module()])
        assert told.get(timeout=60) == ({"A": 300}, [])
        updates.add(["A"], from_time=100)
        assert told.get(timeout=60) == ({"A": 100}, [])
        with other.client.subscribe(name, contract="ticker"):
            assert told.get(timeout=60) == ({ALL: None}, [])
        assert told.get(timeout=60) == ({}, [ALL])
        other.kill()
        assert told.get(timeout=60) == ({}, ["A"])


def test_on_demand_a_new_key_is_filled_and_only_wanted_keys_are_produced_or_held(start_bridge, kafka, name):
    shared = {"cache": {name: {"store_everything": False}}}
    producer = start_bridge(
        {**shared, "publishers": {"feed": {"plugin": "simulate", "stream": name, "on_demand": True}}}
    )
    eventually(lambda: producer.plugin_status("feed")["state"] == "running")
    bridge, model = start_bridge(shared), HistoryModel()
    with pytest.raises(NotHeld, match="subscribe to it"):
        bridge.client.history(name, "YEW")
    start = dt.datetime.now(dt.UTC).replace(microsecond=0) - dt.timedelta(seconds=100)
    with bridge.client.subscribe(name, ["YEW"], from_time=start) as updates:
        while len(model.rows("YEW")) < 110:
            for event in updates.next(60).events:
                model.apply(event)
        assert (model.rows("YEW")[-1]["at"], model.is_snipped("YEW")) == (start, False)
        answer = bridge.client.history(name, "YEW", start)
        assert (answer.to_dicts()[:100], answer.snipped) == (model.rows("YEW")[::-1][:100], False)
        assert producer.cache_status(name)["rows"] == 0
    eventually(lambda: bridge.cache_status(name)["keys"] == 0)
    assert {message.key() for message in kafka.read(name)} == {b"YEW"}
