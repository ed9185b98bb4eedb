import io
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import fastavro
from confluent_kafka import Message
from pydantic import BeforeValidator, Field, SecretStr

from bridge.files import DataFile
from bridge.plugin import Batch, Publisher, Stop
from bridge.streams import StreamDefinition
from kbridge_plugins.kafka.debezium import changed_row, is_envelope, row_schema
from kbridge_plugins.kafka.messages import MessageDecoder
from kbridge_plugins.kafka.schema_registry import SchemaRegistry
from kbridge_plugins.kafka.source import SourceTopic, cluster_id
from kbridge_plugins.shared import BatchBuilder, NewStreamConfig, implied_definition

_Settings = dict[str, str | int | float | bool]
_POLL_SECONDS, _SAMPLE_SECONDS = 0.25, 3
_CHECKED_MESSAGES = 100


def _as_settings(given: Any) -> Any:
    return {"bootstrap.servers": given} if isinstance(given, str) else given


class KafkaPublisher(Publisher):
    """Copies a topic of Avro or JSON, or the table behind a Debezium topic. Each message lands once."""

    class Config(NewStreamConfig):
        topic: str
        """The topic to read, from its start. Only committed messages are read."""
        kafka: Annotated[_Settings, BeforeValidator(_as_settings, json_schema_input_type=str | _Settings)] = Field(
            {}, repr=False
        )
        """The address or librdkafka settings of its cluster. By default the bridge's own."""
        registry: SecretStr | None = None
        """The URL of the schema registry for Avro, with `user:password@` if it needs them."""
        format: Literal["auto", "json"] = "auto"
        """With `auto`, a message that starts with a zero byte or has a schema header is Avro."""

    config: Config

    def check(self) -> None:
        """Reads the first messages, which leaves no trace in the source."""
        if not any(self._settings.get(name) for name in ("bootstrap.servers", "metadata.broker.list")):
            return  # the embedded Kafka, which only a running bridge can reach
        with self._reading(None) as (source, decoder):
            decoder.check()
            for message in source.read(_SAMPLE_SECONDS)[:_CHECKED_MESSAGES]:
                with suppress(ValueError):  # it would become a dead letter, and stop nothing
                    decoder.value(message)

    @property
    def _settings(self) -> dict[str, Any]:
        return self.config.kafka or self.kafka_settings

    def define(self, name: str) -> StreamDefinition | None:
        """From the schema of the first message with a row, or else from the first rows."""
        with self._reading(None) as (source, decoder):
            while self.wait(0) and (messages := source.read(_SAMPLE_SECONDS)):
                if definition := self._implied(name, messages, decoder):
                    # The stream may take the topic's name, but its typed rows need a topic of their own.
                    return replace(definition, topic=f"{name}.kbridge") if self._is_source(name) else definition
        return None

    def _implied(self, name: str, messages: list[Message], decoder: MessageDecoder) -> StreamDefinition | None:
        rows, key, schema = list[Any](), self.config.key, None
        for message in messages:
            try:
                row, its_schema = decoder.value(message)
                if is_envelope(row):
                    row, its_schema = changed_row(row), its_schema and row_schema(its_schema)
            except ValueError:
                continue
            if isinstance(row, dict):
                rows.append(row)
                key = key or self._key_fields(message, row, decoder)
                if schema := its_schema:
                    break
        if schema is None:
            return implied_definition(name, rows, key, self.config.time) if rows else None
        container = io.BytesIO()
        fastavro.writer(
            container, next(one for one in schema if one != "null") if isinstance(schema, list) else schema, []
        )
        return DataFile(container.getvalue()).infer(name, key, self.config.time)

    def _key_fields(self, message: Message, row: dict[str, Any], decoder: MessageDecoder) -> list[str]:
        with suppress(ValueError):
            if isinstance(key := decoder.key(message).value, dict) and key.keys() <= row.keys():
                return list(key)
        return []

    def read(self, after: Any) -> Iterator[Batch]:
        if self._is_source(self.stream.topic or self.stream.name):
            raise Stop(
                f"{self.stream.id} lies on the topic {self.config.topic!r} itself, so it would feed itself. Avro is "
                "read there without a publisher; for anything else, define a new major version or another stream"
            )
        self._has_envelopes = bool(after and after["has_envelopes"])
        with self._reading(after) as (source, decoder):
            while self.wait(0):
                gathered = BatchBuilder()
                for message in source.read(_POLL_SECONDS):
                    origin = f"topic {source.name}, partition {message.partition()}, offset {message.offset()}"
                    try:
                        if (row := self._row(message, decoder)) is not None:
                            gathered.add(row, origin, message.value() or message.key() or b"")
                    except ValueError as error:
                        gathered.refuse(error, origin, message.value() or message.key() or b"")
                while source.gaps:
                    partition, start, stop = source.gaps.pop()
                    origin = f"topic {source.name}, partition {partition}, offset {start}"
                    gathered.refuse(f"offsets {start} to {stop - 1} were deleted before being read", origin, b"")
                offsets = sorted(source.offsets.items())
                yield gathered.batch({"id": source.id, "offsets": offsets, "has_envelopes": self._has_envelopes})

    def _row(self, message: Message, decoder: MessageDecoder) -> Any:
        """None for the tombstone with which Debezium follows a delete."""
        if message.value() is None:
            return None if self._has_envelopes else self._delete(message, {}, decoder)
        value = decoder.value(message).value
        if value is None:
            raise ValueError("its value is null, though it is no tombstone")
        if not is_envelope(value):
            return value
        self._has_envelopes = True
        row, before = changed_row(value), value.get("before")
        return self._delete(message, before if isinstance(before, dict) else {}, decoder) if row is None else row

    def _delete(self, message: Message, before: dict[str, Any], decoder: MessageDecoder) -> dict[str, Any]:
        names = self.stream.key
        if any(before.get(name) is None for name in names):
            key = decoder.key(message).value
            before = key if isinstance(key, dict) else dict.fromkeys(names[:1], key)
        wanted = (*names, self.stream.time) if self.stream.time else names
        return {name: before[name] for name in wanted if before.get(name) is not None} | {"_delete": True}

    @contextmanager
    def _reading(self, after: Any) -> Iterator[tuple[SourceTopic, MessageDecoder]]:
        config, registry = self.config, None
        topic_id, offsets = (after["id"], dict(after["offsets"])) if after else (None, {})
        with ExitStack() as stack:
            if config.registry:
                registry = stack.enter_context(closing(SchemaRegistry(config.registry.get_secret_value())))
            source = SourceTopic(self._settings, config.topic, topic_id, offsets)
            yield stack.enter_context(closing(source)), MessageDecoder(registry, config.format == "json")

    def _is_source(self, topic: str) -> bool:
        """Whether this topic of the bridge's cluster is the one being read."""
        return topic == self.config.topic and (
            not self.config.kafka or cluster_id(self.config.kafka) == cluster_id(self.kafka_settings)
        )
