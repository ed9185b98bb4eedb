"""Live tables: many subscribers to a whole table, and a viewport on a large one.

Beside Deephaven, a server's whole CPU counts. Elsewhere updates go straight into the collector, and the CPU of taking
them in is left out: it is the same without viewers.
"""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from pyarrow import flight

from benchmarks import peers
from benchmarks.growth import serving
from benchmarks.harness import Settings, Timing, expect, fresh_name, new_bridge
from benchmarks.readers import SUBSCRIBERS, Check, subscribed
from benchmarks.workloads import symbols, trades, trades_definition
from bridge.cache import Collector
from bridge.cache.selection import select
from bridge.server.access.guard import Guard
from bridge.server.flight.exchange import _BarrageViewer
from bridge.server.flight.server import FlightServer
from bridge.server.live.viewer import DEFAULT_INTERVAL_MS, MIN_INTERVAL_MS
from bridge.streams import Events
from bridge.views.json_writer import JsonWriter
from bridge.views.update import TableState
from bridge.views.view_set import View, ViewRequest, ViewSet, ViewStep
from bridge.views.viewport import Viewport

UPDATE_ROWS, VIEWPORT_ROWS, SMALL_TABLE = 4096, 50, 10_000
_WARMING_RUNS = 10
"""For Java's compiler."""
_SAMPLE = trades(UPDATE_ROWS)[0]


def _rows(keys: pa.Array, turn: int) -> Events:
    """Trades on these keys, which differ from turn to turn."""
    rows = _SAMPLE.take((np.arange(len(keys)) + turn) % UPDATE_ROWS)
    times = pa.array(np.full(len(keys), turn), rows.schema.field(1).type)
    return Events(pa.RecordBatch.from_arrays([keys, times, *rows.columns[2:]], schema=rows.schema))


def _fill(collector: Collector, keys: pa.Array) -> None:
    for start in range(0, len(keys), UPDATE_ROWS):
        collector.process(_rows(keys[start : start + UPDATE_ROWS], 0))


def _report(title: str, seconds: dict[str, list[float]], most: float) -> None:
    """The first contender is held to `most` times the second."""
    print(f"\n{title}")
    for name, runs in seconds.items():
        low, middle, high = (1000 * one for one in (min(runs), statistics.median(runs), max(runs)))
        print(f"  {name:46} {middle:>9.2f} ms of CPU per update ({low:.2f} to {high:.2f})")
    (ours, our_runs), (theirs, their_runs) = seconds.items()
    ratio = statistics.median(our_runs) / statistics.median(their_runs)
    print(f"  {ours} / {theirs} = {ratio:.2f} (at most {most:g}: {'met' if ratio <= most else 'MISSED'})", flush=True)


# Many subscribers


def _changes() -> Iterator[Events]:
    """The whole table, and then updates to it."""
    keys, random = pa.array(symbols(SMALL_TABLE)), np.random.default_rng(1)
    yield _rows(keys, 0)
    for turn in count(1):
        yield _rows(keys.take(random.permutation(SMALL_TABLE)[:UPDATE_ROWS]), turn)


@contextmanager
def _serializing_for_each() -> Iterator[None]:
    """The update is still worked out, and its rows read, once. Only what is made of them is not shared."""
    encode = _BarrageViewer.encode

    def encode_alone(subscriber: _BarrageViewer, step: ViewStep) -> Iterator[bytes]:
        shared = step.state
        own = TableState(shared.lock, shared.heap.frozen(), shared.number)
        own.heap.rows_by_id = lambda ids: shared.once(("read", ids.tobytes()), partial(shared.heap.rows_by_id, ids))
        return encode(subscriber, step._replace(state=own))

    with patch.object(_BarrageViewer, "encode", encode_alone):
        yield


def _many_subscribers(settings: Settings, updates: int) -> None:
    name, changes = fresh_name(), _changes()
    with (
        new_bridge(settings, name) as bridge,
        FlightServer(bridge, Guard(bridge.setup.config), "127.0.0.1", 0) as server,
    ):
        bridge.wait_until_connected(60)
        bridge.define(trades_definition(name, "ticker"))
        collector = bridge.cache(name).collector
        collector.process(table := next(changes))

        def measure(way: AbstractContextManager[Any]) -> float:
            with way:
                before = time.process_time() - time.thread_time()
                for _ in range(updates):
                    collector.process(events := next(changes))
                    check(events.rows)
                return (time.process_time() - time.thread_time() - before) / updates

        with subscribed(server.port, name, MIN_INTERVAL_MS) as check:
            check(table.rows)
            runs = [(measure(nullcontext()), measure(_serializing_for_each())) for _ in range(settings.runs)]
    title = f"{SUBSCRIBERS} Barrage subscribers to a whole table, updates of {UPDATE_ROWS:,} rows: the server's CPU"
    _report(title, {"serialized once": [one for one, _ in runs], "serialized for each": [one for _, one in runs]}, 0.35)


# Beside Deephaven


class _Server(NamedTuple):
    """Has a keyed table, which `put` updates over Flight."""

    process: int
    port: int
    table: str
    put: Callable[[pa.RecordBatch], None]


