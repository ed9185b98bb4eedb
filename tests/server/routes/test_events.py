"""Publishing and querying over HTTP, on the real broker."""

import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import fastavro
import pyarrow as pa
import pytest
from confluent_kafka.admin import NewPartitions

from bridge.client import Client
from bridge.errors import RowsRefused, UnknownStream
from bridge.host.caching import gathering
from bridge.server.pages import offsets_of
from bridge.streams import avro_schema
from tests.bridges import RunningBridge
from tests.support import eventually

HISTORY = {"key": "k", "time": "t", "fields": {"k": "string", "t": "long", "v": "long"}}


def pages(bridge, name, route, **params):
    found, cursor = [], ""
    while cursor is not None:
        page = bridge.get(name, route, cursor=cursor, **params)
        found.append(page["rows"])
        cursor = page["next"]
    return found


def test_q1_a_query_sees_the_write_before_it(bridge, name):
    bridge.define(name)
    for value in range(1, 30):
        assert bridge.post(name, {"k": "A", "v": value}).json()["accepted"] == 1
        assert bridge.get(name, "rows", key="A")["rows"] == [{"k": "A", "v": value}]


def test_q1_the_write_token_asks_the_same_of_another_replica(start_bridge, name):
    one, other = start_bridge(), start_bridge()
    one.define(name, partitions=3)
    for value in range(10):
        token = one.post(name, {"k": "A", "v": value}).json()["write_token"]
        assert other.get(name, "rows", write_token=token)["rows"] == [{"k": "A", "v": value}]


def test_an_open_transaction_makes_a_query_say_503_and_never_an_old_answer(start_bridge, kafka, name):
    bridge = start_bridge({"timeouts": {"query": "300ms"}})
    bridge.define(name)
    other = kafka.producer(transactional_id=name)
    other.init_transactions(60)
    other.begin_transaction()
    other.produce(name, None, b"B")
    other.flush(60)
    bridge.post(name, {"k": "A", "v": 1})
    response = bridge.http.get(f"/v1/streams/{name}/rows")
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    other.abort_transaction(60)
    assert bridge.client.examine(name).to_dicts() == [{"k": "A", "v": 1}]


def test_queries_that_wait_on_one_stream_leave_threads_for_the_others(start_bridge, kafka, name):
    bridge = start_bridge({"timeouts": {"query": "2m"}})
    for stream in (name, f"{name}-well"):
        bridge.define(stream)
    other = kafka.producer(transactional_id=name, transaction_timeout_ms=200_000)
    other.init_transactions(60)
    other.begin_transaction()
    other.produce(name, None, b"B")
    other.flush(60)
    bridge.post(name, {"k": "A", "v": 1})
    with ThreadPoolExecutor(45) as pool:
        waiting = [pool.submit(bridge.http.get, f"/v1/streams/{name}/rows") for _ in range(45)]
        eventually(lambda: sum(one.done() for one in waiting) == 25)
        eventually(lambda: bridge.http.get(f"/v1/streams/{name}-well/rows").is_success)
        other.abort_transaction(60)
    assert sorted(one.result().status_code for one in waiting) == [200] * 20 + [503] * 25


