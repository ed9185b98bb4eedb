"""Quix Streams reading a topic into a dict: the last row of each key, or a list of them all.

It decodes with fastavro and no registry in between, and its clock starts at the first message.
"""

import gc
import io
import json
import sys
import tempfile
import time
from collections import defaultdict

import fastavro
from quixstreams import Application
from quixstreams.models import Deserializer

job = json.load(sys.stdin)
schema, started, held, key = fastavro.parse_schema(job["schema"]), [], defaultdict(list), job["key"]


class FramedAvro(Deserializer):
    def __call__(self, value, ctx):
        if not started:
            started.extend((time.process_time(), time.perf_counter()))
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)


left, ended = job["records"], []


def keep(row):
    global left
    if is_history:
        held[row[key]].append(row)
    else:
        held[row[key]] = (row,)
    left -= 1
    if not left:
        ended.extend((time.process_time(), time.perf_counter()))
        application.stop()


is_history = job["contract"] == "history"
with tempfile.TemporaryDirectory() as state:
    application = Application(
        job["kafka"],
        consumer_group=job["group"],
        auto_offset_reset="earliest",
        commit_interval=60,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="ERROR",
        auto_create_topics=False,
        use_changelog_topics=False,
        state_dir=state,
    )
    application.dataframe(application.topic(job["topic"], value_deserializer=FramedAvro())).update(keep)
    gc.freeze()  # these two as in kbridge's server
    gc.set_threshold(*job["gc"])
    application.run()
rows = [row for some in held.values() for row in some]
seconds = [end - start for start, end in zip(started, ended, strict=True)]
print(json.dumps([*seconds, [len(rows), sum(row[job["summed"]] for row in rows)]]))
