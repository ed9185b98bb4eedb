"""Stored rows as JSON or Python values. Whatever comes out can be published again unchanged."""

import base64
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate, pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bridge.streams.events import FEW_ROWS
from bridge.streams.types import BINARY, NESTED, PER_SECOND, TEXT, TIMES_OF_DAY, TIMESTAMPS, Field, Type
from bridge.streams.values.columns import as_entry_lists

_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_AS_THEY_ARE = TEXT | {"int", "boolean"}
_Leaf = Callable[[pa.Array, Type], list[Any]]


def json_rows(fields: Sequence[Field], rows: pa.RecordBatch, *, longs_as_text: bool = False) -> list[dict[str, Any]]:
    return _records(fields, rows.columns, len(rows), _json_leaf_with_text if longs_as_text else _json_leaf)


def python_rows(fields: Sequence[Field], rows: pa.RecordBatch) -> list[dict[str, Any]]:
    return _records(fields, rows.columns, len(rows), _python_leaf)


def json_values(array: pa.Array, type_: Type, *, longs_as_text: bool = False) -> list[Any]:
    """A column in the form that queries give. `type_` is its field's `type`."""
    return _values(array, type_, _json_leaf_with_text if longs_as_text else _json_leaf)


def python_values(array: pa.Array, type_: Type) -> list[Any]:
    return _values(array, type_, _python_leaf)


def _records(fields: Sequence[Field], columns: Sequence[pa.Array], count: int, leaf: _Leaf) -> list[dict[str, Any]]:
    names = [member.name for member in fields]
    values = [
        column.to_pylist() if member.type.kind in _AS_THEY_ARE else _values(column, member.type, leaf)
        for member, column in zip(fields, columns, strict=True)
    ]
    return list(map(dict, map(zip, repeat(names), zip(*values, strict=True) if names else repeat((), count))))


def _values(array: pa.Array, type_: Type, leaf: _Leaf) -> list[Any]:
    if type_.kind not in NESTED:
        return leaf(array, type_)
    values: list[Any]
    match type_.kind:
        case "list":
            values = _split(array, _values(array.flatten(), type_.children[0], leaf))
        case "map":
            entries = as_entry_lists(array)
            keys, items = entries.flatten().flatten()
            pairs = list(zip(keys.to_pylist(), _values(items, type_.children[0], leaf), strict=True))
            values = [dict(some) for some in _split(entries, pairs)]
        case "record":
            values = _records(type_.fields, array.flatten(), len(array), leaf)
        case "union":
            branches = map(partial(_values, leaf=leaf), array.flatten(), type_.children)
            values = [next((one for one in each if one is not None), None) for each in zip(*branches, strict=True)]
    if array.null_count:
        return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)]
    return values


def _split(lists: pa.Array, items: list[Any]) -> list[list[Any]]:
    ends = accumulate(lists.value_lengths().fill_null(0).to_pylist(), initial=0)
    return [items[start:end] for start, end in pairwise(ends)]


def _python_leaf(array: pa.Array, type_: Type) -> list[Any]:
    if type_.kind.endswith("nanos"):
        return _json_leaf(array, type_)  # a datetime cannot hold them
    if type_.kind not in TIMESTAMPS and type_.kind != "date":
        return list(array.to_pylist())
    # NumPy makes these objects many times faster than Arrow does.
    moments = array.to_numpy(zero_copy_only=False)
    if not getattr(array.type, "tz", None):
        return list(moments.tolist())
    return [None if since is None else _EPOCH + since for since in (moments - np.datetime64(0, "s")).tolist()]


def _json_leaf(array: pa.Array, type_: Type, longs_as_text: bool = False) -> list[Any]:
    if (kind := type_.kind) in ("float", "double"):
        # By way of text, a float keeps its shortest spelling: 0.1, not 0.10000000149011612.
        numbers: list[Any] = (array if kind == "double" else array.cast(pa.string()).cast(pa.float64())).to_pylist()
        return numbers if not array.null_count and math.isfinite(sum(numbers)) else list(map(_json_number, numbers))
    if kind == "long" and not longs_as_text:
        return list(array.to_pylist())
    if kind in BINARY:
        return [None if raw is None else base64.b64encode(raw).decode() for raw in array.to_pylist()]
    if kind == "decimal":
        return [None if number is None else f"{number:f}" for number in array.to_pylist()]
    if kind in TIMESTAMPS and len(array) <= FEW_ROWS and "nanos" not in kind:
        return [_json_time(array[at].value, type_.arrow) for at in range(len(array))]
    if kind in TIMESTAMPS:
        spelt = array.view(pa.timestamp(array.type.unit)).cast(pa.timestamp("ns" if "nanos" in kind else "us"))
        array = pc.binary_replace_slice(spelt.cast(pa.string()), 10, 11, "T")
        if type_.arrow.tz:
            array = pc.binary_replace_slice(array, 99, 99, "Z")
    elif kind in TIMES_OF_DAY:
        array = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", "")
    elif kind in ("date", "long"):
        array = array.cast(pa.string())
    return list(array.to_pylist())


_json_leaf_with_text = partial(_json_leaf, longs_as_text=True)


def _json_time(ticks: int | None, type_: pa.DataType) -> str | None:
    if ticks is None:
        return None
    moment = _LOCAL_EPOCH + timedelta(0, 0, ticks * 10**6 // PER_SECOND[type_.unit])
    return moment.isoformat("T", "microseconds") + ("Z" if type_.tz else "")


def _json_number(number: float | None) -> float | str | None:
    if number is None or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
