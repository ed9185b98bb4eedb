"""Debezium's change events as rows."""

from typing import Any

_UNAVAILABLE = "__debezium_unavailable_value"
_PLACEHOLDERS = (_UNAVAILABLE, _UNAVAILABLE.encode(), [_UNAVAILABLE], "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==")


def is_envelope(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("source"), dict) or "op" not in value:
        return False
    return "after" in value or "before" in value or value["op"] in ("t", "m")


def changed_row(envelope: dict[str, Any]) -> dict[str, Any] | None:
    """The row after the change, or None for a delete. Raises ValueError."""
    operation, row = envelope["op"], envelope.get("after")
    if operation == "d":
        return None
    if operation == "t":
        raise ValueError("the table was truncated, which names no keys; the stream still has its rows")
    if operation not in ("c", "r", "u") or not isinstance(row, dict):
        raise ValueError(f"the Debezium operation {str(operation)[:20]!r} carries no row")
    for name, value in row.items():
        if value in _PLACEHOLDERS:
            raise ValueError(f"Debezium left out the unchanged column {name!r}; give the table REPLICA IDENTITY FULL")
    return row


def row_schema(envelope: dict[str, Any]) -> Any:
    """The Avro record of the table. Where `after` only names it, `before` defines it."""
    types = {member["name"]: member["type"] for member in envelope["fields"]}
    options = [types.get(name) for name in ("after", "before")]
    branches = [one for option in options for one in (option if isinstance(option, list) else [option])]
    return next(one for one in branches if isinstance(one, dict))
