"""Sending a publisher's calls to whichever of several bridges answers."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import httpx2

from bridge.backoff import Backoff
from bridge.client.calls import Calls
from bridge.client.connection import RETRY_DELAYS, Call, Outcome, run_call
from bridge.errors import BadRequest, BridgeError, Forbidden, Unauthenticated, Unavailable

_TIMEOUT = httpx2.Timeout(30, connect=5)
_PATIENCE = 30
_log = logging.getLogger("bridge.client")


class Stopped(Exception):
    """The publisher was closed while a call was still being repeated."""


class Failover:
    """Stays with a bridge until it fails, since each move between replicas fences a producer. Making one does no I/O.

    Every call must be safe to repeat.
    """

    def __init__(
        self,
        urls: str | Sequence[str] | None,
        token: str | None,
        login: tuple[str, str] | None,
        ca: str | os.PathLike[str] | None,
    ) -> None:
        listed: Sequence[str | None] = [None] if urls is None else urls.split("|") if isinstance(urls, str) else urls
        if not listed:
            raise BadRequest("the list of URLs is empty")
        self.stopping = threading.Event()
        self.last_error: str | None = None
        """Why `call_until_answered` has not returned yet."""
        self.on_denial: Callable[[float], object] = lambda began: None
        """Called with the start time of each of its attempts that is answered with 401 or 403."""
        self._bridges = [Calls(url, token, 0, login, ca) for url in listed]
        self._process = os.getpid()
        self._current = 0

    @cached_property
    def _http(self) -> httpx2.Client:
        direct = {calls.address: None for calls in self._bridges if not calls.uses_proxy}
        return httpx2.Client(
            timeout=_TIMEOUT,
            mounts=direct,
            verify=self._bridges[0].tls or True,
            trust_env=len(direct) < len(self._bridges),
        )

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which shares the connections and lacks the sending thread."""
        return os.getpid() != self._process

    def require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise BadRequest("a publisher does not survive a fork; make a new one in this process")

    def call(self, call: Callable[[Calls], Call[Outcome]]) -> Outcome:
        """Raises Unavailable after 30 s, or after one try of each bridge if none has ever answered."""
        self.require_own_process()
        deadline = time.monotonic() + _PATIENCE
        for _ in self.attempts():
            try:
                return self._try_each(call)
            except Unavailable:
                if time.monotonic() > deadline or not any(calls.has_answered for calls in self._bridges):
                    raise
        raise BadRequest("the publisher is closed")

    def call_until_answered(self, call: Callable[[Calls], Call[Outcome]]) -> Outcome:
        """Retries for ever, a refused login too. Raises only a refusal of the request itself, or Stopped."""
        for _ in self.attempts():
            began = time.monotonic()
            try:
                return self._try_each(call)
            except Exception as error:
                if _is_final(error):
                    raise
                if self.last_error != str(error) and not self.stopping.is_set():
                    _log.warning("events are waiting: %s", error)
                self.last_error = str(error)
                if isinstance(error, Unauthenticated | Forbidden):
                    self.on_denial(began)
        raise Stopped

    def _try_each(self, call: Callable[[Calls], Call[Outcome]]) -> Outcome:
        first, left = self._current, len(self._bridges)
        while True:
            at = (first - left) % len(self._bridges)
            try:
                outcome = run_call(self._bridges[at], self._http, call(self._bridges[at]))
            except Exception as error:
                left -= 1
                if _is_final(error):
                    self._current, self.last_error = at, None
                elif left:
                    continue
                raise
            self._current, self.last_error = at, None
            return outcome

    def attempts(self) -> Iterator[None]:
        """Yields at once, and then after each back-off, until the publisher is closed."""
        backoff = Backoff(*RETRY_DELAYS)
        while not self.stopping.is_set():
            yield
            self.stopping.wait(backoff.next_delay())

    def close(self) -> None:
        if "_http" in vars(self):
            self._http.close()


def _is_final(error: Exception) -> bool:
    return isinstance(error, BridgeError) and error.status in (404, 409, 413, 422)
