import pytest

from tests.bridges import RunningBridge
from tests.conftest import unique
from tests.server.access.guarded import FORM, PLUGINS, auth_on


@pytest.fixture(scope="session")
def guarded(kafka):
    """A bridge with `auth`, with one of each kind of plugin on the stream `vault`, and the stream `yard` beside it."""
    prefix = unique()
    vault, yard = f"{prefix}-vault", f"{prefix}-yard"
    history = {
        "key": "k",
        "time": "at",
        "fields": {"k": "string", "at": "timestamp", "price": "double", "size": "long"},
    }
    config = {
        "namespace": prefix,
        "streams": [{"name": vault, **history}, {"name": yard, **FORM}],
        "publishers": {
            "vault-in": {"plugin": "hook", "stream": vault},
            "tracker": {"plugin": "snowplow", "stream": f"{vault}-clicks"},
        },
        "collectors": {f"{vault}-bars": {"plugin": "bars", "stream": vault, "interval": "1m"}},
        "emitters": {"vault-out": {"plugin": "nowhere", "stream": vault}},
        "auth": auth_on(prefix),
        "http": {"hosts": ["*.bridge.test"], "origins": ["https://app.test"]},
    }
    with RunningBridge(kafka.address, config, plugins=[PLUGINS], flight_port=0) as bridge:
        bridge.prefix, bridge.vault, bridge.yard = prefix, vault, yard
        yield bridge
