"""All that talks to Kafka: the cluster, one writer, one reader, and consumer groups."""

from confluent_kafka import murmur2 as partition_of

from bridge.kafka.cluster import Cluster, Offsets, Topic, check_settings
from bridge.kafka.group import Assignment, GroupMember
from bridge.kafka.internal import DEMAND, Controls, ControlState, DeadLetter, DeadLetters, NamedWriters, Position
from bridge.kafka.reader import (
    BATCH_SIZE, Gap, Reader, Received, TopicReplaced, bad_rows_of, has_reached, lag_behind, origin_of,
)
from bridge.kafka.registry import LEVELS, MAX_REFERENCES, Catalog, ExternalRegistry, Registry, Schema, StreamVersion
from bridge.kafka.writer import ExclusiveProducer, Writer
