"""Upserts beside Perspective, what the size of a cache costs a query, and what subscribers cost intake."""

import queue
import tempfile
import threading
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import peers
from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, new_bridge, race
from benchmarks.pipeline import publish, write_path
from benchmarks.workloads import KEYS, symbols, trades, trades_definition, trading
from bridge.cache import Agent, Collector
from bridge.streams import Events

_SUBSCRIBERS = 1000


def run(settings: Settings) -> None:
    for contract in ("ticker", "history"):
        _point_queries(settings, contract)
    _upserts(settings)
    batches = trades(settings.records)
    for contract in ("ticker", "history"):
        contenders = {
            f"{_SUBSCRIBERS:,} subscribers": partial(intake, settings, contract, batches, _SUBSCRIBERS),
            "no subscriber": partial(intake, settings, contract, batches, 0),
        }
        compare(*race(f"Topic to {contract} cache and subscribers", settings.records, settings.runs, contenders), 0.5)


def _upserts(settings: Settings) -> None:
    workload = trading(settings.records)

    def ours(clock: Clock) -> None:
        collector = Collector(workload.definition("trades", "ticker"), store_everything=True)
        with clock():
            for batch in workload.batches:
                collector.process(batch)
        rows = collector.latest().rows
        expect([len(rows), pc.sum(rows["size"]).as_py()], workload.held("ticker"))

    def theirs(clock: Clock) -> None:
        with tempfile.NamedTemporaryFile() as rows:
            with pa.ipc.new_stream(rows.name, workload.batches[0].schema) as writer:
                writer.write(pa.Table.from_batches(workload.batches))
            job = {"rows": rows.name, "key": "symbol", "summed": "size"}
            held = peers.run(peers.script(peers.PERSPECTIVE, "perspective_upsert.py"), job, clock)
        expect(held, workload.held("ticker"))

    contenders = {"kbridge": ours} | ({"Perspective": theirs} if peers.are_wanted(settings) else {})
    first, *others = race("Upsert into the cache", settings.records, settings.runs, contenders)
    for other in others:
        compare(first, other, target=5)


def _point_queries(settings: Settings, contract: str) -> None:
    """The latest row of one key, or one point of a key's history by its time."""
    queries, contenders = min(5000, settings.records), {}
    for name, scale in (("ten times the keys and rows", 10), ("usual size", 1)):
        collector = Collector(trades_definition("trades", contract), store_everything=True)
        batches = trades(settings.records * scale, KEYS * scale)
        for batch in batches:
            collector.process(Events(batch))
        chosen = np.random.default_rng(2).integers(0, settings.records * scale, queries)
        asked = pa.Table.from_batches(batches).select(["symbol", "at"]).take(chosen).to_pylist()

        def ask(clock: Clock, collector: Collector = collector, asked: list = asked) -> None:
            with clock():
                if contract == "ticker":
                    pages = [collector.latest([one["symbol"]]) for one in asked]
                else:
                    pages = [collector.history(one["symbol"], one["at"], one["at"]) for one in asked]
            expect([page.rows["symbol"].to_pylist() for page in pages], [[one["symbol"]] for one in asked])

        contenders[name] = ask
    compare(*race(f"Point query on a {contract}", queries, settings.runs, contenders), target=0.5)


def intake(settings: Settings, contract: str, batches: list[pa.RecordBatch], subscribers: int, clock: Clock) -> None:
    """Agents in this process, each on its own key, are drained into dicts by one thread on the same clock."""
    name = fresh_name()
    with write_path(settings, name) as (cluster, registry, ingest):
        stream, _ = registry.define(trades_definition(name, contract))
        with new_bridge(settings, name) as bridge:
            bridge.wait_until_connected(60)
            cache = bridge.cache(name)
            woken: queue.SimpleQueue[Agent | None] = queue.SimpleQueue()
            last_rows: dict[str, object] = {}
            counts: list[int] = []
            for symbol in symbols(subscribers):
                agent = cache.collector.agent()
                agent.set_listener(woken.put)
                agent.subscribe([symbol])
                agent.retrieve()

            def drain() -> None:
                while agent := woken.get():
                    if events := agent.retrieve(1_000_000):
                        counts.append(len(events))
                        last_rows[events[-1].key] = events[-1].row

            reader = threading.Thread(target=drain)
            with cache.lock:  # holds the feed back, so that writing is not on the clock
                publish(ingest, stream, batches)
                end = cluster.offsets(name, 1, "end")
                timed = clock()
                timed.__enter__()
            reader.start()
            bridge.feed(name).caught_up(end, 600)
            woken.put(None)
            reader.join()
            timed.__exit__(None, None, None)
            latest = cache.collector.latest(symbols(subscribers)).rows.to_pylist()
    expect([last_rows[key] for key in sorted(last_rows)], latest)
    if contract == "history":
        wanted = pc.is_in(pa.Table.from_batches(batches)["symbol"], pa.array(symbols(subscribers), pa.string()))
        expect(sum(counts), pc.sum(wanted).as_py())
