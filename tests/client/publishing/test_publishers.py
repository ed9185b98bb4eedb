import base64
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas
import pyarrow as pa
import pytest

from bridge.client import DataPublisher, MemoryStore, SQLiteStore, TablePublisher, Undelivered
from bridge.errors import (
    BadRequest,
    DifferentDefinition,
    MalformedDefinition,
    RowsRefused,
    Unauthenticated,
    Unavailable,
    UnknownStream,
)
from tests.client.publishing.outside import FIELDS, committed, free_port, numbered, sequenced, values
from tests.support import eventually

NEVER = 3600


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return MemoryStore() if request.param == "memory" else SQLiteStore(tmp_path / "events.db")


@pytest.fixture
def stream(bridge, name):
    bridge.define(name)
    return name


def form(name, **more):
    return {"name": name, "key": "k", "fields": FIELDS, **more}


# The table publisher


def test_upserts_and_deletes_with_and_without_numbers(bridge, stream, store):
    with TablePublisher(stream, bridge.url, name="feed", store=store) as publisher:
        assert (publisher.schema.names, publisher.last_sequence) == (["k", "v"], None)
        publisher.publish({"k": "a", "v": 1}, sequence=10)
        publisher.publish({"k": "b", "v": 2})
        publisher.publish([{"k": "c", "v": 3}, {"k": "a", "v": 4}], sequence=11)
        publisher.publish({"k": "b"}, sequence=20, delete=True)
        publisher.publish({"k": "c"}, delete=True)
        assert publisher.last_sequence == 20
    assert bridge.rows(stream) == [{"k": "a", "v": 4}]
    with pytest.raises(BadRequest, match="closed"):
        publisher.publish({"k": "a", "v": 5})


def test_it_sends_at_100_rows_or_after_a_while(bridge, kafka, stream, relay):
    relay.target = bridge.url
    with TablePublisher(stream, relay.url, linger=NEVER) as publisher:
        publisher.publish(numbered(0, 100))
        eventually(lambda: len(bridge.rows(stream)) == 7)
        assert (values(kafka, stream), len(relay.writes())) == (list(range(100)), 1)
    with TablePublisher(stream, bridge.url) as publisher:
        publisher.publish({"k": "alone", "v": 1})
        eventually(lambda: bridge.rows(stream, key="alone"))


def test_tables_and_frames_larger_than_the_store(bridge, kafka, stream, store):
    with TablePublisher(stream, bridge.url, name="bulk", store=store) as publisher:
        publisher.publish(pa.Table.from_pylist(numbered(0, 25_000)), sequence=1)
        publisher.publish(pandas.DataFrame(numbered(25_000, 25_010)))
        publisher.publish(pa.Table.from_pylist(sequenced(25_010, 25_020)))
        publisher.publish(pa.table({"k": ["k1"]}), delete=True)
        publisher.publish(pa.table({"k": []}))
        assert publisher.last_sequence == 25_019
    assert values(kafka, stream) == [*range(25_020), None]


def test_small_tables_share_a_request(bridge, kafka, stream, relay):
    relay.target = bridge.url
    with TablePublisher(stream, relay.url, linger=NEVER) as publisher:
        for start in range(0, 50, 5):
            publisher.publish(pa.Table.from_pylist(numbered(start, start + 5)))
    assert (values(kafka, stream), len(relay.writes())) == (list(range(50)), 1)


def test_rows_are_exact_and_their_objects_may_be_reused(bridge, name, store):
    fields = {"k": "long", "at": "timestamp?", "price": "decimal(20,2)?", "tags": "list<string>?"}
    bridge.define(name, key="k", fields=fields)
    row = {"k": 2**62 + 1, "at": datetime(2024, 1, 2, 3, 4, 5, 6, UTC), "price": Decimal("0.10"), "tags": ["a"]}
    expected, column = {**row, "tags": ["a"]}, np.array([7])
    with TablePublisher(name, bridge.url, store=store, linger=NEVER) as publisher:
        publisher.publish(row)
        publisher.publish(pa.table({"k": column}))
        row["tags"].append("b")
        row["k"] = column[0] = 0
    found = sorted(bridge.client.examine(name), key=lambda one: one["k"])
    assert found == [{"k": 7, "at": None, "price": None, "tags": None}, expected]


