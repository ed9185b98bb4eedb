"""What a file's key and time imply: whether they are right, and which rows replace which."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.errors import BadRequest
from bridge.files.chunk import Chunk
from bridge.files.header import folded
from bridge.files.row_hashes import row_hashes
from bridge.streams import REMOVE, Events, Int64s, StreamDefinition, key_fields
from bridge.wording import counted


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


def _replaces(definition: StreamDefinition) -> bool:
    return definition.contract == "ticker" or definition.same_time == "replace"


def _places(definition: StreamDefinition, rows: pa.RecordBatch) -> Int64s:
    """A hash of each row's key, and in a history of its time too."""
    time = [definition.field(definition.time or "")] if definition.contract == "history" else []
    return row_hashes([*key_fields(definition), *time], rows)


class Overruled:
    """Finds the mended rows that, if they were sent now, would undo a row that comes after them in the file."""

    def __init__(self, definition: StreamDefinition) -> None:
        self._definition = definition
        self._mended = np.zeros((4, 0), np.int64)
        self.records: set[int] = set()

    def add(self, chunk: Chunk, is_mended: NDArray[np.bool_], is_stored: NDArray[np.bool_]) -> None:
        definition, rows = self._definition, chunk.events.rows
        if not (self._mended.size or is_mended.any()):
            return
        keys, places = row_hashes(key_fields(definition), rows), _places(definition, rows)
        deletes = chunk.events.flags_or_zeros() & REMOVE != 0
        self._mended = np.hstack([self._mended, np.array([chunk.records, keys, places, deletes])[:, is_mended]])
        records, its_keys, its_places, its_deletes = self._mended

        def is_followed(own: Int64s, others: Int64s, among: NDArray[np.bool_]) -> NDArray[np.bool_]:
            among = among & np.isin(others, own)
            latest = dict(zip(others[among].tolist(), chunk.records[among].tolist(), strict=True))
            return np.array([latest.get(one, -1) for one in own.tolist()]) > records

        clashes = is_followed(its_places, places, is_stored & _replaces(definition))
        clashes |= is_followed(its_keys, keys, is_stored & deletes)
        clashes |= is_followed(its_keys, keys, is_stored) & (its_deletes != 0)
        self.records.update(records[clashes].tolist())


class Replacements:
    """Counts the rows that replace an earlier one. Takes 8 bytes, a hash, for each distinct key."""

    def __init__(self, definition: StreamDefinition) -> None:
        self._definition, self._rows = definition, 0
        self.can_happen = _replaces(definition)
        self._hashes: list[Int64s] = [np.zeros(0, np.int64)]

    def add(self, events: Events) -> None:
        if not self.can_happen:
            return
        rows = events.rows if events.flags is None else events.rows.filter(events.flags & REMOVE == 0)
        self._rows += len(rows)
        self._hashes.append(_places(self._definition, rows))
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
