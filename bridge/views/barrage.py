"""Barrage's metadata: the requests that clients send, and what goes with each update."""

from dataclasses import dataclass

import flatbuffers

from bridge.errors import BadRequest
from bridge.views import row_sets
from bridge.views.flat_tables import FlatTable, add_bytes, add_table, finished, reference
from bridge.views.update import ViewUpdate
from bridge.views.viewport import Ranges

_MAGIC = 0x6E687064
_SUBSCRIPTION_REQUEST, _UPDATE_METADATA, _SNAPSHOT_REQUEST = 5, 6, 7
_MAX_REQUEST_BYTES = 64 << 10


@dataclass(frozen=True)
class BarrageOptions:
    """Zero leaves a size to the bridge."""

    deephaven_nulls: bool = False
    columns_as_list: bool = False
    batch_size: int = 0
    """Negative: as few batches as the size of a message allows."""
    max_message_size: int = 0


@dataclass(frozen=True)
class BarrageRequest:
    subscribes: bool
    ticket: bytes
    columns: bytes | None
    """A bitmap. None stands for all."""
    viewport: Ranges | None
    reverse: bool
    interval_ms: int
    options: BarrageOptions

    def chosen(self, columns: tuple[int, ...]) -> tuple[int, ...]:
        if self.columns is None:
            return columns
        bits = int.from_bytes(self.columns, "little")
        if bits >> len(columns):
            raise BadRequest(f"column {bits.bit_length() - 1} is asked for, but the table has {len(columns)}, from 0")
        return tuple(column for at, column in enumerate(columns) if bits >> at & 1)


def read_request(metadata: bytes) -> BarrageRequest:
    try:
        if len(metadata) > _MAX_REQUEST_BYTES:
            raise ValueError(f"it is over {_MAX_REQUEST_BYTES >> 10} KiB")
        wrapper = FlatTable(metadata)
        kind = wrapper.number(1, "Int8")
        if wrapper.number(0, "Uint32") != _MAGIC or kind not in (_SUBSCRIPTION_REQUEST, _SNAPSHOT_REQUEST):
            raise ValueError("it is another kind of message")
        return _request(FlatTable(wrapper.vector(2) or b""), subscribes=kind == _SUBSCRIPTION_REQUEST)
    except (ValueError, *FlatTable.FAULTS) as error:
        cause = error if isinstance(error, ValueError) else "it is cut short or damaged"
        raise BadRequest(f"DoExchange takes a Barrage subscription or snapshot request, but {cause}") from None


def _request(request: FlatTable, *, subscribes: bool) -> BarrageRequest:
    given, options, interval = request.table(3), BarrageOptions(), 0
    if given is not None:
        sizes = 3 if subscribes else 2
        as_list = subscribes and bool(given.number(5, "Bool"))
        interval = given.number(2, "Int32") if subscribes else 0
        batch_size, message_size = given.number(sizes, "Int32"), max(0, given.number(sizes + 1, "Int32"))
        options = BarrageOptions(bool(given.number(1, "Bool")), as_list, batch_size, message_size)
    viewport = request.vector(2)
    ranges = row_sets.to_ranges(viewport) if viewport else None
    reverse = ranges is not None and bool(request.number(4, "Bool"))
    return BarrageRequest(
        subscribes, request.vector(0) or b"", request.vector(1) or None, ranges, reverse, interval, options
    )


def update_metadata(
    update: ViewUpdate, last: int, chosen: tuple[bool, ...], viewport: Ranges | None, *, reverse: bool, is_once: bool
) -> bytes:
    """Removes, shifts and a node for each column are always there: Deephaven's Python client crashes without them."""
    builder = flatbuffers.Builder(1024)
    modified, unmodified = (
        add_table(builder, add_bytes(builder, rows)) for rows in (row_sets.of_numbers(update.modified), row_sets.EMPTY)
    )
    builder.StartVector(4, len(chosen), 4)
    for is_chosen in reversed(chosen):
        builder.PrependUOffsetTRelative(modified if is_chosen else unmodified)
    nodes = reference(builder.EndVector())
    bitmap = sum(one << at for at, one in enumerate(chosen)).to_bytes(len(chosen) // 8 + 1, "little")
    added = row_sets.of_numbers(update.added)
    root = add_table(
        builder,
        ("Int64", update.since),
        ("Int64", last),
        ("Bool", update.is_snapshot),
        add_bytes(builder, row_sets.of_ranges(viewport) if update.is_snapshot and viewport is not None else None),
        ("Bool", reverse),
        add_bytes(builder, bitmap if update.is_snapshot or update.resets else None),
        add_bytes(builder, row_sets.of_ranges(((0, update.size),)) if is_once else added),
        add_bytes(builder, row_sets.of_numbers(update.removed)),
        add_bytes(builder, None if update.is_in_view else row_sets.EMPTY * 3),
        add_bytes(builder, added if is_once else None),
        nodes,
        ("Int64", update.size),
    )
    payload, builder = finished(builder, root), flatbuffers.Builder(1024)
    return finished(
        builder, add_table(builder, ("Uint32", _MAGIC), ("Int8", _UPDATE_METADATA), add_bytes(builder, payload))
    )
