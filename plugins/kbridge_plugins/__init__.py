"""The built-in plugins. They use only what any plugin author can."""

from bridge.plugin import CollectorPlugin, Emitter, Publisher, hookimpl
from kbridge_plugins.collectors.bars import Bars
from kbridge_plugins.collectors.contracts import History, Stream, Ticker
from kbridge_plugins.file.emitter import FileEmitter
from kbridge_plugins.file.publisher import FilePublisher
from kbridge_plugins.http.emitter import HttpEmitter
from kbridge_plugins.kafka.emitter import KafkaEmitter
from kbridge_plugins.kafka.publisher import KafkaPublisher
from kbridge_plugins.mqtt.emitter import MqttEmitter
from kbridge_plugins.mqtt.publisher import Mqtt
from kbridge_plugins.postgres.emitter import PostgresEmitter
from kbridge_plugins.simulate.publisher import Simulate
from kbridge_plugins.snowplow.publisher import Snowplow

__all__: list[str] = []


@hookimpl
def bridge_publishers() -> dict[str, type[Publisher]]:
    return {"file": FilePublisher, "kafka": KafkaPublisher, "mqtt": Mqtt, "simulate": Simulate, "snowplow": Snowplow}


@hookimpl
def bridge_collectors() -> dict[str, type[CollectorPlugin]]:
    return {"ticker": Ticker, "stream": Stream, "history": History, "bars": Bars}


@hookimpl
def bridge_emitters() -> dict[str, type[Emitter]]:
    return {
        "file": FileEmitter,
        "http": HttpEmitter,
        "kafka": KafkaEmitter,
        "mqtt": MqttEmitter,
        "postgres": PostgresEmitter,
    }
