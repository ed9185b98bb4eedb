"""Stream definitions, their mapping to Avro and Arrow, and value checks. No I/O."""

from bridge.streams.definition import Contract, StreamDefinition
from bridge.streams.events import Events, Flag
from bridge.streams.forms.native import native_form, parse_definition
from bridge.streams.forms.to_avro import avro_schema
from bridge.streams.forms.translate import read_definitions
from bridge.streams.keys import Key
from bridge.streams.types import Field, Type
from bridge.streams.values.render import json_values
from bridge.streams.values.rows import Rows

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
