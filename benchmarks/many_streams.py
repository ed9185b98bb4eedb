"""What streams and emitters cost by their number: idle, and with the same rows spread over many streams."""

import json
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa

from benchmarks.harness import Clock, Settings, expect, fresh_name, race, spread
from benchmarks.workloads import trades, trades_definition
from bridge.kafka import Cluster
from bridge.streams import dump_json, json_rows
from bridge.wording import counted
from tests.bridges import ServeProcess
from tests.support import eventually

_STREAMS, _EMITTERS = 1000, 100
_ROWS_PER_SECOND, _ROWS_PER_REQUEST, _CONNECTIONS = 100_000, (1000, 100), 32
_SETTLING_SECONDS, _IDLE_SECONDS = 12, 10


def run(settings: Settings) -> None:
    scale = min(1, settings.records / 1_000_000)
    names = [f"{fresh_name()}{number}" for number in range(max(2, int(_STREAMS * scale)))]
    emitted = [fresh_name() for _ in range(max(2, int(_EMITTERS * scale)))]
    with socket.create_server(("127.0.0.1", 0)) as hook:
        url = f"http://127.0.0.1:{hook.getsockname()[1]}/"
        emitters = {name: {"plugin": "http", "stream": name, "url": url} for name in emitted}
        with _serving(settings) as empty, _serving(settings) as many, _serving(settings, emitters=emitters) as emitting:
            _define(many, names, is_timed=True)
            _define(emitting, emitted)
            eventually(lambda: _states(emitting) == {"running"}, timeout=300)
            _idle(settings, empty, {f"{len(names):,} idle streams": many, f"{len(emitted)} idle emitters": emitting})
            emitting.kill()
            _define(empty, [one := fresh_name()])
            for size in _ROWS_PER_REQUEST:
                _spread(settings, size, (many, names), (empty, [one]))
    # Other sections should not find the broker burdened with these.
    Cluster({"bootstrap.servers": settings.kafka}, timeout=120).delete_topics([*names, *emitted])


@contextmanager
def _serving(settings: Settings, **config: Any) -> Iterator[ServeProcess]:
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "bridge.json").write_text(json.dumps({"namespace": fresh_name(), **config}))
        with ServeProcess(Path(directory), "bridge.json", "--kafka", settings.kafka) as server:
            yield server


def _states(server: ServeProcess) -> set[str]:
    return {one["state"] for one in server.http.get("/v1/status").json()["plugins"]}


def _cpu(server: ServeProcess) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def _define(server: ServeProcess, names: list[str], is_timed: bool = False) -> None:
    costs = []
    for part in (names[: len(names) // 2], names[len(names) // 2 :]):
        cpu, wall = _cpu(server), time.perf_counter()
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            list(pool.map(lambda name: server.client.define(trades_definition(name, "ticker")), part))
        eventually(server.is_ready, timeout=300)
        costs.append([1000 * one / max(1, len(part)) for one in (_cpu(server) - cpu, time.perf_counter() - wall)])
    if is_timed:
        print(f"\nDefining {len(names):,} streams over {_CONNECTIONS} connections, until they are ready")
        for half, (cpu, wall) in zip(("first", "second"), costs, strict=True):
            print(f"  each of the {half} half: {cpu:.1f} ms of CPU, {wall:.1f} ms by the wall clock", flush=True)


def _idle(settings: Settings, empty: ServeProcess, others: dict[str, ServeProcess]) -> None:
    """All are measured during the same seconds."""
    servers, scale = [empty, *others.values()], min(1, settings.records / 1_000_000)
    processes = [psutil.Process(one.process.pid) for one in servers]
    time.sleep(_SETTLING_SECONDS * scale)
    for one in servers:
        one.http.get("/v1/status")  # as a probe would; threads that the defining left idle end only at a request
    runs = []
    for _ in range(settings.runs):
        before, began = list(map(_cpu, servers)), time.perf_counter()
        time.sleep(_IDLE_SECONDS * scale)
        shares = [
            100 * (_cpu(one) - cpu) / (time.perf_counter() - began) for one, cpu in zip(servers, before, strict=True)
        ]
        runs.append(
            [
                (one.num_threads(), one.memory_info().rss / 1e6, share)
                for one, share in zip(processes, shares, strict=True)
            ]
        )
    expect([one.is_ready() for one in servers], [True] * len(servers))
    for at, (title, targets) in enumerate(zip(others, ((20, 100, 3), (None, None, 5)), strict=True), 1):
        print(f"\n{title}, beyond an empty bridge")
        for kind, (unit, target) in enumerate(zip(("threads", "MB", "% of a core"), targets, strict=True)):
            more = [run[at][kind] - run[0][kind] for run in runs]
            verdict = target and f" (target {target}: {'met' if statistics.median(more) <= target else 'MISSED'})"
            print(f"  {spread(more, ',.1f')} {unit}{verdict or ''}", flush=True)


def _spread(settings: Settings, size: int, *places: tuple[ServeProcess, list[str]]) -> None:
    """The same requests at the same pace, to the streams in turn. The clock runs until the caches hold them all."""
    rows = pa.Table.from_batches(trades(min(settings.records, 3 * _STREAMS * size)))
    fields = trades_definition("trades").fields
    bodies = [dump_json(json_rows(fields, part)) for part in rows.to_batches(size)]

    def received(server: ServeProcess) -> int:
        return sum(one["received"] for one in server.http.get("/v1/status").json()["caches"])

    def post(server: ServeProcess, names: list[str], clock: Clock) -> None:
        def send(first: int) -> int:
            connection, accepted = HTTPConnection("127.0.0.1", server.port, timeout=120), 0
            for at in range(first, len(bodies), _CONNECTIONS):
                time.sleep(max(0, began + at * size / _ROWS_PER_SECOND - time.perf_counter()))
                path = f"/v1/streams/{names[at % len(names)]}/events"
                connection.request("POST", path, bodies[at], {"Content-Type": "application/json"})
                accepted += json.loads(connection.getresponse().read())["accepted"]
            connection.close()
            return accepted

        before = received(server)
        with clock(server.process.pid), ThreadPoolExecutor(_CONNECTIONS) as pool:
            began = time.perf_counter()
            expect(sum(pool.map(send, range(_CONNECTIONS))), len(rows))
            sent.setdefault(len(names), []).append(len(rows) / (time.perf_counter() - began))
            while received(server) - before < len(rows):
                time.sleep(1)
        expect(received(server) - before, len(rows))

    sent: dict[int, list[float]] = {}
    contenders = {counted(len(names), "stream"): partial(post, server, names) for server, names in places}
    title = f"{_ROWS_PER_SECOND:,} rows a second as JSON, {size:,} a request, caches included"
    many, one = race(title, len(rows), settings.runs, contenders)
    for count, rates in sent.items():
        print(f"  {counted(count, 'stream')} took {spread(rates, ',.0f')} rows a second")
    ratio = one.rate / many.rate
    print(f"  {many.name} take {ratio:.2f} times the CPU (target 3: {'met' if ratio <= 3 else 'MISSED'})", flush=True)
