import base64
import json

import pytest

from bridge.plugin import Retry
from kbridge_plugins.mqtt.publisher import Mqtt
from tests.plain_kafka import frozen
from tests.plugins.landed import PAIRS, check, landed, letters_of, log_stream, rows_of, values
from tests.plugins.mqtt.mosquitto import PASSWORD, USER, Mosquitto
from tests.support import eventually


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture
def configure(mosquitto, name):
    def config(stream=None, **settings):
        usual = {"plugin": "mqtt", "stream": name, "host": "127.0.0.1", "port": mosquitto.port, "topic": "plant/{k}"}
        return {"streams": [stream or log_stream(name)], "publishers": {"plant": usual | settings}}

    return config


def reading(key, number):
    return f"plant/{key}", json.dumps({"v": number})


def logged(mosquitto, text, count=1):
    eventually(lambda: mosquitto.log().count(text) >= count)


def test_messages_become_rows_and_bad_ones_dead_letters(start_bridge, mosquitto, configure, name):
    bridge = start_bridge(configure())
    logged(mosquitto, "Sending SUBACK")
    bad = [b"\xff", b"\xff", b'{"v": "x"}', b'{"k": "other", "v": 1}', b"5"]
    mosquitto.publish(
        reading("a", 1), *(("plant/a", one) for one in bad), ("plant/b", '[{"v": 2}, {"k": "b", "v": 3}]')
    )
    assert landed(bridge, name, 3) == [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "b", "v": 3}]
    assert sorted(base64.b64decode(one["original"]) for one in letters_of(bridge, name, 5)) == sorted(bad)
    logged(mosquitto, "Received PUBACK from kbridge", 7)


def test_check_tries_the_login_and_leaves_the_running_session_alone(start_bridge, mosquitto, configure, name, tmp_path):
    bridge = start_bridge(configure(client_id="plant"))
    logged(mosquitto, "Sending SUBACK")
    usual = {"host": "127.0.0.1", "port": mosquitto.port, "topic": "plant/{k}", "client_id": "plant"}
    check(Mqtt, **usual, username=USER, password=PASSWORD)
    with pytest.raises(Retry, match="refused the connection: Not authorized"):
        check(Mqtt, **usual, username=USER, password="wrong")
    with pytest.raises(Retry, match="`ca_file`"):
        check(Mqtt, **usual, ca_file=tmp_path / "absent.pem")
    mosquitto.publish(reading("a", 1))
    assert (values(bridge, name, 1), bridge.plugin_status("plant")["restarts"]) == ([1], 0)


def test_restarts_of_the_bridge_and_the_broker_lose_and_double_nothing(start_bridge, mosquitto, configure, name):
    mosquitto.publish(reading("a", 0), retain=True)
    bridge = start_bridge(configure())
    landed(bridge, name, 1)
    bridge.stop()
    mosquitto.publish(*(reading("a", number) for number in range(1, 100)))
    bridge = start_bridge(configure())
    logged(mosquitto, "Received PUBACK from kbridge", 100)
    mosquitto.stop()
    eventually(lambda: "MQTT broker" in (bridge.plugin_status("plant")["error"] or ""))
    mosquitto.start()
    mosquitto.publish(reading("a", 100))
    assert values(bridge, name, 101) == list(range(101))


def test_nothing_is_acknowledged_while_kafka_is_away(start_bridge, fragile_broker, mosquitto, configure, name):
    config = configure() | {"kafka": {"message.timeout.ms": 2000}, "timeouts": {"kafka": "2s"}}
    bridge = start_bridge(config, address=fragile_broker.address)
    logged(mosquitto, "Sending SUBACK")
    with frozen(fragile_broker):
        mosquitto.publish(*(reading("a", number) for number in range(20)))
        logged(mosquitto, "Sending PUBLISH to kbridge")
        eventually(lambda: bridge.plugin_status("plant")["state"] == "retrying")
        assert "Received PUBACK from kbridge" not in mosquitto.log()
    eventually(lambda: {row["v"] for row in rows_of(bridge, name) or ()} == set(range(20)))


def test_on_demand_subscribes_only_to_wanted_keys(start_bridge, mosquitto, configure, name):
    mosquitto.publish(reading("a", 1), reading("b", 2), retain=True)
    bridge = start_bridge(configure({"name": name, "key": "k", "fields": PAIRS}, on_demand=True))
    with bridge.client.subscribe(name, ["a", "#"]):
        assert landed(bridge, name, 1) == [{"k": "a", "v": 1}]
        mosquitto.publish(reading("b", 3), reading("a", 4))
        eventually(lambda: rows_of(bridge, name) == [{"k": "a", "v": 4}])
    logged(mosquitto, "Received UNSUBSCRIBE")
    assert "plant/#" not in mosquitto.log()
    with bridge.client.subscribe(name):
        assert {"k": "b", "v": 2} in landed(bridge, name, 2)
        mosquitto.publish(("plant/a", None), retain=True)
        eventually(lambda: rows_of(bridge, name) == [{"k": "b", "v": 2}])


def test_tls_and_passwords(start_bridge, mosquitto, configure, name):
    config = configure(port=mosquitto.tls_port, ca_file=str(mosquitto.certificate), username=USER, password=PASSWORD)
    right = config["publishers"]["plant"]
    config["publishers"] |= {"wrong": right | {"password": "hunter2"}, "wary": right | {"ca_file": None, "tls": True}}
    mosquitto.publish(reading("a", 1), retain=True)
    bridge = start_bridge(config)
    assert values(bridge, name, 1) == [1]
    assert eventually(lambda: bridge.plugin_status("wrong")["error"]).endswith("refused the connection: Not authorized")
    assert "certificate verify failed" in eventually(lambda: bridge.plugin_status("wary")["error"])
