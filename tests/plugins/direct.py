"""Emitters driven by hand, so that a test chooses each batch and each crash."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import duckdb
import numpy as np

from bridge.host.emitting.batching import delivery_of
from bridge.kafka.cluster import Topic
from bridge.plugin.roles import Context
from bridge.streams import parse_definition
from bridge.streams.names import to_avro_name
from bridge.streams.values.rows import check_all

PAIRS = {"k": "string", "v": "long?"}
POINTS = {"k": "string", "at": "long", "v": "long?"}
# For each field, its type and an awkward value as JSON spells it.
EVERY_TYPE = {
    "text": ("string", 'a,"b"\n\\.\n\\N ☕'),
    "empty": ("string", ""),
    "flag": ("boolean", False),
    "small": ("int", -(2**31)),
    "big": ("long", 2**63 - 1),
    "single": ("float", 0.1),
    "double": ("double", 5e-324),
    "endless": ("double", "-Infinity"),
    "raw": ("bytes", "AP9c"),
    "money": ("decimal(12,8)", "-0.00000001"),
    "day": ("date", "0001-01-01"),
    "clock": ("time", "23:59:59.999999"),
    "moment": ("timestamp", "9999-12-31T23:59:59.999999Z"),
    "wall": ("local-timestamp", "1969-12-31T23:59:59.000001"),
    "nanos": ("timestamp-nanos", "2024-01-01T00:00:00.000000001Z"),
    "id": ("uuid", "00000000-0000-0000-0000-0000000000ff"),
    "side": ("enum(buy, sell)", "sell"),
    "tags": ("list<string>", ["x", ""]),
    "counts": ("map<long>", {"a": 2**62 + 1}),
}
EVERY_FIELD = {"k": "string", **{name: {"type": type_, "nullable": True} for name, (type_, _) in EVERY_TYPE.items()}}
EVERY_VALUE = {"k": "full", **{name: value for name, (_, value) in EVERY_TYPE.items()}}
NO_VALUE = {"k": "nulls", **dict.fromkeys(EVERY_TYPE)}


def stream_of(name, fields=PAIRS, **form):
    return parse_definition({"name": name, "fields": fields, **form})


def numbered(start, stop):
    return [{"k": f"k{number % 7}", "v": number} for number in range(start, stop)]


def batch_of(stream, rows, first=0, partition=0):
    events = replace(check_all(stream, rows).events, sequence=(first + np.arange(len(rows))) * 2 + partition)
    return delivery_of(stream, events, Topic("topic", "id", 2))


def made(plugin, stream=None, kafka_settings=None, **settings):
    emitter = plugin(plugin.Config(**settings), Context("out", threading.Event(), kafka=kafka_settings or {}))
    if stream is not None:
        emitter.stream = stream
    return emitter


@contextmanager
def opened(plugin, stream, **settings):
    emitter = made(plugin, stream, **settings)
    try:
        emitter.open()
        yield emitter
    finally:
        emitter.close()


def with_own_names(stream, record):
    """Of a record as an Avro reader gives it."""
    names = {to_avro_name(name): name for name in stream.arrow_schema.names}
    return {names.get(name, name): value for name, value in record.items()}


def duck(query):
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with duckdb.connect(config=offline) as connection:
        return connection.sql(query).fetchall()
