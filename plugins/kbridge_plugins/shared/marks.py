"""The numbers by which a sink remembers how far it has got in one source."""

from collections.abc import Mapping

from bridge.plugin import Delivery


def marks_of(batch: Delivery, source: str) -> dict[str, int]:
    last = int(batch.offsets[-1])
    return {source: last, f"{source} arrival": batch.arrival, f"{source} arrival's offset": last}


def after_marks(batch: Delivery, source: str, marks: Mapping[str, int | None]) -> Delivery:
    """An earlier release moves the offset alone, and the arrival that it leaves behind would look like a restore."""
    offset, arrival, arrivals_offset = map(marks.get, marks_of(batch, source))
    return batch.after(offset, arrival if arrivals_offset == offset else None)
