"""Subscribers on the network, through the real server and broker."""

import asyncio
import datetime as dt
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from websockets.sync.client import connect

from bridge.cache import Flag, HistoryModel
from bridge.client import AsyncClient
from bridge.errors import BadRequest, NotHeld, UnknownStream
from bridge.host.stream_reader import Decoder
from bridge.server.live import subscription
from tests.support import eventually

HISTORY = {"key": "k", "time": "t", "same_time": "replace", "fields": {"k": "string", "t": "long", "v": "long"}}
PLAIN = {"key": "k", "contract": "stream", "fields": {"k": "string", "v": "long"}}


def until(updates, is_last):
    """The updates up to and including the first for which `is_last` holds, or that is of that kind."""
    taken = []
    while not taken or not (taken[-1].kind == is_last if isinstance(is_last, str) else is_last(taken[-1])):
        taken.append(updates.next(60))
        assert taken[-1] is not None, taken
    return taken


def until_value(updates, value):
    return until(updates, lambda update: any(event.row and event.row["v"] == value for event in update.events))


def values(updates):
    return [(event.key, event.row and event.row["v"]) for update in updates for event in update.events]


def socket_to(bridge, name, query="", **options):
    return connect(
        f"ws://127.0.0.1:{bridge.port}/v1/streams/{name}/subscribe?{query}", proxy=None, max_size=None, **options
    )


def next_message(socket_):
    while (message := json.loads(socket_.recv(60)))["type"] == "heartbeat":
        pass
    return message


@pytest.mark.parametrize("options", [{}, {"contract": "stream", "snapshot": True}], ids=["ticker", "stream"])
def test_q2_one_snapshot_row_an_end_marker_and_then_updates_with_no_gap_or_repeat(bridge, name, options):
    bridge.define(name)
    bridge.post(name, [{"k": "A", "v": 1}, {"k": "A", "v": 2}])
    under_way = threading.Event()

    def write():
        for start in range(3, 1001, 6):
            bridge.post(name, [{"k": "A", "v": value} for value in range(start, min(start + 6, 1001))])
            under_way.set()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        under_way.wait(60)
        with bridge.client.subscribe(name, ["A"], **options) as updates:
            ((_, first),) = values(until(updates, "live"))
            later = [value for _, value in values(until_value(updates, 1000))] if first < 1000 else []
        writing.result()
    assert first > 2
    assert later == (list(range(first + 1, 1001)) if options else sorted(set(later) - set(range(first + 1))))


@pytest.mark.parametrize("query", ["", "contract=stream&overflow=drop_oldest", "contract=stream"])
def test_q4_a_client_that_stops_reading_is_bounded_and_harms_nobody(bridge, name, query):
    bridge.define(name, key="k", fields={"k": "string", "v": "long", "padding": "string"})
    tight = socket.socket()
    tight.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    tight.connect(("127.0.0.1", bridge.port))
    keys, count = [f"k{number}" for number in range(500)], 30_000
    with (
        socket_to(
            bridge, name, f"name=stuck&buffer=1000&{query}", sock=tight, max_queue=1, ping_interval=None
        ) as stuck,
        bridge.client.subscribe(name, ["k0"], contract="stream") as sound,
    ):
        assert [next_message(stuck)["type"] for _ in range(2)] == ["subscribed", "live"]
        queued = []
        for start in range(0, count, 500):
            bridge.client.publish(
                name, pa.table({"k": keys, "v": range(start, start + 500), "padding": ["x" * 1000] * 500})
            )
            assert values(until_value(sound, start)) == [("k0", start)]
            queued += [one["queued"] for one in bridge.cache_status(name)["agents"] if one["name"] == "stuck"]
        assert max(queued) == (1000 if query else 500)

        received, dropped = [], 0
        while count - 1 not in received[-500:]:
            message = next_message(stuck)
            received += [event["row"]["v"] for event in message.get("events", ())]
            dropped = message.get("count", dropped)
    if not query:
        assert len(received) < count
        assert set(range(count - 500, count)) <= set(received)
    elif "drop" in query:
        assert 0 < dropped == count - len(received)
    else:
        assert received == list(range(count))


