"""What devices send, which nobody can mend."""

import math
from datetime import UTC, datetime

import pytest

from bridge.plugin import Stop
from bridge.streams.values.rows import check_rows
from kbridge_plugins.mqtt.payloads import PayloadParser
from kbridge_plugins.mqtt.publisher import Mqtt
from tests.cli.in_process import command
from tests.plugins.direct import made, stream_of
from tests.plugins.landed import landed, letters_of, rows_of
from tests.plugins.mqtt.mosquitto import Mosquitto
from tests.support import eventually


def stored(type_, payload, value_field=None):
    """Raises ValueError."""
    reader = PayloadParser(stream := stream_of("s", {"v": type_}), value_field)
    checked = check_rows(stream, map(reader.typed, reader.rows(payload)))
    for refusal in checked.refusals:
        raise ValueError(refusal.cause)
    return checked.events.rows["v"][0].as_py()


@pytest.mark.parametrize(
    ("type_", "payload", "value"),
    [
        ("double", b'{"v":"  -1.50"}', -1.5),
        ("double", b'{"v":-nan}\0\0', math.nan),
        ("float", b'{"v":"INF"}', math.inf),
        ("long", b'{"v":"21.0"}', 21),
        ("boolean", b'{"v":"OFF"}', False),
        ("list<double>", b'{"v":["1e3",-inf]}', [1000.0, -math.inf]),
        ("map<double>", b'{"v":{"nan \\" inf":inf}}', [('nan " inf', math.inf)]),
        ("string", b'{"v":"021.50"}', "021.50"),
    ],
)
def test_a_spelling_with_one_meaning_is_taken(type_, payload, value):
    assert repr(stored(type_, payload)) == repr(value)


@pytest.mark.parametrize(
    ("type_", "payload", "value"),
    [
        ("double", b" +21.5\r\n\0", 21.5),
        ("double", b'{"v": 2}', 2.0),
        ("double?", b"null", None),
        ("boolean", b"1", True),
        ("string", b"021.50", "021.50"),
        ("enum(ON, OFF)", b"ON", "ON"),
        ("bytes", b"{\xff\0", b"{\xff\0"),
        ("list<long>", b"[1,2]", [1, 2]),
    ],
)
def test_a_bare_value_is_read_as_its_fields_type(type_, payload, value):
    assert repr(stored(type_, payload, "v")) == repr(value)


@pytest.mark.parametrize(
    ("type_", "payload", "cause"),
    [
        ("double", b'{"v":"1,500"}', "not a number"),
        ("double", b'{"v":""}', "not a number"),
        ("double", b'{"v":"9007199254740993"}', "would be rounded"),
        ("long", b'{"v":"21.5"}', "not a whole number"),
        ("long", b'{"v":nan}', "not a whole number"),
        ("string", b'{"v":nan}', "not text"),
        ("boolean", b'{"v":2}', "not true or false"),
        ("double", b'{"v":1}\0{"v":2}', "not JSON"),
        ("double", b'{"v":nano}', "not JSON"),
        ("double", b"21.5", "set `value_field`"),
        ("string", b"ON", "set `value_field`"),
    ],
)
def test_nothing_is_guessed_or_rounded(type_, payload, cause):
    with pytest.raises(ValueError, match=cause):
        stored(type_, payload)


@pytest.mark.parametrize("setting", [{"value_field": "other"}, {"arrival_field": "v"}], ids=str)
def test_a_setting_that_names_no_fitting_field_stops_it(setting):
    with pytest.raises(Stop, match="must name"):
        made(Mqtt, stream_of("s"), host="127.0.0.1", topic="t", **setting).open()


@pytest.fixture
def run(start_bridge, tmp_path):
    """Starts a broker, and a bridge with a stream and a publisher for each name."""
    mosquitto = Mosquitto(tmp_path)
    mosquitto.start()

    def start(**given):
        usual = {"plugin": "mqtt", "host": "127.0.0.1", "port": mosquitto.port}
        streams = [{"name": name, **stream} for name, (stream, _) in given.items()]
        publishers = {name: usual | {"stream": name, **settings} for name, (_, settings) in given.items()}
        bridge = start_bridge({"streams": streams, "publishers": publishers})
        eventually(lambda: mosquitto.log().count("Sending SUBACK") >= len(given))
        return bridge, mosquitto

    yield start
    mosquitto.stop()


