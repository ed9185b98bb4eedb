import pytest

from tests.client.publishing.outside import Relay


@pytest.fixture
def relay():
    with Relay() as running:
        yield running
