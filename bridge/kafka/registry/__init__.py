"""Stream definitions and schemas, kept in a topic; and the client of an outside Schema Registry."""

from bridge.kafka.registry.catalog import LEVELS, Catalog, StreamVersion
from bridge.kafka.registry.client import OutsideRegistry
from bridge.kafka.registry.registry import Registry
from bridge.kafka.registry.schema import MAX_REFERENCES, Schema
