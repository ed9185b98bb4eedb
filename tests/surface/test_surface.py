"""A program written against a release keeps working. record.txt lists what it may rely on."""

import os
from pathlib import Path

from bridge.plugin import Emitter
from tests.support import eventually
from tests.surface import facts

RECORD = Path(__file__).with_name("record.txt")


class Nowhere(Emitter):
    def emit(self, batch):
        pass


def test_the_public_surface_only_grows(start_bridge, name):
    stream = {"name": name, "key": "k", "fields": {"k": "string"}}
    config = {"streams": [stream], "emitters": {"out": {"plugin": "nowhere", "stream": name}}}
    bridge = start_bridge(config, plugins={"nowhere": Nowhere})
    bridge.client.publish(name, [{"k": "a"}])
    bridge.wait_until_delivered("out")
    eventually(lambda: bridge.cache_status(name)["ready"])
    today = {
        *facts.python_names(),
        *facts.commands(),
        *facts.routes(bridge.http.get("/openapi.json").json()),
        *facts.other_routes(),
        *facts.settings(),
        *facts.metrics(bridge.http.get("/metrics").text),
    }
    recorded = set(RECORD.read_text().splitlines())

    broken = sorted(recorded - today)
    assert not broken, "These were released, and are now gone or changed. Bring them back:\n" + "\n".join(broken)
    if os.environ.get("KBRIDGE_RECORD_SURFACE"):
        RECORD.write_text("".join(f"{line}\n" for line in sorted(today)))
    else:
        added = sorted(today - recorded)
        assert not added, "These are new. If they should be public for good, run `make surface`:\n" + "\n".join(added)
