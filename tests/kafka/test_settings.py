"""A librdkafka setting works in every kind of client, or is refused by name."""

import json
from contextlib import closing

import pytest

from bridge.config import load_setup
from bridge.errors import ConfigError, Unavailable
from bridge.formats import Messages
from bridge.kafka import Cluster, Writer
from bridge.plugin import Stop
from kbridge_plugins.kafka import KafkaEmitter
from tests.plugins.direct import made
from tests.server.access.certificates import Authority
from tests.support import eventually


def test_a_write_does_not_create_its_topic(fragile_broker, name):
    settings = {"bootstrap.servers": fragile_broker.address, "message.timeout.ms": 1000}
    with closing(Cluster(settings)) as cluster, closing(Writer(cluster)) as writer:
        with pytest.raises(Unavailable):
            writer.write({name: Messages([None], [b"row"])})
        assert name not in cluster.topic_names()


def test_long_timeouts_and_other_names_work_in_the_bridge_and_its_plugins(start_bridge, kafka, name):
    own = {"socket.timeout.ms": 60_000, "delivery.timeout.ms": 120_000, "queue.buffering.max.ms": 5}
    theirs = own | {
        "metadata.broker.list": kafka.address,
        "group.protocol": "consumer",
        "request.required.acks": 1,
        "topic.auto.offset.reset": "latest",
        "transactional.id": "theirs",
    }
    copy = {"plugin": "kafka", "topic": f"{name}.between", "kafka": theirs}
    bridge = start_bridge(
        {
            "kafka": own,
            "streams": [{"name": one, "fields": {"v": "long"}} for one in (name, f"{name}-copy")],
            "emitters": {"out": copy | {"stream": name}},
            "publishers": {"in": copy | {"stream": f"{name}-copy"}},
        }
    )
    assert bridge.post(name, [{"v": 1}], publisher="named").status_code == 200
    assert eventually(lambda: bridge.rows(f"{name}-copy"), 30) == [{"v": 1}]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"group.protocol": "consumer"}, "kafka.group.protocol"),
        ({"allow.auto.create.topics": True}, "kafka.allow.auto.create.topics"),
        ({"topic.partitioner": "random"}, "kafka.partitioner"),
        ({"topic.auto.offset.reset": "latest"}, "kafka.auto.offset.reset"),
        ({"max.poll.interval.ms": 5000}, "max.poll.interval.ms"),
        ({"fetch.max.bytes": 1000}, "fetch.max.bytes"),
        ({"reconnect.backoff.ms": 5000}, "reconnect.backoff.ms"),
        ({"linger.ms": 20_000}, "linger.ms"),
        ({"linger.ms": 5, "queue.buffering.max.ms": 6}, "linger.ms and queue.buffering.max.ms are the same"),
    ],
    ids=str,
)
def test_what_one_kind_of_client_cannot_take_is_refused_at_once(settings, named):
    with pytest.raises(ConfigError, match=named):
        load_setup({"kafka": settings})


def test_the_emitters_check_tries_its_producer(kafka, name):
    """No other kind of client refuses this setting."""
    with pytest.raises(Stop, match=r"queuing\.strategy"):
        made(KafkaEmitter, topic=name, kafka={"bootstrap.servers": kafka.address, "queuing.strategy": "lifo"}).check()


def test_a_path_starts_at_the_configuration_or_else_at_the_working_directory(tmp_path, monkeypatch):
    (beside := tmp_path / "etc").mkdir()
    (working := tmp_path / "run").mkdir()
    monkeypatch.chdir(working)
    ca, certificate = Authority(beside).file, Authority(working).file.rename(working / "only-here.pem")
    paths = {"ssl.ca.location": ca.name, "ssl.certificate.location": certificate.name, "https.ca.location": "probe"}
    kafka = {"bootstrap.servers": "127.0.0.1:9", "security.protocol": "SSL", **paths}
    plugin = {"plugin": "kafka", "stream": "s", "topic": "t", "kafka": kafka}
    registry = {"url": "https://127.0.0.1:9", "ssl.ca.location": ca.name}
    config = {"kafka": kafka, "registry": registry, "publishers": {"in": plugin}, "emitters": {"out": plugin}}
    (beside / "bridge.yaml").write_text(json.dumps(config))
    setup = load_setup(beside / "bridge.yaml")
    for settings in (setup.config.kafka, *(one.config.kafka for one in setup.configured)):
        assert settings == kafka | {"ssl.ca.location": str(ca)}
    assert setup.config.registry["ssl.ca.location"] == str(ca)
