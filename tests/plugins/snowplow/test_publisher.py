import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from snowplow_tracker import Emitter, PageView, SelfDescribing, SelfDescribingJson, StructuredEvent, Tracker

from tests.bridges import RunningBridge
from tests.conftest import unique
from tests.plain_kafka import frozen
from tests.support import eventually

STREAM, TP2 = "snowplow.events", "/com.snowplowanalytics.snowplow/tp2"
PAYLOAD = "iglu:com.snowplowanalytics.snowplow/payload_data/jsonschema/1-0-4"
TRADE = "iglu:com.example/trade/jsonschema/1-0-0"


@pytest.fixture(scope="module")
def collector(kafka):
    with RunningBridge(kafka.address, {"namespace": unique(), "publishers": {"web": {"plugin": "snowplow"}}}) as bridge:
        yield bridge


def item(app, **parameters):
    return {"e": "pv", "p": "web", "tv": "test", "aid": app, **parameters}


def post(bridge, *items, **options):
    return bridge.http.post(TP2, content=json.dumps({"schema": PAYLOAD, "data": items}), **options)


def events(bridge, app, stream=STREAM):
    """With no waiting: an answer to a tracker promises that they are there."""
    return [row for row in bridge.get(stream, "rows", limit=10_000)["rows"] if row["app_id"] == app]


