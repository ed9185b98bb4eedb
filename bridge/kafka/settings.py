"""What each kind of librdkafka client is given: the bridge's defaults, the user's settings, and the bridge's rules."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Producer
from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from bridge.errors import ConfigError
from bridge.kafka.tokens import TokenSource

_Client = TypeVar("_Client")
_Given = dict[str, str | int | float | bool]

# Every write ends in a flush, which ignores linger.ms. So a long linger adds no delay, and saves requests.
_PRODUCER_DEFAULTS = {"compression.type": "lz4", "linger.ms": 100, "message.timeout.ms": 30_000}
_CONSUMER_DEFAULTS = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 250, "session.timeout.ms": 10_000}
# The promises rest on these, so the configuration may not change them.
_RULES = {"allow.auto.create.topics": False}
_PRODUCER_RULES = _RULES | {
    "acks": "all",
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "delivery.report.only.error": True,
}
_CONSUMER_RULES = _RULES | {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "group.protocol": "classic",
}
# No batch may overtake one that has failed. If Kafka took it, librdkafka would report both as delivered. If Kafka
# refused it, librdkafka would number all batches anew, and so double those that Kafka has but did not acknowledge.
# Users often give these, so they are overruled and not refused.
_IN_ORDER = {
    **dict.fromkeys(("max.in.flight", "max.in.flight.requests.per.connection"), 1),
    **dict.fromkeys(("retries", "message.send.max.retries"), 2**31 - 1),
}
_FIXED = _PRODUCER_RULES | _CONSUMER_RULES
_RESERVED = ("group.id", "transactional.id", "enable.partition.eof")
# librdkafka's other names for what the bridge sets or reads. A topic's setting may also have `topic.` in front.
_TOPIC_ALIASES = {"request.required.acks": "acks", "delivery.timeout.ms": "message.timeout.ms"}
_ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    **_TOPIC_ALIASES,
    **{f"topic.{alias}": name for alias, name in _TOPIC_ALIASES.items()},
    **{f"topic.{name}": name for name in (*_TOPIC_ALIASES.values(), "partitioner", "auto.offset.reset")},
}
_PATH_ENDINGS = (".location", ".file", ".keytab", ".paths")
_TOKEN_PLUGIN, _CALLBACK = "sasl.oauthbearer.plugin", "oauth_cb"
_LEAST_TIMEOUT_MS = 3000
# Even at level 0, librdkafka prints fatal errors, such as being fenced, to stderr. We raise them, so it need not.
_SILENT_LOG = logging.Logger("librdkafka", logging.CRITICAL + 1)


def without_aliases(given: Mapping[str, Any]) -> dict[str, Any]:
    """Under two names, whichever came last would win. Raises ConfigError if they disagree."""
    settings: dict[str, Any] = {}
    for spelt, value in given.items():
        name = _ALIASES.get(spelt, spelt)
        if str(settings.setdefault(name, value)) != str(value):
            both = [one for one in given if _ALIASES.get(one, one) == name]
            raise ConfigError(f"kafka: {' and '.join(both)} are the same setting; give only one")
    return settings


def _beside_configuration(settings: _Given, info: ValidationInfo) -> _Given:
    """What is not there stays as it is: a file in the working directory, a library's name, or the word `probe`."""
    directory = Path((info.context or {}).get("directory", Path()))

    def found(path: str) -> str:
        beside = directory / os.path.expanduser(path)
        return str(beside) if path and path != "probe" and os.path.exists(beside) else path

    return {
        name: ";".join(map(found, value.split(";") if name.endswith(".paths") else [value]))
        if name.endswith(_PATH_ENDINGS) and isinstance(value, str)
        else value
        for name, value in settings.items()
    }


