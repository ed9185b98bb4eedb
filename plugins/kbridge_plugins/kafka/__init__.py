"""Copying from and to other Kafka topics."""

from kbridge_plugins.kafka.emitter import KafkaEmitter
from kbridge_plugins.kafka.publisher import KafkaPublisher
