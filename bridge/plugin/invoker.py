"""Calling a plugin's methods, whether they are plain or `async def`."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from bridge.plugin.roles import MaybeAsync, Plugin

_Result = TypeVar("_Result")
_END: Any = object()
_GRACE_SECONDS, _LOOP_END_SECONDS = 0.2, 5


class Invoker:
    """Turns what a method returned into its result. The event loop starts on demand, and runs between calls."""

    def __init__(self, name: str, stopping: threading.Event) -> None:
        self._name, self._stopping = name, stopping
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None

    def __call__(self, returned: MaybeAsync[_Result]) -> _Result:
        return self._submit(returned).result() if inspect.isawaitable(returned) else returned

    def each(self, items: Iterable[_Result] | AsyncIterator[_Result]) -> Iterator[_Result]:
        """When the bridge stops, an async generator that is still waiting is cancelled."""
        if not isinstance(items, AsyncIterator):
            yield from items
            return
        while True:
            step = self._submit(anext(items, _END))
            while not wait([step], _GRACE_SECONDS).done:
                if self._stopping.is_set() and not wait([step], _GRACE_SECONDS).done:
                    step.cancel()
                    return
            if (item := step.result()) is _END:
                return
            yield item

    def close(self) -> None:
        if self._loop is not None and self._thread is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(_LOOP_END_SECONDS)  # a task of the plugin's may refuse to be cancelled

    def _submit(self, awaitable: Awaitable[_Result]) -> Future[_Result]:
        async def result() -> _Result:
            try:
                return await awaitable
            except (SystemExit, KeyboardInterrupt) as error:
                raise RuntimeError(f"it raised {error!r}") from error  # which would end the loop, and never answer

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=_serve, args=(self._loop,), name=self._name, daemon=True)
            self._thread.start()
        return asyncio.run_coroutine_threadsafe(result(), self._loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


@contextmanager
def calling(plugin: Plugin) -> Iterator[Invoker]:
    run = Invoker(f"the event loop of {plugin.name}", plugin._context.stopping)
    try:
        yield run
    finally:
        run.close()


def open_or_close(plugin: Plugin, run: Invoker) -> None:
    """If `open` fails, `close` is called, and its own errors are ignored: it may lack what `open` never set."""
    try:
        run(plugin.open())
    except BaseException:
        with suppress(Exception):
            run(plugin.close())
        raise


@contextmanager
def opened(plugin: Plugin) -> Iterator[Invoker]:
    """A failure to close is logged, and never hides why the plugin ended."""
    with calling(plugin) as run:
        open_or_close(plugin, run)
        try:
            yield run
        finally:
            try:
                run(plugin.close())
            except Exception:
                plugin.log.exception("%s failed to close", plugin.name)