def test_devices_numbers_land_and_bare_ones_get_their_time_of_arrival(run, name):
    plant = {"key": "device", "fields": {"device": "string", "celsius": "double"}}
    timed = plant | {"time": "at", "same_time": "replace", "fields": plant["fields"] | {"at": "timestamp-millis"}}
    bare = {"topic": "bare/{device}", "value_field": "celsius", "arrival_field": "at"}
    bridge, mosquitto = run(**{name: (plant, {"topic": "plant/{device}"}), f"{name}_bare": (timed, bare)})
    payloads = [b'{"celsius":"21.5"}', b'{"celsius":nan}', b'{"celsius":19.5}\0', b'{"celsius":18.5}', b"\0"]
    mosquitto.publish(*((f"plant/d{at % 4 + 1}", payload) for at, payload in enumerate(payloads)))
    letters_of(bridge, name, 1)
    readings = {row["device"]: row["celsius"] for row in landed(bridge, name, 4)}
    assert readings == {"d1": 21.5, "d2": "NaN", "d3": 19.5, "d4": 18.5}

    before, own = datetime.now(UTC).replace(microsecond=0), '{"celsius": -1, "at": "2024-03-05T08:00:00Z"}'
    mosquitto.publish(("bare/d1", own), *(("bare/d1", f"{number}.5") for number in range(50)))
    points = eventually(lambda: len(found := history(bridge, f"{name}_bare", "d1")) == 51 and found)
    assert [point["celsius"] for point in points] == [-1, *(number + 0.5 for number in range(50))]
    assert all(0 <= (datetime.fromisoformat(point["at"]) - before).total_seconds() < 60 for point in points[1:])


def history(bridge, name, key):
    answer = bridge.http.get(f"/v1/streams/{name}/history", params={"key": key, "write_token": "latest"})
    return sorted(answer.json().get("rows", ()), key=lambda row: datetime.fromisoformat(row["at"]))


def test_clearing_a_retained_message_erases_a_keys_past_only_if_asked(run, name):
    tanks = {"key": "tank", "time": "at", "fields": {"tank": "string", "at": "timestamp", "litres": "long"}}
    topic = {"topic": "tank/{tank}"}
    given = {
        f"{name}_history": (tanks, topic),
        f"{name}_log": (tanks | {"contract": "stream"}, topic),
        f"{name}_erased": (tanks, topic | {"on_empty": "delete"}),
    }
    bridge, mosquitto = run(**given)
    points = [f'{{"at":"2024-03-05T{hour:02}:00:00Z","litres":{hour}}}' for hour in (8, 9, 10)]
    mosquitto.publish(*(("tank/t1", one) for one in (*points, None)), ("tank/t2", points[0]), retain=True)
    eventually(lambda: all(any(row["tank"] == "t2" for row in rows_of(bridge, one) or ()) for one in given))
    assert [point["litres"] for point in history(bridge, f"{name}_history", "t1")] == [8, 9, 10]
    assert bridge.plugin_status(f"{name}_log")["rows"] == 4
    assert history(bridge, f"{name}_erased", "t1") == []
    assert bridge.letters(f"{name}_history") == []


def test_a_field_that_the_stream_lacks_is_refused_or_left_out_or_added(run, name):
    gps = {"type": "record", "fields": {"lat": "double"}}
    stream = {"partitions": 1, "fields": {"v": "long", "gps": gps}}
    refuse, ignore, add = names = [f"{name}_{way}" for way in ("refuse", "ignore", "add")]
    bridge, mosquitto = run(**{one: (stream, {"topic": "t", "unknown_fields": one.split("_")[-1]}) for one in names})
    mosquitto.publish(("t", '{"v": 1, "gps": {"lat": 1, "alt": 2}, "volts": 3, "wind": null, "rain": nan}'))
    landed(bridge, add, 1)
    mosquitto.publish(("t", '{"v": 2, "gps": {"lat": 1}, "volts": 3.5, "wind": 4, "rain": 0.5}'))
    assert landed(bridge, add, 2) == [
        {"v": 1, "gps": {"lat": 1, "alt": 2}, "volts": 3, "rain": "NaN", "wind": None},
        {"v": 2, "gps": {"lat": 1, "alt": None}, "volts": 3.5, "rain": 0.5, "wind": 4},
    ]
    assert landed(bridge, ignore, 2) == [{"v": v, "gps": {"lat": 1}} for v in (1, 2)]
    assert bridge.plugin_status(ignore)["left_out"] == {"gps.alt": 1, "volts": 2, "wind": 2, "rain": 2}
    assert "gps.alt (1), rain (2)" in " ".join(command("status", "--url", bridge.url).stderr.split())
    assert all("unknown field" in one["reason"] for one in letters_of(bridge, refuse, 2))
