"""What the reader of every format provides."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from bridge.files.inference import Tally
from bridge.streams import Field, Int64s, StreamDefinition

Note = Callable[[str], None]
"""Tells the user something that was worked out."""


@dataclass(frozen=True)
class Block:
    """A run of records, split into fields but not yet checked."""

    rows: pa.RecordBatch | list[Any]
    records: Int64s
    """The record number of each row."""
    end: int
    progress: float
    broken: Mapping[int, str] = field(default_factory=dict)
    """Why each other record could not be split, by record number."""
    lines: Int64s | None = None
    """The first line of each record up to `end`."""
    source: Callable[[int], bytes] | None = None
    """The text of a record, by record number."""
    text: bool = False
    """Whether the rows are cells of a text file."""


class FileReader(Protocol):
    """Each call starts from the top of the file."""

    def fields(self, time: str | None) -> list[Field]:
        """The fields that the file implies. `time` is as the user typed it, and its type is settled later."""

    def tally(self, name: str, definition: StreamDefinition | None) -> Tally:
        """What the time field holds."""

    def blocks(self, definition: StreamDefinition) -> Iterator[Block]:
        """The rows under the definition's names. Faults of the whole file come before the first block."""
