"""Ten thousand WebSockets of a key each: deliveries beside Centrifugo, what they cost idle, and what queries suffer."""

import http.client
import multiprocessing
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import peers
from benchmarks.growth import serving
from benchmarks.harness import Clock, Settings, Timing, compare, expect, fresh_name, race, spread
from benchmarks.peers import centrifugo
from benchmarks.sockets import Protocol, Subscribers, allow_open_files, subscribed
from benchmarks.workloads import symbols, trades, trades_definition
from bridge.streams import dump_json, json_rows, parse_json

_SOCKETS, _UPDATES_PER_SECOND, _ROWS_PER_REQUEST = 10_000, 10_000, 100
_ROUNDS, _CONNECTIONS = 5, 8
_READ_PAUSE_SECONDS, _PATIENCE_SECONDS = 0.005, 120
_IDLE_SECONDS = 60
"""Long enough for every kind of heartbeat and ping."""


@dataclass(frozen=True)
class _Updates:
    """Rounds of one trade for each key. Every round has the keys in the same random order."""

    keys: list[str]
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, count: int) -> "_Updates":
        keys = np.random.default_rng(3).permutation(symbols(count)).tolist()
        rows = json_rows(trades_definition("trades").fields, pa.concat_batches(trades(count * _ROUNDS)))
        return cls(keys, [row | {"symbol": key} for row, key in zip(rows, keys * _ROUNDS, strict=True)])

    def requests(self, body_of: Callable[[list[Any]], Any]) -> list[tuple[int, int, bytes]]:
        """The first row of each, its number of rows, and its body. None spans two rounds."""
        count = len(self.keys)
        return [
            (first + at, len(rows), dump_json(body_of(rows)))
            for first in range(0, len(self.rows), count)
            for at in range(0, count, _ROWS_PER_REQUEST)
            if (rows := self.rows[first + at : first + min(count, at + _ROWS_PER_REQUEST)])
        ]


@dataclass(frozen=True)
class _Server:
    port: int
    process: int
    path: str
    requests: list[tuple[int, int, bytes]]
    subscribers: Subscribers | None


