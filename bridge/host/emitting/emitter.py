"""A configured emitter: its membership of its consumer group, and operators' pauses and rewinds."""

import logging
import threading
import time

from bridge.config import Configured, StartPoint
from bridge.errors import ConfigError, Unavailable
from bridge.host.emitting.instance import EmitterInstance
from bridge.host.emitting.plan import Plan, lag_of, may_miss_deletes, offsets_at, plan_of
from bridge.host.ownership import POLL_SECONDS, PartitionOwner
from bridge.host.services import Services
from bridge.host.worker import NotYet, Worker
from bridge.kafka import Assignment, Controls, Topic
from bridge.plugin import Stop

_WATCH_SECONDS = 1.0
_MISSED_DELETES = "it is further behind than Kafka keeps deletes (delete.retention.ms), so it may miss some"
_log = logging.getLogger("bridge")


class RunningEmitter:
    """`worker` delivers. A second thread watches for pauses, rewinds and lag, since the sink may block."""

    def __init__(self, services: Services, configured: Configured) -> None:
        self.configured = configured
        self.worker = Worker(f"the emitter {configured.name}", self._deliver, at_end=self._close)
        self.worker.details.update(position=None, lag=None, rejected=0, paused=False, warnings=[])
        self._services = services
        self._owner = PartitionOwner(services.cluster, f"emitter.{configured.name}", self.worker.stopping)
        self._watcher = Worker(f"the watch over the emitter {configured.name}", self._watch)
        self._lock = threading.Lock()
        self._controls: Controls | None = None
        self._plan: Plan | None = None
        """As last read from Kafka, by any thread."""
        self._prepared: Plan | None = None
        """The one that the worker acts on."""

    # For other threads. Each raises Unavailable.

    def pause(self, is_paused: bool) -> None:
        """Resuming also starts an emitter that has stopped."""
        self._open_controls().pause(is_paused)
        self.refresh()

    def rewind(self, to: StartPoint) -> None:
        try:
            topic = self._read_plan().topic
        except NotYet as reason:
            raise Unavailable(f"the emitter {self.configured.name} has nothing to read yet: {reason}") from None
        self._open_controls().rewind(topic, offsets_at(self._services.cluster, topic, to))
        self.refresh()

    def refresh(self) -> None:
        """Makes the position and lag in the worker's status current."""
        try:
            plan = self._read_plan()
        except NotYet:
            return
        cluster = self._services.cluster
        positions = plan.positions(cluster, self.configured.emitting.start)
        lag = lag_of(cluster, plan.topic, positions)
        self.worker.details.update(position={str(one): offset for one, offset in sorted(positions.items())}, lag=lag)
        if lag and may_miss_deletes(cluster, plan, positions):
            self._warn(_MISSED_DELETES)

    def _open_controls(self) -> Controls:
        with self._lock:
            if self.worker.stopping.is_set():
                raise Unavailable("the bridge is stopping")
            self._controls = self._controls or Controls(self._services.cluster, self.configured.name)
            return self._controls

    def _read_plan(self) -> Plan:
        controls = self._open_controls()
        with self._lock:
            control = controls.read()
            self.worker.details["paused"] = control.is_paused
            last = self._plan
            self._plan = plan_of(self._services, self.configured.stream, self._owner.group, control, last)
            if last is not None and last.control != control:
                self.worker.hurry()
            return self._plan

    def _warn(self, warning: str) -> None:
        if warning not in (known := self.worker.details["warnings"]):
            _log.warning("%s: %s", self.worker.label, warning)
            self.worker.details["warnings"] = [*known[-9:], warning]

    def _watch(self, watcher: Worker) -> None:
        while not watcher.stopping.is_set():
            try:
                self.refresh()
            except Unavailable:
                if not self.worker.stopping.is_set():
                    raise
                return
            watcher.made_progress()
            watcher.stopping.wait(_WATCH_SECONDS)

    # On the worker's thread

    def _deliver(self, worker: Worker) -> None:
        while not worker.stopping.is_set():
            try:
                self._owner.run(self._prepare, self._work, patience=4 * POLL_SECONDS)
            except (Stop, ConfigError) as stop:
                self._owner.leave()  # so that a replica which can deliver gets the partitions
                worker.has_stopped(str(stop))
                while self._plan == self._prepared and not worker.stopping.wait(POLL_SECONDS):
                    pass

    def _prepare(self) -> Topic:
        worker = self.worker
        self._prepared = plan = self._read_plan()
        self._watcher.start()
        if plan.control.is_paused:
            worker.state, worker.error = "paused", None
        elif worker.state in ("paused", "stopped", "waiting"):
            worker.state, worker.error = "starting", None
        return plan.topic

    def _work(self, assignment: Assignment | None) -> None:
        # The offsets are read again, since only now has the last owner of these partitions committed all that it will.
        if assignment is None or (plan := self._read_plan()) != self._prepared:
            return

        def goes_on() -> bool:
            return self._plan == plan and self._owner.keeps(assignment)

        if plan.control.is_paused:
            self._owner.hold(assignment, goes_on)  # Kafka forgets the offsets of a group that stays empty
        elif assignment.partitions:
            instance = EmitterInstance(self._services, self.configured, self.worker, plan, self._warn)
            instance.deliver(self._owner, assignment, goes_on)
        else:
            self.worker.state, self.worker.error = "standby", None
            self._owner.hold(assignment, goes_on)

    def _close(self) -> None:
        self._watcher.stopping.set()
        self._owner.leave()
        self._watcher.join(time.monotonic() + 3 * self._services.cluster.timeout)
        if self._controls is not None:
            self._controls.close()
