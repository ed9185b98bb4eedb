"""Where one reader's messages come from: a consumer of its own, or the shared one that suits it now."""

import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import Message

from bridge.kafka.backlog import Backlog, Runs
from bridge.kafka.cluster import Cluster, Offsets, Topic
from bridge.kafka.fetcher import Fetcher
from bridge.kafka.own_writes import OwnWrites
from bridge.kafka.shared_fetchers import SharedFetcher, Sharing

_BULK_SECONDS = 2.0
"""A reader counts as behind for this long after a bulk batch, since a move fetches some messages twice."""
_LIVE_SECONDS = 10.0
"""It stays with the live fetcher for this long after a message."""
_OVERLAP_SECONDS = 1.5
"""After a move, the earlier fetcher goes on for this long, since the new one first waits out its current fetch."""


class Supply:
    """For one thread at a time. It moves to another fetcher only in `take`, so call that every few seconds."""

    def __init__(self, cluster: Cluster, topic: Topic, settings: Mapping[str, Any], sharing: Sharing | None) -> None:
        """`settings` are for its own consumer."""
        self._topic, self._sharing, self._own = topic, sharing, Fetcher(cluster, settings)
        self.backlog = Backlog(topic, {}, _nothing)
        self._fetcher = self._own
        self._former: Fetcher | None = None
        self._paused: set[int] = set()
        self._moved_at = self._message_at = self._bulk_at = float("-inf")
        # One that catches up alone would need a new consumer each time that it went back to fetching.
        self._written, self._writer = OwnWrites(), sharing.writer if sharing and not sharing.catches_up_alone else None
        if self._writer:
            self._writer.observe(topic.name, self._written.note)

    @property
    def has_ended(self) -> bool:
        """Whether nothing more comes until `start` is called again."""
        return self.backlog.is_cut_off and self.backlog.is_empty

    @property
    def is_idle(self) -> bool:
        return self._fetcher is not self._own and not self.backlog.is_cut_off and self.backlog.is_empty

    def start(self, offsets: Offsets) -> None:
        self.end()
        sharing = self._sharing
        self.backlog = Backlog(self._topic, offsets, sharing.on_ready if sharing else _nothing)
        self._fetcher = sharing.fetchers.behind if sharing and not sharing.catches_up_alone else self._own
        self._follow()
        if self._fetcher is self._own:
            self._own.assign()

    def end(self) -> None:
        """Drops what has not been taken."""
        self.backlog.clear()
        self._written.backlog = None
        self._leave(self._fetcher)
        self._leave_former()

    def close(self) -> None:
        self.end()
        self._own.close()
        if self._writer:
            self._writer.ignore(self._topic.name, self._written.note)

    def pause(self, partitions: set[int]) -> None:
        """Resumes all others."""
        if partitions != self._paused:
            self._paused = partitions
            self._leave_former()
            self._follow()

    def take(self, timeout: float, limit: int) -> tuple[list[Message], Runs, list[Message], Offsets]:
        """What `Backlog.take` gives, and offsets before which nothing else is to come. Only its own consumer waits."""
        backlog, passed = self.backlog, {}
        if self._fetcher is self._own and backlog.is_empty:
            self._own.poll(timeout, limit)
        was_bulk = backlog.is_bulk
        messages, runs, events = backlog.take(limit)
        if isinstance(self._fetcher, SharedFetcher):
            self._fetcher.note_taken()
        elif backlog.is_empty and not backlog.is_cut_off:
            passed = self._own.positions()
        if self._sharing is not None and not backlog.is_cut_off:
            self._settle(self._sharing, len(messages), was_bulk)
        return messages, runs, events, passed

    def _settle(self, sharing: Sharing, taken: int, was_bulk: bool) -> None:
        if self._takes_own_writes(sharing):
            return
        now, fetchers = time.monotonic(), sharing.fetchers
        self._message_at = now if taken else self._message_at
        self._bulk_at = now if was_bulk else self._bulk_at
        if now - self._moved_at > _OVERLAP_SECONDS:
            self._leave_former()
        is_behind = len(self.backlog.ended) < len(self.backlog.next) or now - self._bulk_at < _BULK_SECONDS
        if is_behind and self._fetcher in (self._own, fetchers.behind):
            return
        is_live = now - self._message_at < _LIVE_SECONDS and sharing.is_awaited()
        if (fitting := fetchers.live if is_live else fetchers.quiet) is not self._fetcher:
            self._leave_former()
            self._former, self._fetcher, self._moved_at = self._fetcher, fitting, now
            self._follow()
            if self._former is self._own:
                self._leave_former()
                self._own.close()

    def _takes_own_writes(self, sharing: Sharing) -> bool:
        backlog, written = self.backlog, self._written
        if written.backlog is backlog:
            if written.is_expired or sharing.is_awaited():
                backlog.cut_off()
        elif not sharing.is_awaited() and written.follow(backlog):
            self._leave(self._fetcher)
            self._leave_former()
        return written.backlog is backlog

    def _follow(self) -> None:
        self._fetcher.follow(self.backlog, self.backlog.next.keys() - self._paused)

    def _leave(self, fetcher: Fetcher) -> None:
        fetcher.follow(self.backlog, ())

    def _leave_former(self) -> None:
        if self._former is not None:
            self._leave(self._former)
            self._former = None


def _nothing() -> None:
    pass
