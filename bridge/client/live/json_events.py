"""The events of a subscription's message, from JSON to Python values."""

from collections.abc import Sequence
from datetime import UTC, datetime
from operator import itemgetter
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa

from bridge import streams
from bridge.cache import Event, events_from
from bridge.client.results import Result
from bridge.streams import Flag, StreamDefinition, Type
from bridge.wire import ListedEvent

_SAME_IN_JSON = streams.TEXT | streams.INTEGERS | {"boolean", "null"}


def events_of(definition: StreamDefinition, listed: list[dict[str, Any]]) -> list[Event]:
    """The rows become the events' own."""
    entries = msgspec.convert(listed, list[ListedEvent])
    keys, rows, flags, positions, sequences, arrivals = zip(*map(msgspec.structs.astuple, entries), strict=True)
    upserts = list(filter(None, rows))
    for member in definition.fields:
        if member.type.kind not in _SAME_IN_JSON:
            given = list(map(itemgetter(member.name), upserts))
            if (values := _from_json(given, member.type)) is not given:
                for row, value in zip(upserts, values, strict=True):
                    row[member.name] = value
    is_plain = len(definition.key) < 2 and all(one.type.kind in _SAME_IN_JSON for one in streams.key_fields(definition))
    bits = [sum(Flag[name].value for name in names) if names else 0 for names in flags]
    return events_from(
        keys if is_plain else streams.parse_keys(definition, keys), positions, bits, rows, sequences, arrivals
    )


def _from_json(values: Sequence[Any], type_: Type) -> Sequence[Any]:
    if type_.kind == "double" and {float, NoneType}.issuperset(map(type, values)):
        return values
    if type_.kind in streams.TIMESTAMPS and not type_.kind.endswith("nanos"):
        return [text and datetime.fromisoformat(text) for text in values]
    array, faults = streams.check_column(values, type_, UTC, text=False)
    assert not faults, "a bridge gives out only what it would take"
    return streams.python_values(array, type_)


def rows_of(definition: StreamDefinition | None, message: str | bytes | None) -> Result:
    """Reads the message anew, since the events' rows may have been changed by then."""
    assert definition is not None
    listed = streams.parse_json(message, exact=False)["events"] if message else []
    rows = streams.check_all(definition, [one["row"] for one in listed if one["row"] is not None]).events.rows
    return Result(definition, pa.Table.from_batches([rows] if len(rows) else [], definition.arrow_schema))
