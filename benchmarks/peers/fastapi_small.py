"""What one writes in place of kbridge for single rows: FastAPI, fastavro, confluent-kafka and a dict.

A write is answered once Kafka has acknowledged it. Nothing is read back. Prints its port, and then serves.
"""

import asyncio
import gc
import io
import json
import socket
import sys
import threading
from datetime import datetime

import fastavro
import uvicorn
from confluent_kafka import Producer
from fastapi import FastAPI, HTTPException
from typing_extensions import TypedDict

job, app, latest = json.loads(sys.stdin.readline()), FastAPI(), {}
schema, producer = fastavro.parse_schema(job["schema"]), Producer(job["producer"])


class Trade(TypedDict):
    symbol: str
    at: datetime
    price: float
    bid: float
    ask: float
    size: int
    venue: str
    note: str | None


@app.post("/v1/streams/{topic}/events")
async def publish(topic: str, row: Trade) -> dict[str, int]:
    out, loop = io.BytesIO(), asyncio.get_running_loop()
    out.write(b"\0\0\0\0\1")
    fastavro.schemaless_writer(out, schema, row)
    delivered = loop.create_future()

    def report(error, message):
        loop.call_soon_threadsafe(delivered.set_result, error)

    producer.produce(topic, out.getvalue(), row["symbol"], on_delivery=report)
    if await delivered:
        raise HTTPException(503)
    latest[topic, row["symbol"]] = row
    return {"accepted": 1}


@app.get("/v1/streams/{topic}/rows")
async def read(topic: str, key: str) -> dict[str, list[Trade]]:
    return {"rows": [latest[topic, key]] if (topic, key) in latest else []}


def serve_reports():
    while True:
        producer.poll(1)


threading.Thread(target=serve_reports, daemon=True).start()
gc.freeze()  # these two as in kbridge's server
gc.set_threshold(*job["gc"])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])