@pytest.mark.parametrize(("method", "encoded"), [("post", True), ("post", False), ("get", True), ("get", False)])
def test_the_python_tracker(collector, name, method, encoded, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    emitter = Emitter(f"127.0.0.1:{collector.port}", protocol="http", method=method)
    tracker = Tracker("ns", emitter, app_id=name, encode_base64=encoded)
    trade = SelfDescribingJson(TRADE, {"note": "naïve ☕ >>>???", "price": 10.25})
    ids = [
        tracker.track(PageView("https://example.com/?a=1&b=é", "Café ☕")),
        tracker.track(StructuredEvent("shop", "add", value=2.5)),
        tracker.track(SelfDescribing(trade, context=[trade])),
    ]
    tracker.flush()
    by_id = {row["event_id"]: row for row in events(collector, name)}
    page, structured, described = (by_id.pop(one) for one in ids)
    assert not by_id
    assert (page["event"], page["page_title"], page["name_tracker"]) == ("page_view", "Café ☕", "ns")
    assert (structured["event"], structured["se_action"], structured["se_value"]) == ("struct", "add", 2.5)
    assert (described["event_vendor"], described["event_name"]) == ("com.example", "trade")
    assert json.loads(described["unstruct_event"])["data"] == trade.to_json()
    assert json.loads(described["contexts"])["data"] == [trade.to_json()]


@pytest.mark.parametrize(("recording", "count"), [("node-4.8.0", 21), ("python-1.1.0", 22)])
def test_recorded_requests(collector, name, recording, count):
    for line in (Path(__file__).with_name(f"{recording}.jsonl")).read_text().splitlines():
        sent = json.loads(line)
        target = f"{sent['target']}{'&' if '?' in sent['target'] else '?'}aid={name}"
        response = collector.http.request(sent["method"], target, headers=sent["headers"], content=sent["body"])
        assert (response.status_code, response.content[:3]) == (200, b"ok" if sent["body"] else b"GIF")
    rows = events(collector, name)
    assert len(rows) == count
    assert all(row["other_parameters"] == {} for row in rows)
    assert {row["page_title"] for row in rows if row["event"] == "page_view"} == {"Café ☕"}
    trades = [json.loads(row["unstruct_event"])["data"]["data"] for row in rows if row["event_name"] == "trade"]
    assert {trade["note"] for trade in trades} == {"naïve ☕ >>>???"}


def test_every_form_of_base64(collector, name):
    text = json.dumps({"schema": TRADE, "data": {"schema": TRADE, "data": {"note": "~~~>>>???."}}})
    standard, url_safe = (one(text.encode()).decode() for one in (base64.b64encode, base64.urlsafe_b64encode))
    assert set("+/=") <= set(standard)
    post(collector, *(item(name, e="ue", ue_px=form) for form in (standard, url_safe, url_safe.rstrip("="))))
    collector.http.get(f"/i?e=ue&p=web&tv=test&aid={name}&ue_px={standard}")
    assert [row["unstruct_event"] for row in events(collector, name)] == [text] * 4


def test_derived_time(collector, name):
    times = {"true": {"ttm": "1700000000123", "dtm": "1", "stm": "2"}, "held": {"dtm": "1000", "stm": "6000"}}
    times |= {"rounded": {"dtm": "6500", "stm": "6000"}, "none": {}}
    post(collector, *(item(name, page=page, **given) for page, given in times.items()))
    rows = {row["page_title"]: row for row in events(collector, name)}
    assert rows.pop("true")["derived_tstamp"] == "2023-11-14T22:13:20.123000Z"
    assert {
        page: datetime.fromisoformat(row["collector_tstamp"]) - datetime.fromisoformat(row["derived_tstamp"])
        for page, row in rows.items()
    } == {"held": timedelta(seconds=5), "rounded": timedelta(0), "none": timedelta(0)}


def test_a_bad_item_is_a_dead_letter_and_never_fails_its_batch(collector, name):
    good = item(name, res="1920x1080", cookie="1", novel="kept")
    bad = {
        "'se_value'": item(name, se_va="abc"),
        "'event_id'": item(name, eid="7"),
        "'dvce_created_tstamp'": item(name, dtm="yesterday"),
        "'cx' cannot be decoded": item(name, cx="!!"),
        "'vid' is not text": item(name, vid=1),
        "'e' must be": item(name, e="zz"),
        "'platform': missing": item(name, p=""),
        "surrogate": item(name, page="cut \ud83d"),
        "not an object": name,
    }
    assert post(collector, *bad.values(), good).status_code == 200
    assert collector.http.post(TP2, content=f"{name}{{").status_code == 200
    (row,) = events(collector, name)
    assert (row["dvce_screenwidth"], row["br_cookies"], row["other_parameters"]) == (1920, True, {"novel": "kept"})
    reasons = {base64.b64decode(one["original"]).decode(): one["reason"] for one in collector.letters(STREAM)}
    assert "not JSON" in reasons[f"{name}{{"]
    for reason, given in bad.items():
        assert reason in reasons[json.dumps(given, separators=(",", ":"))]


def test_cors_cookies_and_anonymous_tracking(collector, name):
    site, visitor = {"Origin": "https://shop.example"}, str(uuid.uuid4())
    preflight = collector.http.options(TP2, headers=site)
    assert preflight.headers["access-control-allow-headers"] == "Content-Type, SP-Anonymous"
    returning = site | {"Cookie": f"a=b; sp={visitor}"}
    known = post(collector, item(name, page="known"), headers=returning)
    hidden = post(collector, item(name, page="hidden"), headers=returning | {"SP-Anonymous": "*"})
    for response in (preflight, known, hidden):
        assert response.headers["access-control-allow-origin"] == site["Origin"]
        assert response.headers["access-control-allow-credentials"] == "true"
    assert known.headers["set-cookie"].startswith(f"sp={visitor}; Max-Age=31536000")
    assert hidden.headers["set-cookie"].startswith("sp=; Max-Age=0")
    assert {row["page_title"]: (row["network_userid"], row["user_ipaddress"]) for row in events(collector, name)} == {
        "known": (visitor, "127.0.0.1"),
        "hidden": (str(uuid.UUID(int=0)), "unknown"),
    }


def test_concurrent_requests_all_land(collector, name):
    with ThreadPoolExecutor(16) as threads:
        statuses = set(threads.map(lambda at: post(collector, item(name, vid=str(at))).status_code, range(100)))
    assert statuses == {200}
    assert sorted(row["domain_sessionidx"] for row in events(collector, name)) == list(range(100))


def test_the_answer_is_503_while_kafka_is_away(start_bridge, fragile_broker, name):
    config = {"publishers": {"web": {"plugin": "snowplow", "stream": name}}, "timeouts": {"kafka": "2s"}}
    bridge = start_bridge(config, address=fragile_broker.address)
    eventually(lambda: post(bridge, item("before")).status_code == 200)
    with frozen(fragile_broker):
        refused = post(bridge, item("during"))
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    eventually(lambda: post(bridge, item("after")).status_code == 200)
    assert events(bridge, "after", name)
