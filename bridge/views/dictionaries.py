"""Dictionaries of text columns that last across updates."""

import pyarrow as pa

_SMALL = 1024


class Dictionary:
    """Only ever grows, so a subscriber that has its first values needs just the rest."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self._index_of: dict[str, int] = {}

    def indexes(self, column: pa.Array) -> pa.Array:
        encoded = column.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        for value in distinct:
            if value not in self._index_of:
                self._index_of[value] = len(self.values)
                self.values.append(value)
        return pa.array([self._index_of[value] for value in distinct], pa.int32()).take(encoded.indices)


class Dictionaries:
    """One for each column."""

    def __init__(self) -> None:
        self._of: dict[int, Dictionary] = {}

    def current(self, column: int, rows: int) -> Dictionary:
        """A new one once most values can no longer be in use, so that neither side's memory grows for ever."""
        if column not in self._of or len(self._of[column].values) > max(_SMALL, 2 * rows):
            self._of[column] = Dictionary()
        return self._of[column]
