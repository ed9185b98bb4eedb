"""Leaving out of a publisher's rows the fields that their stream lacks. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from bridge.streams import RESERVED_FIELDS, StreamDefinition, Type

_MAX_NAMES, _MAX_LENGTH, _OTHERS = 100, 200, "(others)"


def without_unknown_fields(rows: Iterable[Any], stream: StreamDefinition, counts: Counter[str]) -> list[Any]:
    """Adds to `counts` the values that it leaves out, by field."""

    def kept(row: dict[Any, Any], types: Mapping[str, Type], within: str) -> dict[Any, Any]:
        for name in row.keys() - types.keys():
            path = f"{within}{name}"[:_MAX_LENGTH].encode(errors="replace").decode()
            counts[path if path in counts or len(counts) < _MAX_NAMES else _OTHERS] += 1
        return {name: pruned(value, types[name], f"{within}{name}.") for name, value in row.items() if name in types}

    def pruned(value: Any, type_: Type, within: str) -> Any:
        if type_.kind == "record" and isinstance(value, dict):
            return kept(value, {member.name: member.type for member in type_.fields}, within)
        if type_.kind == "map" and isinstance(value, dict):
            return {name: pruned(item, type_.children[0], within) for name, item in value.items()}
        if type_.kind == "list" and isinstance(value, list):
            return [pruned(item, type_.children[0], within) for item in value]
        return value

    types = dict.fromkeys(RESERVED_FIELDS, Type("null")) | {member.name: member.type for member in stream.fields}
    return [kept(row, types, "") if isinstance(row, dict) else row for row in rows]
