"""The consumer's side of the history contract."""

from dataclasses import dataclass, field
from typing import Any

from bridge.cache.event import Event, Index, removal
from bridge.streams import BEGIN, END, REMOVE, SNIP, TX, Key


@dataclass
class _KeyHistory:
    points: dict[Index | None, Event] = field(default_factory=dict)
    pending: list[Event] = field(default_factory=list)
    in_snapshot: bool = False
    ending: int = 0
    snipped: bool = False


def _position(event: Event) -> Index:
    return event.position or (0, 0)


class HistoryModel:
    """Turns flagged events into a consistent list for each key. The old list stays until the new one is whole."""

    def __init__(self) -> None:
        self._views: dict[Key, _KeyHistory] = {}

    def apply(self, event: Event) -> list[Event] | None:
        """Take the next event. None until it commits; then the points that changed or went, oldest first.

        A fresh snapshot gives only how it differs from the list before it.
        """
        view = self._views.get(event.key) or self._views.setdefault(event.key, _KeyHistory())
        if event.flags & BEGIN:
            view.pending.clear()
            view.in_snapshot, view.ending = True, 0
        if view.in_snapshot and event.flags & (END | SNIP):
            view.in_snapshot, view.ending = False, event.flags & (END | SNIP)
        view.pending.append(event)
        if view.in_snapshot or event.flags & TX:
            return None
        outcome = {position: removal(event.key, position) for position in (view.points if view.ending else ())}
        outcome.update((change.position, change) for change in view.pending)
        if view.ending:
            view.snipped, view.ending = bool(view.ending & SNIP), 0
        view.pending.clear()
        changes = []
        for position, change in outcome.items():
            before = view.points.pop(position, None)
            if not change.flags & REMOVE:
                view.points[position] = change
            if (before and before.row) != change.row:
                changes.append(change)
        return sorted(changes, key=_position)

    def events(self, key: Key) -> list[Event]:
        """The key's points, newest first."""
        points = self._views[key].points.values() if key in self._views else ()
        return sorted(points, key=_position, reverse=True)

    def rows(self, key: Key) -> list[Any]:
        """The rows of `events`."""
        return [event.row for event in self.events(key)]

    def is_snipped(self, key: Key) -> bool:
        """Whether the key's last snapshot was cut short."""
        return key in self._views and self._views[key].snipped

    def forget(self, key: Key) -> None:
        self._views.pop(key, None)
