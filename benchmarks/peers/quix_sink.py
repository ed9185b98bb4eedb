"""Quix Streams' PostgreSQL sink.

It gets every advantage that its settings offer: batches as large as kbridge's, no schema checks or metadata columns,
and fastavro with no registry in between. Its clock starts at the first message.
"""

import gc
import io
import json
import sys
import tempfile
import time

import fastavro
from quixstreams import Application
from quixstreams.models import Deserializer
from quixstreams.sinks.community.postgresql import PostgreSQLSink

job = json.load(sys.stdin)
schema, started, ended = fastavro.parse_schema(job["schema"]), [], []


class FramedAvro(Deserializer):
    def __call__(self, value, ctx):
        if not started:
            started.extend((time.process_time(), time.perf_counter()))
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)


class TimedSink(PostgreSQLSink):
    def write(self, batch):
        super().write(batch)
        ended[:] = time.process_time(), time.perf_counter()


with tempfile.TemporaryDirectory() as state:
    application = Application(
        job["kafka"],
        consumer_group=job["table"],
        auto_offset_reset="earliest",
        commit_every=job["batch"],
        commit_interval=60,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="ERROR",
        auto_create_topics=False,
        use_changelog_topics=False,
        state_dir=state,
    )
    sink = TimedSink(
        **job["postgres"],
        table_name=job["table"],
        schema_auto_update=False,
        include_metadata=False,
        primary_key_columns=job["key"],
        upsert_on_primary_key=bool(job["key"]),
    )
    application.dataframe(application.topic(job["topic"], value_deserializer=FramedAvro())).sink(sink)
    gc.freeze()  # these two as in kbridge's server
    gc.set_threshold(*job["gc"])
    application.run(count=job["records"], timeout=120, collect=False)
print(json.dumps([*(end - start for start, end in zip(started, ended, strict=True)), None]))
