"""Running a publisher on one replica at a time.

Each publisher has a consumer group of its own on a topic of one partition, and runs where that partition is. So only
replicas that are configured with it compete for it. The group decides who should run; that two never store the same
rows rests on the publisher's transactional id, which fences a former holder.
"""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from bridge.host.services import Services
from bridge.host.worker import Worker
from bridge.kafka import Assignment, GroupMember

_LOOK_SECONDS = 0.05
_log = logging.getLogger("bridge")


class LeaderElection(Worker):
    """Runs `job` on a worker of its own whenever the group gives this replica the turn."""

    def __init__(self, services: Services, name: str, job: Callable[[Worker], None]) -> None:
        super().__init__(f"the publisher {name}", self._take_turns)
        self._services, self._group, self._publish = services, f"publisher.{name}", job
        self._turn: Worker | None = None

    def status(self) -> dict[str, Any]:
        turn, earlier = self._turn, super().status()
        if turn is None:
            return earlier
        now = turn.status()
        return now | {name: now[name] + earlier[name] for name in ("rows", "restarts")}

    def _take_turns(self, _: Worker) -> None:
        cluster = self._services.cluster
        topic = cluster.ensure_topic(cluster.own_topic("seats"), 1, {"cleanup.policy": "delete"})
        heard_at, patience = time.monotonic(), 2 * cluster.timeout
        with closing(GroupMember(cluster, self._group, topic, sticky=True)) as member:
            while not self.stopping.is_set():
                with member.share(_LOOK_SECONDS) as share:
                    if share is None and (member.trouble or time.monotonic() - heard_at > patience):
                        cause = member.trouble or "it is away, or waits for a replica that has died"
                        self.state = "retrying"
                        self.error = f"Kafka at {cluster.address} has not said which replica runs it: {cause}"
                    elif share is None:
                        self.state, self.error = "starting", None
                    elif not share.partitions:
                        self.state, self.error = "standby", None
                        self._hold(share, lambda: True)
                    elif not self._take_turn(share):
                        return
                if share is not None:
                    heard_at, patience = time.monotonic(), 0 if share.is_lost else cluster.timeout

    def _take_turn(self, share: Assignment) -> bool:
        """False if the publisher has stopped itself. The seat is then given up, since the cause may be local.

        One that has finished keeps it, or each replica in turn would publish the same again.
        """
        if self.state == "standby":
            _log.info("%s moves to this replica", self.label)
        self._turn = turn = Worker(self.label, self._publish)
        turn.start()
        self._hold(share, lambda: turn.state != "stopped")
        if turn.state == "stopped":
            return False
        if not self.stopping.is_set():
            _log.warning("%s pauses here: Kafka no longer says that it is this replica's", self.label)
        turn.stopping.set()
        turn.join(time.monotonic() + self._services.timeouts.shutdown.total_seconds())
        ended = self.status()
        self._turn, self.rows, self._restarts = None, ended["rows"], ended["restarts"]
        return True

    def _hold(self, share: Assignment, goes_on: Callable[[], bool]) -> None:
        while goes_on() and not share.ending.is_set() and not self.stopping.wait(_LOOK_SECONDS):
            pass
