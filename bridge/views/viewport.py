"""Viewports. An update is worked out from the rows in view before and after, so it never looks at the others."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bridge.cache import NOTHING, RowIndex, Selection, Table
from bridge.errors import BadRequest
from bridge.streams import Int64s, Key
from bridge.views.update import ViewUpdate

MAX_ROWS = 10_000
MAX_RANGES = 100
Ranges = tuple[tuple[int, int], ...]
"""Positions from each first number up to each second, in order."""


@dataclass(frozen=True)
class Viewport:
    selection: Selection
    ranges: Ranges
    reverse: bool = False
    """Whether positions count from the end."""
    seek: Key | None = None
    """Positions count from the first key that is not below this one, as it lies when the viewport is set."""

    def __post_init__(self) -> None:
        if sum(stop - first for first, stop in self.ranges) > MAX_ROWS or len(self.ranges) > MAX_RANGES:
            raise BadRequest(
                f"a viewport may have {MAX_ROWS:,} rows in {MAX_RANGES} ranges; move it, or follow the whole table"
            )

    def pinned(self, layout: RowIndex) -> "Viewport":
        if self.seek is None:
            return self
        found = layout.rows_below(self.seek)
        return replace(self, ranges=tuple((found + first, found + stop) for first, stop in self.ranges), seek=None)


def positions(ranges: Ranges, size: int, *, reverse: bool) -> Ranges:
    """Counted from the start, and cut to the table."""
    cut = [(min(first, size), min(stop, size)) for first, stop in ranges]
    return tuple([(size - stop, size - first) for first, stop in reversed(cut)] if reverse else cut)


@dataclass(eq=False)
class Window:
    """The rows in a viewport at one moment."""

    identities: Sequence[Hashable]
    """What makes each row the same row when its values change."""
    ids: Int64s
    first: int
    size: int
    is_snipped: bool = False


NO_WINDOW = Window((), NOTHING, 0, 0)


def read_window(table: Table, layout: RowIndex, viewport: Viewport) -> Window:
    """The collector's lock must be held."""
    ranges = positions(viewport.ranges, layout.size, reverse=viewport.reverse)
    found = [layout.read(first, stop) for first, stop in ranges]
    ids, slots, times = (np.concatenate([NOTHING, *(one[at] for one in found)]) for at in range(3))
    key_at = table.store.keys.key_at
    identities: list[Hashable]
    if viewport.selection.by_key:
        identities = [key_at[slot] for slot in slots.tolist()]
    elif table.definition.same_time == "replace":
        identities = [(key_at[slot], time) for slot, time in zip(slots.tolist(), times.tolist(), strict=True)]
    else:
        identities = ids.tolist()
    return Window(identities, ids, ranges[0][0] if ranges else 0, layout.size, table.is_snipped(viewport.selection))


def difference(before: Window, after: Window, since: int, *, has_moved: bool, resets: bool) -> ViewUpdate | None:
    """None if the subscriber has nothing to learn."""
    is_same = (before.first, before.size, before.is_snipped) == (after.first, after.size, after.is_snipped)
    if is_same and np.array_equal(before.ids, after.ids) and not has_moved:
        return None
    index_of = {} if resets else {name: at for at, name in enumerate(before.identities)}
    was_at = np.array([index_of.get(name, -1) for name in after.identities], np.int64)
    added, stayed = np.flatnonzero(was_at < 0), np.flatnonzero(was_at >= 0)
    has_gone = np.ones(len(before.ids), bool)
    has_gone[was_at[stayed]] = False
    modified = stayed[before.ids[was_at[stayed]] != after.ids[stayed]]
    return ViewUpdate(
        np.flatnonzero(has_gone),
        added,
        modified,
        after.ids[added],
        after.ids[modified],
        after.size,
        since,
        is_snapshot=has_moved,
        is_snipped=after.is_snipped,
        is_in_view=True,
        first=after.first,
        resets=resets,
    )
