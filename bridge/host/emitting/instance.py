"""One instance of an emitter, fed from Kafka until it fails or its partitions or plan change."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bridge.config import Configured, redact
from bridge.host.decoder import Decoder
from bridge.host.emitting.acknowledgements import AckTracker
from bridge.host.emitting.batching import BatchAccumulator, EventFilter, delivery_of
from bridge.host.emitting.plan import Plan, offsets_at
from bridge.host.services import Services
from bridge.host.worker import Worker
from bridge.kafka import (
    BATCH_SIZE,
    Assignment,
    DeadLetter,
    GroupMember,
    Offsets,
    Reader,
    Received,
    TopicReplaced,
    has_reached,
)
from bridge.plugin import Context, Delivery, Emitter, Stop, opened
from bridge.streams import Int64s, dump_json

_READ_SECONDS = 0.05


class EmitterInstance:
    def __init__(
        self, services: Services, configured: Configured, worker: Worker, plan: Plan, warn: Callable[[str], None]
    ) -> None:
        self._services, self._configured = services, configured
        self._worker, self._plan, self._warn = worker, plan, warn
        self._settings = settings = configured.emitting
        self._choice = EventFilter(plan.stream.definition, settings.keys, settings.columns)
        self._decoder = Decoder(
            services.registry,
            plan.stream,
            with_arrival=False,
            ingest=services.ingest,
            newest=lambda: services.stream_to_read(plan.stream.definition.id),
        )
        self._backlog = BatchAccumulator(settings.batch, plan.topic.partitions)

    def deliver(
        self, member: GroupMember, share: Assignment, kafka: Mapping[str, Any], goes_on: Callable[[], bool]
    ) -> None:
        """What the emitter holds is flushed when `goes_on` turns false. After a failure it is delivered again."""
        configured, worker, plan = self._configured, self._worker, self._plan
        # Stored at once, so that a crash cannot move a start at `latest`, and a later gap is noticed.
        share.store(start := self._start(share), plan.note)
        plugin = configured.plugin(configured.config, Context(configured.name, worker.stopping, kafka=kafka))
        assert isinstance(plugin, Emitter)
        plugin.stream = self._choice.stream
        with opened(plugin) as run, Reader(self._services.cluster, plan.topic, start) as reader:
            courier = AckTracker(plugin, run, start, self._set_aside, time.monotonic)
            worker.has_started()
            if worker.state == "retrying" and has_reached(start, self._ends(share)):
                worker.made_progress()  # no row is left by which it could show that it is well

            def record() -> None:
                if courier.safe != share.stored[0]:
                    share.store(courier.safe, plan.note)
                    worker.made_progress(courier.take_delivered())
                if worker.state == "running":
                    worker.error = member.trouble

            def empty_backlog() -> bool:
                parts = [delivery_of(plugin.stream, one, plan.topic, plan.rewind) for one in self._backlog.take()]
                while parts and goes_on():
                    parts[:1] = courier.offer(parts[0])
                    courier.flush(only_if_due=True)
                    record()
                return not parts

            stop: Stop | None = None
            while goes_on():
                try:
                    if not self._read(reader):
                        break
                except Stop as error:
                    # What has been read may no longer be in Kafka, so this is its last chance.
                    stop = error
                    empty_backlog()
                    break
                if self._backlog.due_in(time.monotonic()) == 0 and not empty_backlog():
                    break
                for partition, offset in () if self._backlog else reader.positions.items():
                    courier.pass_to(partition, offset)
                courier.flush(only_if_due=True)
                record()
            # Once the handover's time is up, another replica is delivering what is held here.
            if not share.is_lost:
                courier.flush()
                record()
            if stop is not None:
                raise stop

    def _ends(self, share: Assignment) -> Offsets:
        ends = offsets_at(self._services.cluster, self._plan.topic, "end")
        return {partition: ends[partition] for partition in share.partitions}

    def _start(self, share: Assignment) -> Offsets:
        stored, note = share.stored
        if stored and self._plan.is_own(note):
            return stored
        positions = self._plan.positions(self._services.cluster, self._settings.start)
        return {partition: positions[partition] for partition in share.partitions}

    def _read(self, reader: Reader) -> bool:
        """Adds to the backlog. Returns False if what was read needs a later version of the stream."""
        due_in = self._backlog.due_in(time.monotonic())
        timeout = _READ_SECONDS if due_in is None else min(due_in, _READ_SECONDS)
        try:
            received = reader.read(timeout, min(BATCH_SIZE, self._backlog.room))
        except TopicReplaced as error:
            raise Stop(f"{error}, so the position is past its end. {self._cure('a time or earliest')}") from None
        while reader.gaps:
            gap = reader.gaps.pop(0)
            lost = f"{gap.stop - gap.start:,} events are lost: {gap}"
            if self._settings.on_gap == "stop":
                raise Stop(f"{lost}. {self._cure('earliest')}, and so does `on_gap: continue`")
            self._warn(lost)
        if received is None:
            return True
        events = self._decoder.events(received)
        if self._decoder.is_outdated():
            return False
        assert events.sequence is not None
        sizes = _sizes(received)
        if len(events) < len(received):
            sizes = sizes[np.isin(received.sequences(), events.sequence)]
        chosen, positions = self._choice.of(events)
        self._backlog.add(chosen, sizes[positions], time.monotonic())
        return True

    def _cure(self, place: str) -> str:
        return f"`kbridge emitters rewind {self._configured.name} --to {place}` goes on from what is there"

    def _set_aside(self, bad: Delivery, reason: str) -> None:
        name, stream = self._configured.name, self._plan.stream.definition.name
        place = f"emitter {name}, topic {bad.topic}, partition {bad.partition}"
        letters = [
            DeadLetter(stream, f"{place}, offset {offset}", redact(reason), dump_json(row), emitter=name)
            for offset, row in zip(bad.offsets.tolist(), bad.json_rows, strict=True)
        ]
        self._services.ingest.set_aside(letters)
        self._worker.details["rejected"] += len(letters)
        self._warn("it has rejected rows, which are now dead letters")


def _sizes(received: Received) -> Int64s:
    values = received.messages.values
    try:
        return np.fromiter(map(len, values), np.int64, len(values))  # type: ignore[arg-type]
    except TypeError:
        return np.fromiter((len(value or b"") for value in values), np.int64, len(values))
