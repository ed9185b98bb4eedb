"""One event as a consumer sees it."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from bridge.streams import REMOVE, Events, Key, StreamDefinition, as_integers, keys_of

Index = tuple[int, int]
Render = Callable[[pa.RecordBatch], Sequence[Any]]


class Wildcard(Enum):
    ALL = "*"

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is looked up for each event


ALL = Wildcard.ALL
"""Subscribes to every key. It is not the text `*`, which is a key like any other."""


class Event(NamedTuple):
    """A row or a removal, for one key."""

    key: Key
    position: Index | None
    """Orders and identifies a point of a history: its time, then its sequence if equal times are kept, else 0.

    None where the stream has no time, and on the removal of a whole key.
    """
    flags: int
    """`Flag` bits."""
    row: Any
    """A dict, unless the agent was given another `render`. None on a removal."""
    sequence: int | None = None
    arrival: int | None = None
    """When Kafka received it, in milliseconds since 1970, if the collector keeps that."""

    @property
    def time(self) -> int | None:
        """The integer that the time field stores."""
        return None if self.position is None else self.position[0]


def removal(key: Key, position: Index | None, flags: int = 0) -> Event:
    return Event(key, position, flags | REMOVE, None)


def events_from(*columns: Iterable[Any]) -> list[Event]:
    """From a column for each field of Event, without a call in Python for each."""
    return list(map(tuple.__new__, repeat(Event), zip(*columns, strict=True)))


class EventBlock:
    """Rows on their way to consumers. They are rendered once for all who use the same `render`."""

    def __init__(self, definition: StreamDefinition, events: Events, shows_arrival: bool = True) -> None:
        nothing: list[Any] = [None] * len(events)
        self._rows = events.rows
        self._rendered: dict[Render, Sequence[Any]] = {}
        self._sequence = nothing if events.sequence is None else events.sequence.tolist()
        self.arrivals: list[int | None] = nothing if events.arrival is None else events.arrival.tolist()
        self._arrival = self.arrivals if shows_arrival else nothing
        self.positions: list[Index | None] = nothing
        if definition.time:
            times = as_integers(events.rows.column(definition.time))
            is_told_apart = definition.same_time == "keep" and events.sequence is not None
            ties = self._sequence if is_told_apart else [0] * len(events)
            self.positions = list(zip(times.to_pylist(), ties, strict=True))
            if times.null_count:
                self.positions = [None if one is None or one[0] is None else one for one in self.positions]

    def _rendered_by(self, render: Render) -> Sequence[Any]:
        if (rendered := self._rendered.get(render)) is None:
            rendered = self._rendered[render] = render(self._rows)
        return rendered

    def event(self, at: int, key: Key, flags: int, render: Render) -> Event:
        row = None if flags & REMOVE else self._rendered_by(render)[at]
        return tuple.__new__(Event, (key, self.positions[at], flags, row, self._sequence[at], self._arrival[at]))

    def events(self, keys: Sequence[Key], flags: Sequence[int], render: Render) -> list[Event]:
        """All of them."""
        if any(flags):
            return list(map(self.event, range(len(keys)), keys, flags, repeat(render)))
        rows = self._rendered_by(render) if keys else []
        return events_from(keys, self.positions, flags, rows, self._sequence, self._arrival)


def as_events(definition: StreamDefinition, events: Events, render: Render, flags: int = 0) -> list[Event]:
    """Each event with its own flags and `flags`."""
    keys = keys_of(definition, events.rows)
    return EventBlock(definition, events).events(keys, (events.flags_or_zeros() | flags).tolist(), render)
