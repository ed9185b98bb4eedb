"""The bare consumer with pyruhvro, an Avro decoder in Rust. It makes Arrow batches, and stores none of them."""

import gc
import json
import sys
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro
from confluent_kafka import Consumer, TopicPartition

job = json.loads(sys.stdin.readline())
schema, consumer = json.dumps(job["schema"]), Consumer(job["consumer"])


def read():
    consumer.assign([TopicPartition(job["topic"], 0, 0)])
    count = total = 0
    while count < job["records"]:
        if messages := consumer.consume(min(10_000, job["records"] - count), 1):
            batch = pa.record_batch(pyruhvro.deserialize_array([one.value()[5:] for one in messages], schema))
            count, total = count + len(batch), total + pc.sum(batch[job["summed"]]).as_py()
    return [count, total]


read()  # as the bare consumer, it is timed in a process that is warm
gc.freeze()
gc.set_threshold(*job["gc"])
cpu, wall = time.process_time(), time.perf_counter()
result = read()
print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall, result]))
