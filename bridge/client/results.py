"""What the client returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bridge.errors import Refusal
from bridge.streams import StreamDefinition, python_rows
from bridge.wording import counted


@dataclass(frozen=True)
class Result:
    """The rows of a query. Iterating gives dicts."""

    stream: StreamDefinition
    _table: pa.Table
    snipped: bool = False
    """Whether rows may be missing because the cache does not keep them all."""
    pending: bool = False
    """Whether a publisher's transaction on the key is still open."""

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches():
            yield from python_rows(self.stream.fields, batch)

    def __repr__(self) -> str:
        return f"<Result of {counted(len(self), 'row')} of {self.stream.id}{', snipped' if self.snipped else ''}>"

    def to_dicts(self) -> list[dict[str, Any]]:
        return list(self)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        """A data frame. Whole numbers stay exact beside nulls. Needs pandas."""
        import pandas

        exact = {pa.int64(): pandas.Int64Dtype(), pa.int32(): pandas.Int32Dtype(), pa.bool_(): pandas.BooleanDtype()}
        return self._table.to_pandas(types_mapper=exact.get)


@dataclass(frozen=True)
class Receipt:
    """What became of published rows. Kafka has those that were accepted."""

    accepted: int
    duplicates: int
    rejected: list[Refusal]
    """The first 1,000 rows that became dead letters."""
    rejected_count: int
    last_sequence: int | None
    write_token: str
