"""Into Kafka and out of it, beside bare clients that move ready-made bytes, Quix Streams and Kafka Streams."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import peers
from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, new_bridge, race
from benchmarks.workloads import Workload, chosen, digest_of, trades_definition
from bridge.cache import Collector
from bridge.host.ingest import CheckedBatch, Ingest
from bridge.kafka.cluster import Cluster
from bridge.kafka.registry.catalog import StreamVersion
from bridge.kafka.registry.registry import Registry
from bridge.kafka.writer import Writer
from bridge.streams import Events, StreamDefinition, avro_schema
from bridge.streams.values.render import python_rows

# The same durability and compression as the bridge's.
BARE_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    "linger.ms": 100,
    "queue.buffering.max.messages": 10_000_000,
    "delivery.report.only.error": True,
}
BARE_CONSUMER = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}


@contextmanager
def write_path(settings: Settings, namespace: str) -> Iterator[tuple[Cluster, Registry, Ingest]]:
    """What a bridge writes with, but no cache reading behind it on the same clock."""
    cluster = Cluster({"bootstrap.servers": settings.kafka}, namespace)
    writer = Writer(cluster)
    registry = Registry(cluster, writer)
    ingest = Ingest(cluster, registry, writer)
    yield cluster, registry, ingest
    ingest.close()
    registry.close()
    writer.close()


def publish(ingest: Ingest, stream: StreamVersion, batches: list[pa.RecordBatch]) -> None:
    """Each batch is checked, encoded, and acknowledged before the next."""
    for batch in batches:
        ingest.publish(stream, CheckedBatch.of(stream.definition, batch), origin="benchmark")


def hold_compaction_off(cluster: Cluster, topic: str, contract: str, partitions: int = 1) -> None:
    """It would shorten a ticker's log, at a moment of the broker's choosing."""
    if contract == "ticker":
        cluster.ensure_topic(topic, partitions, {"cleanup.policy": "compact", "min.compaction.lag.ms": 86_400_000})


def filled_topic(
    settings: Settings,
    contract: str,
    batches: list[pa.RecordBatch],
    definition: Callable[..., StreamDefinition] = trades_definition,
) -> str:
    """The name of a stream, of its topic, and of a namespace that has no other."""
    name = fresh_name()
    with write_path(settings, name) as (cluster, registry, ingest):
        defined = definition(name, contract)
        hold_compaction_off(cluster, name, contract, defined.partitions or 1)
        publish(ingest, registry.define(defined)[0], batches)
    return name


def run(settings: Settings) -> None:
    for workload in chosen(settings):
        for one in (workload, replace(workload, title=f"{workload.title}, six partitions", partitions=6)):
            _produce(settings, one)
            _consume(settings, one)


def _has_peers(settings: Settings, workload: Workload) -> bool:
    """They are written for one partition."""
    return peers.are_wanted(settings) and workload.partitions == 1


def to_kafka(cluster: Cluster, registry: Registry, ingest: Ingest, workload: Workload, clock: Clock) -> None:
    stream, _ = registry.define(workload.definition(fresh_name()))
    with clock():
        publish(ingest, stream, workload.batches)
    _check_and_delete(cluster, stream.topic, workload)


def expect_written(cluster: Cluster, topic: str, workload: Workload, frame_bytes: int = 5) -> None:
    expect(sum(cluster.offsets(topic, workload.partitions, "end").values()), workload.records)
    with closing(Consumer({"bootstrap.servers": cluster.address, **BARE_CONSUMER})) as consumer:
        values = _values(consumer, topic, workload.records, workload.partitions)
        expect(digest_of(values, frame_bytes, in_order=workload.partitions == 1), workload.digest)


def _check_and_delete(cluster: Cluster, topic: str, workload: Workload, frame_bytes: int = 5) -> None:
    """So that a long run does not fill the disk."""
    expect_written(cluster, topic, workload, frame_bytes)
    cluster.delete_topics([topic])


def _values(consumer: Consumer, topic: str, records: int, partitions: int) -> Iterator[list[bytes]]:
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
    while records > 0:
        values = [message.value() for message in consumer.consume(min(10_000, records), 1)]
        records -= len(values)
        yield values


def _produce(settings: Settings, workload: Workload) -> None:
    with write_path(settings, fresh_name()) as (cluster, registry, ingest), tempfile.NamedTemporaryFile() as rows:
        definition = workload.definition("any")

        def bare(by_batch: bool, clock: Clock) -> None:
            stream, _ = registry.define(workload.definition(fresh_name()))
            ready = [registry.codec(stream).encode(Events(batch)) for batch in workload.batches]
            failures: list[object] = []
            reports = {"on_delivery": lambda error, _: failures.append(error)}
            producer = Producer({"bootstrap.servers": settings.kafka, **BARE_PRODUCER, **reports})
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
            expect(failures, [])
            _check_and_delete(cluster, stream.topic, workload)

        def quix(clock: Clock) -> None:
            topic = cluster.ensure_topic(fresh_name(), 1, {}).name
            job = {"kafka": settings.kafka, "topic": topic, "rows": rows.name, "key": "symbol"}
            job |= {"schema": avro_schema(definition), "producer": BARE_PRODUCER}
            peers.run(peers.script(peers.QUIX, "quix_produce.py"), job, clock)
            _check_and_delete(cluster, topic, workload, frame_bytes=0)

        contenders = {
            "kbridge": partial(to_kafka, cluster, registry, ingest, workload),
            "bare produce": partial(bare, False),
            "bare produce_batch": partial(bare, True),
        }
        if _has_peers(settings, workload):
            dicts = (row for batch in workload.batches for row in python_rows(definition.fields, batch))
            fastavro.writer(rows, avro_schema(definition), dicts)
            rows.flush()
            contenders["Quix Streams"] = quix
        ours, *others = race(f"Arrow to acknowledged, {workload.title}", workload.records, settings.runs, contenders)
    compare(ours, max(others[:2], key=lambda timing: timing.rate), target=0.75)
    for theirs in others[2:]:
        compare(ours, theirs, target=4)


def to_cache(settings: Settings, name: str, held: list[int], clock: Clock) -> None:
    """From a cold start of the bridge."""
    bridge = new_bridge(settings, name)
    with clock():
        bridge.start()
        bridge.wait_until_connected(60)
        collector = bridge.feed(name).caught_up({}, 600).collector
        collector.latest(limit=1)
    expect(_held_by(collector), held)
    bridge.stop()


def _held_by(collector: Collector) -> list[int]:
    rows = collector.latest().rows
    if collector.contract == "history":
        rows = collector.ranges((key, None, None) for key in rows["symbol"].to_pylist())
    return [len(rows), pc.sum(rows["size"]).as_py()]


def _consume(settings: Settings, workload: Workload) -> None:
    for contract, of_bare in (("ticker", 0.5), ("history", 0.45)):
        name, held = filled_topic(settings, contract, workload.batches, workload.definition), workload.held(contract)
        job = {"kafka": settings.kafka, "topic": name, "records": workload.records, "contract": contract}
        job |= {"schema": avro_schema(workload.definition(name)), "key": "symbol", "time": "at", "summed": "size"}
        contenders = {
            "kbridge": partial(to_cache, settings, name, held),
            "bare consume": partial(bare_consume, settings, name, workload.records),
        }
        if _has_peers(settings, workload):
            contenders["Quix Streams"] = partial(by_peer, peers.script(peers.QUIX, "quix_consume.py"), job, held)
            if java := peers.kafka_streams():
                contenders["Kafka Streams"] = partial(by_peer, java, job, held)
            else:
                print("\nKafka Streams is left out: it needs Maven and a JDK")
            if (workload.title, contract) == ("wide", "ticker"):
                contenders["bare and pyruhvro, storing nothing"] = partial(_decode_natively, job, workload)
        title = f"Topic to queryable {contract}, {workload.title}"
        ours, *others = race(title, workload.records, settings.runs, contenders)
        targets = {"bare consume": of_bare} | ({"Quix Streams": 7, "Kafka Streams": 1} if contract == "ticker" else {})
        for theirs in others:
            compare(ours, theirs, targets.get(theirs.name))


def _decode_natively(job: dict[str, Any], workload: Workload, clock: Clock) -> None:
    """Shows how much of a wide row's cost any reader has."""
    consumer = {"bootstrap.servers": job["kafka"], **BARE_CONSUMER}
    by_peer(
        peers.script(peers.PYRUHVRO, "native_decode.py"), job | {"consumer": consumer}, workload.held("history"), clock
    )


def bare_consume(settings: Settings, topic: str, records: int, clock: Clock) -> None:
    with closing(Consumer({"bootstrap.servers": settings.kafka, **BARE_CONSUMER})) as consumer:
        partitions = len(consumer.list_topics(topic).topics[topic].partitions)  # connects, as for the bare producer
        with clock():
            count = sum(map(len, _values(consumer, topic, records, partitions)))
    expect(count, records)


def by_peer(command: list[Any], job: dict[str, Any], held: list[int], clock: Clock) -> None:
    with tempfile.TemporaryDirectory() as state:
        expect(peers.run(command, job | {"group": fresh_name(), "state": state}, clock), held)
