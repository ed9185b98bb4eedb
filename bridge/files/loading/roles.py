"""The checks that reveal a wrong key or time."""

from collections.abc import Sequence

import numpy as np

from bridge.errors import BadRequest
from bridge.files.header import folded
from bridge.streams import REMOVE, Events, Int64s, StreamDefinition, keys_of
from bridge.wording import counted

_MIX = np.int64(0x5851F42D4C957F2D)


def check_roles(definition: StreamDefinition, key: Sequence[str] | None, time: str | None) -> None:
    """Raises BadRequest if a key or time is asked of an existing stream that has another."""
    for flag, given, actual in (
        ("--key", key, definition.key),
        ("--time", time and [time], [definition.time] if definition.time else []),
    ):
        if given and list(map(folded, given)) != list(map(folded, actual)):
            raise BadRequest(
                f"{definition.id} exists, and its {flag[2:]} is {', '.join(actual) or 'none'}. "
                f"Leave out {flag}, or choose another --stream"
            )


class Replacements:
    """Counts the rows that replace an earlier one. Takes 8 bytes, a hash, for each distinct key."""

    def __init__(self, definition: StreamDefinition) -> None:
        self._definition, self._rows = definition, 0
        self.can_happen = definition.contract == "ticker" or definition.same_time == "replace"
        self._hashes: list[Int64s] = [np.zeros(0, np.int64)]

    def add(self, events: Events) -> None:
        definition = self._definition
        if not self.can_happen:
            return
        rows = events.rows if events.flags is None else events.rows.filter(events.flags & REMOVE == 0)
        # As text, since Python gives unlike numbers the same hash.
        hashes = np.fromiter(map(hash, map(str, keys_of(definition, rows))), np.int64, len(rows))
        if definition.contract == "history":
            hashes = hashes * _MIX + definition.ticks(rows).to_numpy()
        self._rows += len(rows)
        self._hashes.append(hashes)
        if sum(map(len, self._hashes)) > 2 * len(self._hashes[0]):
            self._merge()

    def note(self) -> str | None:
        self._merge()
        if not (count := self._rows - len(self._hashes[0])):
            return None
        is_ticker = self._definition.contract == "ticker"
        same = "key. With --time, a new stream keeps them all." if is_ticker else "key and time."
        return f"{counted(count, 'row')} replaced an earlier row of the file with the same {same}"

    def _merge(self) -> None:
        merged, self._hashes = np.concatenate(self._hashes), []
        merged.sort()
        self._hashes = [merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]]]
