"""Timing contenders side by side."""

import gc
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from bridge.host._bridge import Bridge
from bridge.host._config import load_setup

Clock = Callable[[], AbstractContextManager[None]]
Contender = Callable[[Clock], None]
"""Sets up, does the work inside `with clock():`, and then checks its result."""


@dataclass(frozen=True)
class Settings:
    kafka: str
    records: int
    runs: int


@dataclass
class Timing:
    """CPU seconds are those of this process, all threads. The broker's are not counted."""

    name: str
    items: int
    cpu: list[float] = field(default_factory=list)
    wall: list[float] = field(default_factory=list)

    @contextmanager
    def clock(self) -> Iterator[None]:
        gc.collect()
        cpu, wall = time.process_time(), time.perf_counter()
        yield
        self.cpu.append(time.process_time() - cpu)
        self.wall.append(time.perf_counter() - wall)

    @property
    def rate(self) -> float:
        return self.items / statistics.median(self.cpu)

    def __str__(self) -> str:
        spread = f"{self.items / max(self.cpu):,.0f} to {self.items / min(self.cpu):,.0f}"
        by_wall = self.items / statistics.median(self.wall)
        return f"  {self.name:46} {self.rate:>12,.0f} per CPU-second ({spread}); {by_wall:,.0f} per second"


def race(title: str, items: int, runs: int, contenders: dict[str, Contender]) -> list[Timing]:
    """Run the contenders in turn, `runs` times over, and print the medians."""
    timings = [Timing(name, items) for name in contenders]
    for _ in range(runs):
        for timing, contender in zip(timings, contenders.values(), strict=True):
            contender(timing.clock)
    print(f"\n{title}", *timings, sep="\n", flush=True)
    return timings


def compare(ours: Timing, theirs: Timing, target: float | None = None) -> None:
    ratio = ours.rate / theirs.rate
    verdict = "" if target is None else f" (target {target:g}: {'met' if ratio >= target else 'MISSED'})"
    print(f"  {ours.name} / {theirs.name} = {ratio:.2f}{verdict}", flush=True)


def expect(actual: Any, expected: Any) -> None:
    if actual != expected:
        raise SystemExit(f"a contender gave a wrong result: {str(actual)[:200]}, not {str(expected)[:200]}")


def fresh_name() -> str:
    return f"bench{uuid.uuid4().hex[:10]}"


def new_bridge(settings: Settings, namespace: str, **config: Any) -> Bridge:
    """With default settings, and not yet started."""
    return Bridge(load_setup({"namespace": namespace, **config}), {"bootstrap.servers": settings.kafka})
