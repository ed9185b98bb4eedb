"""What holds a stream or a user up at one moment: undecodable messages, a first page or view, a command's start."""

import logging
import random
import resource
import subprocess
import sys
import time
from functools import partial
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import Clock, Contender, Settings, Timing, expect, fresh_name, new_bridge, spread
from benchmarks.pipeline import filled_topic, write_path
from benchmarks.workloads import BATCH, trades
from bridge.cache import Collector, select
from bridge.formats import Messages
from bridge.kafka import Writer
from bridge.streams import Events, parse_definition
from bridge.testing import LocalBridge
from bridge.views.view_set import View, ViewRequest, ViewSet
from bridge.views.viewport import Viewport

_PAGE_ROWS, _VIEWPORT_ROWS = 1000, 50


def run(settings: Settings) -> None:
    print("\nStalls, in milliseconds")
    count = settings.records // 100
    for kind, garbage in _garbage(count).items():
        name = _spoilt_topic(settings, garbage)
        _time(settings, f"A start behind {count:,} messages with {kind}", partial(_start, settings, name, count))
    _time(settings, "A start behind none", partial(_start, settings, _spoilt_topic(settings, []), 0))
    keys = 3 * settings.records
    _time(settings, f"The first page of a ticker of {keys:,} keys", partial(_first_page, keys))
    for contract in ("ticker", "history"):
        title = f"The first view of a {contract} of {settings.records:,} keys"
        _time(settings, title, partial(_first_view, contract, settings.records))
    with LocalBridge(settings.kafka, {"namespace": fresh_name()}) as bridge:
        name = bridge.client.define({"name": fresh_name(), "key": "k", "fields": {"k": "string"}}).name
        bridge.client.publish(name, {"k": "the row"})
        bridge.client.examine(name)
        commands = {"--help": "examine", "status": name, "streams": name, f"examine {name}": "the row"}
        for command, printed in commands.items():
            arguments = command.split() + ([] if command == "--help" else ["--url", bridge.url])
            _time(settings, f"kbridge {arguments[0]}", partial(_command, arguments, printed))


def _time(settings: Settings, title: str, contender: Contender) -> None:
    timing = Timing(title, 1)
    for _ in range(settings.runs):
        contender(timing)
    cpu, wall = (spread([1000 * one for one in seconds], ",.0f") for seconds in (timing.cpu, timing.wall))
    print(f"  {title:62} {cpu} of CPU; {wall} by the wall clock", flush=True)


def _garbage(count: int) -> dict[str, list[bytes]]:
    chance = random.Random(0)
    return {
        "unknown schema ids": [b"\0" + chance.randbytes(60) for _ in range(count)],
        "bodies that do not fit": [b"\0" + (1).to_bytes(4) + chance.randbytes(56) for _ in range(count)],
    }


def _spoilt_topic(settings: Settings, garbage: list[bytes]) -> str:
    name = filled_topic(settings, "history", trades(100))
    with write_path(settings, name) as (cluster, _, _):
        writer = Writer(cluster)
        writer.write({name: Messages([b"key"] * len(garbage), list(garbage))})
        writer.close()
    return name


def _start(settings: Settings, name: str, unreadable: int, clock: Clock) -> None:
    """Without a checkpoint, so each start meets the messages anew."""
    bridge = new_bridge(settings, name)
    with clock(), patch.object(logging.getLogger("bridge"), "disabled", True):  # it would warn of them
        bridge.start()
        bridge.wait_until_connected(60)
        cache = bridge.feed(name).caught_up({}, 600)
    expect((cache.collector.stats()["rows"], cache.unreadable), (100, unreadable))
    bridge.stop()


def _key(number: int) -> str:
    return f"device-{number:08d}"


def _filled(contract: str, keys: int) -> Collector:
    """The keys come in random order."""
    form = {"name": "s", "contract": contract, "key": "k", "time": "t", "fields": {"k": "string", "t": "long"}}
    collector = Collector(parse_definition(form), store_everything=True)
    numbers = pa.array(np.random.default_rng(0).permutation(keys))
    names = pc.binary_join_element_wise("device-", pc.utf8_lpad(numbers.cast(pa.string()), 8, "0"), "")
    for batch in pa.table([names, numbers], schema=collector.arrow_schema).to_batches(BATCH):
        collector.process(Events(batch))
    return collector


def _first_page(keys: int, clock: Clock) -> None:
    collector = _filled("ticker", keys)
    with clock():
        page = collector.latest(limit=_PAGE_ROWS)
    expect(page.rows["k"].to_pylist(), list(map(_key, range(min(keys, _PAGE_ROWS)))))


def _first_view(contract: str, keys: int, clock: Clock) -> None:
    """Of the middle of the table. Ingest waits for at most this long."""
    collector, first = _filled(contract, keys), keys // 2
    view = View(ViewRequest(Viewport(select(collector.definition), ((first, first + _VIEWPORT_ROWS),)), (0, 1)))
    with clock(), ViewSet(collector) as views:
        (step,) = views.step([view])
    shown = step.state.heap.rows_by_id(step.outcome.added_ids)["k"].to_pylist()
    expect(shown, list(map(_key, range(first, min(keys, first + _VIEWPORT_ROWS)))))


def _command(arguments: list[str], printed: str, clock: Clock) -> None:
    def cpu_now() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu, wall = cpu_now(), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "bridge", *arguments], stderr=subprocess.STDOUT, text=True)
    clock.record(cpu_now() - cpu, time.perf_counter() - wall)
    expect(printed in output, True)
