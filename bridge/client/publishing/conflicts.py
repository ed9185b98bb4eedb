"""Judging a definition by the registry's own rules, without defining it."""

from bridge.client.calls import Calls, definition_of
from bridge.client.connection import Call
from bridge.errors import DifferentDefinition
from bridge.streams import StreamDefinition


def check_conflicts(calls: Calls, definition: StreamDefinition) -> Call[None]:
    """Raises DifferentDefinition. Topics that belong to no stream are not seen."""
    from bridge.kafka import Catalog  # here, since it loads confluent-kafka

    listed = yield from calls.get("/v1/streams")
    if any("source" in one and one["name"] == definition.name for one in listed):
        raise DifferentDefinition(f"{definition.name!r} is the name of a collector; choose another")
    catalog = Catalog.of(definition_of(one) for one in listed if "source" not in one)
    if not catalog.is_defined(definition) and catalog.continued(definition) is None:
        catalog.new_topic(definition)
