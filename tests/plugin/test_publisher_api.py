import sys
from types import SimpleNamespace

import pytest

from bridge.config.loading import load_setup
from bridge.errors import ConfigError
from bridge.plugin import Batch, Publisher, hookimpl
from tests.plugins.landed import log_stream


class Webhook(Publisher):
    @classmethod
    def paths(cls, config):
        return ["/hook"]

    def read(self, after):
        while self.wait(0):
            requests = self.requests(timeout=0.1)
            yield Batch([{"k": request.method, "v": int(request.body)} for request in requests])
            for request in requests:
                request.answer(201, b"stored")


def test_a_request_is_answered_after_its_rows_or_with_503_if_the_publisher_fails(start_bridge, name):
    plugin = SimpleNamespace(bridge_publishers=hookimpl(lambda: {"hook": Webhook}))
    config = {"streams": [log_stream(name)], "publishers": {"hook": {"plugin": "hook", "stream": name}}}
    bridge = start_bridge(config, plugins=[plugin])
    failed = bridge.http.put("/hook", content="no number")
    assert (failed.status_code, "could not finish" in failed.text) == (503, True)
    assert bridge.http.put("/hook", content=b"0" * (17 << 20)).status_code == 413
    stored = bridge.http.put("/hook", content="7")
    assert (stored.status_code, stored.text) == (201, "stored")
    assert bridge.get(name, "rows")["rows"] == [{"k": "PUT", "v": 7}]


MQTT = {"plugin": "mqtt", "stream": "s", "host": "127.0.0.1", "topic": "a"}


@pytest.mark.parametrize(
    ("publishers", "message"),
    [
        ({"a": {"plugin": "file", "path": "x"}}, "publishers.a.stream: missing"),
        ({"a": {"plugin": "snowplow"}, "b": {"plugin": "snowplow"}}, "publishers.b: the publisher a serves"),
        ({"a": {"plugin": "snowplow", "paths": ["/v1/streams"]}}, "one of the bridge's own"),
        ({"a": MQTT | {"topic": "a/#/b"}}, "publishers.a.topic: expected a topic filter"),
    ],
)
def test_faults_of_the_configuration_are_named(publishers, message):
    with pytest.raises(ConfigError, match=message):
        load_setup({"publishers": publishers})


def test_without_its_driver_mqtt_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "paho", None)
    with pytest.raises(ConfigError, match=r"clone, run pip install '\.\[mqtt\]'"):
        load_setup({"publishers": {"a": MQTT}})
