"""A hash of each row's values, worked out a column at a time.

Hashes are stored, so they must stay the same on every machine and in every release. They do not depend on a file's
format, and stay the same when a stream widens or gains fields.
"""

import zlib
from collections.abc import Sequence
from datetime import UTC

import numpy as np
import pyarrow as pa

from bridge.streams import (
    INTEGERS,
    TEMPORAL,
    Events,
    Field,
    Int64s,
    Type,
    as_entry_lists,
    as_integers,
    check_column,
    parse_json,
)

_ODD = np.int64(0x5851F42D4C957F2D)


def event_hashes(fields: Sequence[Field], events: Events) -> Int64s:
    return row_hashes(fields, events.rows) + events.flags_or_zeros()


def row_hashes(fields: Sequence[Field], rows: pa.RecordBatch) -> Int64s:
    """Of these fields alone."""
    return _of_fields(fields, [rows.column(member.name) for member in fields], len(rows))


def placed(hashes: Int64s, places: Int64s) -> Int64s:
    """Hashes whose sum changes if any two of them change places."""
    return _mixed(hashes + (places + 1) * _ODD)


def _of_fields(fields: Sequence[Field], columns: Sequence[pa.Array], count: int) -> Int64s:
    """A field that holds its default adds nothing, and so is like one that is not there."""
    total = np.zeros(count, np.int64)
    for member, column in zip(fields, columns, strict=True):
        salt = 2 * zlib.crc32(member.name.encode()) + 1
        total += _mixed(_of_values(column, member.type) * salt)
        if member.default is not None:
            default = check_column([parse_json(member.default)], member.type, UTC, False)[0]
            total -= _mixed(_of_values(default, member.type) * salt)
    return total


def _of_values(array: pa.Array, type_: Type) -> Int64s:
    """Zero for null."""
    if type_.kind == "union":
        hashes: Int64s = np.sum(list(map(_of_values, array.flatten(), type_.children)), axis=0)
    elif array.null_count == len(array):
        return np.zeros(len(array), np.int64)
    else:
        hashes = _of_present(array, type_) + _ODD
    return hashes * array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else hashes


def _of_present(array: pa.Array, type_: Type) -> Int64s:
    hashes: Int64s
    if type_.kind == "record":
        hashes = _of_fields(type_.fields, array.flatten(), len(array))
    elif type_.kind == "map":
        entry = Type("record", fields=(Field("key", Type("string")), Field("value", type_.children[0])))
        hashes = _of_lists(as_entry_lists(array), entry)
    elif type_.kind == "list":
        hashes = _of_lists(array, type_.children[0])
    elif type_.kind in TEMPORAL:
        hashes = as_integers(array).fill_null(0).to_numpy().astype(np.int64)
    elif type_.kind in INTEGERS | {"float", "double", "boolean"}:
        numbers = array.cast(pa.float64(), safe=False).fill_null(0).to_numpy() + 0.0
        hashes = _mixed(numbers.view(np.int64))
        if type_.kind == "long":  # the digits that a double lacks
            hashes += (np.abs(numbers) >= 2**53) * array.fill_null(0).to_numpy()
    else:
        hashes = _of_bytes((array.cast(pa.string()) if type_.kind == "decimal" else array).cast(pa.binary()))
    return hashes


def _of_lists(lists: pa.Array, item: Type) -> Int64s:
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return _of_runs(_of_values(lists.flatten(), item), _places_in_runs(lengths), lengths)


def _of_bytes(array: pa.Array) -> Int64s:
    """Each value is a run of 8-byte words."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    padded, sizes = data[bounds[0] : bounds[-1]].to_pybytes() + bytes(8), np.diff(bounds).astype(np.int64)
    at_each_byte, lengths = np.ndarray(len(padded) - 7, "<i8", padded, strides=(1,)), (sizes + 7) >> 3
    places = _places_in_runs(lengths)
    words = at_each_byte[np.repeat(bounds[:-1] - bounds[0], lengths) + 8 * places]
    words[lengths.cumsum()[sizes > 0] - 1] <<= 8 * (-sizes[sizes > 0] & 7)  # drops the start of the next value
    return _of_runs(words, places, lengths) + sizes


def _places_in_runs(lengths: Int64s) -> Int64s:
    places: Int64s = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return places


def _of_runs(items: Int64s, places: Int64s, lengths: Int64s) -> Int64s:
    sums = np.append(0, placed(items, places).cumsum())
    hashes: Int64s = np.diff(sums[lengths.cumsum()], prepend=0)
    return hashes


def _mixed(numbers: Int64s) -> Int64s:
    """Spreads each bit over the others. Zero stays zero."""
    bits = numbers.view(np.uint64)
    bits = (bits ^ (bits >> 32)) * _ODD.view(np.uint64)
    bits = (bits ^ (bits >> 29)) * _ODD.view(np.uint64)
    return (bits ^ (bits >> 32)).view(np.int64)
