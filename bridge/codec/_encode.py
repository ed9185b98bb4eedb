"""Arrow to Avro. Each column becomes a few binary arrays, which Arrow joins into one message per row."""

import uuid
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.codec._buffers import Bytes, binary_array, byte_matrix, offsets_from, offsets_of
from bridge.streams._columns import as_entry_lists
from bridge.streams._types import Field, Type, as_integers

_STRING = Type("string")
_NOTHING = pa.scalar(b"")


def encode(fields: Sequence[Field], columns: Sequence[pa.Array], prefix: bytes = b"") -> pa.Array:
    """A binary array with `prefix` and the Avro record of each row. The values must have been checked."""
    parts = [part for member, column in zip(fields, columns, strict=True) for part in _parts(column, member.type)]
    return _join(parts, len(columns[0]), prefix)


def _join(parts: list[pa.Array], count: int, prefix: bytes = b"") -> pa.Array:
    if not parts:
        return pa.repeat(pa.scalar(prefix), count)
    if prefix:
        parts = [pa.scalar(prefix), *parts]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _NOTHING)


def _parts(array: pa.Array, type_: Type) -> list[pa.Array]:
    if type_.kind == "null" or len(array) == 0:
        return []
    if type_.kind != "union" and not type_.nullable:
        return _value_parts(array, type_)
    branches = zip(array.flatten(), type_.children, strict=True) if type_.kind == "union" else [(array, type_)]
    index, parts = np.full(len(array), type_.null_at), []
    for at, (values, branch) in enumerate(branches):
        present = values.is_valid().to_numpy(zero_copy_only=False)
        index[present] = at + (type_.nullable and at >= type_.null_at)
        if values.null_count == 0:
            parts += _value_parts(values, branch)
        elif values.null_count < len(values):
            parts += [_spread(part, present) for part in _value_parts(values.drop_null(), branch)]
    return [_varints(index), *parts]


def _spread(part: pa.Array, present: NDArray[np.bool_]) -> pa.Array:
    """The same bytes, with an empty entry wherever a value is absent."""
    return _regroup(part, offsets_from(present.view(np.uint8)))


def _regroup(part: pa.Array, boundaries: NDArray[np.integer]) -> pa.Array:
    return binary_array(offsets_of(part)[boundaries], part.buffers()[2])


def _value_parts(array: pa.Array, type_: Type) -> list[pa.Array]:
    match type_.kind:
        case "null":
            return []
        case "uuid" if type_.size:
            return [pa.array([uuid.UUID(text).bytes for text in array.to_pylist()], pa.binary())]
        case "string" | "bytes" | "uuid":
            return [_varints(np.diff(offsets_of(array))), array.view(pa.binary())]
        case "float" | "double" | "fixed" | "duration":
            return [_rows_of(byte_matrix(array))]
        case "boolean":
            return [_rows_of(byte_matrix(array.cast(pa.uint8())))]
        case "enum":
            return [_varints(pc.index_in(array, pa.array(type_.symbols)).to_numpy())]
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
    return [_varints(as_integers(array).to_numpy())]


def _block_parts(lists: pa.Array, item_parts: list[pa.Array], items: int) -> list[pa.Array]:
    """The count, the items and a closing zero. An empty list is the zero alone."""
    counts = lists.value_lengths().to_numpy()
    if items == 0:
        return [_varints(counts)]
    closing = binary_array(offsets_from(np.minimum(counts, 1)), np.zeros(len(counts), np.uint8))
    return [_varints(counts), _regroup(_join(item_parts, items), offsets_from(counts)), closing]


def _decimal_parts(array: pa.Array, type_: Type) -> list[pa.Array]:
    """Big-endian two's complement, as long as the magnitude and a sign bit need."""
    digits = byte_matrix(array)[:, ::-1]
    width = digits.shape[1]
    if type_.size:
        signs = np.where(digits[:, :1] >= 0x80, 0xFF, 0).astype(np.uint8)
        return [_rows_of(np.hstack([signs.repeat(max(0, type_.size - width), axis=1), digits])[:, -type_.size :])]
    magnitude = byte_matrix(pc.abs(array))[:, ::-1]
    used = magnitude != 0
    used[:, -1] = True
    first = used.argmax(axis=1)
    first -= magnitude[np.arange(len(array)), first] >= 0x80
    return [
        _varints(width - first),
        binary_array(offsets_from(width - first), digits[np.arange(width) >= first[:, None]]),
    ]


def _rows_of(matrix: Bytes) -> pa.Array:
    count, width = matrix.shape
    return binary_array(np.arange(0, (count + 1) * width, width), np.ascontiguousarray(matrix).reshape(-1))


def _varints(values: NDArray[np.integer]) -> pa.Array:
    """Zig-zag, then seven bits a byte, lowest first, with the top bit set on all but the last."""
    wide = values.astype(np.int64, copy=False)
    zigzag = ((wide << 1) ^ (wide >> 63)).view(np.uint64)
    shortest, longest = (max(1, -(-int(bound).bit_length() // 7)) for bound in (zigzag.min(), zigzag.max()))
    matrix = np.empty((len(values), longest), np.uint8)
    keep = np.ones(matrix.shape, bool)
    lengths = np.full(len(values), shortest, np.int32)
    for at in range(longest - 1):
        low = zigzag.astype(np.uint8)
        zigzag >>= np.uint64(7)
        if at + 1 < shortest:
            matrix[:, at] = low | 0x80
        else:
            keep[:, at + 1] = more = zigzag != 0
            matrix[:, at] = low | (more.view(np.uint8) << 7)
            lengths += more
    matrix[:, -1] = zigzag
    if shortest == longest:
        return _rows_of(matrix)
    return binary_array(offsets_from(lengths), np.compress(keep.reshape(-1), matrix.reshape(-1)))
