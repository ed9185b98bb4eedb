"""The collector's lock, and the wake-ups that agents and distributors get once it is released."""

import asyncio
import contextlib
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

from bridge.cache.filters import KeyFilter, predicate
from bridge.closing import Closing
from bridge.streams import Contract, Key

ErrorHandler = Callable[[Any, Exception], None]
"""Takes the agent, distributor or task at fault, and what it raised."""

_log = logging.getLogger("bridge.cache")


def log_error(source: Any, error: Exception) -> None:
    _log.error("%r failed", source, exc_info=error)


class CollectorLock:
    """A lock that runs the calls put off while it was held, so that users' code never runs under it."""

    def __init__(self, on_error: ErrorHandler) -> None:
        self._lock = threading.Lock()
        self._on_error = on_error
        self._later: list[Callable[[], object]] = []
        self.room = threading.Condition(self._lock)
        """Notified when a blocking agent may have room again."""
        self.observers: dict[Callable[[], object], None] = {}
        """Called after each release, on the thread that held the lock. They must be quick, and never raise."""

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        later, self._later = self._later, []
        self._lock.release()
        for call in later:
            call()
        if self.observers:
            for call in list(self.observers):
                call()

    def try_acquire(self) -> bool:
        """For an event loop, which must not wait for ingest. If true, call `__exit__` afterwards."""
        return self._lock.acquire(False)

    @property
    def is_held(self) -> bool:
        return self._lock.locked()

    def later(self, call: Callable[[], object]) -> None:
        self._later.append(call)

    def report(self, source: Any, error: Exception) -> None:
        try:
            self._on_error(source, error)
        except Exception as second:
            log_error(self._on_error, second)


class Endpoint(Closing, ABC):
    """What agents and distributors share: a name, a filter, and ways to learn that there is something to pull."""

    def __init__(
        self, lock: CollectorLock, name: str, labels: Mapping[str, str] | None, keys: KeyFilter | None
    ) -> None:
        self.name = name
        self.labels = dict(labels or {})
        self.closed = False
        self._lock = lock
        self._filter = predicate(keys)
        self._listener: Callable[[Self], object] | None = None
        self._listener_called = False
        self._waiters: list[Callable[[], object]] = []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def set_listener(self, listener: Callable[[Self], object] | None) -> None:
        """Call `listener` when something becomes pending, and not again until all of it has been pulled.

        It runs on the thread that caused it, outside the collector's lock. If it raises, the error goes to the
        collector's handler, nothing is discarded, and it is called again at the next change.
        """
        with self._lock:
            self._listener, self._listener_called = listener, False
            if self._has_pending():
                self._wake()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until something is pending or this is closed. False if the time ran out."""
        woken = threading.Event()
        try:
            return not self._add_waiter(woken.set) or woken.wait(timeout)
        finally:
            self._remove_waiter(woken.set)

    async def ready(self) -> None:
        """`wait` for asyncio."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        try:
            if self._add_waiter(wake):
                await woken.wait()
        finally:
            self._remove_waiter(wake)

    def close(self) -> None:
        """Detach from the collector. Closing twice is harmless."""
        with self._lock:
            if not self.closed:
                self._detach()
                self.closed = True
                self._release_waiters()

    def _add_waiter(self, waiter: Callable[[], object]) -> bool:
        with self._lock:
            if self.closed or self._has_pending():
                return False
            self._waiters.append(waiter)
            return True

    def _remove_waiter(self, waiter: Callable[[], object]) -> None:
        with contextlib.suppress(ValueError):
            self._waiters.remove(waiter)

    def _accepts(self, key: Key) -> bool:
        return self._filter is None or self._filter(key)

    def _release_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            self._lock.later(waiter)

    def _wake(self) -> None:
        if self._waiters:
            self._release_waiters()
        if not self._listener_called and self._listener is not None:
            self._listener_called = True
            self._lock.later(self._call_listener)

    def _call_listener(self) -> None:
        try:
            listener: Callable[[Any], object] | None = self._listener
            if listener:
                listener(self)
        except Exception as error:
            self._listener_called = False
            self._lock.report(self, error)

    def _rearm(self) -> bool:
        """After pulling or discarding: whether more is pending."""
        if self._has_pending():
            return True
        self._listener_called = False
        return False

    @abstractmethod
    def _has_pending(self) -> bool: ...

    @abstractmethod
    def _detach(self) -> None: ...

    @abstractmethod
    def _stats(self) -> dict[str, Any]: ...


class Subscriber(Endpoint):
    """What the hub knows of an agent."""

    contract: Contract
    dropped: int

    @abstractmethod
    def _wants(self, key: Key) -> bool: ...
