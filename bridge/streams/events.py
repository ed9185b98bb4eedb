"""A batch of events, as it moves between publishers, Kafka, collectors and emitters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Int64s = NDArray[np.int64]
FEW_ROWS = 12
"""Up to this many, a loop over rows costs less than the fixed cost of working by columns."""


class Flag(IntFlag):
    """What an event says besides its row."""

    TX_PENDING = 0x01
    """More follows: the key's next event without this flag commits them all."""
    REMOVE_EVENT = 0x02
    """Deletes the key, or in a history the key's point at this time."""
    SNAPSHOT_BEGIN = 0x04
    """A full listing of the key's history starts, newest first."""
    SNAPSHOT_END = 0x08
    """The listing is complete down to this time."""
    SNAPSHOT_SNIP = 0x10
    """The listing ends, cut short: there is nothing to be had below this time."""
    SNAPSHOT_MODE = 0x40
    """From a publisher: this key has listings, though none starts here."""


# Plain integers for hot loops, where an IntFlag operation costs a microsecond.
TX, REMOVE, BEGIN, END, SNIP, MODE = (flag.value for flag in Flag)
LISTING = BEGIN | END | SNIP | MODE


def flag_names(bits: int) -> list[str]:
    return [name for name, flag in Flag.__members__.items() if bits & flag.value]


@dataclass(frozen=True)
class Events:
    """Checked events in order. A removal's row holds only its key, and its time unless the whole key goes."""

    rows: pa.RecordBatch
    flags: NDArray[np.uint8] | None = None
    """The `Flag` bits of each event. None when no event has any."""
    sequence: Int64s | None = None
    """Rises with each event of a key. Read from Kafka, it is offset * partitions + partition."""
    arrival: Int64s | None = None
    """When Kafka received each event, in milliseconds since 1970."""

    def __len__(self) -> int:
        return len(self.rows)

    def flags_or_zeros(self) -> NDArray[np.uint8]:
        return np.zeros(len(self), np.uint8) if self.flags is None else self.flags

    def take(self, positions: NDArray[np.integer]) -> Events:
        flags, sequence, arrival = (
            None if column is None else column[positions] for column in (self.flags, self.sequence, self.arrival)
        )
        return Events(self.rows.take(positions), flags, sequence, arrival)


def concat_events(parts: Sequence[Events]) -> Events:
    """There is at least one, and all have sequences and arrivals, or none has."""
    if len(parts) == 1:
        return parts[0]
    flags = np.concatenate([part.flags_or_zeros() for part in parts])
    columns: tuple[list[Any], ...] = [part.sequence for part in parts], [part.arrival for part in parts]
    sequence, arrival = (None if one[0] is None else np.concatenate(one) for one in columns)
    return Events(pa.concat_batches([part.rows for part in parts]), flags if flags.any() else None, sequence, arrival)
