"""The keys of a batch's rows. A large batch that nobody follows needs few of them as Python values."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from bridge.streams import Int64s, Key, StreamDefinition, keys_of


class BatchKeys(Sequence[Key]):
    """Makes all keys when one is read, unless that is by `pick`."""

    def __init__(self, definition: StreamDefinition, rows: pa.RecordBatch) -> None:
        self._definition, self._rows = definition, rows
        self._made: list[Key] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        return self._all()[at]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._all())

    def _all(self) -> list[Key]:
        if self._made is None:
            self._made = keys_of(self._definition, self._rows)
        return self._made


def pick(keys: Sequence[Key], positions: Int64s) -> list[Key]:
    if type(keys) is BatchKeys:
        if keys._made is None and keys._definition.key and 2 * len(positions) < len(keys):
            return keys_of(keys._definition, keys._rows.select(keys._definition.key).take(positions))
        keys = keys._all()
    return list(map(keys.__getitem__, positions.tolist()))
