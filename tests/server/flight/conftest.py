import pytest
from pyarrow import flight

from bridge.server.access.guard import Guard
from bridge.server.flight.server import FlightServer


@pytest.fixture(scope="module")
def flight_server(bridge):
    with FlightServer(bridge.bridge, Guard(bridge.bridge.setup.config), "127.0.0.1", 0) as server:
        yield server


@pytest.fixture(scope="module")
def client(flight_server):
    with flight.connect(flight_server.url) as connected:
        yield connected