def test_l11_the_same_cursor_gives_the_same_page(bridge, name):
    bridge.define(name, **HISTORY)
    rows = [{"k": "A", "t": value // 4, "v": value} for value in range(10)]
    bridge.post(name, rows)
    cursor = bridge.get(name, "history", key="A", limit=3)["next"]
    page = bridge.get(name, "history", key="A", limit=3, cursor=cursor)
    assert page["rows"] == rows[3:6]
    assert pages(bridge, name, "history", key="A", limit=3) == [rows[:3], rows[3:6], rows[6:9], rows[9:]]
    bridge.post(name, [{"k": "A", "t": -1, "v": 0}, {"k": "A", "t": 99, "v": 0}])
    assert bridge.get(name, "history", key="A", limit=3, cursor=cursor) == page


def test_cursors_work_on_another_replica(start_bridge, name):
    one, other = start_bridge(), start_bridge()
    one.define(name, key=["day", "n"], partitions=3, fields={"day": "date", "n": "long"})
    rows = [{"day": f"2024-01-0{day}", "n": n} for day in (1, 2) for n in (-1, 2, 10)]
    one.post(name, rows[::-1])
    cursor = one.get(name, "rows", limit=2)["next"]
    assert other.rows(name, cursor=cursor) == rows[2:]
    assert other.rows(name, key='["2024-01-02", 10]') == rows[-1:]


@pytest.mark.parametrize(("same_time", "kept"), [("keep", [1, 2, 3]), ("replace", [2, 3])])
def test_equal_times_are_kept_or_corrected_and_deleted_by_time_or_key(bridge, kafka, name, same_time, kept):
    bridge.define(name, same_time=same_time, **HISTORY)
    bridge.post(name, [{"k": "A", "t": 9, "v": 3}, {"k": "A", "t": 5, "v": 1}, {"k": "A", "t": 5, "v": 2}])
    assert [row["v"] for row in bridge.get(name, "history", key="A")["rows"]] == kept
    assert bridge.rows(name) == [{"k": "A", "t": 9, "v": 3}]
    bridge.post(name, {"k": "A", "t": 5, "_delete": True})
    assert [row["v"] for row in bridge.get(name, "history", key="A")["rows"]] == [3]
    bridge.post(name, {"k": "A", "_delete": True})
    assert bridge.get(name, "history", key="A")["rows"] == bridge.rows(name) == []
    assert [(one.value(), one.headers()) for one in kafka.read(name)[3:]] == [
        (None, [("kbridge.time", b"5")]),
        (None, None),
    ]


def test_a_stream_without_a_key_shows_its_recent_events(start_bridge, name):
    bridge = start_bridge({"cache": {"*": {"tail": 100}, name: {"tail": 3}}})
    bridge.define(name, fields={"v": "long"})
    bridge.post(name, [{"v": value} for value in range(5)])
    assert pages(bridge, name, "rows", limit=2) == [[{"v": 2}, {"v": 3}], [{"v": 4}]]
    assert bridge.get(name, "rows")["snipped"]


def arrow_body(table):
    body = io.BytesIO()
    with pa.ipc.new_stream(body, table.schema) as writer:
        writer.write(table)
    return body.getvalue()


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"content-type": "application/json"}, b'[{"k": "A", "v": 1}, {"k": "B", "v": 9007199254740993}]'),
        (
            {"content-type": "application/x-www-form-urlencoded"},
            b'[{"k": "A", "v": 1}, {"k": "B", "v": "9007199254740993"}]',
        ),
        ({"content-type": "application/x-ndjson"}, b'{"k": "A", "v": 1}\n{"k": "B", "v": 9007199254740993}\n'),
        ({"content-type": "text/csv; charset=utf-8"}, b"v,k\r\n1,A\r\n9007199254740993,B\r\n"),
        ({"content-type": "text/csv", "content-encoding": "gzip"}, gzip.compress(b"k,v\nA,1\nB,9007199254740993")),
        (
            {"content-type": "application/vnd.apache.arrow.stream"},
            arrow_body(pa.table({"k": ["A", "B"], "v": [1, 2**53 + 1]})),
        ),
    ],
    ids=["json", "curl", "json lines", "csv", "gzip", "arrow"],
)
def test_every_form_of_body_gives_the_same_rows(bridge, name, headers, body):
    bridge.define(name)
    assert bridge.http.post(f"/v1/streams/{name}/events", content=body, headers=headers).json()["accepted"] == 2
    assert bridge.rows(name) == [{"k": "A", "v": 1}, {"k": "B", "v": 9007199254740993}]
    assert bridge.rows(name, int64="string", key="B") == [{"k": "B", "v": "9007199254740993"}]


def test_a_decimal_written_as_a_json_number_keeps_every_digit(bridge, name):
    bridge.define(name, fields={"v": "decimal(30,10)", "d": "double"})
    bridge.http.post(f"/v1/streams/{name}/events", content=b'{"v": 12345678901234567890.0123456789, "d": 0.1}')
    assert bridge.rows(name) == [{"v": "12345678901234567890.0123456789", "d": 0.1}]


