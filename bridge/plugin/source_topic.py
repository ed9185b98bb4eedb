"""Another program's topic, read as a publisher's batches."""

import io
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from time import monotonic
from typing import Any
from uuid import UUID

import fastavro

from bridge.errors import BridgeError, Refusal, Unavailable
from bridge.files import BadRow, DataFile, FileOptions
from bridge.formats import ExternalFormat, Messages, PayloadReader, sample_rows
from bridge.kafka import Reader, Topic, bad_rows_of, origin_of
from bridge.plugin.external_topic import ExternalTopic
from bridge.plugin.roles import Batch, Retry, Stop
from bridge.streams import StreamDefinition, Type, dump_json

_POLL_SECONDS, _CHECK_SECONDS = 0.25, 3
_BATCH_SIZE, _CHECKED_MESSAGES = 5000, 100


class SourceTopic(ExternalTopic):
    """Needs only read rights, and writes nothing to the topic's cluster."""

    def __init__(
        self, kafka: Mapping[str, Any], name: str, *, registry: str | None = None, format: str = "auto"
    ) -> None:
        """With the format `json`, no message is taken for Avro."""
        super().__init__(kafka, name, registry=registry)
        self._payloads = PayloadReader(self._schema, format)

    def check(self) -> None:
        """Raises what would keep the first messages from being read."""
        if self._registry is not None:
            self._schema(1)
        with closing(self._from_start()) as batches:
            first = next(batches, Messages([], []))
        self._payloads.read(first, "value", range(len(first))[:_CHECKED_MESSAGES])

    def infer(
        self, name: str, key: Sequence[str], time: str | None, wait: Callable[[float], bool]
    ) -> StreamDefinition | None:
        """From the schema of the first message with a row, or else from the first rows. None if there is no row yet.

        Without `key`, the fields of the messages' keys are the key. It gives up once the plugin's `wait` is false.
        """
        with closing(self._from_start()) as batches:
            for messages in batches:
                if (definition := _implied(self._payloads, messages, name, key, time)) or not wait(0):
                    return definition
        return None

    def read(self, stream: StreamDefinition, after: Any) -> Iterator[Batch]:
        """The committed messages that follow the position `after`, without end. While idle, batches are empty.

        New partitions are taken up, and a topic that was made anew is read from its start.
        """
        decoder = ExternalFormat(stream, self._payloads, bool(after and after["has_envelopes"]))
        while True:
            with self._explained("read"), self._reader(after) as reader:
                while self._describe() == reader.topic:
                    next_check = monotonic() + _CHECK_SECONDS
                    while monotonic() < next_check:
                        yield (batch := _next_batch(reader, decoder))
                        after = batch.position

    def _from_start(self) -> Generator[Messages, None, None]:
        with self._explained("read"), self._reader(None) as reader:
            end = self._cluster.offsets(self._name, reader.topic.partitions, "stable")
            try:
                yield from (received.messages for received in reader.read_until(end, self._cluster.timeout))
            except Unavailable as error:
                raise Unavailable(reader.error or str(error)) from None

    def _describe(self) -> Topic:
        if (topic := self._cluster.describe(self._name)) is None:
            raise Unavailable("it does not exist")
        return topic

    def _reader(self, after: Any) -> Reader:
        topic = self._describe()
        start = self._cluster.offsets(topic.name, topic.partitions, "start")
        start |= dict(after["offsets"]) if after and after["id"] == topic.id else {}
        return Reader(self._cluster, topic, start, self._settings.get("group.id", "kbridge.source"))

    def _schema(self, reference: int | UUID) -> tuple[str, Type] | str:
        if self._registry is None:
            raise Stop("a message looks like Avro; give the `registry` that has its schema, or `format: json`")
        try:
            schema = self._registry.schema(reference)
        except BridgeError as error:
            raise Retry(f"cannot reach the schemas of {self._name!r}: {error}") from None
        if schema is None:
            return f"the registry has no schema {reference}"
        # A schema that no stream can have may still describe rows that one can.
        is_unreadable = schema.fault and schema.type.kind == "null"
        return f"its schema cannot be read: {schema.fault}" if is_unreadable else (schema.text, schema.type)


def _implied(
    reader: PayloadReader, messages: Messages, name: str, key: Sequence[str], time: str | None
) -> StreamDefinition | None:
    """The rows, or their schema, are made into a file, so that a topic implies what a file of them would."""
    samples, file = list(sample_rows(reader, messages)), io.BytesIO()
    keys = reader.read(messages, "key", [] if key else [at for at, _, _ in samples])
    for at, row, schema in samples:
        if not key and isinstance(found := keys[at].value, dict) and found.keys() <= row.keys():
            key = list(found)
        if schema:
            fastavro.writer(file := io.BytesIO(), schema, [])
            return DataFile(file.getvalue()).infer(name, key, time)
        with suppress(UnicodeError, RecursionError):
            file.write(dump_json(row) + b"\n")
    return DataFile(file.getvalue(), FileOptions(format="jsonl")).infer(name, key, time) if file.tell() else None


def _next_batch(reader: Reader, decoder: ExternalFormat) -> Batch:
    batch, bad = Batch([]), []
    if received := reader.read(_POLL_SECONDS, _BATCH_SIZE):
        decoded = decoder.decode(received.messages)
        batch = Batch(decoded.events, origin=f"the batch that starts with {origin_of(received, 0)}")
        bad = bad_rows_of(received, decoded)
    if reader.error:
        raise Unavailable(reader.error)
    while reader.gaps:
        gap = reader.gaps.pop()
        refusal = Refusal(0, None, f"offsets {gap.start} to {gap.stop - 1} were deleted before being read")
        bad.append(
            BadRow(refusal, b"", None, f"topic {reader.topic.name}, partition {gap.partition}, offset {gap.start}")
        )
    offsets = sorted(reader.positions.items())
    position = {"id": reader.topic.id, "offsets": offsets, "has_envelopes": decoder.has_envelopes}
    return replace(batch, position=position, bad_rows=bad)
