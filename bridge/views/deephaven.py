"""Columns as Deephaven's clients take them. docs/reference/views.md has the mapping."""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bridge.streams import NESTED, PER_SECOND, TEXT, TIMES_OF_DAY, TIMESTAMPS, Type, dump_json, json_values
from bridge.views.update import Convert

_INSTANT = pa.timestamp("ns", "UTC")
_LOWEST_LONG = -(2**63)
_SENTINELS = {
    pa.int32(): pa.scalar(-(2**31), pa.int32()),
    pa.float32(): pa.scalar(float(np.finfo(np.float32).min), pa.float32()),
    pa.float64(): pa.scalar(float(np.finfo(np.float64).min)),
}


def unchanged(column: pa.Array) -> pa.Array:
    return column


def deephaven_type(type_: Type) -> pa.DataType:
    if type_.kind in TIMESTAMPS:
        return _INSTANT
    if type_.kind in TIMES_OF_DAY:
        return pa.time64("ns")
    if type_.kind == "date":
        return pa.date64()
    return type_.arrow if type_.kind in ("boolean", "int", "long", "float", "double") else pa.string()


@lru_cache(maxsize=4096)
def converter(type_: Type, with_sentinels: bool) -> Convert:
    """The same function for the same arguments, so that subscribers share its results."""
    return partial(_convert, type_, with_sentinels)


def _convert(type_: Type, with_sentinels: bool, column: pa.Array) -> pa.Array:
    target = deephaven_type(type_)
    if type_.kind in TIMESTAMPS:
        column = _instants(column)
    elif target == pa.string() and type_.kind not in TEXT:
        values = json_values(column, type_)
        as_json = type_.kind in NESTED
        column = pa.array([dump_json(one) if as_json and one is not None else one for one in values], target)
    elif column.type != target:
        column = column.cast(target)
    if not (with_sentinels and column.null_count) or target in (pa.string(), pa.bool_()):
        return column
    if target in _SENTINELS:
        return column.fill_null(_SENTINELS[target])
    return column.view(pa.int64()).fill_null(_LOWEST_LONG).view(target)


def _instants(column: pa.Array) -> pa.Array:
    """Null where nanoseconds since 1970 do not fit a long."""
    ticks, factor = column.view(pa.int64()), 10**9 // PER_SECOND[column.type.unit]
    if factor > 1:
        fits = pc.less_equal(pc.abs(ticks), (2**63 - 1) // factor)
        ticks = pc.multiply(pc.if_else(fits, ticks, pa.scalar(None, pa.int64())), factor)
    return ticks.view(_INSTANT)
