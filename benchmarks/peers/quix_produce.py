"""Quix Streams writing dicts as Avro, with kbridge's acknowledgement and compression. The dicts are made beforehand."""

import gc
import json
import sys
import time

import fastavro
from quixstreams import Application
from quixstreams.models.serializers.avro import AvroSerializer

job = json.load(sys.stdin)
with open(job["rows"], "rb") as file:
    rows = list(fastavro.reader(file))
application = Application(
    job["kafka"], auto_create_topics=False, loglevel="ERROR", producer_extra_config=job["producer"]
)
topic = application.topic(job["topic"], key_serializer="str", value_serializer=AvroSerializer(job["schema"]))
key, name = job["key"], topic.name
gc.freeze()  # these two as in kbridge's server
gc.set_threshold(*job["gc"])
with application.get_producer() as producer:
    cpu, wall = time.process_time(), time.perf_counter()
    for row in rows:
        message = topic.serialize(key=row[key], value=row)
        producer.produce(name, message.value, message.key)
    left = producer.flush()
    print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall, left]))
