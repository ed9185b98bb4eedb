"""Keys and times as users write them, and as the cache holds them.

A key is its field's Python value, or a tuple of them. A time is the integer that its field stores.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from bridge.errors import BadRequest
from bridge.streams.definition import StreamDefinition, key_fields, zone_of
from bridge.streams.json_text import dump_json, parse_json
from bridge.streams.types import INTEGERS, TEXT, Type, integer_bounds, nanos_per_tick
from bridge.streams.values import Refused, checker, instant_nanos, json_values, python_values, shown

Key = Any
MIN_TIME, MAX_TIME = -(2**63), 2**63 - 1


def keys_of(definition: StreamDefinition, rows: pa.RecordBatch) -> list[Key]:
    parts = [python_values(rows.column(member.name), member.type) for member in key_fields(definition)]
    return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)) if parts else [None] * len(rows)


def parse_keys(definition: StreamDefinition, given: Sequence[Any]) -> list[Key]:
    """Keys from Python values, JSON values or text, in which a key of several fields is a JSON array."""
    is_one_word = len(given) == 1 == len(definition.key) and type(given[0]) is str and given[0].isascii()
    if is_one_word and definition.field(definition.key[0]).type.kind == "string":
        return [given[0]]
    fields = key_fields(definition)
    if given and not fields:
        raise BadRequest(f"stream {definition.name!r} has no key")
    split = [[key] if len(fields) == 1 else _parts(definition, key) for key in given]
    columns = []
    for at, member in enumerate(fields):
        check = checker(member.type, zone_of(definition), text=True)
        try:
            stored = [check(parts[at]) for parts in split]
        except Refused as refused:
            raise BadRequest(f"key field {member.name!r}: {refused.reason}") from None
        is_python_value = member.type.kind in TEXT or member.type.kind in INTEGERS
        columns.append(stored if is_python_value else python_values(pa.array(stored, member.type.arrow), member.type))
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _parts(definition: StreamDefinition, key: Any) -> Sequence[Any]:
    parts = key
    if isinstance(key, str):
        with contextlib.suppress(ValueError):
            parts = parse_json(key)
    if not isinstance(parts, list | tuple) or len(parts) != len(definition.key):
        example = dump_json([f"<{name}>" for name in definition.key]).decode()
        raise BadRequest(f"the key of {definition.name!r} is a JSON array, {example}, not {shown(key)}")
    return parts


def json_keys(definition: StreamDefinition, keys: Sequence[Key], *, longs_as_text: bool = False) -> list[Any]:
    """Keys as JSON values, which `parse_keys` reads back."""
    fields = key_fields(definition)
    if not fields or (len(fields) == 1 and fields[0].type.kind == "string"):
        return list(keys)
    columns = []
    for at, member in enumerate(fields):
        check = checker(member.type)
        array = pa.array([check(key if len(fields) == 1 else key[at]) for key in keys], member.type.arrow)
        columns.append(json_values(array, member.type, longs_as_text=longs_as_text))
    return columns[0] if len(fields) == 1 else [list(parts) for parts in zip(*columns, strict=True)]


def time_type(definition: StreamDefinition) -> Type:
    if definition.time is None:
        raise BadRequest(f"stream {definition.name!r} has no time field")
    return definition.field(definition.time).type


def parse_bound(definition: StreamDefinition, given: Any, *, upper: bool = False) -> int:
    """An inclusive bound on the time field. As an upper bound, a bare date takes in the whole day.

    A Python int is the integer that the field stores. Digits as text are read as a published value would be.
    """
    if given is None:
        return MAX_TIME if upper else MIN_TIME
    type_ = time_type(definition)
    if isinstance(given, int) and not isinstance(given, bool):
        return max(MIN_TIME, min(MAX_TIME, given))
    try:
        nanos = instant_nanos(
            given, None if type_.kind == "date" or "local" in type_.kind else zone_of(definition), upper
        )
        if nanos is None:
            bound: int = checker(replace(type_, kind="long") if type_.kind == "int" else type_, text=True)(given)
            return bound
    except Refused as refused:
        raise BadRequest(f"{'to' if upper else 'from'}: {refused.reason}") from None
    tick = nanos_per_tick(type_)
    return max(MIN_TIME, min(MAX_TIME, nanos // tick if upper else -(-nanos // tick)))


def time_array(definition: StreamDefinition, times: Sequence[int | None]) -> pa.Array:
    """Times in the time field's type, null where one is outside what the field can hold."""
    type_ = time_type(definition)
    low, high = integer_bounds(type_)
    return pa.array([time if time is not None and low <= time <= high else None for time in times], type_.arrow)
