"""Counting the rows of a file that replace an earlier one, which is how a wrong key shows."""

import numpy as np

from bridge.streams import Events, StreamDefinition
from bridge.streams._events import REMOVE, Int64s
from bridge.streams._keys import keys_of
from bridge.streams._types import as_integers

_MIX = np.int64(0x5851F42D4C957F2D)


class Replacements:
    """Keeps a 64-bit hash of each distinct key, so it takes 8 bytes for each."""

    def __init__(self, definition: StreamDefinition) -> None:
        self._definition, self._rows = definition, 0
        self._hashes: list[Int64s] = [np.zeros(0, np.int64)]

    def add(self, events: Events) -> None:
        definition = self._definition
        if definition.contract != "ticker" and definition.same_time != "replace":
            return
        rows = events.rows if events.flags is None else events.rows.filter(events.flags & REMOVE == 0)
        # As text, since Python gives unlike numbers the same hash.
        hashes = np.fromiter(map(hash, map(str, keys_of(definition, rows))), np.int64, len(rows))
        if definition.contract == "history":
            hashes = hashes * _MIX + as_integers(rows.column(definition.time)).to_numpy()
        self._rows += len(rows)
        self._hashes.append(hashes)
        if sum(map(len, self._hashes)) > 2 * len(self._hashes[0]):
            self._merge()

    def count(self) -> int:
        self._merge()
        return self._rows - len(self._hashes[0])

    def _merge(self) -> None:
        merged, self._hashes = np.concatenate(self._hashes), []
        merged.sort()
        self._hashes = [merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]]]