def _with_token_source(settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """The context's `token_maker` finds a plugin's function by its name."""
    if _CALLBACK in settings:
        raise ConfigError(f"kafka.{_CALLBACK}: name a plugin under {_TOKEN_PLUGIN} instead")
    if (name := settings.get(_TOKEN_PLUGIN)) is None or "token_maker" not in (info.context or {}):
        return settings
    if "OAUTHBEARER" not in (settings.get("sasl.mechanism"), settings.get("sasl.mechanisms")):
        raise ConfigError(f"kafka.{_TOKEN_PLUGIN}: it needs `sasl.mechanism: OAUTHBEARER`")
    if not str(settings.get("security.protocol", "")).upper().startswith("SASL"):
        raise ConfigError(f"kafka.{_TOKEN_PLUGIN}: it needs `security.protocol: SASL_SSL`")
    assert info.context is not None
    source = TokenSource(str(name), info.context["token_maker"](str(name)))
    return {one: value for one, value in settings.items() if one != _TOKEN_PLUGIN} | {_CALLBACK: source}


def _as_settings(given: Any) -> Any:
    return {"bootstrap.servers": given} if isinstance(given, str) else given


SettingsWithPaths = Annotated[_Given, AfterValidator(_beside_configuration)]
KafkaSettings = Annotated[
    SettingsWithPaths,
    BeforeValidator(_as_settings, json_schema_input_type=str | _Given),
    AfterValidator(without_aliases),
    AfterValidator(_with_token_source),
]
"""A cluster's address or librdkafka settings, in which a relative path starts at the configuration file."""


class ClientSettings:
    def __init__(self, given: Mapping[str, Any], namespace: str, timeout: float) -> None:
        self._given, self._namespace = without_aliases(given), namespace
        self._given.pop("transactional.id", None)  # it would make every producer wait for a transaction
        quiet = {} if "debug" in given else {"log_level": 0, "logger": _SILENT_LOG}
        # A broker whose machine has gone closes no connection. By default librdkafka would wait minutes for it.
        self._timeout_ms = min(300_000, max(_LEAST_TIMEOUT_MS, int(1000 * timeout)))
        self._common: dict[str, Any] = {
            "client.id": namespace,
            "reconnect.backoff.max.ms": 1000,
            "socket.connection.setup.timeout.ms": self._timeout_ms,
            "topic.metadata.refresh.interval.ms": self._timeout_ms,
            "metadata.max.age.ms": 900_000,
            **quiet,
        }

    def admin(self) -> dict[str, Any]:
        return self._common | {"socket.timeout.ms": self._timeout_ms} | self._given | _RULES

    def producer(self) -> dict[str, Any]:
        return self._common | _PRODUCER_DEFAULTS | self._given | _PRODUCER_RULES | _IN_ORDER

    def transactional(self, name: str) -> dict[str, Any]:
        """What a producer needs besides. librdkafka lets no wait outlast the transaction."""
        timeout = self._given.get("transaction.timeout.ms", 10_000)
        waits = {"transaction.timeout.ms": timeout, "message.timeout.ms": timeout}
        if "socket.timeout.ms" in self._given:
            waits["socket.timeout.ms"] = min(self._given["socket.timeout.ms"], timeout, key=float)
        return {"transactional.id": f"{self._namespace}/{name}", **waits}

    def consumer(self, group: str) -> dict[str, Any]:
        waits = dict.fromkeys(("socket.timeout.ms", "coordinator.query.interval.ms"), self._timeout_ms)
        ours = _CONSUMER_RULES | {"group.id": f"{self._namespace}.{group}"}
        return self._common | _CONSUMER_DEFAULTS | waits | self._given | ours


def new_client(kind: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
    if token_source := settings.get(_CALLBACK):
        # If there is no token, this says why. The client would wait for ten seconds, and then not say.
        token_source(settings.get("sasl.oauthbearer.config"))
    try:
        return kind(settings)
    except KafkaException as error:
        raise ConfigError(f"kafka: {error.args[0].str()}") from None


def check_settings(settings: Mapping[str, Any]) -> None:
    """Raises ConfigError for what the bridge cannot allow, or any kind of client refuses. Connects to nothing."""
    settings = without_aliases(settings)
    for name, value in settings.items():
        if name in _RESERVED or str(_FIXED.get(name, value)).lower() != str(value).lower():
            raise ConfigError(f"kafka.{name}: kbridge sets this itself, since its guarantees depend on it")
    if offline := {name: value for name, value in settings.items() if name not in ("bootstrap.servers", _CALLBACK)}:
        clients = ClientSettings(offline, "kbridge", 10)
        new_client(Producer, clients.producer())
        new_client(Producer, clients.producer() | clients.transactional("check"))
        new_client(Consumer, clients.consumer("check")).close()
