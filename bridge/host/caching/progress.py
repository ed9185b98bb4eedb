"""How far a cache has come in catching up with its topic, for the probes, the status and the log."""

import logging
import time
from typing import Any

_LOG_SECONDS = 5.0
_log = logging.getLogger("bridge")


class Progress:
    def __init__(self, label: str) -> None:
        self.from_checkpoint = False
        self.refusal: str | None = None
        """Why a checkpoint was not used."""
        self._label = label
        self._began = self._logged = time.monotonic()
        self._total: int | None = None
        self._left = 0
        self._seconds: float | None = None

    def __str__(self) -> str:
        if self._total is None:
            return "it is being restored"
        percent = 100 * (self._total - self._left) // max(1, self._total)
        after = " after its checkpoint" if self.from_checkpoint else ""
        return f"it is being read from Kafka{after}, {percent}% done, {self._left:,} messages to go"

    def note(self, left: int) -> None:
        if self._seconds is None:
            self._left, self._total = left, left if self._total is None else self._total
            if (now := time.monotonic()) - self._logged >= _LOG_SECONDS:
                self._logged = now
                _log.info("the cache of %s is not ready: %s", self._label, self)

    def finish(self) -> None:
        self._seconds = time.monotonic() - self._began
        if self._total or self.from_checkpoint:
            source = "its checkpoint and " if self.from_checkpoint else ""
            read = f"{source}{self._total:,} messages"
            _log.info("the cache of %s was restored from %s in %.1f s", self._label, read, self._seconds)

    def status(self) -> dict[str, Any]:
        return {
            "from": "checkpoint" if self.from_checkpoint else "kafka",
            "messages": self._total,
            "seconds": None if self._seconds is None else round(self._seconds, 3),
            "checkpoint_refused": self.refusal,
        }
