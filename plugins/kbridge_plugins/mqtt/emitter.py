import re
import time
import uuid
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from bridge.plugin import Delivery, Emitter, Reject, Stop
from kbridge_plugins.mqtt.settings import MqttSettings
from kbridge_plugins.mqtt.topics import FIELD, FORBIDDEN, level_of, text_of
from kbridge_plugins.shared import to_json

if TYPE_CHECKING:
    from kbridge_plugins.mqtt.producer import MqttProducer

# Nothing answers the broker between batches, and it drops a connection that is silent for 90 s.
_IDLE_SECONDS = 45


class MqttEmitter(Emitter):
    """Publishes each row as JSON to an MQTT 5 broker, at least once, and has it retain each key's latest."""

    class Config(MqttSettings):
        host: Annotated[str, Field(min_length=1, pattern=r"^[^/@]*$")]
        """The broker's name or address."""
        topic: str | None = None
        """In it, `{field}` stands for a field's value. By default the stream's name, and a level for each key field."""
        retain: bool = True
        """Whether the broker keeps each topic's last message for new subscribers."""

        @field_validator("topic")
        @classmethod
        def _is_topic(cls, topic: str | None) -> str | None:
            if topic is not None and (not topic or re.search(f"[{{}}{FORBIDDEN}]", FIELD.sub("", topic))):
                raise ValueError("expected a topic such as quotes/{symbol}, without + or #")
            return topic

        @model_validator(mode="after")
        def _password_has_username(self) -> Self:
            if self.password is not None and self.username is None:
                raise ValueError("`password` needs `username`")
            return self

    config: Config
    default_batch = {"rows": 1000}
    _producer: "MqttProducer | None" = None
    _last_used = 0.0

    def check(self) -> None:
        try:
            self._connect()
        finally:
            self.close()

    def open(self) -> None:
        stream = self.stream
        # Text and names of fields by turns.
        self._parts = [level_of(stream.name, is_first=True), *(part for name in stream.key for part in (name, ""))]
        if self.config.topic is None:
            self._parts[:-1:2] = [f"{text}/" for text in self._parts[:-1:2]]
        else:
            self._parts = FIELD.split(self.config.topic)
        named, allowed = self._parts[1::2], stream.key or [member.name for member in stream.fields]
        if others := [name for name in named if name not in allowed]:
            which = "the key's fields, which are all that a delete has" if stream.key else "the stream's fields"
            raise Stop(f"`topic` names {others[0]!r}, but may name only {which}: {', '.join(allowed)}")
        self._names_key = set(named) == set(stream.key)
        self._connect()

    def emit(self, batch: Delivery) -> None:
        messages = list(map(self._message, batch.json_rows))
        if batch.is_replay and not (self.stream.contract == "ticker" and self._names_key):
            # The topic may have had a later row. An empty message is replayed only if it has had none.
            messages = [(topic, payload, retain and not payload) for topic, payload, retain in messages]
        if topicless := [at for at, (topic, _, _) in enumerate(messages) if not topic]:
            raise Reject("a field that `topic` names is null, or the topic is empty", rows=topicless)
        is_fresh = time.monotonic() < self._last_used + _IDLE_SECONDS
        producer = (
            self._producer if self._producer and is_fresh and not self._producer.has_rejected else self._connect()
        )
        producer.publish(messages)
        self._last_used = time.monotonic()

    def close(self) -> None:
        if self._producer is not None:
            self._producer.close()

    def _message(self, row: dict[str, Any]) -> tuple[str, bytes, bool]:
        """Topic, payload, and whether to retain it. An empty payload clears what is retained."""
        parts, retain = list(self._parts), self.config.retain
        values = [row[name] for name in parts[1::2]]
        parts[1::2] = [level_of(text_of(one), is_first=at == 0 and not parts[0]) for at, one in enumerate(values)]
        topic = "" if None in values else "".join(parts)
        if "_delete" in row and self.stream.time in row and self.stream.contract != "ticker":
            return topic, to_json(row), False
        return topic, b"" if "_delete" in row and self._names_key else to_json(row), retain

    def _connect(self) -> "MqttProducer":
        from kbridge_plugins.mqtt.producer import MqttProducer

        self.close()
        # Each process needs an id of its own, or they would throw each other off the broker.
        self._producer = producer = MqttProducer(f"kbridge-{self.name}-{uuid.uuid4().hex[:8]}", self.config)
        producer.connect(0)
        self._last_used = time.monotonic()
        return producer
