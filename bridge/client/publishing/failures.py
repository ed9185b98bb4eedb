"""Rows that will never be stored, and how the application hears of them."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bridge.errors import BridgeError, Refusal, RowsRefused, Unavailable
from bridge.wording import counted

_MAX_KEPT_REFUSALS = 1000
_log = logging.getLogger("bridge.client")


@dataclass(frozen=True)
class Failure:
    """Rows that a publisher has given up on. A RowsRefused has one refusal for each of them, in order."""

    stream: str
    rows: list[dict[str, Any]]
    error: BridgeError


class Undelivered(Unavailable):
    """Time ran out with `count` rows unacknowledged. Those that were in flight may be in Kafka."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


def left_out(refusals: Sequence[Refusal], count: int) -> RowsRefused:
    others = f" (and {count - 1:,} more)" if count > 1 else ""
    return RowsRefused(f"not stored: {refusals[0]}{others}", refusals)


class Failures:
    """Each goes to the callback. Without one, or if it raises, the failure is logged and kept for `flush`."""

    def __init__(self, callback: Callable[[Failure], object] | None) -> None:
        self._callback = callback
        self._lock = threading.Lock()
        self._refusals: list[Refusal] = []
        self._error: BridgeError | None = None
        self._count = 0

    def report(self, failure: Failure) -> None:
        if self._callback is not None:
            try:
                self._callback(failure)
                return
            except BaseException:
                _log.exception("the error callback raised")
        _log.error("giving up %s for %s: %s", counted(len(failure.rows), "row"), failure.stream, failure.error)
        with self._lock:
            self._count += len(failure.rows)
            if isinstance(failure.error, RowsRefused):
                self._refusals += failure.error.refusals[: _MAX_KEPT_REFUSALS - len(self._refusals)]
            else:
                self._error = self._error or failure.error

    def raise_kept(self) -> None:
        """Once for all that were kept since the last time."""
        with self._lock:
            refusals, error, count = sorted(self._refusals, key=lambda one: one.row), self._error, self._count
            self._refusals, self._error, self._count = [], None, 0
        if error is not None:
            others = f", among them {refusals[0]}" if refusals else ""
            raise type(error)(f"{error}. Rows not stored: {count:,}{others}")
        if refusals:
            raise left_out(refusals, count)
