"""What the libraries alone cost on the way of a JSON request to a cache. Prints its port, and then serves.

uvicorn takes the body, msgspec and Arrow parse it, and confluent-kafka writes ready-made messages, tells their offsets
and reads them back. Nothing is checked, encoded, decoded or stored.
"""

import gc
import json
import pickle
import socket
import sys
from collections import deque
from itertools import repeat
from pathlib import Path

import msgspec
import pyarrow as pa
import uvicorn
from confluent_kafka import Consumer, Message, Producer, TopicPartition

job = json.loads(sys.stdin.readline())
schema, ready = pickle.loads(Path(job["ready"]).read_bytes())
parse = msgspec.json.Decoder(list[msgspec.defstruct("Row", schema.names, gc=False)]).decode
producer, consumer = Producer(job["producer"] | {"delivery.report.only.error": False}), Consumer(job["consumer"])
written = {}


def write(topic, body):
    rows = pa.array(list(map(msgspec.structs.astuple, parse(body))), pa.struct(schema))
    keys, values = ready[written.setdefault(topic, 0)]
    last_reports = {}
    deque(map(producer.produce, repeat(topic), values, keys, repeat(-1), repeat(last_reports.__setitem__)), maxlen=0)
    if producer.flush(30) or list(last_reports) != [None]:
        raise RuntimeError(last_reports)
    written[topic] += 1
    return {"accepted": len(rows)}


def read(topic):
    consumer.assign([TopicPartition(topic, 0, 0)])
    count, wanted = 0, sum(len(keys) for keys, _ in ready)
    while count < wanted:
        count += len(list(map(Message.value, consumer.consume(min(10_000, wanted - count), 1))))
    consumer.unassign()
    return {"rows": count}


async def app(scope, receive, send):
    topic, parts = scope["path"].split("/")[3], [await receive()]
    while parts[-1]["more_body"]:
        parts.append(await receive())
    answer = write(topic, b"".join(one["body"] for one in parts)) if scope["method"] == "POST" else read(topic)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})


gc.freeze()  # these two as in kbridge's server
gc.set_threshold(*job["gc"])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, lifespan="off")).run([listener])
