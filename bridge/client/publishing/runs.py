"""A batch, divided into what can travel in one request. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bridge.client.publishing.store import Batch, Event
from bridge.streams import Int64s, checkable_values

_MAX_JOINED_BYTES = 100_000


@dataclass(frozen=True)
class Run:
    """Rows for one stream, from one publisher, with rising numbers."""

    stream: str
    definition: bytes | None
    publisher: str
    rows: list[dict[str, Any]] | pa.RecordBatch
    numbers: Int64s
    places: Int64s
    """Where each row stood among all that the publisher has had."""
    sent_through: int | None
    """If an earlier publisher on this store may have sent these rows, the highest number that it can have sent."""

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, positions: Int64s) -> "Run":
        rows = [self.rows[at] for at in positions] if isinstance(self.rows, list) else self.rows.take(positions)
        return replace(self, rows=rows, numbers=self.numbers[positions], places=self.places[positions])

    def dicts(self) -> list[dict[str, Any]]:
        if isinstance(self.rows, list):
            return self.rows
        try:
            return list(self.rows.to_pylist())
        except (ValueError, OverflowError):
            columns = zip(*map(checkable_values, self.rows.columns), strict=True)
            return [dict(zip(self.rows.schema.names, values, strict=True)) for values in columns]


def runs_of(batch: Batch, first_place: int) -> Iterator[Run]:
    """Order holds within a stream's name, whose versions may share a topic and so a publisher's position."""
    lanes: dict[str, list[list[tuple[Event, int, bool]]]] = {}
    sent_through: dict[tuple[str, str | None], int] = {}
    place = first_place
    for at, event in enumerate(batch.events):
        name, was_taken = event.stream.partition(":")[0], at < batch.taken_before
        lane = lanes.setdefault(name, [])
        if not lane or lane[-1][-1][2] != was_taken or not _follows(lane[-1][-1][0], event):
            lane.append([])
        lane[-1].append((event, place, was_taken))
        place += len(event)
        if was_taken:
            last = _last_number(event)
            sent_through[name, event.publisher] = max(last, sent_through.get((name, event.publisher), last))
    for name, lane in lanes.items():
        for members in lane:
            first, _, was_taken = members[0]
            if isinstance(first.rows, dict):
                rows: Any = [event.rows for event, _, _ in members]
                numbers = np.array([event.sequence for event, _, _ in members], np.int64)
                places = np.array([place for _, place, _ in members], np.int64)
            else:
                rows = pa.concat_batches([event.rows for event, _, _ in members]) if members[1:] else first.rows
                numbers = np.concatenate([_numbers(event) for event, _, _ in members])
                places = np.concatenate([place + np.arange(len(event)) for event, place, _ in members])
            through = sent_through[name, first.publisher] if was_taken else None
            yield Run(first.stream, first.definition, first.publisher or "", rows, numbers, places, through)


def _follows(earlier: Event, later: Event) -> bool:
    if isinstance(earlier.rows, dict) or isinstance(later.rows, dict):
        is_alike = isinstance(earlier.rows, dict) and isinstance(later.rows, dict)
    else:
        # Only small pieces are joined, so that the whole stays within what an Arrow array holds.
        is_alike = earlier.rows.schema == later.rows.schema and later.rows.nbytes < _MAX_JOINED_BYTES
    return (
        is_alike
        and _last_number(earlier) < later.sequence
        and (earlier.stream, earlier.publisher, earlier.definition) == (later.stream, later.publisher, later.definition)
    )


def _last_number(event: Event) -> int:
    return event.sequence if isinstance(event.rows, dict) else int(_numbers(event)[-1])


def _numbers(piece: Event) -> Int64s:
    rows: pa.RecordBatch = piece.rows
    if "_sequence" in rows.schema.names:
        return np.asarray(rows.column("_sequence"), np.int64)
    return piece.sequence + np.arange(len(rows))