def test_b2_one_bad_row_refuses_the_request_unless_it_may_become_a_dead_letter(bridge, kafka, name):
    definition = bridge.define(name)
    request = {
        "url": f"/v1/streams/{name}/events",
        "content": "k,v\nA,1\nB,abc\nC,3\n",
        "headers": {"content-type": "text/csv"},
    }
    refusal = {"row": 1, "line": 3, "field": "v", "reason": "'abc' is not a whole number"}
    response = bridge.http.post(**request)
    assert (response.status_code, response.json()["rejected"], kafka.read(name)) == (422, [refusal], [])

    answer = bridge.http.post(**request, params={"on_error": "dead-letter"}).json()
    assert (answer["accepted"], answer["rejected"]) == (2, [refusal])
    stored = [
        fastavro.schemaless_reader(io.BytesIO(one.value()[5:]), avro_schema(definition)) for one in kafka.read(name)
    ]
    assert stored == [{"k": "A", "v": 1}, {"k": "C", "v": 3}]
    assert [letter["reason"] for letter in bridge.letters(name)] == ["field 'v': 'abc' is not a whole number"]


def test_the_same_bad_row_in_two_requests_is_two_dead_letters(bridge, name):
    bridge.define(name)
    for _ in range(2):
        bridge.post(name, {"k": "A"}, on_error="dead-letter")
    assert len(bridge.letters(name)) == 2


def test_b5_a_small_queue_slows_a_large_write_and_loses_nothing(start_bridge, kafka, name):
    bridge = start_bridge({"kafka": {"queue.buffering.max.messages": 1000}})
    bridge.define(name, fields={"n": "long"})
    assert bridge.client.publish(name, pa.table({"n": range(200_000)})).accepted == 200_000
    stored, items = b"".join(one.value()[5:] for one in kafka.read(name)), io.BytesIO()
    fastavro.schemaless_writer(items, {"type": "array", "items": "long"}, list(range(200_000)))
    assert stored == items.getvalue()[3:-1]  # without the array's count and its end


def test_a_row_too_large_for_kafka_is_refused_before_any_is_written(bridge, kafka, name):
    bridge.define(name, fields={"text": "string"})
    with pytest.raises(RowsRefused, match="row 1: the row does not fit in a Kafka message"):
        bridge.client.publish(name, [{"text": "small"}, {"text": "x" * 2_000_000}])
    assert kafka.read(name) == []


def test_c8_a_key_goes_to_the_partition_that_java_would_choose(bridge, kafka, name):
    bridge.define(name, partitions=4)
    bridge.post(name, [{"k": "AAPL", "v": 1}, {"k": "AAPL", "_delete": True, "_flags": ["TX_PENDING"]}])
    assert [(one.key(), one.partition()) for one in kafka.read(name)] == [(b"AAPL", 1)] * 2


def test_c9_a_delete_is_a_true_null_and_outlasts_a_restart(start_bridge, kafka, name):
    bridge = start_bridge()
    keys = {f"{name}-{at}": key for at, key in enumerate([{"k": "A"}, {"k": ""}, {"n": 5}, {"k": "A", "n": 5}])}
    for stream, key in keys.items():
        bridge.define(stream, key=list(key), fields={"k": "string", "n": "long", "v": "long"})
        bridge.post(stream, [{"k": "A", "n": 5, **key, "v": 1}, {"k": "B", "n": 6, "v": 2}, {**key, "_delete": True}])
        put, _, delete = kafka.read(stream)
        assert (delete.key(), delete.value(), delete.headers(), put.headers()) == (put.key(), None, None, None)
    bridge.stop()
    assert list(map(start_bridge().rows, keys)) == [[{"k": "B", "n": 6, "v": 2}]] * 4


def test_kafkas_timestamp_is_the_arrival_and_topics_suit_their_contract(bridge, kafka, name):
    bridge.define(name, **HISTORY)
    bridge.define(f"{name}-ticker")
    bridge.post(name, {"k": "A", "t": 1, "v": 1})
    assert kafka.read(name)[0].timestamp()[1] > 1_600_000_000_000
    assert [kafka.settings(name)[one] for one in ("cleanup.policy", "retention.ms")] == ["delete", "-1"]
    assert kafka.settings(f"{name}-ticker")["cleanup.policy"] == "compact"


