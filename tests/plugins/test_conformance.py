"""The built-in publishers, held to what is asked of anyone's."""

import json

import pytest

from bridge.testing import PublisherConformance
from tests.plugins.mqtt.mosquitto import Mosquitto
from tests.plugins.snowplow.test_publisher import PAYLOAD, TP2, item


class TestFile(PublisherConformance):
    plugin = "file"

    @pytest.fixture(autouse=True)
    def _source(self, tmp_path):
        self.file = tmp_path / "rows.jsonl"

    def config(self):
        return {"path": str(self.file), "interval": "10ms"}

    def supply(self, rows):
        with self.file.open("a") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


class TestKafka(PublisherConformance):
    plugin = "kafka"

    @pytest.fixture(autouse=True)
    def _source(self, kafka, name):
        kafka.create(name)
        self.cluster, self.topic = kafka, name

    def config(self):
        return {"topic": self.topic, "kafka": self.cluster.address}

    def supply(self, rows):
        messages = ({"key": row["k"], "value": None if row.get("_delete") else json.dumps(row)} for row in rows)
        self.cluster.write(self.topic, *messages)


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    broker = Mosquitto(tmp_path_factory.mktemp("mosquitto"))
    broker.start()
    yield broker
    broker.stop()


class TestMqtt(PublisherConformance):
    plugin = "mqtt"
    exactly_once = False

    @pytest.fixture(autouse=True)
    def _source(self, mosquitto, name):
        self.broker, self.topic = mosquitto, name
        mosquitto.queue_for(client_id=name, topic=name)

    def config(self):
        return {"host": "127.0.0.1", "port": self.broker.port, "topic": self.topic, "client_id": self.topic}

    def supply(self, rows):
        self.broker.publish(*((self.topic, json.dumps(row)) for row in rows))


class TestSnowplow(PublisherConformance):
    plugin = "snowplow"
    exactly_once = False
    # Its stream has a shape of its own.
    test_deletes = test_nulls = test_every_type = test_schema_change = None

    def config(self):
        return {}

    def sample(self, number):
        return {"app_id": f"app-{number}"}

    def supply(self, rows):
        self.request(
            "POST", TP2, json.dumps({"schema": PAYLOAD, "data": [item(row["app_id"]) for row in rows]}).encode()
        )
