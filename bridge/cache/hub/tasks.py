"""Tasks that run one at a time, so that a pool's threads do not pile up on one collector's lock."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from bridge.cache.hub.endpoint import ErrorHandler

Result = TypeVar("Result")


class SerialTasks:
    def __init__(self, report: ErrorHandler) -> None:
        self._report = report
        self._lock = threading.Lock()
        self._queue: deque[tuple[Callable[[], Any], Executor, Future[Any]]] = deque()

    def submit(self, task: Callable[[], Result], executor: Executor) -> Future[Result]:
        outcome: Future[Result] = Future()
        with self._lock:
            self._queue.append((task, executor, outcome))
            is_first = len(self._queue) == 1
        if is_first:
            self._start_first()
        return outcome

    def _start_first(self) -> None:
        while True:
            task, executor, outcome = self._queue[0]
            try:
                executor.submit(self._run, task, outcome)
                return
            except RuntimeError as shut_down:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_exception(shut_down)
            if not self._drop_first():
                return

    def _run(self, task: Callable[[], Any], outcome: Future[Any]) -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(task())
        except Exception as error:
            self._report(task, error)
            outcome.set_exception(error)
        finally:
            if self._drop_first():
                self._start_first()

    def _drop_first(self) -> bool:
        with self._lock:
            self._queue.popleft()
            return bool(self._queue)
