"""Who gets a turn, and when."""

import asyncio
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest
from websockets.frames import Frame, Opcode

from bridge.cache import CollectorLock
from bridge.errors import UnknownStream
from bridge.server.live import Sleeper, dispatcher
from bridge.server.sockets import text_frame


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(dispatcher, "_TICK_SECONDS", 0.002)


class Crowd(ExitStack):
    """Sleepers with one probe, which gives `state` or raises it."""

    def __init__(self, count, heartbeat=600):
        super().__init__()
        self.turns, self.looks, self.state = Counter(), 0, "sound"
        self.sleepers = [Sleeper(partial(self.turns.update, [at]), self.probe, heartbeat) for at in range(count)]
        for sleeper in self.sleepers:
            self.enter_context(sleeper)

    def probe(self):
        self.looks += 1
        if isinstance(self.state, Exception):
            raise self.state
        return self.state

    async def ticks(self, count):
        wanted = self.looks + count
        await until(lambda: self.looks >= wanted)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0)


def test_sleepers_get_a_turn_only_when_woken_or_when_their_stream_changes():
    async def main():
        with Crowd(100) as crowd:
            await crowd.ticks(5)
            assert (crowd.turns, crowd.looks) == ({}, 105)
            await asyncio.to_thread(crowd.sleepers[7].wake)
            await crowd.ticks(2)
            assert crowd.turns == {7: 1}
            crowd.state = "stale"
            await until(lambda: crowd.turns.total() == 101)
            assert crowd.sleepers[0].state() == "stale"
            crowd.state = UnknownStream("gone")
            await until(lambda: crowd.turns.total() == 201)
            with pytest.raises(UnknownStream):
                crowd.sleepers[0].state()
        assert asyncio.get_running_loop() not in dispatcher._Dispatcher._open

    asyncio.run(main())


def test_a_change_that_one_sleeper_saw_between_two_ticks_wakes_it_when_it_is_undone():
    async def main():
        with Crowd(1) as crowd:
            crowd.state = "stale"
            assert crowd.sleepers[0].state(afresh=True) == "stale"
            crowd.state = "sound"
            await until(lambda: crowd.turns and crowd.sleepers[0].state() == "sound")

    asyncio.run(main())


def test_other_work_runs_between_the_turns_of_many():
    async def main():
        with Crowd(1000) as crowd:
            for sleeper in crowd.sleepers * 2:
                sleeper.wake()
            while (before := crowd.turns.total()) < 1000:
                await asyncio.sleep(0)
                assert crowd.turns.total() - before <= 16
            await crowd.ticks(2)
            assert list(crowd.turns.items()) == [(at, 1) for at in range(1000)]

    asyncio.run(main())


def test_only_the_silent_are_woken_for_a_heartbeat():
    async def main():
        with Crowd(2, heartbeat=0.05) as crowd:
            talking, silent = crowd.sleepers
            talking._silence = -(10**9)
            await until(lambda: crowd.turns)
            assert (list(crowd.turns), talking.is_silent, silent.is_silent) == ([1], False, True)
            silent.note_sent()
            assert not silent.is_silent

    asyncio.run(main())


def test_a_sleeper_that_met_a_held_lock_is_woken_by_its_release():
    async def main():
        lock = CollectorLock(print)
        with Crowd(1) as crowd:
            with lock:
                crowd.sleepers[0].wake_when_free(lock)
                await crowd.ticks(2)
                assert not crowd.turns
            await until(lambda: crowd.turns[0] == 1)
            crowd.sleepers[0].wake_when_free(lock)
            await until(lambda: crowd.turns[0] == 2)
        assert not lock.observers

    asyncio.run(main())


@pytest.mark.parametrize("size", [0, 125, 126, 65_535, 65_536])
def test_frames_are_those_of_the_websockets_library(size):
    assert text_frame(b"x" * size) == Frame(Opcode.TEXT, b"x" * size).serialize(mask=False)
