"""Made-up events, for demos and tests."""

from kbridge_plugins.simulate.publisher import Simulate
