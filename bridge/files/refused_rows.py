"""A refused row as JSON that the events route takes once the cause is fixed."""

import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from bridge.files.reader import Block
from bridge.streams import (
    BOOLEAN_WORDS,
    CODE,
    INTEGERS,
    NESTED,
    RESERVED_FIELDS,
    Field,
    StreamDefinition,
    Type,
    parse_json,
)

_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
_DELETE = Field("_delete", Type("boolean", nullable=True))


def row_values(block: Block, at: int, definition: StreamDefinition) -> dict[str, Any] | None:
    """None if the row is not an object."""
    if isinstance(block.rows, list):
        return dict(row) if isinstance(row := block.rows[at], dict) else None
    values = {name: _from_arrow(block.rows.column(name)[at]) for name in block.rows.schema.names}
    if not block.text:
        return values
    row = {}
    for name, cell in values.items():
        member = _DELETE if name == "_delete" else None if name in RESERVED_FIELDS else definition.field(name)
        if cell is not None:
            is_code = member and member.type.is_guessed and CODE.match(cell)
            row[name] = _from_cell(cell, member.type.kind if member and not is_code else "string")
        elif member and member.required and member.type.kind in ("string", "bytes") and name not in definition.key:
            row[name] = ""
        elif member and (member.default is None or member.type.nullable):
            row[name] = None
    return row


def row_as_json(rows: list[Any] | pa.Table, at: int) -> bytes | None:
    """None if the row is not an object."""
    if isinstance(rows, pa.Table):
        return to_json(
            {name: _from_arrow(column[at]) for name, column in zip(rows.schema.names, rows.columns, strict=True)}
        )
    return to_json(rows[at]) if isinstance(rows[at], Mapping) else None


def to_json(row: Mapping[str, Any]) -> bytes | None:
    try:
        return _ENCODER.encode(_finite(row))
    except (TypeError, ValueError, RecursionError):
        return None


def _from_arrow(scalar: pa.Scalar) -> Any:
    try:
        if scalar.is_valid and pa.types.is_timestamp(scalar.type):
            wall = pa.scalar(scalar.value, pa.timestamp(scalar.type.unit)).cast(pa.string()).as_py()
            return wall.replace(" ", "T") + ("Z" if scalar.type.tz else "")
        return scalar.as_py(maps_as_pydicts="strict")
    except (ValueError, KeyError, OverflowError):
        return str(getattr(scalar, "value", "unreadable"))


def _from_cell(cell: str, kind: str) -> Any:
    if kind == "boolean":
        return BOOLEAN_WORDS.get(cell.lower(), cell)
    with suppress(ValueError, ArithmeticError):
        if kind in NESTED:
            return parse_json(cell)
        if kind in INTEGERS | {"float", "double"} and cell.isascii() and "_" not in cell:
            number = Decimal(cell)
            return number if number.is_finite() else float(number)
    return cell


def _finite(value: Any) -> Any:
    """JSON has no number for NaN or an infinity."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(Decimal(value)) if isinstance(value, float) and not math.isfinite(value) else value
