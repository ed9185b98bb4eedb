"""Reading from and writing to an MQTT 5 broker."""

from kbridge_plugins.mqtt.emitter import MqttEmitter
from kbridge_plugins.mqtt.publisher import Mqtt
