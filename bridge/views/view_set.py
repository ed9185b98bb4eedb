"""One collector and all who view it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from bridge.cache import NOTHING, Collector, RowIndex, Selection, Table, expand_runs, union, without
from bridge.documents import did_you_mean
from bridge.errors import BadRequest, BridgeError
from bridge.streams import Int64s, StreamDefinition
from bridge.views.mirror import Delta, Mirror
from bridge.views.update import Moment, ViewUpdate
from bridge.views.viewport import NO_WINDOW, Ranges, Viewport, Window, difference, look, positions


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
    """The subscriber's own, to know an answer by."""

    @property
    def selection(self) -> Selection:
        return self.rows.selection if isinstance(self.rows, Viewport) else self.rows


@dataclass(eq=False)
class View:
    """One subscriber's place. It has viewports or a whole table, and never changes from one to the other."""

    wish: ViewRequest | None = None
    """May be replaced at any time, from any thread."""
    answered: ViewRequest | None = None
    version: int = -1
    since: int = 0
    viewport: Viewport | None = None
    window: Window = NO_WINDOW
    backlog: list[Delta] = field(default_factory=list)
    outdated: Int64s | None = None
    """Row keys that it holds from an earlier board."""


class ViewStep(NamedTuple):
    """A wish with its update, or with why it cannot be met. The view then stays as it was."""

    wish: ViewRequest
    outcome: ViewUpdate | BridgeError
    moment: Moment


