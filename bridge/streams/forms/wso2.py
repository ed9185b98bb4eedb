"""WSO2's stream definitions and events. Their three lists of attributes are flattened as WSO2 itself does."""

from collections.abc import Mapping
from typing import Any

from bridge.errors import MalformedDefinition
from bridge.streams.definition import StreamDefinition

_PREFIXES = {"metadata": "meta_", "correlationdata": "correlation_", "payloaddata": ""}
# Only a string may be null or left out in WSO2.
_TYPES = {"int": "int", "long": "long", "float": "float", "double": "double", "string": "string?", "bool": "boolean"}
_EXTRAS = "arbitraryDataMap"


def _folded(document: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in document.items()}


def is_definition(document: Mapping[str, Any]) -> bool:
    lists = [value for name, value in _folded(document).items() if name in _PREFIXES]
    return "fields" not in document and any(isinstance(value, list) for value in lists)


def as_native(document: Mapping[str, Any]) -> dict[str, Any]:
    given, fields = _folded(document), dict[str, Any]()

    def fault(reason: str) -> MalformedDefinition:
        return MalformedDefinition(f"stream {given.get('name')!r}: {reason}")

    for group, prefix in _PREFIXES.items():
        attributes = given.get(group) or []
        if not isinstance(attributes, list) or not all(isinstance(one, Mapping) for one in attributes):
            raise fault(f"{group.replace('data', 'Data')} must be a list of attributes, each with a name and a type")
        for attribute in map(_folded, attributes):
            if not isinstance(attribute.get("name"), str):
                raise fault("an attribute has no name")
            name, type_ = prefix + attribute["name"], str(attribute.get("type"))
            if type_.lower() not in _TYPES:
                raise fault(f"attribute {name!r} has the type {type_[:40]!r}; WSO2 has {', '.join(_TYPES).upper()}")
            if name in fields or name == _EXTRAS:
                raise fault(f"the attribute name {name!r} is used twice")
            fields[name] = _TYPES[type_.lower()]
    fields[_EXTRAS] = {"type": "map<string>", "default": {}}
    about = {
        "name": given.get("name"),
        "version": given.get("version") or "1.0.0",
        "description": given.get("description"),
    }
    return {**about, "fields": fields}


def unwrapped(definition: StreamDefinition, rows: list[Any]) -> list[Any]:
    """Rows as they are, but for those in WSO2's `{"event": {...}}` form, if the first is."""
    if not rows or not _is_event(rows[0]) or _has_record(definition, "event"):
        return rows
    return [_flattened(row) if _is_event(row) else row for row in rows]


def _has_record(definition: StreamDefinition, name: str) -> bool:
    return any(member.name == name and member.type.kind in ("record", "map", "union") for member in definition.fields)


def _is_event(row: Any) -> bool:
    return isinstance(row, dict) and row.keys() == {"event"} and isinstance(row["event"], dict)


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    """What is neither of the three lists keeps its name, so that the value check sees it."""
    pairs: list[tuple[str, Any]] = []
    for group, values in row["event"].items():
        if group.lower() in _PREFIXES and isinstance(values, dict | None):
            pairs += [(_PREFIXES[group.lower()] + name, value) for name, value in (values or {}).items()]
        else:
            pairs.append((group, values))
    return dict(pairs) if len(dict(pairs)) == len(pairs) else row
