"""The suites that hold a publisher, a collector or an emitter to its contract."""

from bridge.testing.conformance.collectors import CollectorConformance
from bridge.testing.conformance.emitters import EmitterConformance
from bridge.testing.conformance.publishers import PublisherConformance