class ViewSet:
    """Safe to use from any thread. Its methods wait for the collector's lock, apart from `is_behind`."""

    def __init__(self, collector: Collector) -> None:
        self._table = Table(collector)
        self._lock = threading.RLock()
        self._mirrors: dict[Selection, tuple[Mirror, set[View]]] = {}
        self._moments = 0

    def __enter__(self) -> ViewSet:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._mirrors.clear()
            self._table.close()

    def is_behind(self, view: View) -> bool:
        return view.wish is not view.answered or (view.wish is not None and view.version != self._table.version)

    def step(self, views: Sequence[View]) -> list[ViewStep | None]:
        """Bring these views to the present. Each must be sent its update before it is stepped again.

        A view that is left out misses nothing: its changes are merged until it is stepped.
        """
        with self._lock:
            with self._table.lock:
                moment, wishes = self._now(), [view.wish for view in views]
                found = [
                    self._find(moment, view, wish) if wish else None for view, wish in zip(views, wishes, strict=True)
                ]
            steps = [
                self._answer(moment, view, wish, one) if wish else None
                for view, wish, one in zip(views, wishes, found, strict=True)
            ]
            updates = {step.outcome for step in steps if step}
            moment.show([update for update in updates if isinstance(update, ViewUpdate) and update.is_in_view])
            return steps

    def leave(self, view: View) -> None:
        with self._lock, self._table.lock:
            if view.answered is not None and isinstance(view.answered.rows, Selection):
                self._stop_following(view, view.answered.rows)
            view.answered = None

    def hand_over(self, view: View) -> View:
        """Leave, for another board. The first update of the view returned replaces all that this one holds."""
        with self._lock:
            outdated = view.outdated
            if view.answered is not None and isinstance(view.answered.rows, Selection):
                with self._table.lock:
                    outdated = self._held_by(self._now(), view, view.answered.rows)
            self.leave(view)
        return View(view.wish, window=view.window, outdated=outdated)

    def snapshot(
        self, selection: Selection, ranges: Ranges | None = None, *, reverse: bool = False
    ) -> tuple[ViewUpdate, Moment]:
        """The table, or these positions of it, once. `added` holds the rows' positions."""
        with self._lock, self._table.lock:
            self._table.require_held(selection)
            moment, layout = self._now(), self._table.row_index(selection)
            wanted = ((0, layout.size),) if ranges is None else positions(ranges, layout.size, reverse=reverse)
            ids = np.concatenate([NOTHING, *(layout.read(first, stop).ids for first, stop in wanted)])
            is_snipped = self._table.is_snipped(selection)
        firsts, stops = np.array(wanted, np.int64).reshape(-1, 2).T
        added = expand_runs(firsts, stops - firsts)
        update = ViewUpdate(NOTHING, added, NOTHING, ids, NOTHING, layout.size, moment.number, True, is_snipped)
        return update, moment

    # Under the collector's lock

    def _now(self) -> Moment:
        self._moments += 1
        return Moment(self._lock, self._table.store.heap.frozen(), self._moments)

    def _find(self, moment: Moment, view: View, wish: ViewRequest) -> Window | Int64s | BridgeError | None:
        """A viewport's rows, or the row keys of a whole table that is to be sent anew."""
        try:
            if wish is not view.answered:
                self._table.require_held(wish.selection)
            found = self._look(moment, view, wish, wish.rows) if isinstance(wish.rows, Viewport) else None
        except BridgeError as error:
            return error
        view.version = self._table.version
        if found is not None:
            return found
        mirror = self._advanced(moment, wish.selection)
        if wish is view.answered:
            return None
        if view.answered is not None:
            view.outdated = self._held_by(moment, view, view.answered.selection)
            if view.answered.selection != wish.selection:
                self._stop_following(view, view.answered.selection)
        view.backlog = []
        self._mirrors[wish.selection][1].add(view)
        return moment.once((mirror, "row keys"), mirror.row_keys)

    def _look(self, moment: Moment, view: View, wish: ViewRequest, wanted: Viewport) -> Window:
        layout: RowIndex = moment.once(("layout", wanted.selection), partial(self._table.row_index, wanted.selection))
        if wish is not view.answered or view.viewport is None:
            view.viewport = wanted.pinned(layout)
        return moment.once(view.viewport, partial(look, self._table, layout, view.viewport))

    def _advanced(self, moment: Moment, selection: Selection) -> Mirror:
        def advance() -> Mirror:
            if selection not in self._mirrors:
                self._mirrors[selection] = Mirror(self._table, selection, moment.heap), set()
            mirror, views = self._mirrors[selection]
            if delta := mirror.advance(moment.heap, moment.number):
                for view in views:
                    _owe(moment, view.backlog, delta)
            return mirror

        return moment.once(("mirror", selection), advance)

    def _held_by(self, moment: Moment, view: View, selection: Selection) -> Int64s:
        row_keys, owed = self._advanced(moment, selection).row_keys(), _merged(moment, view.backlog)
        return union(without(row_keys, owed.added), owed.removed)

    def _stop_following(self, view: View, selection: Selection) -> None:
        mirror, views = self._mirrors[selection]
        views.remove(view)
        if not views:
            mirror.close()
            del self._mirrors[selection]

    # After it

    def _answer(
        self, moment: Moment, view: View, wish: ViewRequest, found: Window | Int64s | BridgeError | None
    ) -> ViewStep | None:
        if isinstance(found, BridgeError):
            return ViewStep(wish, found, moment)
        before, view.answered = view.answered, wish
        if isinstance(found, Window):
            resets = before is None or (before.selection, before.columns) != (wish.selection, wish.columns)
            since, has_moved = view.since + 1 if before else moment.number, wish is not before
            make = partial(difference, view.window, found, since, has_moved=has_moved, resets=resets)
            update = moment.once((view.window, found, since, has_moved, resets), make)
            view.window = found
        else:
            update = self._of_whole_table(moment, view, self._mirrors[wish.selection][0], found)
        view.since = moment.number
        return ViewStep(wish, update, moment) if update else None

    def _of_whole_table(self, moment: Moment, view: View, mirror: Mirror, row_keys: Int64s | None) -> ViewUpdate | None:
        if row_keys is None:
            delta = _merged(moment, view.backlog)
        elif view.outdated is None:
            delta = moment.once((mirror, "all"), partial(Delta, moment.number, NOTHING, row_keys, NOTHING))
        else:
            delta = Delta(moment.number, view.outdated, row_keys, NOTHING)
        is_first, view.backlog, view.outdated = row_keys is not None and view.outdated is None, [], None
        if row_keys is None and not delta:
            return None
        return moment.once(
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


def _joined(moment: Moment, earlier: Delta, later: Delta) -> Delta:
    return moment.once((earlier, later), partial(earlier.then, later))


def _owe(moment: Moment, backlog: list[Delta], delta: Delta) -> None:
    """Joining deltas of like size keeps a backlog within a few times the table, however long it waits."""
    while backlog and len(backlog[-1]) <= 2 * len(delta):
        delta = _joined(moment, backlog.pop(), delta)
    backlog.append(delta)


def _merged(moment: Moment, backlog: list[Delta]) -> Delta:
    return reduce(partial(_joined, moment), backlog) if backlog else Delta(moment.number, NOTHING, NOTHING, NOTHING)