def test_messages_that_cannot_be_read_are_set_aside_once_and_stop_nothing(start_bridge, kafka, name):
    bridge = start_bridge()
    bridge.define(name)
    bridge.post(name, {"k": "A", "v": 1})
    sound = kafka.read(name)[0].value()
    broken = [sound[:-1], sound + b"x", b"", b'{"k": "json"}', b"\0\0\0\1\0" + sound[5:], sound.replace(b"A", b"\xff")]
    kafka.write(
        name,
        *({"key": b"A", "value": value} for value in broken),
        {"key": b"\xff", "value": None},
        {"key": b"A", "value": sound, "headers": {"kbridge.flags": "NONSENSE"}},
        {"key": b"B", "value": sound.replace(b"A", b"B"), "headers": {"trace": "theirs"}},
    )
    bridge.stop()
    bridge = start_bridge()
    assert bridge.rows(name) == [{"k": "A", "v": 1}, {"k": "B", "v": 1}]
    assert [(letter["origin"].rpartition(", ")[2], letter["reason"][:22]) for letter in bridge.letters(name)] == [
        ("offset 1", "the message ends too e"),
        ("offset 2", "bytes are left over af"),
        ("offset 3", "not in Confluent frami"),
        ("offset 4", "not in Confluent frami"),
        ("offset 5", "schema 256 is not in t"),
        ("offset 6", "text is not UTF-8"),
        ("offset 7", "the key: the text hold"),
        ("offset 8", "kbridge.flags holds th"),
    ]


def test_a8_users_see_their_own_names_everywhere(bridge, name):
    stream = f"{name} größe?#%"
    bridge.define(stream, key="ticker id", fields={"ticker id": "string", "bid-price": "enum(a b, c)"})
    bridge.client.publish(stream, {"ticker id": "a/b&c", "bid-price": "a b"})
    assert bridge.client.examine(stream, ["a/b&c"]).to_dicts() == [{"ticker id": "a/b&c", "bid-price": "a b"}]


@pytest.mark.parametrize(
    ("request_", "status", "detail"),
    [
        ("GET /v1/streams/{s}x/rows", 404, "did you mean"),
        ("GET /v1/streams/{s}/rows?keys=A", 422, "did you mean 'key'"),
        ("GET /v1/streams/{s}/rows?limit=0", 422, "limit"),
        ("GET /v1/streams/{s}/rows?cursor=nonsense", 422, "cursor"),
        ("GET /v1/streams/{s}/rows?write_token=W10", 422, "write_token"),
        ("GET /v1/streams/{s}/history", 422, "key"),
        ("GET /v1/streams/{s}/history?key=A", 422, "keeps no history"),
        ("POST /v1/streams/{s}/events", 422, "not JSON"),
        ("POST /v1/streams/{s}/events?on_error=ignore", 422, "on_error"),
        ("POST /v1/streams", 422, "not a stream definition"),
        ("DELETE /v1/streams", 405, "/docs"),
        ("GET /nowhere", 404, "/docs"),
    ],
)
def test_errors_are_problem_documents(bridge, name, request_, status, detail):
    bridge.define(name)
    response = bridge.http.request(*request_.format(s=name).split())
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert detail in response.json()["detail"]


def test_a_body_is_bounded_also_once_unpacked(bridge, name):
    bridge.define(name)
    packed = gzip.compress(b" " * (65 << 20), compresslevel=1)
    assert (
        bridge.http.post(f"/v1/streams/{name}/events", content=packed, headers={"content-encoding": "gzip"}).status_code
        == 413
    )


def test_an_absent_key_gives_no_rows_and_an_unknown_stream_an_error(bridge, name):
    with pytest.raises(UnknownStream):
        bridge.client.examine(name)
    bridge.define(name, **HISTORY)
    assert bridge.get(name, "history", key="A") == {"rows": [], "next": None, "snipped": False, "pending": False}
    assert len(bridge.client.examine(name, ["A"])) == 0


