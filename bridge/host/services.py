"""What caches, publishers and emitters share once the bridge has reached Kafka."""

from dataclasses import dataclass

from bridge.config import Timeouts
from bridge.errors import UnknownStream
from bridge.host.ingest import Ingest
from bridge.host.worker import NotYet
from bridge.kafka import Cluster, Registry, StreamVersion


@dataclass(frozen=True)
class Services:
    cluster: Cluster
    registry: Registry
    ingest: Ingest
    timeouts: Timeouts

    def stream_to_read(self, name: str) -> StreamVersion:
        """The highest version on the named stream's topic, which reads all that is there. Raises NotYet."""
        try:
            topic = self.registry.find(name).topic
        except UnknownStream as unknown:
            raise NotYet(str(unknown)) from None
        return self.registry.catalog.by_topic[topic]
