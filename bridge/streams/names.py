"""Users' names as Avro and Kafka accept them: a forbidden character becomes `_xHHHH_`, its code point in hex."""

import re

# An underscore that could be taken for the start of an escape is itself escaped, so no two names collide.
_LOOKALIKE = r"_(?=x[0-9A-F]{4})"
_NOT_AVRO = re.compile(rf"^[0-9]|[^A-Za-z0-9_]|{_LOOKALIKE}")
_NOT_TOPIC = re.compile(rf"^\.|[^A-Za-z0-9._-]|{_LOOKALIKE}")
_ESCAPE = re.compile(r"_x([0-9A-F]{4,5}|10[0-9A-F]{4})_")
_AVRO_WORDS = frozenset(
    {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
    | {"record", "enum", "array", "map", "fixed", "error", "union", "request"}
)


def _escape(character: str) -> str:
    return f"_x{ord(character):04X}_"


def to_avro_name(name: str) -> str:
    return _NOT_AVRO.sub(lambda match: _escape(match[0]), name)


def from_avro_name(name: str) -> str:
    """The user's name. A name that `to_avro_name` cannot have made is left as it is."""
    restored = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), name)
    return restored if restored.isprintable() and to_avro_name(restored) == name else name


def to_avro_type_name(name: str) -> str:
    """A name for a record, enum or fixed, which may not be one of Avro's own."""
    return _escape(name[0]) + name[1:] if name in _AVRO_WORDS else to_avro_name(name)


def to_avro_full_name(name: str) -> str:
    """A stream's name as a record's full name; its dots become the namespace."""
    parts = name.split(".")
    return ".".join(map(to_avro_type_name, parts if all(parts) else [name]))


def to_topic_name(name: str) -> str:
    return _NOT_TOPIC.sub(lambda match: _escape(match[0]), name)
