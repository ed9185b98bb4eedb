"""Arrow from the network. A few bytes of it can stand for gigabytes, so its size is judged before it is unpacked."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bridge.errors import TooLarge, UnreadableInput
from bridge.views import FlatTable

_MAX_BYTES = 256 << 20
_MAX_VALUES = 64 << 20
# Field numbers in Arrow's Message.fbs
_HEADER, _DICTIONARY_DATA, _NODES, _BUFFERS, _COMPRESSION = 2, 1, 1, 2, 3


def read_table(body: bytes, most_bytes: int = _MAX_BYTES, most_values: int = _MAX_VALUES) -> pa.Table:
    def require_within(size: int, values: int) -> None:
        if size > most_bytes or values > most_values:
            most = f"{most_bytes >> 20} MiB or {most_values:,} values"
            raise TooLarge(f"unpacked, the body is over {most}; send it in parts")

    try:
        sizes = [
            _unpacked_size(message) for message in pa.ipc.MessageReader.open_stream(body) if message.type != "schema"
        ]
        require_within(sum(size for size, _ in sizes), sum(values for _, values in sizes))
        table = pa.ipc.open_stream(body).read_all()
        table.validate(full=True)
        if any(map(_may_share_values, table.schema.types)):
            chunks = (chunk for column in table.columns for chunk in column.chunks)
            require_within(sum(map(_expanded_size, chunks)), len(table))
        require_within(0, len(table))
    except (pa.ArrowException, OSError, UnicodeError, *FlatTable.FAULTS) as error:
        raise UnreadableInput(f"the body is not a valid Arrow IPC stream: {error}") from None
    return table


def _unpacked_size(message: pa.ipc.Message) -> tuple[int, int]:
    """Bytes and values, as the batch's own metadata declares them."""
    batch = FlatTable(message.metadata.to_pybytes()).table(_HEADER)
    if batch and message.type == "dictionary":
        batch = batch.table(_DICTIONARY_DATA)
    if batch is None:
        raise IndexError("a message has no batch")
    values = sum(abs(length) for length, _ in _pairs(batch, _NODES))
    buffers = [(at, length) for at, length in _pairs(batch, _BUFFERS) if length]
    if batch.table(_COMPRESSION) is None:
        return sum(abs(length) for _, length in buffers), values
    # A compressed buffer starts with its size when unpacked.
    return sum(max(length, struct.unpack_from("<q", message.body, at)[0]) for at, length in buffers), values


def _pairs(batch: FlatTable, slot: int) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("<qq", batch.vector(slot, 16) or b"")


def _may_share_values(type_: pa.DataType) -> bool:
    return not (pa.types.is_primitive(type_) or type_ == pa.string())


def _expanded_size(array: pa.Array) -> int:
    """Its bytes once values that are stored one time and used many are written out."""
    type_ = array.type
    if pa.types.is_dictionary(type_) and type_.value_type in (pa.string(), pa.large_string(), pa.binary()):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if type_ in (pa.string_view(), pa.binary_view()):
        return int(np.frombuffer(array.buffers()[1], np.uint32)[::4].sum()) if len(array) else 0
    if pa.types.is_struct(type_):
        return sum(map(_expanded_size, array.flatten()))
    if (
        pa.types.is_list(type_)
        or pa.types.is_large_list(type_)
        or pa.types.is_map(type_)
        or pa.types.is_fixed_size_list(type_)
    ):
        return _expanded_size(array.values)
    is_shared = pa.types.is_dictionary(type_) and type_.value_type.num_fields
    # Other layouts that share values are judged by their worst case.
    return int(array.nbytes * (len(array) if is_shared or type_.num_fields else 1))
