"""Waking subscribers and viewers, which have no timers of their own and sleep until there is something for them.

Those who are woken take turns, a few in each pass of the event loop, so that a query waits only for those few.
A cache goes stale by the clock and not by an event, so one timer looks at each followed stream for all its followers.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from bridge.cache import CollectorLock

State = TypeVar("State")
_TICK_SECONDS = 0.25
_LOOKS_PER_HEARTBEAT = 10
_TURNS_AT_ONCE, _SECONDS_AT_ONCE = 16, 0.0005
_BRIEF_HOLD_SECONDS = 0.01
"""A held lock ends a round of turns, since the next in turn would likely find it held too. After this long it no longer
does, so that other streams' subscribers get past."""
_BUSY_SECONDS, _PAUSE_SECONDS = 0.00002, 0.001
"""The loop pauses between turns if other threads have been busy. Ingest and queries give up Python's lock at most calls
of Arrow or NumPy, and would wait out a round of turns each time to get it back."""


class Sleeper(Generic[State]):
    """Inside `with`, it gets a turn after `wake`, when what `probe` gives has changed, and when it `is_silent`."""

    __slots__ = ("_awaited", "_dispatcher", "_is_queued", "_key", "_silence", "_take_turn", "_watch", "is_silent")

    def __init__(self, take_turn: Callable[[], None], probe: Callable[[], State], heartbeat: float) -> None:
        """`take_turn` runs on the event loop, and must not wait or raise. Equal probes are called once for all."""
        self.is_silent = False
        """Whether about `heartbeat` seconds have passed since `note_sent`."""
        self._silence = 0
        self._take_turn, self._key = take_turn, (probe, heartbeat)
        self._dispatcher: _Dispatcher | None = None
        self._is_queued = False

    def __enter__(self) -> None:
        self._dispatcher = _Dispatcher.of_running_loop()
        self._watch: _Watch[State] = self._dispatcher.watches.setdefault(self._key, _Watch(*self._key))
        self._watch.look()
        self._watch.sleepers[self] = None

    def __exit__(self, *exception: object) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        assert dispatcher is not None
        del self._watch.sleepers[self]
        if not self._watch.sleepers:
            dispatcher.forget(self._key)

    def state(self, *, afresh: bool = False) -> State:
        """What the probe gave at the last tick, or gives now. Raises what it raised."""
        watch = self._watch
        if afresh and watch.error is None:
            watch.look()
        if watch.error is not None:
            raise watch.error.with_traceback(None)
        return watch.state

    def note_sent(self) -> None:
        self.is_silent, self._silence = False, 0

    def wake(self, _cause: object = None) -> None:
        """From any thread."""
        if not self._is_queued and (dispatcher := self._dispatcher) is not None:
            self._is_queued = True
            dispatcher.queue.append(self)
            if not dispatcher.is_due:
                dispatcher.start()

    def wake_when_free(self, lock: CollectorLock) -> None:
        self._awaited = lock
        now = time.monotonic()
        self._watch.held_since = self._watch.held_since or now
        if self._dispatcher is not None and now - self._watch.held_since < _BRIEF_HOLD_SECONDS:
            self._dispatcher.deadline = 0
        lock.observers[self._on_release] = None
        if not lock.is_held:
            self._on_release()

    def _on_release(self) -> None:
        self._awaited.observers.pop(self._on_release, None)
        self._watch.held_since = None
        self.wake()


class _Watch(Generic[State]):
    """All who have the same probe."""

    state: State

    def __init__(self, probe: Callable[[], State], heartbeat: float) -> None:
        self.sleepers: dict[Sleeper[State], None] = {}
        self.error: Exception | None = None
        self.held_since: float | None = None
        """When one of them first found its collector's lock held, as it still is."""
        self._probe, self._interval = probe, heartbeat / _LOOKS_PER_HEARTBEAT
        self._next_count = time.monotonic() + self._interval

    def look(self) -> None:
        try:
            state = self._probe()
            is_changed = bool(self.sleepers) and (self.error is not None or state != self.state)
            self.state, self.error = state, None
        except Exception as error:
            is_changed, self.error = self.error is None, error
        for sleeper in self.sleepers if is_changed else ():
            sleeper.wake()

    def wake_the_silent(self) -> None:
        if (late := time.monotonic() - self._next_count) < 0:
            return
        passed = 1 + int(late / self._interval)
        self._next_count += passed * self._interval
        for sleeper in self.sleepers:
            sleeper._silence += passed
            if sleeper._silence >= _LOOKS_PER_HEARTBEAT:
                sleeper.is_silent, sleeper._silence = True, 0
                sleeper.wake()


class _Dispatcher:
    """One for each event loop that has a sleeper."""

    _open: dict[asyncio.AbstractEventLoop, _Dispatcher] = {}

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.queue: deque[Sleeper[Any]] = deque()
        self.is_due = False
        """Whether the loop has been asked to give turns."""
        self.deadline = 0.0
        """When the round of turns that is under way ends."""
        self.watches: dict[object, _Watch[Any]] = {}
        self._others = 0.0
        """The CPU time of all other threads."""
        self._loop, self._timer = loop, loop.call_later(_TICK_SECONDS, self._tick)

    @classmethod
    def of_running_loop(cls) -> _Dispatcher:
        loop = asyncio.get_running_loop()
        return cls._open.get(loop) or cls._open.setdefault(loop, cls(loop))

    def forget(self, key: object) -> None:
        del self.watches[key]
        if not self.watches:
            self._timer.cancel()
            del self._open[self._loop]

    def start(self) -> None:
        self.is_due = True
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._give_turns)

    def _give_turns(self) -> None:
        queue, self.deadline = self.queue, time.perf_counter() + _SECONDS_AT_ONCE
        for _ in range(min(len(queue), _TURNS_AT_ONCE)):
            sleeper = queue.popleft()
            sleeper._is_queued = False
            if sleeper._dispatcher is not None:
                sleeper._take_turn()
            if time.perf_counter() > self.deadline:
                break
        # In this order, so that one whom another thread adds meanwhile is seen by this thread or by that.
        self.is_due = False
        if queue:
            self.is_due = True
            before, self._others = self._others, time.process_time() - time.thread_time()
            self._loop.call_later(_PAUSE_SECONDS if self._others - before > _BUSY_SECONDS else 0, self._give_turns)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        for watch in self.watches.values():
            watch.look()
            watch.wake_the_silent()
