"""Work that a consumer group shares out among replicas: publishers' leaders, emitters' partitions, and stripes."""

import threading
from collections.abc import Callable

from bridge.kafka import Assignment, Cluster, GroupMember, Topic

POLL_SECONDS = 0.05


class PartitionOwner:
    """This replica's place in one group. It is kept through a failure of the work, so that a retry moves nothing."""

    def __init__(self, cluster: Cluster, group: str, stopping: threading.Event, *, sticky: bool = False) -> None:
        self.group = group
        self._cluster, self._stopping, self._sticky = cluster, stopping, sticky
        self._member: GroupMember | None = None

    @property
    def error(self) -> str | None:
        """The group's last error, until a commit or a rebalance succeeds."""
        return self._member.error if self._member else None

    def run(
        self,
        prepare: Callable[[], Topic],
        work: Callable[[Assignment | None], None],
        patience: float = POLL_SECONDS,
    ) -> None:
        """Calls the two in turn until `stopping` is set, or one raises.

        `prepare` names the topic whose partitions are shared out. `work` gets this replica's assignment, or None if
        the group has given none within `patience` seconds. A rebalance waits for `work` to return, for a bounded time.
        """
        while not self._stopping.is_set():
            topic = prepare()
            if self._member is not None and self._member.topic != topic:
                self.leave()
            self._member = self._member or GroupMember(self._cluster, self.group, topic, sticky=self._sticky)
            with self._member.assignment(patience) as assignment:
                work(assignment)

    def keeps(self, assignment: Assignment) -> bool:
        return not assignment.revoked.is_set() and not self._stopping.is_set()

    def hold(self, assignment: Assignment, goes_on: Callable[[], bool] = lambda: True) -> None:
        """Waits until the assignment must be given up, or `goes_on` turns false."""
        while self.keeps(assignment) and goes_on():
            assignment.revoked.wait(POLL_SECONDS)

    def leave(self) -> None:
        """Lets the other replicas have the partitions. Not to be called from `work`."""
        if self._member is not None:
            self._member.close()
            self._member = None