def test_flush_raises_bad_rows_once_and_the_others_land(bridge, kafka, stream, store):
    with TablePublisher(stream, bridge.url, store=store) as publisher:
        publisher.publish([{"k": "a", "v": 0}, {"k": "a", "v": 1.9}, {"k": "a", "v": 2}])
        publisher.publish(pa.table({"k": ["a", None], "v": [3, 4]}))
        with pytest.raises(RowsRefused) as raised:
            publisher.flush()
        assert [(one.row, one.field) for one in raised.value.refusals] == [(1, "v"), (4, "k")]
        publisher.flush()
    assert values(kafka, stream) == [0, 2, 3]


@pytest.mark.parametrize(
    ("store", "size"), [("memory", 2_000_000), ("sqlite", 2_000_000), ("memory", 70_000_000)], indirect=["store"]
)
def test_b3_a_row_that_is_too_large_blocks_nothing(bridge, kafka, name, store, size):
    bridge.define(name, key="k", fields={**FIELDS, "note": "string"})
    failures = []
    with TablePublisher(name, bridge.url, store=store, on_error=failures.append, linger=NEVER) as publisher:
        for number, note in enumerate(["small", "x" * size, "small"]):
            publisher.publish({"k": "a", "v": number, "note": note})
        publisher.flush()
        assert store.size() == 0
    assert [([row["v"] for row in one.rows], type(one.error)) for one in failures] == [([1], RowsRefused)]
    assert values(kafka, name) == [0, 2]


def test_a_row_past_the_limit_of_an_adopted_topic_blocks_nothing(bridge, kafka, name):
    kafka.create(name, max_message_bytes=20_000)
    bridge.define(name, fields={**FIELDS, "raw": "bytes"})
    raws = [b"", np.random.default_rng(1).bytes(50_000), b""]
    with pytest.raises(RowsRefused, match=r"row 1.*too large"), TablePublisher(name, bridge.url) as publisher:
        publisher.publish(pa.table({"k": ["a"] * 3, "v": [0, 1, 2], "raw": raws}))
    assert values(kafka, name) == [0, 2]


def test_a_counter_that_starts_again_is_raised(bridge, kafka, stream):
    with TablePublisher(stream, bridge.url, name="feed") as publisher:
        publisher.publish(numbered(1, 6), sequence=1)
        publisher.publish(numbered(50, 51), sequence=2)
        with pytest.raises(RowsRefused, match="feed has reached 5"):
            publisher.flush()
    with TablePublisher(stream, bridge.url, name="feed") as publisher:
        publisher.publish(numbered(101, 104), sequence=1)
        with pytest.raises(RowsRefused) as raised:
            publisher.flush()
    assert [(one.row, one.field) for one in raised.value.refusals] == [(row, "_sequence") for row in range(3)]
    assert values(kafka, stream) == [1, 2, 3, 4, 5]


def test_a_batch_that_a_proxy_finds_too_large_goes_in_pieces(bridge, kafka, stream, relay):
    relay.target, relay.max_body = bridge.url, 20_000
    with TablePublisher(stream, relay.url, linger=NEVER) as publisher:
        publisher.publish(numbered(0, 3000))
    assert max(write[3] for write in relay.writes()) > relay.max_body
    assert values(kafka, stream) == list(range(3000))


