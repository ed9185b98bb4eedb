"""The pytest plugin as its users meet it, and all of the container path that runs without Docker."""

import shutil

import httpx2
import pytest
from testcontainers.core.config import ConnectionMode, testcontainers_config

from bridge import __version__
from bridge.errors import StartError
from bridge.testing import BridgeContainer
from bridge.testing.container import kafka_container
from tests.support import ROOT
from tests.testing.engine import running_engine
from tests.testing.outside import run_pytest


@pytest.mark.parametrize("is_given", [False, True], ids=["embedded", "given"])
def test_p6_the_example_suite_runs_without_docker_and_says_what_it_skips(kafka, tmp_path, is_given):
    shutil.copy(ROOT / "examples/test_integration.py", tmp_path)
    env = {"DOCKER_HOST": f"unix://{tmp_path}/absent", "KBRIDGE_TEST_KAFKA": kafka.address if is_given else ""}
    skip = "skipped: BridgeContainer needs a Docker engine, and none answers"
    assert list(run_pytest(tmp_path, env=env).values()) == ["passed", skip, "passed", skip, "passed"]
    assert "orders" not in kafka.admin.list_topics(timeout=30).topics


@pytest.fixture
def engine(tmp_path, monkeypatch):
    with running_engine(tmp_path) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("KBRIDGE_TEST_IMAGE", raising=False)
        monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
        monkeypatch.setattr(testcontainers_config, "tc_properties", {})
        monkeypatch.setattr(testcontainers_config, "connection_mode_override", ConnectionMode.docker_host)
        yield server


def test_the_containers_command_and_configuration_start_a_guarded_bridge(engine, kafka, name):
    config = {"namespace": name, "streams": [{"name": name, "fields": {"n": "long"}}]}
    with BridgeContainer(config, kafka=kafka.address) as container:
        container.client.publish(name, {"n": 1})
        assert container.client.examine(name).to_dicts() == [{"n": 1}]
        assert httpx2.get(f"{container.url}/v1/streams", trust_env=False).status_code == 401
    assert (engine.created["Image"], engine.process.poll() is None) == (f"kbridge:{__version__}", False)


def test_p5_an_unsupported_image_fails_with_its_log(engine, kafka):
    with pytest.raises(StartError, match=r"(?s)of nginx:1 did not start: Container exited.*serve: not found"):
        BridgeContainer(image="nginx:1", kafka=kafka.address).__enter__()
    for image in ("apache/kafka:4.2.1", "confluentinc/cp-kafka:latest", "confluentinc/cp-kafka:6.2.0"):
        with pytest.raises(StartError, match="is not supported"):
            kafka_container(image)
    assert kafka_container().env["KAFKA_TRANSACTION_STATE_LOG_MIN_ISR"] == "1"
