"""The codec beside fastavro. Both start from, or end with, one bytes object for each message.

Encoding includes the check of every value.
"""

import io
from collections.abc import Callable
from typing import Any

import fastavro
import pyarrow as pa

from benchmarks.harness import Clock, Contender, Settings, compare, expect, race
from benchmarks.workloads import Workload, chosen
from bridge.formats import Messages, StreamCodec
from bridge.streams import Events, avro_schema
from bridge.streams.forms.from_avro import type_of_avro
from bridge.streams.values.render import python_rows
from bridge.streams.values.rows import check_all

_FRAME = b"\0\0\0\0\1"


def run(settings: Settings) -> None:
    for workload in chosen(settings):
        _race(settings, workload)


def _race(settings: Settings, workload: Workload) -> None:
    definition, batches = workload.definition("any"), workload.batches
    schema, writer = fastavro.parse_schema(avro_schema(definition)), type_of_avro(avro_schema(definition))
    codec = StreamCodec(definition, 1, None, lambda schema_id: writer)
    messages = [codec.encode(Events(batch)) for batch in batches]
    dicts = [python_rows(definition.fields, batch) for batch in batches]

    def we_encode(batch: pa.RecordBatch) -> list[bytes]:
        return codec.encode(check_all(definition, batch).events).values

    def they_encode(rows: list[dict[str, Any]]) -> list[bytes]:
        values = []
        for row in rows:
            out = io.BytesIO()
            out.write(_FRAME)
            fastavro.schemaless_writer(out, schema, row)
            values.append(out.getvalue())
        return values

    def we_decode(some: Messages) -> pa.RecordBatch:
        return codec.decode(some).events.rows

    def they_decode(some: Messages) -> list[Any]:
        return [fastavro.schemaless_reader(io.BytesIO(value[5:]), schema) for value in some.values]

    values, received = [some.values for some in messages], [Messages(some.keys, some.values) for some in messages]
    races = {
        "Encode": (_checked(we_encode, batches, values), _checked(they_encode, dicts, values)),
        "Decode": (_checked(we_decode, received, batches), _checked(they_decode, received, dicts)),
    }
    for title, (ours, theirs) in races.items():
        contenders = {"kbridge": ours, "fastavro": theirs}
        timings = race(f"{title} {workload.title}", workload.records, settings.runs, contenders)
        compare(*timings, target=2 if workload.title == "nested" else 20)


def _checked(convert: Callable[[Any], Any], inputs: list[Any], outputs: list[Any]) -> Contender:
    """Every batch is compared once, off the clock, so that no timed run has to hold them all."""
    for given, wanted in zip(inputs, outputs, strict=True):
        expect(convert(given), wanted)

    def contend(clock: Clock) -> None:
        with clock():
            for given in inputs:
                last = convert(given)
        expect(last, outputs[-1])

    return contend