def run(settings: Settings) -> None:
    updates = _Updates.of(max(2, min(_SOCKETS, settings.records // 100)))
    count, is_measured = len(updates.keys), peers.are_wanted(settings)
    allow_open_files(count + 1000)
    with ExitStack() as running:

        def start_bridge(has_subscribers: bool) -> _Server:
            limits = {"connections": _SOCKETS + 100, "subscriptions": _SOCKETS}
            bridge = running.enter_context(serving(settings, fresh_name(), limits=limits))
            bridge.client.define(trades_definition(name := fresh_name(), "ticker"))
            protocol = Protocol(f"/v1/streams/{name}/subscribe?key=KEY", "", b'"live"', b'"venue"', _rows_of)
            sockets = subscribed(bridge.port, protocol, updates.keys)
            subscribers = running.enter_context(sockets) if has_subscribers else None
            path = f"/v1/streams/{name}/events"
            return _Server(bridge.port, bridge.process.pid, path, updates.requests(list), subscribers)

        servers = {"kbridge": start_bridge(True)}
        if is_measured and (program := peers.go_program(peers.CENTRIFUGO)):
            port, process = running.enter_context(centrifugo.running(program))
            subscribers = running.enter_context(subscribed(port, centrifugo.PROTOCOL, updates.keys))
            requests = updates.requests(centrifugo.publishing)
            servers["Centrifugo"] = _Server(port, process, centrifugo.PUBLISH_PATH, requests, subscribers)
        _deliveries(settings, updates, servers)
        _idle(_IDLE_SECONDS * count / _SOCKETS, count, servers)
        unfollowed = {"with none": start_bridge(False)} if is_measured else {}
        _point_reads(settings, updates, {f"with {count:,} subscribers": servers["kbridge"], **unfollowed})


def _rows_of(message: Any) -> list[Any]:
    return [event["row"] for event in message["events"]]


def _deliveries(settings: Settings, updates: _Updates, servers: dict[str, _Server]) -> None:
    """The CPU is the server's. kbridge's includes checking the rows, writing them to Kafka and reading them back."""

    def deliver(server: _Server, clock: Clock) -> None:
        with clock(server.process):
            _publish(server, len(updates.keys))
        _check(server, updates)

    title = f"{len(updates.keys):,} WebSockets of a key each, {_UPDATES_PER_SECOND:,} updates a second: deliveries"
    contenders = {name: partial(deliver, server) for name, server in servers.items()}
    first, *others = race(title, len(updates.rows), settings.runs, contenders)
    for other in others:
        compare(first, other, target=0.5)


def _idle(seconds: float, count: int, servers: dict[str, _Server]) -> None:
    timings = [Timing(name, 1) for name in servers]
    with ExitStack() as clocks:
        for timing, server in zip(timings, servers.values(), strict=True):
            clocks.enter_context(timing(server.process))
        time.sleep(seconds)
    print(f"\n{count:,} idle WebSockets, once for {seconds:.0f} s: the whole server's share of a core")
    for timing in timings:
        share = timing.cpu[0] / timing.wall[0]
        verdict = f" (target 5%: {'met' if share <= 0.05 else 'MISSED'})" if timing is timings[0] else ""
        print(f"  {timing.name:36} {share:.1%}{verdict}", flush=True)


def _point_reads(settings: Settings, updates: _Updates, servers: dict[str, _Server]) -> None:
    delays: dict[str, list[list[float]]] = {title: [] for title in servers}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader:
        reader.submit(_rows_of, {"events": []}).result()  # so that its imports are over
        for server in servers.values():
            if server.subscribers is None:
                _publish(server, len(updates.keys))
        for _ in range(settings.runs):
            for title, server in servers.items():
                delays[title].append(_reads_during_updates(reader, server, updates))
    print(f"\nA point read during {_UPDATES_PER_SECOND:,} updates a second, in milliseconds")
    worst = {title: [np.percentile(one, 99) for one in runs] for title, runs in delays.items()}
    for title, runs in delays.items():
        print(f"  {title:36} p50 {spread(list(map(np.median, runs)), '.1f')}; p99 {spread(worst[title], '.1f')}")
    first, *others = map(statistics.median, worst.values())
    for ratio in (first / other for other in others):
        print(f"  p99 is {ratio:.2f} times that with none (target 3: {'met' if ratio <= 3 else 'MISSED'})", flush=True)


def _reads_during_updates(reader: Executor, server: _Server, updates: _Updates) -> list[float]:
    path = server.path.removesuffix("events") + "rows"
    reading = reader.submit(_read_keys, server.port, path, updates.keys, len(updates.rows) / _UPDATES_PER_SECOND)
    _publish(server, len(updates.keys))
    delays = reading.result()
    _check(server, updates)
    return delays


def _read_keys(port: int, path: str, keys: list[str], seconds: float) -> list[float]:
    delays, end = list[float](), time.perf_counter() + seconds
    with closing(http.client.HTTPConnection("127.0.0.1", port, _PATIENCE_SECONDS)) as connection:
        while (began := time.perf_counter()) < end or not delays:
            key = keys[len(delays) % len(keys)]
            connection.request("GET", f"{path}?key={key}")
            answer = connection.getresponse().read()
            delays.append((time.perf_counter() - began) * 1000)
            expect([row["symbol"] for row in parse_json(answer)["rows"]], [key])
            time.sleep(_READ_PAUSE_SECONDS)
    return delays


def _publish(server: _Server, keys: int) -> None:
    """Returns once all is delivered. A key's update waits until its last has arrived, so that none can be conflated."""
    counts, local = server.subscribers and server.subscribers.counts, threading.local()
    before = 0 if counts is None else int(counts.min())
    posts: deque[Future[None]] = deque()

    def await_round(number: int, some: slice) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while counts is not None and counts[some].min() < before + number:
            while posts and posts[0].done():
                posts.popleft().result()
            if time.monotonic() > deadline:
                raise SystemExit(f"an update has not reached its subscriber in {_PATIENCE_SECONDS} s")
            time.sleep(0.001)

    def connect() -> None:
        local.connection = http.client.HTTPConnection("127.0.0.1", server.port, _PATIENCE_SECONDS)
        connections.callback(local.connection.close)

    def post(body: bytes) -> None:
        local.connection.request("POST", server.path, body, {"Content-Type": "application/json"})
        response = local.connection.getresponse()
        expect((response.status, b'"error"' in response.read()), (200, False))

    with ExitStack() as connections, ThreadPoolExecutor(_CONNECTIONS, initializer=connect) as posters:
        began = time.monotonic()
        for first, count, body in server.requests:
            time.sleep(max(0, began + first / _UPDATES_PER_SECOND - time.monotonic()))
            await_round(first // keys, slice(first % keys, first % keys + count))
            posts.append(posters.submit(post, body))
        for one in posts:
            one.result()
    await_round(_ROUNDS, slice(None))


def _check(server: _Server, updates: _Updates) -> None:
    if server.subscribers is not None:
        count = len(updates.keys)
        expect(server.subscribers.take_rows(), [updates.rows[at::count] for at in range(count)])
