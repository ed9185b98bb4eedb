"""Arrow messages put together from columns that were each serialized once.

pyarrow writes only whole batches, and none whose columns differ in length, as Barrage's do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import flatbuffers
import numpy as np
import pyarrow as pa

from bridge.streams import Int64s
from bridge.views.flat_tables import FlatTable, add_pairs, add_table, finished, reference
from bridge.views.protobuf import field, opening

# From Arrow's Message.fbs and Flight.proto
_V5, SCHEMA, DICTIONARY_BATCH, RECORD_BATCH = 4, 1, 2, 3
HEADER, APP_METADATA, BODY = 2, 3, 1000


class SerializedColumn(NamedTuple):
    """One column's share of a message."""

    nodes: bytes
    buffers: Int64s
    """Pairs of an offset in `body` and a length."""
    body: pa.Buffer


def serialized(column: pa.Array) -> SerializedColumn:
    message = pa.ipc.read_message(pa.record_batch([column], names=[""]).serialize())
    batch = FlatTable(message.metadata.to_pybytes()).table(2)
    assert batch is not None
    buffers = np.frombuffer(batch.vector(2, 16) or b"", "<i8").reshape(-1, 2)
    return SerializedColumn(batch.vector(1, 16) or b"", buffers, message.body)


def schema_message(schema: pa.Schema) -> bytes:
    return field(HEADER, pa.ipc.read_message(schema.serialize()).metadata.to_pybytes())


def batch_message(
    length: int, parts: Sequence[SerializedColumn], metadata: bytes = b"", dictionary: tuple[int, bool] | None = None
) -> bytes:
    """A FlightData message. With `dictionary`, an id and whether it appends, it is a dictionary batch."""
    starts = np.cumsum([0, *(len(part.body) for part in parts)]).tolist()
    buffers = [(part.buffers + np.array([start, 0])).tobytes() for part, start in zip(parts, starts, strict=False)]
    builder = flatbuffers.Builder(256 + 80 * len(parts))
    vectors = add_pairs(builder, b"".join(part.nodes for part in parts)), add_pairs(builder, b"".join(buffers))
    kind, header = RECORD_BATCH, add_table(builder, ("Int64", length), *vectors)
    if dictionary is not None:
        slots = ("Int64", dictionary[0]), reference(header), ("Bool", dictionary[1])
        kind, header = DICTIONARY_BATCH, add_table(builder, *slots)
    root = add_table(builder, ("Int16", _V5), ("Uint8", kind), reference(header), ("Int64", starts[-1]))
    start = field(HEADER, finished(builder, root)) + (field(APP_METADATA, metadata) if metadata else b"")
    return b"".join([start, opening(BODY, starts[-1]), *(part.body for part in parts)])


def in_stream_form(header: bytes, body: bytes) -> bytes:
    """A FlightData's two parts as they would lie in an IPC stream."""
    padding = bytes(-len(header) % 8)
    return b"".join([b"\xff" * 4, (len(header) + len(padding)).to_bytes(4, "little"), header, padding, body])
