"""The delay from a Python publisher to a Python subscriber, beside that from a bare producer to its consumer."""

import gc
import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.growth import serving
from benchmarks.harness import Settings, expect, fresh_name, spread
from benchmarks.pipeline import BARE_CONSUMER, BARE_PRODUCER
from benchmarks.workloads import trades, trades_definition
from bridge.client import Client
from bridge.kafka.cluster import Cluster
from tests.bridges import ServeProcess

_RATES, _SECONDS, _TICK_SECONDS = (2000, 20_000), 5, 0.001
_ALLOWED_MS = {50: 5, 99: 10}


def run(settings: Settings) -> None:
    with serving(settings, fresh_name()) as server:
        for rate in _RATES:
            _delay(settings, server, rate)


def _delay(settings: Settings, server: ServeProcess, rate: int) -> None:
    """An event's delay counts from when it was due, so a publisher that falls behind hides nothing."""
    events = max(1, min(settings.records * rate // max(_RATES), _SECONDS * rate))
    rows, cluster = pa.concat_batches(trades(events)), Cluster({"bootstrap.servers": settings.kafka})
    ours, bare = [], []
    for _ in range(settings.runs):
        server.client.define(trades_definition(name := fresh_name(), "stream"))
        server.client.publish(name, rows[:1])  # opens the connections, as for the bare producer below
        publish = lambda start, stop, name=name: server.client.publish(name, rows[start:stop])  # noqa: E731
        ours.append(_paced(rate, events, publish, _subscribe, server.url, name))
        topic = cluster.ensure_topic(fresh_name(), 1, {}).name
        producer = Producer({"bootstrap.servers": settings.kafka, **BARE_PRODUCER, "linger.ms": 0})
        producer.produce(topic, b"")
        producer.flush()
        bare.append(_paced(rate, events, partial(_produce, producer, topic), _consume, settings.kafka, topic))
        producer.close()
    print(f"\nPublish to subscriber at {rate:,} events a second, in milliseconds")
    for title, runs in {"kbridge": ours, "bare produce to consume": bare}.items():
        print(f"  {title:36}", "; ".join(f"p{one} {spread(_percentiles(runs, one), '.1f')}" for one in _ALLOWED_MS))
    for percent, allowed in _ALLOWED_MS.items():
        above = np.median(_percentiles(ours, percent)) - np.median(_percentiles(bare, percent))
        verdict = "met" if above <= allowed else "MISSED"
        print(f"  p{percent} is {above:.1f} above bare (target {allowed}: {verdict})", flush=True)


def _percentiles(runs: list[np.ndarray], percent: int) -> list[float]:
    return [float(np.percentile(delays, percent)) for delays in runs]


def _paced(
    rate: int, events: int, send: Callable[[int, int], object], receive: Callable[..., None], *where: str
) -> np.ndarray:
    """The delays in milliseconds, without the first tenth, in which connections warm up."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    (receiver := context.Process(target=receive, args=(*where, events, there), daemon=True)).start()
    there.close()
    here.recv()
    gc.freeze()
    began, sent = time.monotonic(), 0
    while sent < events:
        time.sleep(max(0, began + sent / rate + _TICK_SECONDS - time.monotonic()))
        due = min(events, int((time.monotonic() - began) * rate))
        send(sent, due)
        sent = due
    moments, counts = zip(*here.recv(), strict=True)
    receiver.join()
    gc.unfreeze()
    expect(sum(counts), events)
    return (np.repeat(moments, counts) - began - np.arange(1, events + 1) / rate)[events // 10 :] * 1000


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
