"""One run of a publisher or an emitter, from making the plugin until it ends or fails."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from bridge.errors import UnknownStream
from bridge.host._config import Configured
from bridge.host._demand import DemandListener
from bridge.host._feed import Services
from bridge.host._inbox import Inbox
from bridge.host._ingest import Load
from bridge.host._roles import Batch, Context, Delivery, Emitter, Publisher, Stop
from bridge.host._source import Decoder
from bridge.host._supervisor import NotYet, Worker, opened
from bridge.kafka._catalog import Stream
from bridge.kafka._group import GroupReader
from bridge.streams import Events
from bridge.streams._json import dump_json, parse_json

_EMIT_ROWS = 10_000


def run_publisher(
    services: Services, configured: Configured, worker: Worker, *, inbox: Inbox, kafka: Mapping[str, Any]
) -> None:
    """Each version of the stream gets an instance of its own."""
    lease, is_outdated = services.timeouts.demand_lease.total_seconds(), True
    while is_outdated and not worker.stopping.is_set():
        with closing(DemandListener(services.cluster, lease, worker.stopping)) as demand:
            context = Context(configured.name, worker.stopping, demand.poll, inbox.take, kafka)
            plugin = configured.plugin(configured.config, context)
            assert isinstance(plugin, Publisher)
            try:
                demand.stream = stream = _stream_to_write(services, configured.stream, plugin)
                is_outdated = _pull(services, configured, worker, plugin, stream)
            finally:
                inbox.refuse_taken()


def _pull(services: Services, configured: Configured, worker: Worker, plugin: Publisher, stream: Stream) -> bool:
    """Stores the plugin's batches. Returns whether it left off because the stream has a new version."""
    name, ingest = f"plugin:{configured.name}", services.ingest
    plugin.stream = stream.definition
    # Opening the session settles a transaction that a crash left open, so the position read here is final.
    with ingest.named.session(stream.topic, name) as session:
        resume = session.position.resume
    with opened(plugin):
        worker.has_started()
        is_last = False
        for batch in plugin.read(None if resume is None else parse_json(resume, exact=False)):
            if not isinstance(batch, Batch):
                raise Stop(f"read() must yield Batch objects, not {type(batch).__name__}")
            current = services.registry.find(configured.stream)
            if current != stream and batch.position is not None:
                return True  # the next instance reads this batch again
            position = None if batch.position is None else dump_json(batch.position).decode()
            target = stream if isinstance(batch.rows, Events) else current
            load, accepted = _load_of(batch, target), 0
            if len(load.events) or load.bad or position not in (None, resume):
                receipt = ingest.publish(
                    target,
                    load,
                    origin=batch.origin or f"publisher {configured.name}, after {worker.rows} rows",
                    keep_bad=True,
                    publisher=None if position is None and load.numbers is None else name,
                    resume=None if position is None else (resume, position),
                )
                if receipt.rejected:
                    plugin.log.warning(
                        "%d rows became dead letters, first %s", len(receipt.rejected), receipt.rejected[0]
                    )
                resume, accepted = position or resume, receipt.accepted
            elif current != stream:
                return True  # only when idle, so that no stored batch misses its acknowledgement
            worker.made_progress(accepted)
            # The code after a `yield` acknowledges, so a plugin is resumed once more when the bridge stops.
            if is_last:
                break
            is_last = worker.stopping.is_set()
    return False


def _load_of(batch: Batch, stream: Stream) -> Load:
    load = Load.of(stream.definition, batch.rows)
    bad = list(load.bad)
    for at, one in enumerate(bad if batch.sources else ()):
        origin, original = batch.sources[one.refusal.row]
        bad[at] = replace(one, origin=origin, original=original)
    return replace(load, bad=[*bad, *batch.bad_rows])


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