def test_b1_when_the_caches_thread_fails_readiness_fails_and_subscribers_are_told(start_bridge, name, monkeypatch):
    bridge = start_bridge({"timeouts": {"query": "3s"}})
    bridge.define(name)
    bridge.post(name, [{"k": "A", "v": 1}, {"k": "B", "v": 1}])
    with bridge.client.subscribe(name) as updates:
        until(updates, "live")
        with monkeypatch.context() as patch:
            patch.setattr(Decoder, "events", lambda self, received: 1 / 0)
            bridge.post(name, [{"k": "A", "v": 2}, {"k": "B", "_delete": True}])
            assert values(until(updates, "stale")) == []
            eventually(lambda: "ZeroDivisionError" in bridge.http.get("/readyz").text)
            assert [bridge.http.get(path).status_code for path in ("/readyz", f"/v1/streams/{name}/rows")] == [503, 503]
        assert values(until(updates, "live")) == [("A", 2), ("B", None)]
    assert bridge.is_ready()


def test_flags_survive_kafka_and_a_listing_reaches_subscribers_as_one_transaction(start_bridge, kafka, name):
    bridge, model = start_bridge({"cache": {name: {"event_time": True}}}), HistoryModel()
    bridge.define(name, **HISTORY)
    bridge.post(name, [{"k": "A", "t": time, "v": time} for time in (1, 2, 3, 4)])

    def commits(updates):
        events = [event for update in updates for event in update.events]
        return [[(row["t"], row["v"]) for row in model.rows("A")] for event in events if model.apply(event) is not None]

    with bridge.client.subscribe(name, ["A"], from_time=2) as updates:
        snapshot = until(updates, "live")
        assert [event.flags for event in snapshot[0].events] == [Flag.SNAPSHOT_BEGIN, 0, Flag.SNAPSHOT_END]
        assert [(event.sequence, event.arrival) for event in snapshot[0].events] == [
            (one.offset(), one.timestamp()[1]) for one in kafka.read(name)[:0:-1]
        ]
        assert commits(snapshot) == [[(4, 4), (3, 3), (2, 2)]]
        bridge.post(name, {"k": "A", "t": 4, "v": 40, "_flags": ["SNAPSHOT_BEGIN"]})
        assert commits(until_value(updates, 40)) == []
        bridge.post(name, {"k": "A", "t": 2, "v": 20, "_flags": ["SNAPSHOT_END"]})
        assert commits(until_value(updates, 20)) == [[(4, 40), (2, 20)]]
    assert kafka.read(name)[-1].headers() == [("kbridge.flags", b"SNAPSHOT_END")]
    assert start_bridge().client.history(name, "A").to_arrow()["v"].to_pylist() == [1, 20, 40]


def test_a_subscription_is_changed_on_the_open_connection(bridge, name):
    bridge.define(name, key=["day", "n"], fields={"day": "date", "n": "long", "v": "long"})
    one, other = (dt.date(2024, 1, 1), 1), (dt.date(2024, 1, 1), 2**60)

    def publish(value):
        bridge.client.publish(name, [{"day": day, "n": n, "v": value} for day, n in (one, other)])
        bridge.client.examine(name)

    publish(1)
    with bridge.client.subscribe(name, [one]) as updates:
        assert values(until(updates, "live")) == [(one, 1)]
        updates.set([one, other])
        assert values(until(updates, "live")) == [(other, 1)]
        updates.add([one], from_time=5)
        with pytest.raises(BadRequest, match="no from-time"):
            until(updates, "events")
        updates.remove([one])
        eventually(lambda: bridge.cache_status(name)["subscribed"] == 1)
        publish(2)
        (*_, update) = taken = until_value(updates, 2)
    assert values(taken) == [(other, 2)]
    assert update.rows.to_arrow()["n"].to_pylist() == update.rows.to_pandas()["n"].tolist() == [2**60]
    eventually(lambda: bridge.cache_status(name)["agents"] == [])


def test_a_bad_request_or_command_is_an_error_for_that_client_only(bridge, name):
    with pytest.raises(UnknownStream):
        bridge.client.subscribe(name)
    bridge.define(name, **HISTORY)
    with pytest.raises(BadRequest, match="names its keys"):
        bridge.client.subscribe(name)
    assert bridge.http.get(f"/v1/streams/{name}/subscribe?key=A&form=1").status_code == 422
    with socket_to(bridge, name, "key=A&contract=ticker&int64=string") as raw:
        raw.send("nonsense")
        assert {next_message(raw)["type"] for _ in range(3)} >= {"subscribed", "error"}
        bridge.post(name, {"k": "A", "t": 1, "v": 9007199254740993})
        while (message := next_message(raw))["type"] != "events":
            pass
    assert message["events"][0]["row"] == {"k": "A", "t": "1", "v": "9007199254740993"}


