"""Changes to the registry that wait are written together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bridge.errors import DifferentDefinition
from bridge.kafka import Cluster, Registry, Writer
from bridge.streams import parse_definition
from tests.support import eventually


@pytest.mark.parametrize("has_rival", [False, True])
def test_definitions_that_wait_share_a_record_and_each_gets_its_own_answer(kafka, name, has_rival):
    def definition(suffix, kind="long"):
        return parse_definition({"name": f"{name}{suffix}", "fields": {"v": kind}})

    def write_once_all_wait(messages):
        if not has_written.is_set():
            has_written.set()
            eventually(lambda: len(registry._proposals._waiting) == 1 + len(later))
        elif rivals:
            rivals.pop().define(definition("rival"))
        write(messages)

    cluster, has_written = Cluster({"bootstrap.servers": kafka.address}, name), threading.Event()
    registry, other = Registry(cluster, writer := Writer(cluster)), Registry(cluster, Writer(cluster))
    write, writer.write, rivals = writer.write, write_once_all_wait, [other] * has_rival
    later = [definition("a"), definition("b"), definition("same"), definition("same"), definition("same", "string")]
    with ThreadPoolExecutor(1 + len(later)) as pool:
        answers = [pool.submit(registry.define, definition("first"))]
        assert has_written.wait(60)
        for one in later:
            answers.append(pool.submit(registry.define, one))
            eventually(lambda: len(registry._proposals._waiting) >= len(answers) or answers[0].done())
    assert [one.result()[1] for one in answers[:-1]] == [True, True, True, True, False]
    assert isinstance(answers[-1].exception(), DifferentDefinition)
    catalog = other.sync()
    assert (catalog.changes, len(catalog.streams)) == (2 + has_rival, 4 + has_rival)
    assert len({one.value_id for one in catalog.streams.values()}) == len(catalog.streams)
    registry.close()
    other.close()
