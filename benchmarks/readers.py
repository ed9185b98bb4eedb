"""Barrage subscribers over raw gRPC, for any server. They run in another process, with a connection each."""

import asyncio
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

import flatbuffers
import grpc
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import expect
from bridge.views.flat_tables import add_bytes, add_table, finished, reference
from bridge.views.ipc import BODY, HEADER, in_stream_form
from bridge.views.protobuf import Fields, field

SUBSCRIBERS = 100
_BATCH_ROWS = 4096
_PATIENCE_SECONDS = 120
Check = Callable[[pa.RecordBatch], None]


@contextmanager
def subscribed(port: int, table: str, interval_ms: int) -> Iterator[Check]:
    """Gives a function that waits until each subscriber has had these rows, judged by `size`, in every column."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    (readers := context.Process(target=_read, args=(port, _request(table, interval_ms), there), daemon=True)).start()
    there.close()

    def check(rows: pa.RecordBatch) -> None:
        here.send(len(rows))
        expect(here.recv(), [([len(rows)] * rows.num_columns, pc.sum(rows["size"]).as_py())] * SUBSCRIBERS)

    try:
        yield check
    finally:
        readers.kill()
        readers.join()


def _request(table: str, interval_ms: int) -> bytes:
    """What pydeephaven's `listen` asks for, with an interval."""
    inner, outer = flatbuffers.Builder(), flatbuffers.Builder()
    sizes = ("Int32", interval_ms), ("Int32", _BATCH_ROWS)
    options = add_table(inner, None, ("Bool", True), *sizes, None, ("Bool", True))
    payload = finished(inner, add_table(inner, add_bytes(inner, f"s/{table}".encode()), None, None, reference(options)))
    return field(3, finished(outer, add_table(outer, ("Uint32", 0x6E687064), ("Int8", 5), add_bytes(outer, payload))))


def _read(port: int, request: bytes, parent: Connection) -> None:
    async def message(call: grpc.aio.StreamStreamCall) -> pa.ipc.Message:
        if (content := await call.read()) is grpc.aio.EOF:
            raise SystemExit("the server ended a subscription")
        data = Fields(content)
        return pa.ipc.read_message(in_stream_form(data.bytes_at(HEADER), data.bytes_at(BODY)))

    async def take(call: grpc.aio.StreamStreamCall, schema: pa.Schema, rows: int) -> tuple[list[int], int]:
        lengths, total = [0] * len(schema), 0
        while max(lengths) < rows:
            batch = pa.ipc.read_record_batch(await message(call), schema)
            lengths = [so_far + len(column.values) for so_far, column in zip(lengths, batch.columns, strict=True)]
            total += pc.sum(batch["size"].values, min_count=0).as_py()
        return lengths, total

    async def read() -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        channels = [grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) for _ in range(SUBSCRIBERS)]
        method, anonymous = "/arrow.flight.protocol.FlightService/DoExchange", [("authorization", "Anonymous")]
        calls = [channel.stream_stream(method)(metadata=anonymous) for channel in channels]
        for call in calls:
            await call.write(request)
        schemas = [pa.ipc.read_schema(one) for one in await asyncio.gather(*map(message, calls))]
        while True:
            rows = parent.recv()
            async with asyncio.timeout(_PATIENCE_SECONDS):
                parent.send(await asyncio.gather(*(take(*one, rows) for one in zip(calls, schemas, strict=True))))

    asyncio.run(read())
