import time
import uuid
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from bridge.cache import ALL
from bridge.plugin import Batch, Duration, Publisher, Stop
from kbridge_plugins.mqtt.payloads import PayloadParser
from kbridge_plugins.mqtt.settings import MqttSettings
from kbridge_plugins.mqtt.topics import TopicTemplate, level_of, text_of
from kbridge_plugins.shared import BatchBuilder

_POLL_SECONDS = 0.1
_TICK_MICROSECONDS = {"timestamp-millis": 1000, "timestamp": 1, "timestamp-nanos": 1}
_EPOCH = datetime.fromtimestamp(0, UTC)


class Mqtt(Publisher):
    """Takes JSON from an MQTT 5 broker, and acknowledges each message once Kafka has it."""

    class Config(MqttSettings):
        topic: str
        """A topic filter. A level written as `{field}` matches any, and fills that field."""
        on_demand: bool = False
        """Subscribe only to keys that someone subscribes to. The topic must name the key's fields."""
        client_id: str | None = None
        """Names the session on the broker. By default made of the publisher's name, stream and topic."""
        session_expiry: Annotated[Duration, Field(le=timedelta(days=3650))] = timedelta(days=7)
        """How long the broker queues messages while the bridge is away. Nothing is queued with `on_demand`."""
        value_field: str | None = None
        """The field that takes a bare payload, such as `21.5` or `ON`."""
        arrival_field: str | None = None
        """A timestamp field that takes the time of arrival, where the payload has no value for it."""
        on_empty: Literal["delete", "ignore"] | None = None
        """Whether an empty payload deletes all that its key has. By default it does so only in a ticker."""
        unknown_fields: Literal["refuse", "ignore", "add"] = "refuse"
        """Whether a field that the stream lacks makes a dead letter, is left out and counted, or is added to it."""

        @field_validator("topic")
        @classmethod
        def _is_filter(cls, topic: str) -> str:
            TopicTemplate(topic)
            return topic

    config: Config

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.widens = "fields" if self.config.unknown_fields == "add" else "never"
        self.ignores_unknown_fields = self.config.unknown_fields == "ignore"

    def check(self) -> None:
        """Logs in under an id of its own and subscribes to nothing, so a running session keeps its messages."""
        try:
            self._connect(f"kbridge-check-{uuid.uuid4().hex[:8]}", 0)
        finally:
            self.close()

    def open(self) -> None:
        config, self._template = self.config, TopicTemplate(self.config.topic)
        if config.on_demand and not (self.stream.key and self._template.fields.issuperset(self.stream.key)):
            raise Stop("`on_demand` needs a stream with a key, and a topic with a {field} level for each of its fields")
        kinds = {member.name: member.type.kind for member in self.stream.fields}
        if config.value_field is not None and config.value_field not in kinds:
            raise Stop(f"`value_field` must name one of the stream's fields: {', '.join(kinds)}")
        if config.arrival_field is not None and kinds.get(config.arrival_field) not in _TICK_MICROSECONDS:
            raise Stop(f"`arrival_field` must name a field of the type timestamp, not {config.arrival_field!r}")
        self._payloads = PayloadParser(self.stream, config.value_field, adds_fields=config.unknown_fields == "add")
        self._empty_deletes = config.on_empty == "delete" if config.on_empty else self.stream.contract == "ticker"
        self._stamps: dict[str, int] = {}
        """Each key's last time of arrival, in microseconds, until the clock has passed it."""
        # Another topic gets another session, or the broker would go on sending the old one.
        identity = zlib.crc32(f"{self.stream.name}/{config.topic}".encode())
        expiry = 0 if config.on_demand else int(config.session_expiry.total_seconds())
        self._connect(config.client_id or f"kbridge-{self.name}-{identity:08x}", expiry)

    def _connect(self, client_id: str, expiry_seconds: int) -> None:
        from kbridge_plugins.mqtt.session import MqttSession

        self._session = MqttSession(client_id, self.config)
        self._session.connect(expiry_seconds)

    def close(self) -> None:
        if hasattr(self, "_session"):
            self._session.close()

    def read(self, after: Any) -> Iterator[Batch]:
        self._wanted: set[str] = set()
        self._subscribed: set[str] = set()
        if not self.config.on_demand:
            self._session.subscribe(self._filter_of(ALL) or "", retained_again=False)
        while self.wait(0):
            if self.config.on_demand:
                self._follow_demand()
            messages, builder = self._session.receive(_POLL_SECONDS), BatchBuilder()
            arrival = time.time_ns() // 1000
            now = (_EPOCH + timedelta(microseconds=arrival)).isoformat()
            self._stamps = {key: last for key, last in self._stamps.items() if last > arrival - 1000}
            for at, message in enumerate(messages):
                origin = f"MQTT topic {message.topic} at {now}, message {at}"
                payload = bytes(message.payload)
                try:
                    for number, row in enumerate(self._rows(message.topic, payload)):
                        self._stamp(row, arrival)
                        builder.add(row, f"{origin}, item {number}" if number else origin, payload)
                except ValueError as error:
                    builder.refuse(error, origin, payload)
            yield builder.batch()
            self._session.acknowledge(messages)

    def _rows(self, topic: str, payload: bytes) -> list[Any]:
        named = self._template.values(topic)
        if not payload:
            # It clears a retained message, which stands for a key's latest value and not for its past.
            return [named | {"_delete": True}] if self._empty_deletes else []
        rows = self._payloads.rows(payload)
        for row in rows:
            for name in named.keys() & row.keys():
                if not {str(row[name]), text_of(row[name])} & {named[name], level_of(named[name])}:
                    raise ValueError(f"the payload and the topic differ in the field {name!r}")
        return [named | self._payloads.typed(row) for row in rows]

    def _stamp(self, row: dict[str, Any], arrival: int) -> None:
        """A key's times rise strictly, so that no point replaces another that came in the same instant."""
        name = self.config.arrival_field
        if name is not None and row.get(name) is None and not row.get("_delete"):
            tick = _TICK_MICROSECONDS[self.stream.field(name).type.kind]
            key = "/".join(str(row.get(part)) for part in self.stream.key)
            stamp = max(arrival - arrival % tick, self._stamps.get(key, 0) + tick)
            if self.stream.key:
                self._stamps[key] = stamp
            row[name] = _EPOCH + timedelta(microseconds=stamp)

    def _filter_of(self, key: Any) -> str | None:
        if key is ALL:
            return self._template.filter()
        return self._template.filter(
            dict(zip(self.stream.key, key if len(self.stream.key) > 1 else [key], strict=True))
        )

    def _follow_demand(self) -> None:
        demand = self.demand()
        if not demand.added and not demand.removed:
            return
        added = {topic for key in demand.added if (topic := self._filter_of(key))}
        self._wanted = self._wanted.difference(map(self._filter_of, demand.removed)) | added
        # Filters that overlap may each bring a copy of a message.
        everything = self._filter_of(ALL) or ""
        needed = {everything} if everything in self._wanted else self._wanted
        for topic in (needed - self._subscribed) | (needed & added):
            self._session.subscribe(topic, retained_again=True)
        for topic in self._subscribed - needed:
            self._session.unsubscribe(topic)
        self._subscribed = needed
