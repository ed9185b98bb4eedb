"""Stream definitions, their mapping to Avro and Arrow, and value checks. No I/O."""

from bridge.streams._check import Rows
from bridge.streams._definition import Contract, StreamDefinition
from bridge.streams._events import Events, Flag
from bridge.streams._forms import read_definitions
from bridge.streams._keys import Key
from bridge.streams._native import native_form, parse_definition
from bridge.streams._render import json_values
from bridge.streams._to_avro import avro_schema
from bridge.streams._types import Field, Type

__all__ = [
    "Contract",
    "Events",
    "Field",
    "Flag",
    "Key",
    "Rows",
    "StreamDefinition",
    "Type",
    "avro_schema",
    "json_values",
    "native_form",
    "parse_definition",
    "read_definitions",
]
