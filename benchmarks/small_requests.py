"""One row a POST and one key a GET, beside the FastAPI service that one would write. The CPU is the server's."""

import asyncio
import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import pyarrow as pa
import uvloop
from confluent_kafka import Consumer

from benchmarks import peers
from benchmarks.growth import serving
from benchmarks.harness import Clock, Settings, compare, expect, fresh_name, race
from benchmarks.pipeline import BARE_CONSUMER, _values
from benchmarks.workloads import trades, trades_definition
from bridge.formats import StreamCodec
from bridge.kafka import Cluster
from bridge.streams import Events, avro_schema, dump_json, json_rows

_CONNECTIONS, _MOST_REQUESTS = 32, 30_000
_PRODUCER = {"enable.idempotence": True, "partitioner": "murmur2_random", "compression.type": "lz4"}


def run(settings: Settings) -> None:
    count, cluster = min(settings.records, _MOST_REQUESTS), Cluster({"bootstrap.servers": settings.kafka})
    definition, batch = trades_definition("trades"), pa.concat_batches(trades(count))
    rows = json_rows(definition.fields, batch)
    avro = sorted(value[5:] for value in StreamCodec(definition, 1, None, lambda _: None).encode(Events(batch)).values)
    sizes: dict[str, set[int]] = {}
    for row in rows:
        sizes.setdefault(row["symbol"], set()).add(row["size"])
    streams: dict[str, str] = {}

    def post(url: str, process: int, create: Callable[[str], object], finish: Callable[[str], object], clock: Clock):
        create(name := fresh_name())
        streams[url] = name
        requests = [_request(f"POST /v1/streams/{name}/events", dump_json(row)) for row in rows]
        with clock(process):
            answers = uvloop.run(_send(url, requests))
            finish(name)
        expect(sum(json.loads(answer)["accepted"] for answer in answers), count)
        expect(cluster.offsets(name, 1, "end"), {0: count})
        with closing(Consumer({"bootstrap.servers": cluster.address, **BARE_CONSUMER})) as consumer:
            expect(sorted(value[5:] for values in _values(consumer, name, count, 1) for value in values), avro)

    def get(url: str, process: int, clock: Clock) -> None:
        requests = [_request(f"GET /v1/streams/{streams[url]}/rows?key={row['symbol']}") for row in rows]
        with clock(process):
            answers = uvloop.run(_send(url, requests))
        found = [json.loads(answer)["rows"][0] for answer in answers]
        expect([one["symbol"] for one in found], [row["symbol"] for row in rows])
        expect(all(one["size"] in sizes[one["symbol"]] for one in found), True)

    with ExitStack() as running:
        ours = running.enter_context(serving(settings, fresh_name()))
        define = lambda name: ours.client.define(trades_definition(name, "ticker"))  # noqa: E731
        servers = {"kbridge": (ours.url, ours.process.pid, define, partial(ours.rows, limit=1))}
        if peers.are_wanted(settings):
            job = {"schema": avro_schema(definition), "producer": {"bootstrap.servers": settings.kafka, **_PRODUCER}}
            theirs = running.enter_context(peers.serving(peers.FASTAPI, "fastapi_small.py", job))
            servers["FastAPI"] = (*theirs, lambda name: cluster.ensure_topic(name, 1, {}), lambda name: None)
        for title, contenders in (
            ("One row a POST, cache included", {name: partial(post, *one) for name, one in servers.items()}),
            ("One key a GET", {name: partial(get, *one[:2]) for name, one in servers.items()}),
        ):
            first, *others = race(f"{title}, on {_CONNECTIONS} connections", count, settings.runs, contenders)
            for other in others:
                compare(first, other, target=1)


def _request(line: str, body: bytes = b"") -> bytes:
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nUser-Agent: benchmark\r\n"
    about = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n" if body else ""
    return f"{head}{about}\r\n".encode() + body


async def _send(url: str, requests: list[bytes]) -> list[bytes]:
    """The bodies of the answers. Each connection is a client with an address of its own, as rate limits go by that."""
    answers, unsent = [b""] * len(requests), enumerate(requests)

    async def client(number: int) -> None:
        address = f"127.0.0.{2 + number}", 0
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port, local_addr=address)
        for at, request in unsent:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            answers[at] = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            expect(head[9:12] if head[9:12] == b"200" else answers[at], b"200")
        writer.close()

    await asyncio.gather(*map(client, range(_CONNECTIONS)))
    return answers