def test_a_lost_reply_does_not_hide_a_counter_that_started_again(bridge, kafka, stream, relay):
    bridge.post(stream, sequenced(1, 3), publisher="feed")
    relay.target, relay.replies_to_drop = bridge.url, 1
    with TablePublisher(stream, [relay.url, bridge.url], name="feed", linger=NEVER) as publisher:
        publisher.publish(numbered(101, 105), sequence=1)
        with pytest.raises(RowsRefused) as raised:
            publisher.flush()
    assert (relay.dropped, [one.row for one in raised.value.refusals]) == (1, [0, 1])
    assert values(kafka, stream) == [1, 2, 103, 104]


def test_a_rival_under_the_same_name_is_raised(bridge, stream):
    with TablePublisher(stream, bridge.url, name="feed") as publisher:
        publisher.publish(numbered(1, 2), sequence=1)
        publisher.flush()
        bridge.post(stream, sequenced(2, 3), publisher="feed")
        publisher.publish(numbered(2, 3), sequence=2)
        with pytest.raises(RowsRefused, match="duplicate"):
            publisher.flush()


@pytest.mark.parametrize("sequence", [None, 1])
def test_the_next_publisher_on_a_store_resends_without_doubling(bridge, kafka, stream, relay, tmp_path, sequence):
    relay.target, relay.replies_to_drop = bridge.url, 1
    first = TablePublisher(stream, relay.url, name="feed", store=SQLiteStore(tmp_path / "db"), linger=NEVER)
    first.publish(numbered(0, 100), sequence=sequence)
    eventually(lambda: relay.dropped)
    first.publish(numbered(100, 110), sequence=sequence and 101)
    with pytest.raises(Undelivered) as raised:
        first.close(timeout=0)
    assert raised.value.count == 110
    TablePublisher(stream, bridge.url, store=SQLiteStore(tmp_path / "db")).close()
    assert values(kafka, stream) == list(range(110))


@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_b11_intact_rows_of_a_damaged_store_are_delivered(bridge, kafka, stream, relay, tmp_path, harm):
    path = tmp_path / "events.db"
    publisher = TablePublisher(stream, relay.url, store=SQLiteStore(path))
    publisher.publish({"k": f"key-{number}-", "v": number} for number in range(500))
    with pytest.raises(Undelivered):
        publisher.close(timeout=0)
    content = path.read_bytes()
    path.write_bytes(content[:-7] if harm == "cut" else content.replace(b"key-250-", b"key-251-"))
    with TablePublisher(stream, bridge.url, store=(store := SQLiteStore(path))):
        pass
    found = values(kafka, stream)
    assert (len(found), found, store.damaged) == (499, sorted(set(found)), 1)
    assert len(list(tmp_path.glob("events.db.damaged-*"))) == 1


def test_b12_a_backlog_goes_in_bounded_requests(bridge, kafka, name, relay, tmp_path):
    bridge.define(name, fields={**FIELDS, "note": "string"})
    with TablePublisher(name, relay.url, store=SQLiteStore(tmp_path / "db")) as publisher:
        publisher.publish(numbered(0, 300, note="x" * 100_000))
        relay.target = bridge.url
    assert max(size for *_, size in relay.writes()) < 9 << 20
    assert values(kafka, name) == list(range(300))


