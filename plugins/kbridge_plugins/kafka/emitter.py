import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import httpx2
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from pydantic import BeforeValidator, Field, SecretStr, field_validator

from bridge.plugin import Delivery, Emitter, PluginConfig, Reject, Retry, Stop
from kbridge_plugins.kafka.encoding import Encoder, Registry
from kbridge_plugins.shared import without_secrets

_TIMEOUT, _MAX_BYTES = 10, 1_000_000
_DEFAULTS = {
    "log_level": 0,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    "linger.ms": 100,  # a flush does not wait for it
    "message.timeout.ms": 30_000,
}
_RULES = {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": True}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_SECRET_SETTING = re.compile(r"password|secret|passphrase|key\.pem|username|oauthbearer\.config")


def _as_settings(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: str(one).lower() if isinstance(one, bool | int | float) else one for name, one in given.items()}
    return {"bootstrap.servers": given} if isinstance(given, str) else given


class KafkaEmitter(Emitter):
    """Writes to another topic, in this cluster or another, at least once."""

    class Config(PluginConfig):
        topic: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
        """It is created if absent, and then compacted if the stream is a ticker."""
        kafka: Annotated[
            dict[str, str],
            BeforeValidator(_as_settings, json_schema_input_type=str | dict[str, str | int | float | bool]),
        ] = Field({}, repr=False)
        """The address or librdkafka settings of its cluster. By default the bridge's own."""
        registry: SecretStr | None = None
        """The URL of a schema registry, with `user:password@` if needed. With it messages are Avro, and else JSON."""
        partitions: Annotated[int, Field(ge=1, le=10_000)] | None = None
        """Of a topic that is created. By default as the cluster decides."""

        @field_validator("kafka")
        @classmethod
        def _names_cluster(cls, settings: dict[str, str]) -> dict[str, str]:
            servers = settings.get("bootstrap.servers", "")
            if settings and (not servers or "@" in servers):
                raise ValueError("expected `bootstrap.servers` as host:port, with any credentials in other settings")
            return settings

        @field_validator("registry")
        @classmethod
        def _is_url(cls, url: SecretStr | None) -> SecretStr | None:
            with suppress(httpx2.InvalidURL, ValueError):
                if url is None or httpx2.URL(url.get_secret_value()).scheme in ("http", "https"):
                    return url
            raise ValueError("expected an http:// or https:// URL, with any of / ? # in a password escaped")

    config: Config
    _producer: Producer | None = None

    def check(self) -> None:
        # Without an address it is the embedded Kafka, which only a running bridge can reach.
        if self.config.kafka or "bootstrap.servers" in self.kafka_settings:
            self._connect()
            self.close()
        if registry := self._registry():
            registry.check()

    def open(self) -> None:
        topic, cluster = self.config.topic, self._connect()
        self._cluster_id = cluster.cluster_id
        if topic not in cluster.topics:
            self._create(topic)
        self._encoder: Encoder | None = None

    def emit(self, batch: Delivery) -> None:
        producer, topic = self._producer, self.config.topic
        assert producer is not None
        if self._encoder is None:
            self._refuse_loop(batch.topic)
            self._encoder = Encoder(self.stream, topic, self._registry())
        keys, values = self._encoder.keys(batch), self._encoder.values(batch)
        # Found before any is sent, they cause no repeats.
        limit = int(self._settings.get("message.max.bytes", _MAX_BYTES))
        if large := [at for at, value in enumerate(values) if len(value or b"") > limit]:
            raise Reject(f"the message is larger than `message.max.bytes`, {limit:,}", rows=large)
        self._failures.clear()
        for key, value, headers in zip(keys, values, self._encoder.headers(batch), strict=True):
            while not self._failures:
                try:
                    producer.produce(topic, value, key, headers=headers)
                    break
                except BufferError:
                    producer.flush(0.05)
                except KafkaException as error:
                    self._failures.append(error.args[0])
        # Every message leaves the queue by its timeout. Only the reports tell how.
        with self._explained():
            while producer.flush(0.1):
                pass
            if self._failures and all(failure.code() in _TOO_LARGE for failure in self._failures):
                raise Reject(f"the message is too large for the topic {topic!r} or for `message.max.bytes`")
            if self._failures:
                raise KafkaException(next(one for one in self._failures if one.code() not in _TOO_LARGE))

    def close(self) -> None:
        """Drops what is not yet sent, so that it cannot arrive after what the next instance sends."""
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge(blocking=False)
            producer.poll(0)

    def _connect(self) -> Any:
        """Returns the cluster's metadata."""
        self._settings: dict[str, Any] = self.config.kafka or self.kafka_settings
        failures: list[KafkaError] = []
        troubles: dict[str, str] = {}

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                troubles["last"] = error.str()

        self._failures, self._troubles = failures, troubles
        callbacks = {"on_delivery": lambda error, _: failures.append(error), "error_cb": note}
        try:
            self._producer = Producer({**_DEFAULTS, **self._settings, **_RULES, **callbacks})
        except KafkaException as error:
            raise Stop(self._cleaned(f"kafka: {error.args[0].str()}")) from None
        with self._explained():
            return self._producer.list_topics(timeout=_TIMEOUT)

    def _create(self, topic: str) -> None:
        policy = {"cleanup.policy": "compact"} if self.stream.contract == "ticker" else {}
        admin, new = self._admin(self._settings), NewTopic(topic, self.config.partitions or -1, -1, config=policy)
        with self._explained():
            try:
                admin.create_topics([new], request_timeout=_TIMEOUT)[topic].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def _refuse_loop(self, source: str) -> None:
        if source == self.config.topic:
            own = self._admin(self.kafka_settings)
            with self._explained():
                if own.list_topics(timeout=_TIMEOUT).cluster_id == self._cluster_id:
                    raise Stop(f"{source!r} is the stream's own topic; name another `topic`, or another cluster")

    def _admin(self, settings: dict[str, Any]) -> AdminClient:
        return AdminClient({"log_level": 0, **settings})

    def _registry(self) -> Registry | None:
        return None if self.config.registry is None else Registry(self.config.registry.get_secret_value())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            if self._producer is not None:
                with suppress(KafkaException):
                    self._producer.poll(0)
            causes = "; ".join([error.args[0].str(), *self._troubles.values()])
            place = f"the topic {self.config.topic!r} at {self._settings.get('bootstrap.servers')}"
            raise Retry(self._cleaned(f"cannot write to {place}: {causes}")) from None

    def _cleaned(self, text: str) -> str:
        return without_secrets(text, [str(one) for name, one in self._settings.items() if _SECRET_SETTING.search(name)])
