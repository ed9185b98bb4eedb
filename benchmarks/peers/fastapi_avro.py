"""What one writes in place of kbridge's events route: FastAPI, a pydantic model, and confluent-kafka's AvroSerializer.

It answers once Kafka has the rows. The registry is the client's own in-memory one. Prints its port, and then serves.
"""

import gc
import json
import socket
import sys
from datetime import datetime

import uvicorn
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastapi import FastAPI, HTTPException
from typing_extensions import TypedDict

job, failures, app = json.loads(sys.stdin.readline()), [], FastAPI()
serialize = AvroSerializer(SchemaRegistryClient.new_client({"url": "mock://"}), json.dumps(job["schema"]))
producer = Producer({**job["producer"], "on_delivery": lambda error, _: failures.append(error)})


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
def publish(topic: str, rows: list[Trade]) -> dict[str, int]:
    context = SerializationContext(topic, MessageField.VALUE)
    for row in rows:
        producer.produce(topic, serialize(row, context), row["symbol"])
    if producer.flush(30) or failures:
        raise HTTPException(503)
    return {"accepted": len(rows)}


gc.freeze()  # these two as in kbridge's server
gc.set_threshold(*job["gc"])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])