def test_threads_share_a_publisher_with_a_small_store(bridge, kafka, stream):
    with TablePublisher(stream, bridge.url, store=MemoryStore(200)) as publisher, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: publisher.publish(numbered(at, at + 1000)), range(0, 4000, 1000)))
    assert sorted(values(kafka, stream), key=lambda number: number // 1000) == list(range(4000))


def test_rows_are_stamped_when_asked(bridge, kafka, stream):
    with TablePublisher(stream, bridge.url, name="feed", stamp=True) as publisher:
        publisher.publish({"k": "a", "v": 1}, sequence=7)
    assert committed(kafka, stream)[0].headers() == [("kbridge.publisher", b"feed"), ("kbridge.sequence", b"7")]


def test_a_new_version_is_noticed(bridge, stream):
    with TablePublisher(stream, bridge.url) as publisher:
        publisher.publish({"k": "a", "v": 1})
        publisher.flush()
        bridge.define(stream, version="1.1.0", key="k", fields={**FIELDS, "note": "string?"})
        publisher.publish({"k": "a", "v": 2, "note": "new"})
    eventually(lambda: bridge.rows(stream) == [{"k": "a", "v": 2, "note": "new"}])


def test_misuse_is_refused_at_once(relay):
    for options in ({"name": "a b"}, {"user": "u"}, {"token": "t", "user": "u", "password": "p"}, {"batch_rows": 0}):
        with pytest.raises(BadRequest):
            TablePublisher("s", relay.url, **options)
    store = MemoryStore()
    with TablePublisher("s", relay.url, store=store) as nameless, TablePublisher("s", relay.url, name="p") as named:
        for misuse in (
            lambda: TablePublisher("s", relay.url, store=store),
            lambda: nameless.publish({"k": "a"}, sequence=1),
            lambda: named.publish({"k": "a"}, sequence=1.5),
            lambda: named.publish({"k": "a"}, sequence=2**63),
            lambda: named.publish(pa.table({"k": ["a", "b"], "_sequence": [2, 1]})),
            lambda: named.publish(["a"]),
        ):
            with pytest.raises(BadRequest):
                misuse()


# The data publisher


def test_it_takes_rows_before_any_bridge_is_up(start_bridge, kafka, name):
    port = free_port()
    with DataPublisher(f"127.0.0.1:{port}") as publisher:
        assert publisher.define_stream(form(name)) == f"{name}:1.0.0"
        publisher.publish(f"{name}:1.0.0", numbered(0, 500))
        with pytest.raises(Unavailable, match="cannot reach"):
            publisher.find_stream(name)
        start_bridge(port=port)
        publisher.flush()
    assert values(kafka, name) == list(range(500))


def test_a_definition_waits_on_disk_with_its_rows(bridge, kafka, name, relay, tmp_path):
    publisher = DataPublisher(relay.url, store=SQLiteStore(tmp_path / "db"))
    publisher.publish(publisher.define_stream(form(name)), numbered(0, 3))
    with pytest.raises(Undelivered):
        publisher.close(timeout=0)
    DataPublisher(bridge.url, store=SQLiteStore(tmp_path / "db")).close()
    assert values(kafka, name) == [0, 1, 2]


def test_defining_validating_and_finding(bridge, name):
    different, malformed = form(name, fields={"k": "string", "v": "string"}), form(name, key="nope")
    with DataPublisher(bridge.url) as publisher:
        assert publisher.validate_stream_definition(form(name)) == publisher.define_stream(form(name))
        assert publisher.find_stream(name) is None
        assert publisher.define_stream_now(form(name)) == publisher.find_stream(name, "1.0.0") == f"{name}:1.0.0"
        assert publisher.find_stream(name, "1.1.0") is None
        for judge in (publisher.validate_stream_definition, publisher.define_stream_now):
            assert judge(form(name)) == f"{name}:1.0.0"
            for conflict in (different, {**different, "version": "1.1.0"}, form(f"{name}2", topic=name)):
                with pytest.raises(DifferentDefinition):
                    judge(conflict)
            with pytest.raises(MalformedDefinition):
                judge(malformed)
        assert publisher.validate_stream_definition({**different, "version": "2.0.0"}) == f"{name}:2.0.0"
        assert publisher.find_stream(name) == f"{name}:1.0.0"


def test_rows_for_a_different_definition_go_to_the_callback(bridge, kafka, stream):
    failures = []
    with DataPublisher(bridge.url, on_error=failures.append) as publisher:
        publisher.publish(publisher.define_stream(form(stream, key="v")), {"k": "a", "v": 1})
    assert [(one.rows, type(one.error)) for one in failures] == [([{"k": "a", "v": 1}], DifferentDefinition)]
    assert values(kafka, stream) == []


def test_a_full_store_makes_publish_wait_and_evicts_nothing(bridge, kafka, stream, relay):
    with DataPublisher(relay.url, store=MemoryStore(5), linger=0) as publisher:
        assert publisher.try_publish(stream, numbered(0, 1)[0])
        eventually(lambda: relay.requests)
        assert [publisher.try_publish(stream, row) for row in numbered(1, 6)] == [True] * 4 + [False]
        with pytest.raises(Undelivered, match="no room"):
            publisher.publish(stream, {"k": "a", "v": -1}, timeout=0.01)
        waiting = threading.Thread(target=publisher.publish, args=[stream, numbered(5, 20)])
        waiting.start()
        relay.target = bridge.url
        waiting.join()
    assert values(kafka, stream) == list(range(20))


def test_b10_an_unknown_stream_is_asked_for_once_and_named(bridge, kafka, stream, relay, monkeypatch):
    monkeypatch.setattr("bridge.client.publishing.delivery._REMEMBER_SECONDS", NEVER)
    relay.target, failures = bridge.url, []
    with DataPublisher(relay.url, on_error=failures.append) as publisher:
        for row in numbered(0, 5):
            publisher.publish("qoutes", row)
            publisher.publish(stream, row)
            publisher.flush()
    assert [row for one in failures for row in one.rows] == numbered(0, 5)
    assert all(isinstance(one.error, UnknownStream) and "'qoutes'" in str(one.error) for one in failures)
    assert sum("qoutes" in path for _, path, *_ in relay.requests) == 1
    assert values(kafka, stream) == list(range(5))
    assert "qoutes" not in kafka.admin.list_topics(timeout=30).topics


def test_an_unknown_stream_is_asked_for_again_later(bridge, name, monkeypatch):
    monkeypatch.setattr("bridge.client.publishing.delivery._REMEMBER_SECONDS", 0)
    with DataPublisher(bridge.url) as publisher:
        publisher.publish(name, {"k": "a", "v": 1})
        with pytest.raises(UnknownStream, match=name):
            publisher.flush()
        bridge.define(name)
        publisher.publish(name, {"k": "a", "v": 2})
    assert bridge.rows(name) == [{"k": "a", "v": 2}]


def test_a_callback_that_fails_leaves_the_error_to_flush(bridge, stream):
    with DataPublisher(bridge.url, on_error=lambda failure: publisher.flush()) as publisher:
        publisher.publish(stream, {"k": "a", "v": "x"})
        with pytest.raises(RowsRefused, match="'x' is not a whole number"):
            publisher.flush()


def test_versions_of_a_stream_keep_their_common_order(bridge, kafka, name):
    with DataPublisher(bridge.url, linger=NEVER) as publisher:
        ids = [publisher.define_stream(form(name, version=version)) for version in ("1.0.0", "1.1.0")]
        for row in numbered(0, 6):
            publisher.publish(ids[row["v"] % 2], row)
    assert values(kafka, name) == list(range(6))


def test_it_fails_over_after_a_lost_reply(start_bridge, kafka, name, relay):
    first, second = start_bridge(), start_bridge()
    relay.target, relay.replies_to_drop = first.url, 1
    with DataPublisher(f"{relay.url}|{second.url}", store=MemoryStore(300)) as publisher:
        publisher.publish(publisher.define_stream(form(name)), numbered(0, 1000))
    assert (relay.dropped, values(kafka, name)) == (1, list(range(1000)))


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"token": "secret"}, "Bearer secret"),
        ({"user": "ann", "password": "pä:ss"}, f"Basic {base64.b64encode('ann:pä:ss'.encode()).decode()}"),
    ],
)
def test_the_login_is_sent_and_its_refusal_drops_nothing(bridge, kafka, stream, relay, login, header):
    relay.target, relay.refusal = bridge.url, 401
    with DataPublisher(relay.url, linger=0, **login) as publisher:
        publisher.publish(stream, {"k": "a", "v": 1})
        eventually(lambda: len(relay.requests) > 1)
        with pytest.raises(Undelivered, match="401"):
            publisher.flush(timeout=0)
        relay.refusal = None
    assert ({request[2] for request in relay.requests}, values(kafka, stream)) == ({header}, [1])


