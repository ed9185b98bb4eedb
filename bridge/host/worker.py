"""Keeping a job running on its own thread."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from bridge.backoff import Backoff
from bridge.config import redact
from bridge.errors import BridgeError
from bridge.kafka import TopicReplaced
from bridge.plugin import Retry, Stop

State = Literal["starting", "waiting", "running", "retrying", "standby", "paused", "finished", "stopped"]
_FIRST_DELAY, _LONGEST_DELAY, _LONGEST_ASKED = 0.2, 30.0, 3600.0
_POLL_SECONDS = 0.1
_EXPECTED = (BridgeError, Retry, Stop, TopicReplaced)
_log = logging.getLogger("bridge")


def reason_of(error: BaseException) -> str:
    return redact(str(error) if isinstance(error, _EXPECTED) else f"{type(error).__name__}: {error}")


class NotYet(Exception):
    """What the job needs does not exist yet. That is no failure."""


class Worker:
    """Runs `job` until it returns or raises Stop. After any other exception it waits, and runs it again."""

    def __init__(self, label: str, job: Callable[["Worker"], None], at_end: Callable[[], None] = lambda: None) -> None:
        """`at_end` runs on the same thread, once the job will not run again."""
        self.label = label
        self.stopping = threading.Event()
        self.state: State = "starting"
        self.error: str | None = None
        self.rows = 0
        self.details: dict[str, Any] = {}
        """What the job adds to its status."""
        self.overrides: dict[str, Any] = {}
        """What another thread knows better, for as long as it does."""
        self._job, self._at_end = job, at_end
        self._failures = self._restarts = 0
        self._backoff = Backoff(_FIRST_DELAY, _LONGEST_DELAY)
        self._is_hurried = False
        # A daemon, so that a plugin which never returns cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, name=label, daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def hurry(self) -> None:
        """Ends a back-off that is under way."""
        self._is_hurried = True

    def made_progress(self, rows: int = 0) -> None:
        if self._failures:
            _log.info("%s has recovered", self.label)
            self._backoff.reset()
        self.state, self.error, self._failures = "running", None, 0
        self.rows += rows

    def has_started(self) -> None:
        """Keeps an earlier error on show, since only progress proves that it is over."""
        if not self._failures or self.state != "retrying":
            self.state, self.error = "running", None

    def has_stopped(self, reason: str) -> None:
        self.state, self.error = "stopped", redact(reason)
        _log.error("%s has stopped: %s", self.label, self.error)

    def join(self, deadline: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(0, deadline - time.monotonic()))
        if self._thread.is_alive():
            _log.warning("%s did not stop in time, and is abandoned", self.label)

    def status(self) -> dict[str, Any]:
        own = {"state": self.state, "error": self.error, "restarts": self._restarts, "rows": self.rows}
        return own | self.details | self.overrides

    def _run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._job(self)
            except NotYet as reason:
                self.state, self.error = "waiting", str(reason)
                self.stopping.wait(_FIRST_DELAY)
                continue
            except Stop as stop:
                self.has_stopped(str(stop))
            except BaseException as error:  # also a Rust library's panic, or a cancelled task
                self._back_off(error)
                continue
            else:
                self.state = "finished"
            break
        self._at_end()

    def _back_off(self, error: BaseException) -> None:
        self._is_hurried = False
        is_expected, message = isinstance(error, _EXPECTED), reason_of(error)
        if message != self.error and not self.stopping.is_set():
            _log.warning("%s will try again: %s", self.label, message, exc_info=None if is_expected else error)
        self.state, self.error = "retrying", message
        self._failures += 1
        delay, asked = self._backoff.next_delay(), error.after if isinstance(error, Retry) else None
        deadline = time.monotonic() + (delay if asked is None else min(_LONGEST_ASKED, asked))
        while (left := deadline - time.monotonic()) > 0 and not self._is_hurried and not self.stopping.is_set():
            self.stopping.wait(min(left, _POLL_SECONDS))
        self._restarts += 1
