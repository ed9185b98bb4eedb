"""Which rows of a stream make up a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.errors import BadRequest
from bridge.streams import MAX_TIME, MIN_TIME, TEXT, Key, StreamDefinition, key_fields, keys_of, parse_bound, parse_keys

MAX_KEYS = 1000
_LAST_CHARACTER = "\U0010ffff"


class _AboveAll:
    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other is not self


_ABOVE_ALL = _AboveAll()


@dataclass(frozen=True)
class Selection:
    """Made by `select`. Equal selections of one stream are the same table."""

    by_key: bool
    """Whether a row is a key's latest, and not a point or an event of its own."""
    keys: tuple[Key, ...] | None = None
    low: Key | None = None
    high: Key | None = None
    """Keys are at or above `low`, and below `high`."""
    start: int = MIN_TIME
    end: int = MAX_TIME

    @property
    def takes_all(self) -> bool:
        return self == Selection(self.by_key)

    @cached_property
    def _named(self) -> frozenset[Key]:
        return frozenset(self.keys or ())

    def takes_key(self, key: Key) -> bool:
        if self.keys is not None:
            return key in self._named
        return (self.low is None or not key < self.low) and (self.high is None or key < self.high)

    def takes(self, definition: StreamDefinition, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        taken = np.fromiter(map(self.takes_key, keys_of(definition, rows)), bool, len(rows))
        if (self.start, self.end) != (MIN_TIME, MAX_TIME):
            times = definition.ticks(rows).to_numpy()
            taken &= (self.start <= times) & (times <= self.end)
        return taken


def select(
    definition: StreamDefinition,
    *,
    latest: bool = False,
    keys: Sequence[Any] | None = None,
    prefix: Any = None,
    start: Any = None,
    end: Any = None,
) -> Selection:
    """Keys and times are Python values, or as they are written in JSON. Raises BadRequest."""
    by_key = definition.contract == "ticker" or (latest and definition.contract == "history")
    selection = Selection(by_key)
    if (start, end) != (None, None):
        if keys is None or by_key or definition.contract != "history":
            raise BadRequest("`from` and `to` choose among a history's points; they need keys, and not `latest`")
        selection = replace(
            selection, start=parse_bound(definition, start), end=parse_bound(definition, end, upper=True)
        )
    if prefix not in (None, ""):
        selection = _starting_with(definition, selection, prefix)
    if keys is not None and selection.keys is None:
        if len(keys) > MAX_KEYS:
            raise BadRequest(f"a table may name {MAX_KEYS:,} keys; choose them by `prefix`, or take all")
        named = sorted(filter(selection.takes_key, set(parse_keys(definition, keys))))
        selection = replace(selection, keys=tuple(named), low=None, high=None)
    elif keys is not None:
        selection = replace(selection, keys=tuple(filter(selection.takes_key, set(parse_keys(definition, keys)))))
    return selection


def lowest_key(definition: StreamDefinition, given: Any) -> Key:
    """What sorts with the first key that is not below a whole key, or the start of a key's first field."""
    if isinstance(given, list | tuple):
        return parse_keys(definition, [given])[0]
    if not definition.key:
        raise BadRequest(f"stream {definition.name!r} has no key to search by")
    if not (isinstance(given, str) and key_fields(definition)[0].type.kind in TEXT):
        given = parse_keys(replace(definition, key=definition.key[:1]), [given])[0]
    return given if len(definition.key) == 1 else (given,)


def _starting_with(definition: StreamDefinition, selection: Selection, prefix: Any) -> Selection:
    if isinstance(prefix, list | tuple):
        raise BadRequest("`prefix` is the start of a key's first field; name whole keys in `keys`")
    low, is_compound = lowest_key(definition, prefix), len(definition.key) > 1
    first = low[0] if is_compound else low
    if not isinstance(first, str) or key_fields(definition)[0].type.kind not in TEXT:
        return replace(selection, low=low, high=(first, _ABOVE_ALL)) if is_compound else replace(selection, keys=(low,))
    if not (stem := first.rstrip(_LAST_CHARACTER)):
        return replace(selection, low=low)
    high = stem[:-1] + chr(ord(stem[-1]) + 1)
    return replace(selection, low=low, high=(high,) if is_compound else high)
