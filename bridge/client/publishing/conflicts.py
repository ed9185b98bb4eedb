"""Judging a definition by the registry's own rules, without defining it."""

from bridge.client.calls import Calls, definition_of
from bridge.client.connection import Call
from bridge.errors import DifferentDefinition
from bridge.streams import StreamDefinition


def check_conflicts(calls: Calls, definition: StreamDefinition) -> Call[None]:
    """Raises DifferentDefinition. Topics that belong to no stream are not seen."""
    from bridge.kafka import Catalog, StreamVersion  # here, since it loads confluent-kafka

    catalog = Catalog()
    for described in (yield from calls.get("/v1/streams")):
        if "source" not in described:
            stream = StreamVersion(definition_of(described), 0, None)
            catalog.streams[stream.definition.id] = stream
            catalog.by_name[stream.definition.name] = catalog.by_topic[stream.topic] = stream
        elif described["name"] == definition.name:
            raise DifferentDefinition(f"{definition.name!r} is the name of a collector; choose another")
    if not catalog.is_defined(definition) and catalog.continued(definition) is None:
        catalog.new_topic(definition)
