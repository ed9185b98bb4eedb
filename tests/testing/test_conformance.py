"""The conformance suites pass sound plugins and say what is wrong with faulty ones. See also tests/plugins."""

import shutil
from pathlib import Path

import pytest

from bridge.plugin import Batch, Publisher
from bridge.streams import parse_definition
from bridge.testing import CollectorConformance, PublisherConformance
from tests.testing.outside import run_pytest


class TestTicker(CollectorConformance):
    plugin = "ticker"


class TestStream(CollectorConformance):
    plugin = "stream"


class TestHistory(CollectorConformance):
    plugin = "history"


class TestBars(CollectorConformance):
    plugin = "bars"

    def config(self):
        return {"interval": "1m"}


class TestSimulate(PublisherConformance):
    plugin = "simulate"


class TestAnAsyncPublisherOfItsOwnRows(PublisherConformance):
    class plugin(Publisher):
        def define(self, name):
            return parse_definition({"name": name, "fields": {"n": "long"}})

        async def read(self, after):
            for n in range(after or 0, 10**9):
                yield Batch([{"n": n}], position=n + 1)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faulty")
    shutil.copy(Path(__file__).with_name("faulty.py"), directory / "test_faulty.py")
    return run_pytest(directory)


def test_the_plugins_that_the_faulty_ones_derive_from_pass(outcomes):
    assert [outcome for test, outcome in outcomes.items() if "Sound" in test] == ["passed"] * 14


@pytest.mark.parametrize(
    ("test", "why"),
    [
        ("AcknowledgesEarly.test_crash_and_resume", "'key0' was acknowledged before it was durable"),
        ("IgnoresDeletes.test_deletes", "'A' was deleted, but delivered() still has it"),
        ("KeepsValuesOverNulls.test_nulls", "its field 'price' is 1.5, not None"),
        ("RoundsLongs.test_every_type", "'large' is 9007199254740992, not 9007199254740993"),
        ("Doubles.test_redelivery", "is there 2 times, though the emitter claims exactly once"),
        ("ResumesLate.test_redelivery", "row 1 was lost after a crash: read(after) must begin with the first row"),
        ("ResumesEarly.test_redelivery", "row 0 was stored 2 times after a crash"),
        ("TellsTheSourceEarly.test_crash_and_resume", "the source must be told only after the yield"),
        ("NeverStops.test_shutdown", "read() went on waiting when the bridge stopped"),
        ("ForgetsPositions.test_redelivery", "{'n': 0} was stored again after a crash: give each Batch a position"),
        ("CannotOpen.test_nulls", "the server is down"),
        ("SeesOnlyABatchsLastRow.test_redelivery", "batching changes what is held"),
        ("CollectorIgnoresDeletes.test_deletes", "a deleted key has left a trace"),
    ],
)
def test_a_faulty_plugin_fails_with_a_message_that_says_why(outcomes, test, why):
    assert outcomes[f"Test{test}"].startswith("failure")
    assert why in outcomes[f"Test{test}"]
