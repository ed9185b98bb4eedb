"""A configured emitter at work: its place in its consumer group, and the orders that operators give it."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from bridge.config import Configured, Place
from bridge.errors import ConfigError, Unavailable
from bridge.host.emitting.instance import EmitterInstance
from bridge.host.emitting.plan import Plan, lag_of, may_miss_deletes, offsets_at, plan_of
from bridge.host.services import Services
from bridge.host.worker import NotYet, Worker
from bridge.kafka import Assignment, Controls, GroupMember
from bridge.plugin import Stop

_LOOK_SECONDS = 1.0
_IDLE_SECONDS = 0.05
_MISSED_DELETES = "it is further behind than Kafka keeps deletes (delete.retention.ms), so it may miss some"
_log = logging.getLogger("bridge")


class RunningEmitter:
    """`worker` delivers. A second thread watches Kafka, so that orders and lag get through while the sink blocks."""

    def __init__(self, services: Services, configured: Configured, kafka: Mapping[str, Any]) -> None:
        self.configured = configured
        self.worker = Worker(f"the emitter {configured.name}", self._deliver, at_end=self._close)
        self.worker.details.update(position=None, lag=None, rejected=0, paused=False, warnings=[])
        self._services, self._kafka, self._group = services, kafka, f"emitter.{configured.name}"
        self._watcher = Worker(f"the watch over the emitter {configured.name}", self._watch)
        self._looking = threading.Lock()
        self._controls: Controls | None = None
        self._member: GroupMember | None = None
        self._plan: Plan | None = None

    # For other threads. Each raises Unavailable.

    def pause(self, is_paused: bool) -> None:
        """Resuming also starts an emitter that has stopped."""
        self._connected().pause(is_paused)
        self.refresh()

    def rewind(self, to: Place) -> None:
        try:
            topic = self._look().topic
        except NotYet as reason:
            raise Unavailable(f"the emitter {self.configured.name} has nothing to read yet: {reason}") from None
        self._connected().rewind(topic, offsets_at(self._services.cluster, topic, to))
        self.refresh()

    def refresh(self) -> None:
        """Makes the position and lag in the worker's status current."""
        try:
            plan = self._look()
        except NotYet:
            return
        cluster = self._services.cluster
        positions = plan.positions(cluster, self.configured.emitting.start)
        lag = lag_of(cluster, plan.topic, positions)
        self.worker.details.update(position={str(one): offset for one, offset in sorted(positions.items())}, lag=lag)
        if lag and may_miss_deletes(cluster, plan, positions):
            self._warn(_MISSED_DELETES)

    def _connected(self) -> Controls:
        with self._looking:
            if self.worker.stopping.is_set():
                raise Unavailable("the bridge is stopping")
            self._controls = self._controls or Controls(self._services.cluster, self.configured.name)
            return self._controls

    def _look(self) -> Plan:
        controls = self._connected()
        with self._looking:
            orders = controls.orders()
            self.worker.details["paused"] = orders.is_paused
            last = self._plan
            self._plan = plan_of(self._services, self.configured.stream, self._group, orders, last)
            if last is not None and last.orders != orders:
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
            watcher.stopping.wait(_LOOK_SECONDS)

    # On the worker's thread

    def _deliver(self, worker: Worker) -> None:
        while not worker.stopping.is_set():
            plan = self._look()
            self._watcher.start()
            if worker.state in ("paused", "stopped", "waiting") and not plan.orders.is_paused:
                worker.state, worker.error = "starting", None
            if plan.orders.is_paused:
                self._member_for(plan)  # Kafka forgets the offsets of a group that stays empty
                worker.state, worker.error = "paused", None
                self._idle(plan)
                continue
            try:
                with (member := self._member_for(plan)).share(_IDLE_SECONDS * 4) as share:
                    # Only now has the last holder of these partitions committed all that it will.
                    if share is not None and (current := self._look()) == plan:
                        self._work_on(current, member, share)
            except (Stop, ConfigError) as stop:
                # Leaving lets a replica that can deliver have the partitions.
                self._leave()
                worker.has_stopped(str(stop))
                self._idle(plan)

    def _work_on(self, plan: Plan, member: GroupMember, share: Assignment) -> None:
        def goes_on() -> bool:
            return self._plan == plan and not share.ending.is_set() and not self.worker.stopping.is_set()

        if share.partitions:
            run = EmitterInstance(self._services, self.configured, self.worker, plan, self._warn)
            run.deliver(member, share, self._kafka, goes_on)
        else:
            self.worker.state, self.worker.error = "standby", None
            while goes_on():
                share.ending.wait(_IDLE_SECONDS)

    def _idle(self, plan: Plan) -> None:
        while self._plan == plan and not self.worker.stopping.wait(_IDLE_SECONDS):
            pass

    def _member_for(self, plan: Plan) -> GroupMember:
        if self._member is not None and self._member.topic != plan.topic:
            self._leave()
        self._member = self._member or GroupMember(self._services.cluster, self._group, plan.topic)
        return self._member

    def _leave(self) -> None:
        if self._member is not None:
            self._member.close()
            self._member = None

    def _close(self) -> None:
        self._watcher.stopping.set()
        self._leave()
        self._watcher.join(time.monotonic() + 3 * self._services.cluster.timeout)
        if self._controls is not None:
            self._controls.close()
