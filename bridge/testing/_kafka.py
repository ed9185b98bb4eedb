"""Finding or starting a broker."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bridge.broker._broker import EmbeddedKafka

_IMAGE = "confluentinc/cp-kafka:7.6.0"
_ONE_NODE = {
    "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
    "KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS": "1",
    "KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS": "2000",
    "KAFKA_AUTO_CREATE_TOPICS_ENABLE": "false",
}


@contextmanager
def running_kafka() -> Iterator[str]:
    """The address in KBRIDGE_TEST_KAFKA, else of a container where a Docker engine answers, else of the embedded
    broker. KBRIDGE_TEST_KAFKA=embedded asks for the last."""
    given = os.environ.get("KBRIDGE_TEST_KAFKA")
    if given and given != "embedded":
        yield given
    elif not given and _docker_answers():
        from testcontainers.community.kafka import KafkaContainer

        with KafkaContainer(_IMAGE).with_kraft().with_envs(**_ONE_NODE) as container:
            yield container.get_bootstrap_server()
    else:
        with tempfile.TemporaryDirectory() as directory, EmbeddedKafka(Path(directory)) as broker:
            yield broker.address


def _docker_answers() -> bool:
    try:
        import docker

        return bool(docker.from_env(timeout=5).ping())
    except Exception:
        return False
