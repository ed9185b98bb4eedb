"""Messages of another system, collected into one batch."""

from typing import Any

from bridge.errors import Refusal
from bridge.files import BadRow
from bridge.plugin import Batch
from kbridge_plugins.shared.json_rows import to_json


class BatchBuilder:
    """An origin must differ between messages, since equal dead letters count as one."""

    def __init__(self) -> None:
        self._rows: list[Any] = []
        self._sources: list[tuple[str, bytes]] = []
        self._bad: list[BadRow] = []

    def add(self, row: Any, origin: str, original: bytes) -> None:
        if isinstance(row, dict) and "_sequence" in row:
            # Another sender's numbers would make later rows look like duplicates.
            refusal = Refusal(len(self._rows), "_sequence", "only a named publisher can give one")
            self._bad.append(BadRow(refusal, original, to_json(row), origin))
        else:
            self._rows.append(row)
            self._sources.append((origin, original))

    def refuse(self, reason: object, origin: str, original: bytes) -> None:
        self._bad.append(BadRow(Refusal(len(self._rows), None, str(reason)), original, None, origin))

    def batch(self, position: Any = None) -> Batch:
        origin = f"the batch that starts with {self._sources[0][0]}" if self._sources else None
        return Batch(self._rows, position, self._bad, origin, self._sources)
