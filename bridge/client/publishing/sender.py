"""The thread that moves events from a store to a bridge, one batch at a time, and those who wait for it."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from bridge.client.connection import Outcome
from bridge.client.publishing.delivery import RunWriter
from bridge.client.publishing.failover import Failover, Stopped
from bridge.client.publishing.failures import Failures, Undelivered
from bridge.client.publishing.runs import runs_of
from bridge.client.publishing.store import Batch, Event, EventStore
from bridge.errors import BadRequest, BridgeError

MAX_BATCH_ROWS = 10_000
_EXIT_SECONDS = 5
_log = logging.getLogger("bridge.client")
_stores_in_use: set[int] = set()


class Sender:
    """Rows in flight count against the store's capacity here, so a batch can always go back and evict nothing."""

    def __init__(
        self, store: EventStore, failover: Failover, failures: Failures, *, batch_rows: int, linger: float, stamp: bool
    ) -> None:
        if id(store) in _stores_in_use:
            raise BadRequest("another publisher is using this store; give each its own")
        _stores_in_use.add(id(store))
        self.store, self.writer = store, RunWriter(failover, failures.report, stamp)
        self._failover, self._stopping = failover, failover.stopping
        self._batch_rows, self._linger = min(batch_rows, store.capacity), linger
        self._lock = threading.RLock()
        self._work, self._progress = threading.Condition(self._lock), threading.Condition(self._lock)
        self._batch: Batch | None = None
        self._rows_in_flight = self._rows_done = 0
        self._due = 0.0
        """When the waiting events go, however few they are."""
        self._is_closed = False
        self._denied_at, failover.on_denial = 0.0, self._note_denial
        self._thread = threading.Thread(target=self._run, name="kbridge publisher", daemon=True)
        self._thread.start()
        atexit.register(self._close_at_exit)

    def offer(self, event: Event, timeout: float | None) -> bool:
        """Whether the store took it within `timeout`."""
        self._failover.require_own_process()
        store, rows = self.store, len(event)
        with self._lock:
            waiting = 0 if self._is_closed else store.size()
            if waiting + self._rows_in_flight + rows > store.capacity:
                if not self._await(lambda: self._is_closed or self._held() + rows <= store.capacity, timeout):
                    return False
                waiting = 0 if self._is_closed else store.size()
            if self._is_closed:
                raise BadRequest("the publisher is closed")
            if not waiting:
                self._due = time.monotonic() + self._linger
            if not waiting or waiting < self._batch_rows <= waiting + rows:
                self._work.notify()
            return store.add(event)

    def drain(self, timeout: float | None) -> None:
        """Waits for the rows that were accepted before the call. Raises Undelivered."""
        self._failover.require_own_process()
        with self._lock:
            goal = self._rows_done + self._held()
            self._await(lambda: self._rows_done >= goal or not self._held() or self._stopping.is_set(), timeout)
            if count := min(goal - self._rows_done, self._held()):
                raise self.undelivered(count)

    def undelivered(self, count: int | None = None) -> Undelivered:
        count = self._held() if count is None else count
        cause = self._failover.last_error or "the bridge has not answered yet"
        return Undelivered(f"{count:,} undelivered in the {type(self.store).__name__}: {cause}", count)

    def close(self, timeout: float | None) -> None:
        """Does not wait for a request beyond `timeout`: the thread ends after it, and leaves the store alone."""
        self._failover.require_own_process()
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._progress.notify_all()
            try:
                self.drain(timeout)
            finally:
                self._stop()
        self._thread.join(1)

    def _stop(self) -> None:
        atexit.unregister(self._close_at_exit)
        self._stopping.set()
        self._work.notify()
        self._progress.notify_all()
        try:
            if self._batch is not None:
                self.store.finish(self._batch.id, retry=True)
                self._batch, self._rows_in_flight = None, 0
        finally:
            self.store.close()
            _stores_in_use.discard(id(self.store))

    def _close_at_exit(self) -> None:
        if not self._failover.is_inherited:
            try:
                self.close(_EXIT_SECONDS)
            except BridgeError as error:
                _log.error("at exit, %s", error)

    def _note_denial(self, began: float) -> None:
        with self._lock:
            self._denied_at = began
            self._progress.notify_all()

    def _held(self) -> int:
        return self.store.size() + self._rows_in_flight

    def _await(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Sends what waits without lingering, and gives up early if a bridge refuses the login."""
        self._due = 0
        self._work.notify()
        if timeout != 0 and threading.current_thread() is self._thread:
            raise BadRequest("an error callback cannot wait for its own publisher; use try_publish")
        began = time.monotonic()
        self._progress.wait_for(lambda: condition() or self._denied_at > began, timeout)
        return condition()

    def _run(self) -> None:
        try:
            while True:
                if (batch := self._retrying(self._take)) is not None:
                    for run in runs_of(batch, self._rows_done):
                        self._retrying(partial(self.writer.deliver, run))
                    self._retrying(self._finish)
        except Stopped:
            self._failover.close()

    def _retrying(self, step: Callable[[], Outcome]) -> Outcome:
        """A full disk, say, must not end the thread."""
        for _ in self._failover.attempts():
            try:
                return step()
            except Stopped:
                break
            except Exception as error:
                if self._failover.last_error != repr(error):
                    _log.exception("the publisher failed, and will try again")
                self._failover.last_error = repr(error)
        raise Stopped

    def _take(self) -> Batch | None:
        with self._lock:
            while not self._stopping.is_set():
                waiting, left = self.store.size(), self._due - time.monotonic()
                if waiting >= self._batch_rows or (waiting and left <= 0):
                    self._batch = self.store.take(MAX_BATCH_ROWS)
                    self._rows_in_flight = sum(map(len, self._batch.events)) if self._batch else 0
                    self._progress.notify_all()  # a store may have dropped damaged events
                    return self._batch
                self._work.wait(left if waiting else None)
        raise Stopped

    def _finish(self) -> None:
        with self._lock:
            if self._batch is not None and not self._stopping.is_set():
                self.store.finish(self._batch.id)
                self._rows_done += self._rows_in_flight
                self._batch, self._rows_in_flight = None, 0
                self._progress.notify_all()