def test_server_sent_events_resume_from_the_last_event_id_on_any_replica(start_bridge, name):
    one, other = start_bridge(), start_bridge()
    one.define(name, partitions=3, **PLAIN)

    def listen(bridge, last_id, rows, wanted):
        received, headers = [], {"Last-Event-ID": last_id} if last_id else {}
        with bridge.http.stream("GET", f"/v1/streams/{name}/subscribe?key=A&key=B&key=C", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            bridge.post(name, rows)
            for line in response.iter_lines():
                last_id = line.removeprefix("id: ") if line.startswith("id: ") else last_id
                if line.startswith("data: "):
                    received += [event["row"]["v"] for event in json.loads(line[6:]).get("events", ())]
                    if len(received) >= wanted:
                        break
        return sorted(received), last_id

    def rows(start):
        return [{"k": key, "v": start + at} for at, key in enumerate("ABCX")]

    one.post(name, rows(0))
    received, last_id = listen(one, None, rows(10), 3)
    assert received == [10, 11, 12]
    one.post(name, rows(20))
    assert listen(other, last_id, rows(30), 6)[0] == [20, 21, 22, 30, 31, 32]
    eventually(lambda: one.cache_status(name)["agents"] == [])


def test_the_client_rides_out_a_restart_under_every_contract(start_bridge, kafka, name):
    bridge, other, model = start_bridge(), start_bridge(), HistoryModel()
    bridge.define(name, **HISTORY)
    bridge.post(name, [{"k": key, "t": 1, "v": 1} for key in "AB"])
    with (
        bridge.client.subscribe(name, contract="ticker") as ticker,
        bridge.client.subscribe(name, contract="stream") as stream,
        bridge.client.subscribe(name, contract="stream") as late,
        bridge.client.subscribe(name, ["B"]) as history,
    ):
        before = [until(updates, "live") for updates in (ticker, stream, late, history)]
        bridge.stop()
        other.post(name, [{"k": "A", "t": 2, "v": 2}, {"k": "B", "_delete": True}, {"k": "A", "t": 3, "v": 3}])
        for updates in (ticker, stream, late, history):
            until(updates, "stale")
        start_bridge(port=bridge.port)
        assert values(until(ticker, "live")) == [("A", 3), ("B", None)]
        assert values(until(stream, "live")) == [("A", 2), ("B", None), ("A", 3)]
        for update in before[-1] + until(history, "live"):
            for event in update.events:
                model.apply(event)
        assert model.rows("B") == []
        kafka.delete_records(name, 4)
        resumed = until(late, "live")
    assert [update.detail for update in resumed if update.kind == "gap"] == [
        "offsets 2 to 3 of partition 0 were deleted before being read"
    ]
    assert values(resumed) == [("A", 3)]


def test_subscribers_follow_a_new_version(bridge, name):
    bridge.define(name, **PLAIN)
    with bridge.client.subscribe(name) as updates:
        until(updates, "live")
        bridge.post(name, {"k": "A", "v": 1})
        bridge.define(name, version="1.1.0", **{**PLAIN, "fields": {**PLAIN["fields"], "w": "long?"}})
        bridge.post(name, {"k": "A", "v": 2, "w": 5})
        taken = until_value(updates, 2)
    assert values(taken) == [("A", 1), ("A", 2)]
    assert taken[-1].events[-1].row == {"k": "A", "v": 2, "w": 5}


def test_the_async_client(bridge, name):
    async def main():
        async with AsyncClient(bridge.url) as client:
            await client.define({"name": name, **HISTORY})
            await client.publish(name, [{"k": "A", "t": 1, "v": 1}, {"k": "A", "t": 2, "v": 2}])
            assert (await client.history(name, "A", end=1)).to_dicts() == [{"k": "A", "t": 1, "v": 1}]
            assert (await client.examine(name)).to_pandas()["v"].tolist() == [2]
            async with client.subscribe(name, ["A"], contract="ticker") as updates:
                taken = []
                async for update in updates:
                    taken.append(update)
                    if len(taken) == 2:
                        await updates.add(["B"])
                        await client.publish(name, {"k": "B", "t": 1, "v": 7})
                    if ("B", 7) in values(taken):
                        break
        return values(taken)

    assert asyncio.run(asyncio.wait_for(main(), 120)) == [("A", 2), ("B", 7)]


def test_limits_from_the_configuration_cut_answers_and_say_so(start_bridge, name):
    bridge = start_bridge({"cache": {name: {"max_age": "1h", "max_points": 2, "store_everything": ["A*"]}}})
    bridge.define(name, key="k", time="t", fields={"k": "string", "t": "timestamp"})
    now = dt.datetime.now(dt.UTC)
    ages = [("A", 3), ("A", 2), ("A", 1), ("AA", 7200), ("AA", 1), ("AB", 1), ("B", 1)]
    bridge.client.publish(name, [{"k": key, "t": now - dt.timedelta(seconds=age)} for key, age in ages])
    eventually(lambda: len(bridge.client.history(name, "AA")) == 1)
    answers = [bridge.client.history(name, key) for key in ("A", "AA", "AB")]
    assert [(len(answer), answer.snipped) for answer in answers] == [(2, True), (1, True), (1, False)]
    with pytest.raises(NotHeld):
        bridge.client.examine(name, ["B"])


def test_a_bare_name_follows_a_new_major_version_when_subscribing_and_publishing(bridge, name):
    bridge.define(name)
    bridge.client.publish(name, {"k": "A", "v": 1})
    with bridge.client.subscribe(name) as updates:
        until(updates, "live")
        other = {"name": name, "version": "2.0.0", "key": "k", "fields": {"k": "string", "v": "int"}}
        assert bridge.http.post("/v1/streams", json=other).json()["topic"] == f"{name}.v2"
        bridge.client.publish(name, {"k": "B", "v": 2})
        taken = until(updates, "live")
        taken += [] if ("B", 2) in values(taken) else until_value(updates, 2)
    assert sorted(values(taken)) == [("A", None), ("B", 2)]


def test_a_key_too_long_for_demand_is_refused(bridge, name):
    bridge.define(name)
    with pytest.raises(BadRequest, match="10,000 characters"):
        bridge.client.subscribe(name, ["x" * 1_100_000])


def test_a_silent_subscriber_gets_heartbeats_that_move_its_resume_past_the_events_of_others(bridge, name, monkeypatch):
    monkeypatch.setattr(subscription, "HEARTBEAT_SECONDS", 0.1)
    bridge.define(name, **PLAIN)
    with socket_to(bridge, name, "key=A") as raw:
        _, live = next_message(raw), next_message(raw)
        bridge.post(name, {"k": "B", "v": 1})
        while (message := json.loads(raw.recv(60)))["resume"] == live["resume"]:
            pass
    assert message["type"] == "heartbeat"


def test_a_subscriber_whose_cache_is_locked_holds_up_no_request_and_misses_nothing(bridge, name):
    bridge.define(name)
    collector = bridge.bridge.cache(name).collector
    with socket_to(bridge, name, "key=A") as raw:
        assert [next_message(raw)["type"] for _ in range(2)] == ["subscribed", "live"]
        (agent,), lock = collector._hub.agents, collector._lock
        wake = agent._listener
        agent.set_listener(None)
        bridge.post(name, {"k": "A", "v": 1})
        assert agent.wait(60)
        with lock:
            wake(agent)
            eventually(lambda: lock.observers)
            assert bridge.http.get("/healthz").status_code == 200
        assert next_message(raw)["events"][0]["row"] == {"k": "A", "v": 1}


@pytest.mark.parametrize(("query", "n"), [("", 2**60), ("int64=string", str(2**60))])
def test_a_row_and_a_removal_spell_their_key_alike(bridge, name, query, n):
    bridge.define(name, key=["day", "n"], fields={"day": "date", "n": "long", "v": "long"})
    with socket_to(bridge, name, f"contract=stream&{query}") as raw:
        assert [next_message(raw)["type"] for _ in range(2)] == ["subscribed", "live"]
        key, events = {"day": "2024-01-31", "n": 2**60}, []
        bridge.post(name, [key | {"v": 1}, key | {"_delete": True}, key | {"v": 2}])
        while len(events) < 3:
            events += next_message(raw)["events"]
    assert [event["key"] for event in events] == [["2024-01-31", n]] * 3
    assert [event.get("flags") for event in events] == [None, ["REMOVE_EVENT"], None]
