"""Arrow to Avro. Each column becomes a few parts, runs or binary arrays, which are joined into a message per row."""

import uuid
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.formats.avro import buffers
from bridge.formats.avro.runs import ByteRun, merged, packed, short_text, varints
from bridge.streams import INTEGERS, TEMPORAL, Field, Type, as_entry_lists

_Parts: TypeAlias = list[Any]
"""Runs and binary arrays."""
_STRING = Type("string")
_NOTHING = pa.scalar(b"")
_NUMBERS = INTEGERS | TEMPORAL | {"float", "double"}


def encode(fields: Sequence[Field], columns: Sequence[pa.Array], prefix: bytes = b"") -> pa.Array:
    """A binary array with `prefix`, of up to 8 bytes, and each row's Avro record. The values must have been checked."""
    parts = [part for member, column in zip(fields, columns, strict=True) for part in _parts(column, member.type)]
    if not parts:
        return pa.repeat(pa.scalar(prefix), len(columns[0]))
    return _join([ByteRun.of(np.frombuffer(prefix.ljust(8), "<u8"), len(prefix)), *parts], len(columns[0]))


def _join(parts: _Parts, count: int) -> pa.Array:
    arrays: list[pa.Array] = []
    for are_runs, group in groupby(parts, lambda part: isinstance(part, ByteRun)):
        some = list(group)
        arrays += [packed(merged(some), count)] if are_runs else some
    if not arrays:
        return pa.repeat(_NOTHING, count)
    return arrays[0] if len(arrays) == 1 else pc.binary_join_element_wise(*arrays, _NOTHING)


def _parts(array: pa.Array, type_: Type) -> _Parts:
    if type_.kind == "null" or len(array) == 0:
        return []
    if type_.kind != "union" and not type_.nullable:
        return _value_parts(array, type_)
    branches = zip(array.flatten(), type_.children, strict=True) if type_.kind == "union" else [(array, type_)]
    index: Any = np.array([type_.null_at])
    parts: _Parts = []
    for at, (values, branch) in enumerate(branches):
        past_null = at + (type_.nullable and at >= type_.null_at) - type_.null_at
        if values.null_count == 0:
            index = index + past_null
            parts += _value_parts(values, branch)
        elif values.null_count < len(values):
            present = buffers.presence_of(values)
            index = index + present * past_null
            parts += _present_parts(values, branch, present)
    return [*([ByteRun.of(index + index, 1)] if len(type_.children) < 63 else varints(index)), *parts]


def _present_parts(array: pa.Array, type_: Type, present: NDArray[np.bool_]) -> _Parts:
    """Parts that are empty wherever a value is null."""
    # Encoding whatever lies under the nulls, and then leaving it out, costs less than picking out the values.
    if type_.kind in _NUMBERS:
        return [run.only(present) for run in _value_parts(array, type_)]
    if type_.kind in ("string", "bytes") and (text := short_text(array)):
        return [text.only(present)]
    places, values = buffers.offsets_from(present.view(np.uint8)), array.drop_null()
    return [_regroup(_join(_value_parts(values, type_), len(values)), places)]


def _regroup(part: pa.Array, boundaries: NDArray[np.integer]) -> pa.Array:
    return buffers.binary_array(buffers.offsets_of(part)[boundaries], part.buffers()[2] or b"")


def _value_parts(array: pa.Array, type_: Type) -> _Parts:
    match type_.kind:
        case "null":
            return []
        case "uuid" if type_.size:
            return [pa.array([uuid.UUID(text).bytes for text in array.to_pylist()], pa.binary())]
        case "string" | "bytes" | "uuid":
            text = short_text(array)
            return [text] if text else [*varints(np.diff(buffers.offsets_of(array))), array.view(pa.binary())]
        case "float" | "double":
            return [ByteRun.of(buffers.values_of(array, "u"))]
        case "fixed" | "duration":
            return [_rows_of(buffers.byte_matrix(array))]
        case "boolean":
            return [ByteRun.of(array.cast(pa.uint8()).to_numpy())]
        case "enum":
            return varints(pc.index_in(array, pa.array(type_.symbols)).to_numpy())
        case "decimal":
            return _decimal_parts(array, type_)
        case "record":
            members = zip(type_.fields, array.flatten(), strict=True)
            return [part for member, column in members for part in _parts(column, member.type)]
        case "list":
            items = array.flatten()
            return _block_parts(array, _parts(items, type_.children[0]), len(items))
        case "map":
            entries = as_entry_lists(array)
            keys, items = entries.flatten().flatten()
            return _block_parts(entries, _parts(keys, _STRING) + _parts(items, type_.children[0]), len(keys))
    return varints(buffers.values_of(array, "i"))


def _block_parts(lists: pa.Array, item_parts: _Parts, items: int) -> _Parts:
    """The count, the items and a closing zero. An empty list is the zero alone."""
    counts = lists.value_lengths().to_numpy()
    if items == 0:
        return varints(counts)
    closing = ByteRun.of(np.zeros(1, np.uint8), np.minimum(counts, 1))
    return [*varints(counts), _regroup(_join(item_parts, items), buffers.offsets_from(counts)), closing]


def _decimal_parts(array: pa.Array, type_: Type) -> _Parts:
    """Big-endian two's complement, as long as the magnitude and a sign bit need."""
    digits = buffers.byte_matrix(array)[:, ::-1]
    width = digits.shape[1]
    if type_.size:
        signs = np.where(digits[:, :1] >= 0x80, 0xFF, 0).astype(np.uint8)
        return [_rows_of(np.hstack([signs.repeat(max(0, type_.size - width), axis=1), digits])[:, -type_.size :])]
    magnitude = buffers.byte_matrix(pc.abs(array))[:, ::-1]
    used = magnitude != 0
    used[:, -1] = True
    first = used.argmax(axis=1)
    first -= magnitude[np.arange(len(array)), first] >= 0x80
    return [
        *varints(width - first),
        buffers.binary_array(buffers.offsets_from(width - first), digits[np.arange(width) >= first[:, None]]),
    ]


def _rows_of(matrix: buffers.Bytes) -> pa.Array:
    count, width = matrix.shape
    return buffers.binary_array(np.arange(0, (count + 1) * width, width), np.ascontiguousarray(matrix).reshape(-1))