def test_the_client_imports_neither_the_server_nor_kafkas_client():
    program = "import sys, bridge.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "bridge.client" in loaded
    assert not {"confluent_kafka", "fastapi", "bridge.server", "bridge.host"} & set(loaded)


def test_a_bare_name_follows_a_new_major_version_and_an_id_does_not(bridge, kafka, stream, monkeypatch):
    monkeypatch.setattr("bridge.client.publishing.delivery._REMEMBER_SECONDS", 0)
    with DataPublisher(bridge.url) as publisher:
        publisher.publish(stream, {"k": "a", "v": 1})
        publisher.flush()
        second = bridge.define(stream, version="2.0.0", key="v", fields=FIELDS)
        for target, number in ((stream, 2), (f"{stream}:1.0.0", 3), (stream, 4)):
            publisher.publish(target, {"k": "a", "v": number})
    assert (values(kafka, stream), values(kafka, second.topic)) == ([1, 3], [2, 4])


def test_a_refused_login_ends_every_wait_and_drops_nothing(start_bridge, kafka, name):
    tokens = [{"token": f"the-token-to-{right}", "allow": [right]} for right in ("read", "publish")]
    config = {"auth": {"tokens": tokens}, "streams": [form(name)]}
    bridge, store = start_bridge(config), MemoryStore(2)
    for token, cause in (("a-wrong-token", "token"), ("the-token-to-read", "`publish`")):
        publisher = TablePublisher(name, bridge.url, token=token, store=store)
        with pytest.raises(Undelivered, match=f"no room.*{cause}"):
            publisher.publish(numbered(0, 3))
        with pytest.raises(Undelivered, match=f"2 undelivered.*{cause}"):
            publisher.close(timeout=None)
    TablePublisher(name, bridge.url, token=" the-token-to-publish\n", store=store).close()
    assert values(kafka, name) == [0, 1]


