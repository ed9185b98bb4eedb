"""Into Kafka and out of it, beside bare clients that move ready-made bytes."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat

import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, new_bridge, race
from benchmarks.workloads import trades, trades_definition
from bridge.host._ingest import Ingest, Load
from bridge.kafka._catalog import Stream
from bridge.kafka._cluster import Cluster
from bridge.kafka._registry import Registry
from bridge.kafka._writer import Writer
from bridge.streams import Events

# The same durability and compression as the bridge's.
_BARE_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    "linger.ms": 100,
    "delivery.report.only.error": True,
    "queue.buffering.max.messages": 10_000_000,
}
_BARE_CONSUMER = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}


@contextmanager
def write_path(settings: Settings, namespace: str) -> Iterator[tuple[Cluster, Registry, Ingest]]:
    """What a bridge writes with, but no cache reading behind it on the same clock."""
    cluster = Cluster({"bootstrap.servers": settings.kafka}, namespace)
    writer = Writer(cluster)
    registry = Registry(cluster, writer)
    ingest = Ingest(cluster, registry, writer)
    yield cluster, registry, ingest
    ingest.named.close()
    registry.close()
    writer.close()


def publish(ingest: Ingest, stream: Stream, batches: list[pa.RecordBatch]) -> None:
    """Each batch is checked, encoded, and acknowledged before the next."""
    for batch in batches:
        ingest.publish(stream, Load.of(stream.definition, batch), origin="benchmark")


def filled_topic(settings: Settings, contract: str, batches: list[pa.RecordBatch]) -> str:
    """The name of a stream, of its topic, and of a namespace that has no other."""
    name = fresh_name()
    with write_path(settings, name) as (_, registry, ingest):
        publish(ingest, registry.define(trades_definition(name, contract))[0], batches)
    return name


def run(settings: Settings) -> None:
    batches = trades(settings.records)
    _produce(settings, batches)
    _consume(settings, batches)


def _produce(settings: Settings, batches: list[pa.RecordBatch]) -> None:
    with write_path(settings, fresh_name()) as (cluster, registry, ingest):

        def ours(clock: Clock) -> None:
            stream, _ = registry.define(trades_definition(fresh_name()))
            with clock():
                publish(ingest, stream, batches)
            expect(cluster.offsets(stream.topic, 1, "end"), {0: settings.records})

        def bare(by_batch: bool, clock: Clock) -> None:
            stream, _ = registry.define(trades_definition(fresh_name()))
            ready = [registry.codec(stream).encode(Events(batch)) for batch in batches]
            failures: list[object] = []
            producer = Producer(
                {
                    "bootstrap.servers": settings.kafka,
                    "on_delivery": lambda error, _: failures.append(error),
                    **_BARE_PRODUCER,
                }
            )
            producer.list_topics(stream.topic)
            with clock():
                for some in ready:
                    if by_batch:
                        pairs = zip(some.keys, some.values, strict=True)
                        producer.produce_batch(stream.topic, [{"key": key, "value": value} for key, value in pairs])
                    else:
                        deque(map(producer.produce, repeat(stream.topic), some.values, some.keys), maxlen=0)
                    producer.poll(0)
                producer.flush()
            expect((failures, cluster.offsets(stream.topic, 1, "end")), ([], {0: settings.records}))

        contenders = {"kbridge": ours, "bare produce": partial(bare, False), "bare produce_batch": partial(bare, True)}
        kbridge, *bare_ones = race("Arrow to acknowledged", settings.records, settings.runs, contenders)
    compare(kbridge, max(bare_ones, key=lambda timing: timing.rate), target=0.6)


def _consume(settings: Settings, batches: list[pa.RecordBatch]) -> None:
    names = {contract: filled_topic(settings, contract, batches) for contract in ("ticker", "history")}
    keys = len(pa.Table.from_batches(batches)["symbol"].unique())

    def ours(contract: str, clock: Clock) -> None:
        bridge = new_bridge(settings, names[contract])
        with clock():
            bridge.start()
            bridge.wait_until_connected(60)
            collector = bridge.feed(names[contract]).level_cache({}, 600).collector
            latest = collector.latest([batches[-1]["symbol"][-1].as_py()]).rows
        bridge.stop()
        expect(latest, batches[-1][-1:])
        expect(collector.stats()["rows"], keys if contract == "ticker" else settings.records)

    def bare(clock: Clock) -> None:
        consumer, count = Consumer({"bootstrap.servers": settings.kafka, **_BARE_CONSUMER}), 0
        with clock():
            consumer.assign([TopicPartition(names["history"], 0, 0)])
            while count < settings.records:
                count += len(
                    [message.value() for message in consumer.consume(min(10_000, settings.records - count), 1)]
                )
        consumer.close()
        expect(count, settings.records)

    contenders = {f"kbridge {contract}": partial(ours, contract) for contract in names} | {"bare consume": bare}
    *caches, theirs = race("Topic to queryable cache", settings.records, settings.runs, contenders)
    for cache in caches:
        compare(cache, theirs, target=0.35)