@pytest.mark.parametrize("count", [1, 501])
def test_the_token_of_a_small_or_large_write_is_just_past_it(bridge, name, count):
    bridge.define(name)
    for written in (count, 2 * count):
        token = bridge.post(name, [{"k": "A", "v": 1}] * count).json()["write_token"]
        assert offsets_of(token) == {name: {0: written}}


def test_the_client_asks_for_a_definition_once_and_still_follows_new_versions(bridge, name):
    def methods_to_publish(*rows):
        sent.clear()
        client.publish(name, iter(rows))
        return [request.method for request in sent]

    sent, fields = [], {"k": "string", "v": "long"}
    bridge.define(name)
    with Client(bridge.url) as client:
        client._http.event_hooks["request"].append(sent.append)
        assert methods_to_publish({"k": "A", "v": 1}) == ["GET", "POST"]
        assert methods_to_publish({"k": "B", "v": 2}) == ["POST"]
        bridge.define(name, version="1.1.0", key="k", fields=fields | {"w": "long?"})
        assert methods_to_publish({"k": "C", "v": 3, "w": 4}) == ["GET", "POST"]
        bridge.define(name, version="2.0.0", key="v", fields=fields)
        assert methods_to_publish({"k": "D", "v": 5}) == ["POST", "GET", "POST"]
        with pytest.raises(RowsRefused, match="field 'v'"):
            client.publish(name, {"k": "E", "v": 1.5})
    assert [(row["k"], row["w"]) for row in bridge.rows(f"{name}:1.1.0")] == [("A", None), ("B", None), ("C", 4)]
    assert bridge.rows(name) == [{"k": "D", "v": 5}]


def test_a_token_covers_a_partition_that_was_added_behind_the_bridges_back(bridge, kafka, name):
    bridge.define(name)
    kafka.admin.create_partitions([NewPartitions(name, 2)])[name].result(30)
    eventually(lambda: len(kafka.admin.list_topics(name, timeout=30).topics[name].partitions) == 2)
    with RunningBridge(kafka.address, {"namespace": bridge.bridge.setup.config.namespace}) as later:
        token = later.post(name, [{"k": "D", "v": 1}] * 3).json()["write_token"]  # this key goes to the new partition
        ends = later.bridge.services.cluster.offsets(name, 2, "end")
    assert ends == {0: 0, 1: 3}
    assert offsets_of(token) == {name: ends}


def test_an_unnamed_write_waits_for_a_bridge_that_is_starting_and_lands_once(bridge, name):
    def finish_starting(response):
        statuses.append(response.status_code)
        bridge.bridge._connected.set()

    statuses = []
    bridge.define(name)
    with Client(bridge.url) as client:
        client.publish(name, {"k": "A", "v": 1})
        client._http.event_hooks["response"].append(finish_starting)
        bridge.bridge._connected.clear()
        assert client.publish(name, {"k": "A", "v": 2}).accepted == 1
    assert statuses == [503, 200]
    assert bridge.bridge.services.cluster.offsets(name, 1, "end") == {0: 2}


def test_a_query_ends_the_wait_of_a_cache_that_gathers_small_writes(bridge, name, monkeypatch):
    monkeypatch.setattr(gathering, "_GATHER_SECONDS", 200)
    bridge.define(name)
    feed = bridge.bridge.feed(name)
    eventually(lambda: feed.has_caught_up)
    bridge.post(name, {"k": "A", "v": 1})
    eventually(lambda: feed.cache.positions == {0: 1})
    bridge.post(name, {"k": "A", "v": 2})
    assert bridge.get(name, "rows")["rows"] == [{"k": "A", "v": 2}]


def test_a_bad_publishers_name_or_a_quoted_boolean_is_explained(bridge, name):
    bridge.define(name, fields={"b": "boolean"})
    assert "name is 1 to 200 of A-Z" in bridge.post(name, {"b": True}, publisher="a b").json()["detail"]
    assert "is text; write false without quotes" in bridge.post(name, {"b": "false"}).json()["detail"]
