"""What publishing costs an application, and what a name costs in bulk."""

import time
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.growth import serving
from benchmarks.harness import Clock, Settings, Timing, compare, expect, fresh_name, race
from benchmarks.pipeline import write_path
from benchmarks.workloads import BATCH, trades, trades_definition
from bridge.client import TablePublisher
from bridge.host.ingest import CheckedBatch
from bridge.streams import avro_schema
from bridge.streams.json_text import dump_json

_MAX_DICTS = 30_000
_BURST = 5000


def run(settings: Settings) -> None:
    batches = trades(settings.records)
    _one_dict(settings, pa.Table.from_batches(batches)[:_MAX_DICTS].to_pylist())
    _bulk(settings, batches)


def _one_dict(settings: Settings, rows: list[dict[str, Any]]) -> None:
    """The calling thread's time alone, with default settings, in bursts for which both buffers have room."""

    def time_bursts(timing: Timing, publish: Any, flush: Any) -> None:
        cpu = wall = 0.0
        for start in range(0, len(rows), _BURST):
            burst = rows[start : start + _BURST]
            cpu, wall = cpu - time.thread_time(), wall - time.perf_counter()
            for row in burst:
                publish(row)
            cpu, wall = cpu + time.thread_time(), wall + time.perf_counter()
            flush()
        timing.cpu.append(cpu)
        timing.wall.append(wall)

    with serving(settings, fresh_name()) as server:
        url, client = server.url, server.client

        def ours(timing: Timing, name: str) -> None:
            with TablePublisher(name, url) as publisher:
                time_bursts(timing, publisher.publish, publisher.flush)

        def theirs(timing: Timing, name: str) -> None:
            schema = dump_json(avro_schema(client.stream(name))).decode()
            serialize = AvroSerializer(SchemaRegistryClient({"url": f"{url}/registry"}), schema)
            context = SerializationContext(name, MessageField.VALUE)
            producer = Producer({"bootstrap.servers": settings.kafka, "enable.idempotence": True})
            produce = producer.produce
            serialize(rows[0], context)
            time_bursts(timing, lambda row: produce(name, serialize(row, context), row["symbol"]), producer.flush)

        timings = {
            ours: Timing("TablePublisher.publish", len(rows)),
            theirs: Timing("AvroSerializer and produce", len(rows)),
        }
        for _ in range(settings.runs):
            for contender, timing in timings.items():
                name = client.define(trades_definition(fresh_name())).name
                contender(timing, name)
                # Also lets the bridge's cache catch up, which would otherwise run on the next contender's time.
                latest = client._run(client._calls.get(f"/v1/streams/{name}/rows", write_token="latest", limit=BATCH))
                expect(len(latest["rows"]), len({row["symbol"] for row in rows}))
    print("\nOne dict, on the calling thread", *timings.values(), sep="\n")
    compare(*timings.values(), target=2)


def _bulk(settings: Settings, batches: list[pa.RecordBatch]) -> None:
    numbered = [
        batch.append_column("_sequence", pa.array(at * BATCH + np.arange(len(batch))))
        for at, batch in enumerate(batches)
    ]
    with write_path(settings, fresh_name()) as (_, registry, ingest):

        def publish(publisher: str | None, clock: Clock) -> None:
            stream, _ = registry.define(trades_definition(fresh_name()))
            with clock():
                receipts = [
                    ingest.publish(
                        stream, CheckedBatch.of(stream.definition, batch), origin="benchmark", publisher=publisher
                    )
                    for batch in (numbered if publisher else batches)
                ]
            expect(sum(receipt.accepted for receipt in receipts), settings.records)
            expect(receipts[-1].last_sequence, settings.records - 1 if publisher else None)

        contenders = {"named": partial(publish, "benchmark"), "unnamed": partial(publish, None)}
        named, unnamed = race("Arrow to acknowledged, by name", settings.records, settings.runs, contenders)
    compare(named, unnamed, target=0.8)
