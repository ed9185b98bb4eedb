"""What the application gives, as events. Each is a copy, so the application may reuse its objects at once."""

import copy
import operator
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from bridge.errors import BadRequest
from bridge.streams import as_mapping, shown

_IMMUTABLE = frozenset({str, int, float, bool, bytes, NoneType, datetime, date, time, Decimal, UUID})
_MAX_PIECE_BYTES = 4 << 20


def copy_of(row: Any) -> dict[str, Any]:
    if type(row) is dict and _IMMUTABLE.issuperset(map(type, row.values())):
        return row.copy()
    if not isinstance(row := as_mapping(row), Mapping):
        raise BadRequest(f"a row is a mapping of fields, not {shown(row)}")
    return {name: _copied(value) for name, value in row.items()}


def _copied(value: Any) -> Any:
    if isinstance(value := as_mapping(value), Mapping):
        return copy_of(value)
    if isinstance(value, list | tuple):
        return list(map(_copied, value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return copy.deepcopy(value) if isinstance(value, np.ndarray) else value


def as_sequence(number: Any, rows: int = 1) -> int:
    """The first of `rows` consecutive numbers."""
    if isinstance(number, bool) or not hasattr(number, "__index__") or not -(2**63) <= number <= 2**63 - rows:
        raise BadRequest(f"a sequence number is a whole number of 64 bits, not {shown(number)}")
    return operator.index(number)


def as_table(rows: Any, sequence: int | None, delete: bool) -> pa.Table:
    """With `_sequence` and `_delete` columns where they are asked for, and any `_sequence` checked."""
    table = pa.table(rows).replace_schema_metadata()
    for name, is_asked in (("_sequence", sequence is not None), ("_delete", delete)):
        if table.schema.names.count(name) + is_asked > 1:
            raise BadRequest(f"{name} is given twice")
    if sequence is not None:
        table = table.append_column("_sequence", pa.array(as_sequence(sequence, len(table)) + np.arange(len(table))))
    elif "_sequence" in table.schema.names and len(table):
        numbers = table["_sequence"].to_numpy()
        if numbers.dtype.kind not in "iu" or np.any(numbers[1:] <= numbers[:-1]):
            raise BadRequest("_sequence must hold a rising whole number for each row")
        as_sequence(int(numbers[-1]))
    return table.append_column("_delete", pa.repeat(True, len(table))) if delete else table


def pieces_of(table: pa.Table, max_rows: int) -> Iterator[pa.RecordBatch]:
    """Of about 4 MiB at most."""
    step = max(1, min(max_rows, _MAX_PIECE_BYTES * len(table) // max(1, table.nbytes)))
    for start in range(0, len(table), step):
        yield pa.concat_batches(table.slice(start, step).to_batches())
