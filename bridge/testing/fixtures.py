"""The fixtures."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from bridge.testing.local import LocalBridge


@pytest.fixture(scope="session")
def kafka() -> Iterator[str]:
    """The address of a real Kafka: KBRIDGE_TEST_KAFKA, else a container if Docker answers, else the embedded one."""
    from bridge.testing.brokers import running_kafka

    with running_kafka() as address:
        yield address


@pytest.fixture
def start_bridge(kafka: str) -> Iterator[Callable[..., "LocalBridge"]]:
    """Starts a bridge from a configuration. Those of one test are replicas of each other, and see no other test's
    streams. The topics that they made are deleted at the test's end."""
    from bridge.testing.brokers import topics_tidied
    from bridge.testing.local import LocalBridge

    namespace = f"test-{uuid.uuid4().hex[:10]}"
    with topics_tidied(kafka, namespace), ExitStack() as running:

        def start(config: Mapping[str, Any] | Path | None = None, **options: Any) -> LocalBridge:
            return running.enter_context(LocalBridge(kafka, config, namespace=namespace, **options))

        yield start


@pytest.fixture
def bridge_config() -> Mapping[str, Any] | Path:
    """The configuration of `bridge`. Define a fixture of this name to give another."""
    return {}


@pytest.fixture
def bridge(start_bridge: Callable[..., "LocalBridge"], bridge_config: Mapping[str, Any] | Path) -> "LocalBridge":
    """A bridge in this process, ready for requests."""
    return start_bridge(bridge_config)