def test_credentials_come_from_the_environment_and_a_malformed_one_is_not_repeated(relay, monkeypatch, tmp_path):
    monkeypatch.setenv("KBRIDGE_USER", "ann")
    monkeypatch.setenv("KBRIDGE_PASSWORD", "pass")
    relay.refusal = 401
    for options in ({}, {"token": "t"}):
        with DataPublisher(relay.url, **options) as publisher, pytest.raises(Unauthenticated):
            publisher.find_stream("s")
    assert [request[2] for request in relay.requests] == ["Basic YW5uOnBhc3M=", "Bearer t"]
    with pytest.raises(BadRequest, match="line break") as raised:
        DataPublisher(relay.url, token="hunter2\nmore")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(BadRequest, match="cannot take certificates"):
        DataPublisher(relay.url, ca=tmp_path / "absent.pem")


_FORKING = """
import os, sys
from bridge.client import SQLiteStore, TablePublisher
from bridge.errors import BadRequest
url, stream, path = sys.argv[1:]
store = SQLiteStore(path, sync=True)
publisher = TablePublisher(stream, url, store=store, linger=3600)
publisher.publish({"k": "a", "v": 1})
if not os.fork():
    for use in (lambda: publisher.publish({"k": "a", "v": 9}), lambda: publisher.schema, publisher.flush, store.list):
        try:
            use()
        except BadRequest as error:
            print(error)
    sys.exit()
os.wait()
assert os.path.exists(f"{path}-journal")
publisher.publish({"k": "a", "v": 2})
publisher.close()
"""


def test_a_forked_child_is_refused_and_leaves_the_parents_store_whole(bridge, kafka, stream, tmp_path):
    command = [sys.executable, "-c", _FORKING, bridge.url, stream, tmp_path / "db"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.count("does not survive a fork")) == (0, 4), done.stderr
    assert values(kafka, stream) == [1, 2]
