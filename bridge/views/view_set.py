"""The views of one collector, and the updates that bring each up to date."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from bridge.cache import NOTHING, Collector, RowIndex, Selection, Table, expand_runs, union, without
from bridge.closing import Closing
from bridge.documents import did_you_mean
from bridge.errors import BadRequest, BridgeError
from bridge.streams import Int64s, StreamDefinition
from bridge.views.mirror import Delta, Mirror
from bridge.views.update import TableState, ViewUpdate
from bridge.views.viewport import NO_WINDOW, Ranges, Viewport, Window, difference, positions, read_window


def column_numbers(definition: StreamDefinition, names: Sequence[str] | None) -> tuple[int, ...]:
    """None stands for all."""
    number_of = {member.name: at for at, member in enumerate(definition.fields)}
    for name in names or ():
        if name not in number_of:
            raise BadRequest(f"{definition.name!r} has no column {name[:200]!r}{did_you_mean(name[:200], number_of)}")
    if names and len(set(names)) < len(names):
        raise BadRequest("a column is named twice")
    return tuple(number_of.values() if names is None else map(number_of.__getitem__, names))


@dataclass(eq=False)
class ViewRequest:
    """What a subscriber has asked for."""

    rows: Viewport | Selection
    """A selection stands for its whole table."""
    columns: tuple[int, ...]
    tag: Any = None
    """Chosen by the subscriber, to match an update to its request."""

    @property
    def selection(self) -> Selection:
        return self.rows.selection if isinstance(self.rows, Viewport) else self.rows


@dataclass(eq=False)
class View:
    """What one subscriber wants and was last sent: always viewports, or always a whole table."""

    request: ViewRequest | None = None
    """May be replaced at any time, from any thread."""
    answered: ViewRequest | None = None
    version: int = -1
    since: int = 0
    """The number of the last table state that it was brought to."""
    viewport: Viewport | None = None
    window: Window = NO_WINDOW
    backlog: list[Delta] = field(default_factory=list)
    outdated: Int64s | None = None
    """Row keys that it holds from an earlier request or ViewSet, which its next update removes."""


class ViewStep(NamedTuple):
    """A request with its update, or with the error that refuses it. A refusal leaves the view as it was."""

    request: ViewRequest
    outcome: ViewUpdate | BridgeError
    state: TableState


class ViewSet(Closing):
    """Safe to use from any thread. Its methods wait for the collector's lock, apart from `is_behind`."""

    def __init__(self, collector: Collector) -> None:
        self._table = Table(collector)
        self._lock = threading.RLock()
        self._mirrors: dict[Selection, tuple[Mirror, set[View]]] = {}
        self._states_made = 0

    def close(self) -> None:
        with self._lock:
            self._mirrors.clear()
            self._table.close()

    def is_behind(self, view: View) -> bool:
        return view.request is not view.answered or (view.request is not None and view.version != self._table.version)

    def step(self, views: Sequence[View]) -> list[ViewStep | None]:
        """Bring these views to the present. Each must be sent its update before it is stepped again.

        A view that is left out misses nothing: its changes are merged until it is stepped.
        """
        with self._lock:
            with self._table.lock:
                state, requests = self._current_state(), [view.request for view in views]
                found = [
                    self._find(state, view, request) if request else None
                    for view, request in zip(views, requests, strict=True)
                ]
            steps = [
                self._answer(state, view, request, one) if request else None
                for view, request, one in zip(views, requests, found, strict=True)
            ]
            updates = {step.outcome for step in steps if step}
            state.set_in_view([update for update in updates if isinstance(update, ViewUpdate) and update.is_in_view])
            return steps

    def leave(self, view: View) -> None:
        with self._lock, self._table.lock:
            if view.answered is not None and isinstance(view.answered.rows, Selection):
                self._stop_following(view, view.answered.rows)
            view.answered = None

    def hand_over(self, view: View) -> View:
        """Leave, and return a view for another ViewSet. Its first update replaces all rows that this one holds."""
        with self._lock:
            outdated = view.outdated
            if view.answered is not None and isinstance(view.answered.rows, Selection):
                with self._table.lock:
                    outdated = self._held_by(self._current_state(), view, view.answered.rows)
            self.leave(view)
        return View(view.request, window=view.window, outdated=outdated)

    def snapshot(
        self, selection: Selection, ranges: Ranges | None = None, *, reverse: bool = False
    ) -> tuple[ViewUpdate, TableState]:
        """The table, or these positions of it, once. `added` holds the rows' positions."""
        if ranges is None:
            self._table.sort_ahead(selection)
        with self._lock, self._table.lock:
            self._table.require_held(selection)
            state, layout = self._current_state(), self._table.row_index(selection)
            wanted = ((0, layout.size),) if ranges is None else positions(ranges, layout.size, reverse=reverse)
            ids = np.concatenate([NOTHING, *(layout.read(first, stop).ids for first, stop in wanted)])
            is_snipped = self._table.is_snipped(selection)
        firsts, stops = np.array(wanted, np.int64).reshape(-1, 2).T
        added = expand_runs(firsts, stops - firsts)
        update = ViewUpdate(NOTHING, added, NOTHING, ids, NOTHING, layout.size, state.number, True, is_snipped)
        return update, state

    # Under the collector's lock

    def _current_state(self) -> TableState:
        self._states_made += 1
        return TableState(self._lock, self._table.store.heap.frozen(), self._states_made)

    def _find(self, state: TableState, view: View, request: ViewRequest) -> Window | Int64s | BridgeError | None:
        """A viewport's rows, or the row keys of a whole table that is to be sent anew."""
        try:
            if request is not view.answered:
                self._table.require_held(request.selection)
            found = self._window(state, view, request, request.rows) if isinstance(request.rows, Viewport) else None
        except BridgeError as error:
            return error
        view.version = self._table.version
        if found is not None:
            return found
        mirror = self._advanced(state, request.selection)
        if request is view.answered:
            return None
        if view.answered is not None:
            view.outdated = self._held_by(state, view, view.answered.selection)
            if view.answered.selection != request.selection:
                self._stop_following(view, view.answered.selection)
        view.backlog = []
        self._mirrors[request.selection][1].add(view)
        return state.once((mirror, "row keys"), mirror.row_keys)

    def _window(self, state: TableState, view: View, request: ViewRequest, wanted: Viewport) -> Window:
        layout: RowIndex = state.once(("layout", wanted.selection), partial(self._table.row_index, wanted.selection))
        if request is not view.answered or view.viewport is None:
            view.viewport = wanted.pinned(layout)
        return state.once(view.viewport, partial(read_window, self._table, layout, view.viewport))

    def _advanced(self, state: TableState, selection: Selection) -> Mirror:
        def advance() -> Mirror:
            if selection not in self._mirrors:
                self._mirrors[selection] = Mirror(self._table, selection, state.heap), set()
            mirror, views = self._mirrors[selection]
            if delta := mirror.advance(state.heap, state.number):
                for view in views:
                    _add_to_backlog(state, view.backlog, delta)
            return mirror

        return state.once(("mirror", selection), advance)

    def _held_by(self, state: TableState, view: View, selection: Selection) -> Int64s:
        row_keys, unsent = self._advanced(state, selection).row_keys(), _merged(state, view.backlog)
        return union(without(row_keys, unsent.added), unsent.removed)

    def _stop_following(self, view: View, selection: Selection) -> None:
        mirror, views = self._mirrors[selection]
        views.remove(view)
        if not views:
            mirror.close()
            del self._mirrors[selection]

    # Without the collector's lock

    def _answer(
        self, state: TableState, view: View, request: ViewRequest, found: Window | Int64s | BridgeError | None
    ) -> ViewStep | None:
        if isinstance(found, BridgeError):
            return ViewStep(request, found, state)
        before, view.answered = view.answered, request
        if isinstance(found, Window):
            resets = before is None or (before.selection, before.columns) != (request.selection, request.columns)
            since, has_moved = view.since + 1 if before else state.number, request is not before
            make = partial(difference, view.window, found, since, has_moved=has_moved, resets=resets)
            update = state.once((view.window, found, since, has_moved, resets), make)
            view.window = found
        else:
            update = self._table_update(state, view, self._mirrors[request.selection][0], found)
        view.since = state.number
        return ViewStep(request, update, state) if update else None

    def _table_update(
        self, state: TableState, view: View, mirror: Mirror, row_keys: Int64s | None
    ) -> ViewUpdate | None:
        if row_keys is None:
            delta = _merged(state, view.backlog)
        elif view.outdated is None:
            delta = state.once((mirror, "all"), partial(Delta, state.number, NOTHING, row_keys, NOTHING))
        else:
            delta = Delta(state.number, view.outdated, row_keys, NOTHING)
        is_first, view.backlog, view.outdated = row_keys is not None and view.outdated is None, [], None
        if row_keys is None and not delta:
            return None
        return state.once(
            delta,
            lambda: ViewUpdate(
                delta.removed,
                delta.added,
                delta.modified,
                mirror.ids(delta.added),
                mirror.ids(delta.modified),
                mirror.size,
                delta.since,
                is_snapshot=is_first,
                resets=row_keys is not None,
                dictionaries=mirror.dictionaries,
            ),
        )


def _joined(state: TableState, earlier: Delta, later: Delta) -> Delta:
    return state.once((earlier, later), partial(earlier.then, later))


def _add_to_backlog(state: TableState, backlog: list[Delta], delta: Delta) -> None:
    """Joining deltas of like size keeps a backlog within a few times the table, however long it waits."""
    while backlog and len(backlog[-1]) <= 2 * len(delta):
        delta = _joined(state, backlog.pop(), delta)
    backlog.append(delta)


def _merged(state: TableState, backlog: list[Delta]) -> Delta:
    return reduce(partial(_joined, state), backlog) if backlog else Delta(state.number, NOTHING, NOTHING, NOTHING)