@contextmanager
def _kbridge(settings: Settings) -> Iterator[_Server]:
    """An update passes through Kafka, whose own CPU is not counted."""
    with serving(settings, name := fresh_name()) as server:
        server.client.define(trades_definition(name, "ticker"))
        with flight.connect(url := server.http.get("/v1/info").json()["flight"]) as client:

            def put(rows: pa.RecordBatch) -> None:
                with client.do_put(flight.FlightDescriptor.for_path(name), rows.schema)[0] as writer:
                    writer.write(rows)

            yield _Server(server.process.pid, int(url.rpartition(":")[2]), name, put)


@contextmanager
def _deephaven(java_home: Path) -> Iterator[_Server]:
    """A keyed input table, which is in memory only."""
    from pydeephaven import Session

    command = peers.script(peers.DEEPHAVEN, "deephaven_table.py")
    with (
        tempfile.TemporaryDirectory() as directory,
        (log := Path(directory, "log")).open("w") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, text=True, env={}
        ) as server,
    ):
        job = {"java_home": str(java_home), "directory": directory, "interval_ms": DEFAULT_INTERVAL_MS}
        print(json.dumps(job), file=server.stdin, flush=True)
        if not (port := server.stdout.readline()):
            raise SystemExit(f"Deephaven's server failed:\n{log.read_text()[-3000:]}")
        types = {one.name: one.type for one in _SAMPLE.schema}
        schema = pa.schema(types | {"at": pa.timestamp("ns", "UTC")})
        with Session("127.0.0.1", int(port)) as session:
            session.bind_table("trades", table := session.input_table(schema, key_cols="symbol"))

            def put(rows: pa.RecordBatch) -> None:
                table.add(uploaded := session.import_table(pa.table(rows.cast(schema))))
                uploaded.close()

            yield _Server(server.pid, int(port), "trades", put)


def _beside_deephaven(settings: Settings, updates: int) -> None:
    """Each update is sent once all have the one before, so that neither server merges any."""
    title = f"{SUBSCRIBERS} Barrage subscribers at {DEFAULT_INTERVAL_MS} ms, updates of {UPDATE_ROWS:,} rows"
    if (java_home := peers.java_home()) is None:
        print(f"\n{title}: left out, since Deephaven's server needs Java 17 or later on the PATH")
        return

    def measure(server: _Server, check: Check, changes: Iterator[Events], many: int) -> float:
        with (timing := Timing("", many))(server.process):
            for events in islice(changes, many):
                server.put(events.rows)
                check(events.rows)
        return timing.cpu[0] / many

    with ExitStack() as running:
        contenders = {}
        for name, starting in {"kbridge": _kbridge(settings), "deephaven-server": _deephaven(java_home)}.items():
            server, changes = running.enter_context(starting), _changes()
            server.put(table := next(changes).rows)
            check = running.enter_context(subscribed(server.port, server.table, DEFAULT_INTERVAL_MS))
            check(table)
            contenders[name] = partial(measure, server, check, changes)
            contenders[name](_WARMING_RUNS * updates)
        runs = [[contender(updates) for contender in contenders.values()] for _ in range(settings.runs)]
    seconds = dict(zip(contenders, np.transpose(runs).tolist(), strict=True))
    _report(f"{title}: the server's whole CPU, from DoPut to all", seconds, 1)


# A viewport


def _viewport(contract: str, size: int) -> Iterator[float]:
    """The CPU of each update, which changes every row in view and rows all over the table. No network hides it."""
    definition, keys, random = trades_definition("trades", contract), pa.array(symbols(size)), np.random.default_rng(1)
    collector, first = Collector(definition, store_everything=True), size // 2
    _fill(collector, keys)
    viewport = Viewport(select(definition, latest=True), ((first, first + VIEWPORT_ROWS),))
    view = View(ViewRequest(viewport, tuple(range(len(definition.fields))), 0))
    writer = JsonWriter(definition, longs_as_text=True)
    with ViewSet(collector) as view_set:
        for turn in count():
            chosen = np.append(random.integers(0, size, UPDATE_ROWS - VIEWPORT_ROWS), first + np.arange(VIEWPORT_ROWS))
            collector.process(_rows(keys.take(chosen), turn + 1))
            before = time.process_time()
            message = writer.message(*view_set.step([view])[0])
            seconds = time.process_time() - before
            expect(len(json.loads(message)["modified" if turn else "added"]), VIEWPORT_ROWS)
            yield seconds


def _viewports(settings: Settings, contract: str, updates: int) -> None:
    tables = {f"{size:,} rows": _viewport(contract, size) for size in (settings.records, SMALL_TABLE)}
    firsts = [next(table) for table in tables.values()]
    runs = [[statistics.mean(islice(table, updates)) for table in tables.values()] for _ in range(settings.runs)]
    title = f"A viewport of {VIEWPORT_ROWS} of a {contract}'s latest rows, updates of {UPDATE_ROWS:,} rows"
    _report(title, dict(zip(tables, np.transpose(runs).tolist(), strict=True)), 2)
    print(f"  the first view of {settings.records:,} keys took {firsts[0]:.2f} s, to sort them")


def run(settings: Settings) -> None:
    updates = max(2, min(40, settings.records // 25_000))
    _many_subscribers(settings, updates)
    if peers.are_wanted(settings):
        _beside_deephaven(settings, updates)
    for contract in ("ticker", "history"):
        _viewports(settings, contract, updates)
