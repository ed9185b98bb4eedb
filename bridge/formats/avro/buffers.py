"""Moving between Arrow arrays and NumPy without copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
_MOST_BYTES = 2**31 - 1
PADDING = 32
"""The decoder reads this far past the last message. It copies those that have less behind them."""
_LARGE_BYTES, _PIECE_BYTES = 200, 100_000
SEVEN_BIT_GROUPS = [
    (np.uint64(0x007F007F007F007F), np.uint64(0x7F007F007F007F00), np.uint64(1)),
    (np.uint64(0x00003FFF00003FFF), np.uint64(0x3FFF00003FFF0000), np.uint64(2)),
    (np.uint64(0x000000000FFFFFFF), np.uint64(0x0FFFFFFF00000000), np.uint64(4)),
]
"""Masks and a shift. In turn, they close the gaps between the eight groups of seven bits in a word."""


def windows_over(octets: pa.Buffer | Bytes, width: int) -> NDArray[np.void]:
    """The `width` bytes that start at each byte."""
    return np.ndarray(len(octets) - width + 1, f"V{width}", octets, strides=1)


def binary_array(offsets: NDArray[np.integer], data: NDArray[Any] | pa.Buffer | bytes) -> pa.Array:
    if offsets[-1] > _MOST_BYTES:
        raise OverflowError("a batch holds more than 2 GiB")
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def joined(messages: Sequence[Any]) -> pa.Array:
    """Messages, some of them perhaps None, as a binary array. Large ones are copied only once, and have PADDING."""
    if len(messages) < 1000 or (typical := len(messages[0] or b"")) < _LARGE_BYTES or not all(messages):
        return pa.array(messages, pa.binary())
    offsets = offsets_from(np.fromiter(map(len, messages), np.int64, len(messages)))
    octets, step = np.empty(offsets[-1] + PADDING, np.uint8), _PIECE_BYTES // typical + 1
    octets[-PADDING:] = 0
    # A piece at a time, since Python would take fresh pages from the system for them all.
    for first, start in zip(range(0, len(messages), step), offsets[::step].tolist(), strict=False):
        piece = b"".join(messages[first : first + step])
        octets.data[start : start + len(piece)] = piece
    return binary_array(offsets, octets)


def alternate(octets: bytes | pa.Buffer | Bytes, starts: NDArray[np.integer], stops: NDArray[np.integer]) -> pa.Array:
    """A binary array of these stretches. Seen with the gaps between them as one array, they are every second entry."""
    bounds: NDArray[Any] = np.empty(2 * len(starts), np.int32 if len(octets) <= _MOST_BYTES else np.int64)
    bounds[0::2], bounds[1::2] = starts, stops
    every_second = from_values(np.arange(0, len(bounds), 2), pa.int64())
    return pc.take(binary_array(bounds, octets), every_second, boundscheck=False)


def offsets_of(array: pa.Array) -> NDArray[np.int32]:
    if len(array) == 0:
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def offsets_from(lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def values_of(array: pa.Array, kind: str) -> NDArray[Any]:
    """The values of a fixed-width array, as NumPy's `kind`. Those under nulls may be anything."""
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1], f"{kind}{width}", len(array), array.offset * width)


def presence_of(array: pa.Array) -> NDArray[np.bool_]:
    """For an array that has both values and nulls."""
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8, offset=array.offset // 8), bitorder="little")
    return bits[array.offset % 8 :][: len(array)].view(bool)


def byte_matrix(array: pa.Array) -> Bytes:
    """One row of bytes for each value of a fixed-width array."""
    return values_of(array, "V").view(np.uint8).reshape(len(array), -1)


def from_values(values: NDArray[Any], type_: pa.DataType) -> pa.Array:
    """Each value, or row of a matrix, must be as wide as the type."""
    return pa.Array.from_buffers(type_, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])


def with_nulls(array: pa.Array, present: NDArray[np.bool_]) -> pa.Array:
    """For a flat array that is not a slice."""
    validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, *array.buffers()[1:]])
