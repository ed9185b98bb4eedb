"""The bridge's image beside a Kafka container, through testcontainers."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import pytest

from bridge import __version__
from bridge.client import Client
from bridge.errors import StartError

KAFKA_IMAGE = "confluentinc/cp-kafka:7.6.0"
_ONE_NODE = {
    "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS": "1",
    "KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS": "2000",
    "KAFKA_AUTO_CREATE_TOPICS_ENABLE": "false",
}
_PORT, _CONFIG = 8080, "/tmp/kbridge.json"
_START_SECONDS, _LOG_CHARACTERS = 120, 4000


class BridgeContainer:
    """Runs for as long as its `with` block. Where no Docker engine answers, entering it skips the test."""

    url: str
    client: Client

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        image: str | None = None,
        kafka: str | None = None,
        kafka_image: str = KAFKA_IMAGE,
        token: str | None = None,
    ) -> None:
        """
        Args:
            config: As `kbridge serve` takes it. Unless it has `auth`, `token` is made an admin.
            image: By default KBRIDGE_TEST_IMAGE, or `kbridge:VERSION` as the Dockerfile builds it.
            kafka: A broker's address as the container sees it. By default a Kafka container is started.
            kafka_image: One of Confluent's, from 7.0 on.
            token: For `client`. By default a random one.
        """
        self.image = image or os.environ.get("KBRIDGE_TEST_IMAGE") or f"kbridge:{__version__}"
        self.token = token or secrets.token_hex(16)
        self.kafka = kafka
        """Once started, the address at which this process reaches the broker."""
        self._config = {"auth": {"tokens": [{"token": self.token, "allow": ["admin"]}]}, **(config or {})}
        self._given_kafka, self._kafka_image, self._running = kafka, kafka_image, ExitStack()

    def __enter__(self) -> Self:
        pytest.importorskip("testcontainers", reason="BridgeContainer needs the `testing` extra of kbridge")
        if not docker_answers():
            pytest.skip("BridgeContainer needs a Docker engine, and none answers")
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.network import Network
        from testcontainers.core.wait_strategies import LogMessageWaitStrategy

        with ExitStack() as running:
            network = None
            if self._given_kafka is None:
                network = running.enter_context(Network())
                broker = kafka_container(self._kafka_image).with_network(network).with_network_aliases("kafka")
                self.kafka = running.enter_context(started(broker)).get_bootstrap_server()
            where = ["--host", "0.0.0.0", "--port", str(_PORT), "--kafka", self._given_kafka or "kafka:9092"]
            container = DockerContainer(self.image, command=["serve", _CONFIG, *where], ports=[_PORT], network=network)
            container.with_copy_into_container(json.dumps(self._config, default=str).encode(), _CONFIG)
            container.waiting_for(LogMessageWaitStrategy("kbridge is ready").with_startup_timeout(_START_SECONDS))
            self._container = running.enter_context(started(container))
            self.url = f"http://{container.get_container_host_ip()}:{container.get_exposed_port(_PORT)}"
            self.client = running.enter_context(Client(self.url, token=self.token))
            self._running = running.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def logs(self) -> str:
        return _logs(self._container)


def kafka_container(image: str = KAFKA_IMAGE) -> Any:
    from testcontainers.community.kafka import KafkaContainer

    # testcontainers calls scripts that only these images have, and compares their tags as versions.
    name, _, tag = image.rpartition(":")
    if not name.endswith("cp-kafka") or not tag.replace(".", "").isdigit() or int(tag.partition(".")[0]) < 7:
        raise StartError(f"{image} is not supported; use a numbered cp-kafka from 7.0 on, such as {KAFKA_IMAGE}")
    return KafkaContainer(image).with_kraft().with_envs(**_ONE_NODE)


@contextmanager
def started(container: Any) -> Iterator[Any]:
    """A container that does not come up is removed, and the error has the end of its log."""
    try:
        try:
            container.start()
        except Exception as error:
            logs = ""
            with suppress(Exception):
                logs = f"\nIts log ends:\n{_logs(container)[-_LOG_CHARACTERS:]}"
            raise StartError(f"the container of {container.image} did not start: {error}{logs}") from None
        yield container
    finally:
        container.stop()


def _logs(container: Any) -> str:
    return b"".join(container.get_logs()).decode(errors="replace")


def docker_answers() -> bool:
    try:
        import docker

        return bool(docker.from_env(timeout=5).ping())
    except Exception:
        return False
