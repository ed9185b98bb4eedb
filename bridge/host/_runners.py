"""One run of a publisher or an emitter, from making the plugin until it ends or fails."""

from contextlib import closing
from dataclasses import replace

from bridge.errors import UnknownStream
from bridge.host._config import Configured
from bridge.host._demand import DemandListener
from bridge.host._feed import Services
from bridge.host._ingest import Load
from bridge.host._roles import Batch, Context, Delivery, Emitter, Publisher, Stop
from bridge.host._source import Decoder
from bridge.host._supervisor import NotYet, Worker, opened
from bridge.kafka._catalog import Stream
from bridge.kafka._group import GroupReader
from bridge.streams._json import dump_json, parse_json

_EMIT_ROWS = 10_000


def run_publisher(services: Services, configured: Configured, worker: Worker) -> None:
    name, ingest = f"plugin:{configured.name}", services.ingest
    lease = services.timeouts.demand_lease.total_seconds()
    with closing(DemandListener(services.cluster, lease, worker.stopping)) as demand:
        plugin = configured.plugin(configured.config, Context(configured.name, worker.stopping, demand.poll))
        assert isinstance(plugin, Publisher)
        demand.stream = stream = _stream_to_write(services, configured.stream, plugin)
        plugin.stream = stream.definition
        # Opening the session settles a transaction that a crash left open, so the position read here is final.
        with ingest.named.session(stream.topic, name) as session:
            resume = session.position.resume
        with opened(plugin):
            worker.has_started()
            for batch in plugin.read(None if resume is None else parse_json(resume, exact=False)):
                if not isinstance(batch, Batch):
                    raise Stop(f"read() must yield Batch objects, not {type(batch).__name__}")
                load = Load.of(stream.definition, batch.rows)
                position = None if batch.position is None else dump_json(batch.position).decode()
                receipt = ingest.publish(
                    stream,
                    replace(load, bad=[*load.bad, *batch.bad_rows]),
                    origin=batch.origin or f"publisher {configured.name}, after {worker.rows} rows",
                    keep_bad=True,
                    publisher=None if position is None and load.numbers is None else name,
                    resume=None if position is None else (resume, position),
                )
                if receipt.rejected:
                    plugin.log.warning(
                        "%d rows became dead letters, first %s", len(receipt.rejected), receipt.rejected[0]
                    )
                resume = position or resume
                worker.made_progress(receipt.accepted)
                if worker.stopping.is_set():
                    return


def _stream_to_write(services: Services, name: str, plugin: Publisher) -> Stream:
    try:
        return services.registry.find(name)
    except UnknownStream as unknown:
        definition = plugin.define(name)
        if definition is None:
            raise NotYet(str(unknown)) from None
    return services.registry.define(definition)[0]


def stream_to_read(services: Services, name: str) -> Stream:
    """The highest version on the named stream's topic, which reads all that is there."""
    try:
        topic = services.registry.find(name).topic
    except UnknownStream as unknown:
        raise NotYet(str(unknown)) from None
    return services.registry.catalog.by_topic[topic]


def run_emitter(services: Services, configured: Configured, worker: Worker) -> None:
    """The group's offset moves only after `emit` has returned, so a failure or a crash means delivering again."""
    while not worker.stopping.is_set():
        stream = stream_to_read(services, configured.stream)
        plugin = configured.plugin(configured.config, Context(configured.name, worker.stopping))
        assert isinstance(plugin, Emitter)
        plugin.stream = stream.definition
        decoder = Decoder(services.registry, stream, with_arrival=False, ingest=services.ingest)
        topic = services.registry.topic_of(stream)
        with opened(plugin), GroupReader(services.cluster, topic, f"emitter.{configured.name}") as reader:
            worker.has_started()
            while not worker.stopping.is_set():
                received = reader.read(0.1, _EMIT_ROWS)
                events = decoder.events(received) if received else None
                # Decoding has read the registry as far as these messages need, so a new version is known by now.
                if (current := stream_to_read(services, configured.stream)) != stream and (
                    current.topic == stream.topic or received is None
                ):
                    break
                if received and events is not None:
                    if len(events):
                        plugin.emit(Delivery(stream.definition, events, topic.name))
                    reader.commit(received.next_offsets())
                    worker.made_progress(len(events))
