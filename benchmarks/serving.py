"""The server as a process of its own: JSON over HTTP beside FastAPI, and the delay from publisher to subscriber."""

import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

import httpx2
import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import peers
from benchmarks.growth import serving
from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, race, spread
from benchmarks.pipeline import BARE_CONSUMER, BARE_PRODUCER, expect_written
from benchmarks.workloads import trades, trades_definition, trading
from bridge.client import Client
from bridge.kafka.cluster import Cluster
from bridge.streams import avro_schema
from bridge.streams.json_text import dump_json
from bridge.streams.values.render import json_rows

_ROWS_PER_REQUEST = 1000
_EVENTS_PER_SECOND, _TICK_SECONDS = 20_000, 0.001


def run(settings: Settings) -> None:
    _json_over_http(settings)
    _arrow_over_http(settings)
    _delay(settings)


def _json_over_http(settings: Settings) -> None:
    """The CPU is the server's. kbridge's includes reading the rows back into its cache."""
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


def _delay(settings: Settings) -> None:
    """An event's delay counts from when it was due, so a publisher that falls behind hides nothing."""
    events, cluster = min(settings.records, 5 * _EVENTS_PER_SECOND), Cluster({"bootstrap.servers": settings.kafka})
    rows = pa.concat_batches(trades(events))
    delays: dict[str, list[np.ndarray]] = {"kbridge": [], "bare produce to consume": []}
    with serving(settings, fresh_name()) as server:
        for _ in range(settings.runs):
            server.client.define(trades_definition(name := fresh_name(), "stream"))
            server.client.publish(name, rows[:1])  # opens the connections, as for the bare producer below
            publish = lambda start, stop, name=name: server.client.publish(name, rows[start:stop])  # noqa: E731
            delays["kbridge"].append(_paced(events, publish, _subscribe, server.url, name))
            topic = cluster.ensure_topic(fresh_name(), 1, {}).name
            producer = Producer({"bootstrap.servers": settings.kafka, **BARE_PRODUCER, "linger.ms": 0})
            producer.produce(topic, b"")
            producer.flush()
            delays["bare produce to consume"].append(
                _paced(events, partial(_produce, producer, topic), _consume, settings.kafka, topic)
            )
            producer.flush()
    print(f"\nPublish to subscriber at {_EVENTS_PER_SECOND:,} events a second, in milliseconds")
    worst = {title: [np.percentile(one, 99) for one in runs] for title, runs in delays.items()}
    for title, runs in delays.items():
        print(f"  {title:36} p50 {spread(list(map(np.median, runs)), '.1f')}; p99 {spread(worst[title], '.1f')}")
    above = float(np.subtract(*map(np.median, worst.values())))
    print(f"  p99 is {above:.1f} above bare (target 10: {'met' if above <= 10 else 'MISSED'})", flush=True)


def _paced(events: int, send: Callable[[int, int], object], receive: Callable[..., None], *where: str) -> np.ndarray:
    """The delays in milliseconds, without the first tenth, in which connections warm up."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    (receiver := context.Process(target=receive, args=(*where, events, there), daemon=True)).start()
    there.close()
    here.recv()
    gc.freeze()
    began, sent = time.monotonic(), 0
    while sent < events:
        time.sleep(max(0, began + sent / _EVENTS_PER_SECOND + _TICK_SECONDS - time.monotonic()))
        due = min(events, int((time.monotonic() - began) * _EVENTS_PER_SECOND))
        send(sent, due)
        sent = due
    moments, counts = zip(*here.recv(), strict=True)
    receiver.join()
    gc.unfreeze()
    expect(sum(counts), events)
    return (np.repeat(moments, counts) - began - np.arange(1, events + 1) / _EVENTS_PER_SECOND)[events // 10 :] * 1000


def _produce(producer: Producer, topic: str, start: int, stop: int) -> None:
    for _ in range(start, stop):
        producer.produce(topic, bytes(60), b"SYM000001")
    producer.poll(0)


def _report_ready(pipe: Connection) -> None:
    gc.freeze()  # or one walk over all that the imports have made would be the worst delay
    pipe.send("ready")


def _subscribe(url: str, stream: str, events: int, pipe: Connection) -> None:
    arrivals = []
    with Client(url) as client, client.subscribe(stream) as updates:
        _report_ready(pipe)
        while events > 0:
            count = len(updates.next(30).events)
            arrivals.append((time.monotonic(), count))
            events -= count
    pipe.send(arrivals)


def _consume(kafka: str, topic: str, events: int, pipe: Connection) -> None:
    consumer, arrivals = Consumer({"bootstrap.servers": kafka, **BARE_CONSUMER, "enable.partition.eof": True}), []
    consumer.assign([TopicPartition(topic, 0, 1)])
    consumer.poll(30)
    _report_ready(pipe)
    while events > 0:
        messages = consumer.consume(10_000, 0) or consumer.consume(1, 30)
        count = len([one.value() for one in messages if not one.error()])
        arrivals.append((time.monotonic(), count))
        events -= count
    consumer.close()
    pipe.send(arrivals)
