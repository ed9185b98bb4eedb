"""The server as a process of its own: JSON over HTTP beside FastAPI."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import httpx2
import pyarrow as pa

from benchmarks import peers
from benchmarks.growth import serving
from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, race
from benchmarks.pipeline import BARE_PRODUCER, expect_written
from benchmarks.workloads import trades_definition, trading
from bridge.kafka.cluster import Cluster
from bridge.streams import avro_schema
from bridge.streams.json_text import dump_json
from bridge.streams.values.render import json_rows

_ROWS_PER_REQUEST = 1000


def run(settings: Settings) -> None:
    _json_over_http(settings)
    _arrow_over_http(settings)


def _json_over_http(settings: Settings) -> None:
    """The CPU is the server's. kbridge's includes filling its cache."""
    workload, definition = trading(settings.records // 4), trades_definition("trades")
    parts = pa.Table.from_batches(workload.batches).to_batches(_ROWS_PER_REQUEST)
    bodies = [dump_json(json_rows(definition.fields, part)) for part in parts]
    cluster = Cluster({"bootstrap.servers": settings.kafka})

    def post(
        url: str, process: int, create: Callable[[str], object], finish: Callable[[str], object], clock: Clock
    ) -> None:
        create(name := fresh_name())
        headers = {"Content-Type": "application/json"}
        with httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http, clock(process):
            accepted = sum(http.post(f"/v1/streams/{name}/events", content=body).json()["accepted"] for body in bodies)
            finish(name)
        expect(accepted, workload.records)
        expect_written(cluster, name, workload)

    with ExitStack() as running:
        ours = running.enter_context(serving(settings, fresh_name()))
        define = lambda name: ours.client.define(trades_definition(name, "ticker"))  # noqa: E731
        contenders = {"kbridge": partial(post, ours.url, ours.process.pid, define, partial(ours.rows, limit=1))}
        if peers.are_wanted(settings):
            job = {
                "schema": avro_schema(definition),
                "producer": {"bootstrap.servers": settings.kafka, **BARE_PRODUCER},
            }
            theirs = running.enter_context(peers.serving(peers.FASTAPI, "fastapi_avro.py", job))
            contenders["FastAPI with AvroSerializer"] = partial(
                post, *theirs, lambda name: cluster.ensure_topic(name, 1, {}), lambda name: None
            )
        first, *others = race("JSON over HTTP to acknowledged", workload.records, settings.runs, contenders)
    for other in others:
        compare(first, other, target=3)


def _arrow_over_http(settings: Settings) -> None:
    """The whole way of a Python program's rows. The CPU is the client's and the server's."""
    workload, cluster = trading(settings.records), Cluster({"bootstrap.servers": settings.kafka})
    with serving(settings, fresh_name()) as server:

        def publish(clock: Clock) -> None:
            server.client.define(trades_definition(name := fresh_name(), "ticker"))
            with clock(os.getpid(), server.process.pid):
                for batch in workload.batches:
                    server.client.publish(name, batch)
                server.rows(name, limit=1)
            expect_written(cluster, name, workload)

        race("Arrow over HTTP to queryable ticker", workload.records, settings.runs, {"Client.publish": publish})
