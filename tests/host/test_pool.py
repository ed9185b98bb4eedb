"""Many jobs on a few threads."""

import threading
import time

import pytest

from bridge.host.pool import UNTIL_WOKEN, Pool
from bridge.host.worker import Worker
from tests.support import eventually


@pytest.fixture
def start():
    def started(job, is_urgent=False):
        workers.append(worker := Worker("a job", job, pool=pool))
        worker.set_urgent(is_urgent)
        worker.start()
        return worker

    pool, workers = Pool(), []
    yield started
    for worker in workers:
        worker.stopping.set()
    for worker in workers:
        worker.join(time.monotonic() + 60)
    assert not any(worker.is_alive for worker in workers)
    eventually(lambda: not pool._threads)


def counting(worker):
    while not worker.stopping.is_set():
        worker.made_progress(1)
        yield UNTIL_WOKEN


def test_a_job_takes_one_step_for_a_wake_and_loses_none_that_comes_during_a_step(start):
    def waking_itself(worker):
        worker.wake()
        yield from counting(worker)

    workers = [start(waking_itself) for _ in range(500)]
    eventually(lambda: {one.rows for one in workers} == {2})
    workers[7].wake()
    eventually(lambda: workers[7].rows == 3)
    assert sum(one.rows for one in workers) == 1001


def test_jobs_that_block_or_never_rest_hold_up_no_other(start):
    def blocking(worker):
        worker.stopping.wait()
        yield 0

    def restless(worker):
        while not worker.stopping.wait(0.001):
            yield 0

    for job in (blocking, restless) * 5:
        start(job, is_urgent=True)
    start(blocking)
    others = [start(counting, is_urgent) for is_urgent in (True, False)]
    eventually(lambda: all(one.rows for one in others))


def test_a_job_that_fails_is_tried_again_and_a_sleep_ends_by_itself(start):
    def failing_once(worker):
        yield 0.01
        if not has_failed.is_set():
            has_failed.set()
            raise OSError("for now")

    has_failed = threading.Event()
    worker = start(failing_once)
    eventually(lambda: not worker.is_alive)
    assert (worker.state, worker.status()["restarts"]) == ("finished", 1)
