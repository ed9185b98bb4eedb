"""Timing contenders side by side."""

import gc
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import psutil

from bridge.cli.running import calm_garbage_collection
from bridge.config.loading import load_setup
from bridge.host.bridge import Bridge

WORKLOADS = ("trades", "wide", "nested", "flights")


@dataclass(frozen=True)
class Settings:
    kafka: str
    records: int
    runs: int
    workloads: tuple[str, ...] = WORKLOADS


@dataclass
class Timing:
    """CPU seconds are those of this process, all threads. The broker's are not counted."""

    name: str
    items: int
    cpu: list[float] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)

    @contextmanager
    def __call__(self, *processes: int) -> Iterator[None]:
        """With process ids, the CPU seconds are theirs."""

        def cpu_now() -> float:
            if not processes:
                return time.process_time()
            return sum(sum(psutil.Process(one).cpu_times()[:2]) for one in processes)

        gc.collect()
        calm_garbage_collection()  # as in `kbridge serve`, and alike for every contender
        cpu, wall = cpu_now(), time.perf_counter()
        yield
        self.record(cpu_now() - cpu, time.perf_counter() - wall)
        gc.unfreeze()

    def record(self, cpu: float, wall: float) -> None:
        # Another process's CPU time is counted in ticks, so a tiny run may show none.
        self.cpu.append(max(cpu, 1e-6))
        self.wall.append(wall)

    @property
    def rate(self) -> float:
        return self.items / statistics.median(self.cpu)

    def __str__(self) -> str:
        cpu, wall = (spread([self.items / one for one in seconds], ",.0f") for seconds in (self.cpu, self.wall))
        return f"  {self.name:36} {cpu} per CPU-second; {wall} per second"


Clock = Timing
Contender = Callable[[Clock], None]
"""Sets up, does the work inside `with clock():`, and then checks its result."""


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def race(title: str, items: int | list[int], runs: int, contenders: dict[str, Contender]) -> list[Timing]:
    """Run the contenders in turn, `runs` times over, and print the medians."""
    timings = list(map(Timing, contenders, items if isinstance(items, list) else [items] * len(contenders)))
    for _ in range(runs):
        for timing, contender in zip(timings, contenders.values(), strict=True):
            contender(timing)
    print(f"\n{title}", *timings, sep="\n", flush=True)
    return timings


def compare(ours: Timing, theirs: Timing, target: float | None = None) -> None:
    ratio = ours.rate / theirs.rate
    verdict = "" if target is None else f" (target {target:g}: {'met' if ratio >= target else 'MISSED'})"
    by_wall = statistics.median(theirs.wall) / statistics.median(ours.wall) * ours.items / theirs.items
    print(f"  {ours.name} / {theirs.name} = {ratio:.2f}{verdict}; {by_wall:.2f} by the wall clock", flush=True)


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise SystemExit(f"a contender gave a wrong result: {str(actual)[:200]}, not {str(expected)[:200]}")


def fresh_name() -> str:
    return f"bench{uuid.uuid4().hex[:10]}"


def new_bridge(settings: Settings, namespace: str, **config: Any) -> Bridge:
    """With default settings, and not yet started."""
    return Bridge(load_setup({"namespace": namespace, **config}), {"bootstrap.servers": settings.kafka})
