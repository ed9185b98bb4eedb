"""Keeping a configured collector caught up with the topics of all its streams."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from bridge.cache import Collector
from bridge.config import CacheSettings, Configured, redact
from bridge.host.caching.cache import Cache
from bridge.host.caching.checkpoint_file import Unusable
from bridge.host.caching.checkpoints import REST_PER_WORK, CollectorCheckpoint
from bridge.host.caching.collecting import Collecting, Findings, Rebuild
from bridge.host.caching.feed import Feed
from bridge.host.caching.gathering import Gathering
from bridge.host.caching.memory import Budget
from bridge.host.caching.progress import Progress
from bridge.host.pool import Steps
from bridge.host.services import Services
from bridge.host.worker import Worker
from bridge.kafka import Offsets, Topic, TopicReplaced
from bridge.plugin import CollectorPlugin, Invoker, opened
from bridge.streams import Events

_log = logging.getLogger("bridge")


class CollectorFeed(Feed):
    """Reads the collector's own stream, and has a feed for each that it follows. They take turns on one thread, since
    the plugin may block or hold what belongs to a thread, and when one must start anew all do."""

    def __init__(
        self,
        services: Services,
        budget: Budget,
        configured: Configured,
        settings: CacheSettings,
        on_cache: Callable[[Cache], None],
        checkpoint_dir: Path | None,
        interval: Callable[[], float],
    ) -> None:
        """`interval` gives the seconds between two checkpoints."""
        source = partial(services.stream_to_read, configured.stream)
        super().__init__(services, budget, configured, settings, source, on_cache, None, is_derived=True)
        self.followed = [_Followed(self, name) for name in configured.follows]
        self._findings: defaultdict[Topic, Findings] = defaultdict(Findings)
        self._interval = interval
        self._refusal: str | None = None
        """Why the last instance could not start from the checkpoint."""
        assert issubclass(configured.plugin, CollectorPlugin)
        if checkpoint_dir and configured.plugin.checkpoint_version is not None:
            self._checkpoint = CollectorCheckpoint(
                services, checkpoint_dir, settings, None, self.label, budget.limit, configured=configured
            )

    def problem(self) -> str | None:
        of_others = (f"{one.label}: {problem}" for one in self.followed if (problem := one.problem()))
        return super().problem() or next(of_others, None)

    def ready(self, offsets: Offsets) -> Cache | None:
        return super().ready(offsets) if all(one.ready({}) for one in self.followed) else None

    def _made_progress(self) -> None:
        if all(one._caught_up_at for one in self.followed):
            super()._made_progress()

    def _build_and_follow(self, worker: Worker) -> Steps:
        feeds = [self, *self.followed]
        sources = [one._source() for one in feeds]
        plugin = self._plugin(sources[0])
        if follows := self.configured.follows:
            plugin.followed = {name: one.definition for name, one in zip(follows, sources[1:], strict=True)}
        held = plugin.define(plugin.stream)
        held = replace(
            held, name=self.name, topic=None, partitions=None, key_schema_id=None, retention=None, adopt=None
        )
        collector, lock = self._collector(held), threading.Lock()
        caches = [replace(self._empty_cache(one, collector), lock=lock) for one in sources]
        try:
            with opened(plugin) as run, ExitStack() as stack:
                is_restored = self._restore(plugin, run, caches)
                each: list[Steps] = []
                for feed, name, cache in zip(feeds, (None, *follows), caches, strict=True):
                    feed._progress = Progress(feed.label)
                    feed._progress.from_checkpoint, feed._progress.refusal = is_restored, self._refusal
                    collect = partial(self._collect, plugin, run, name, cache.collector)
                    guarded = Collecting(self.name, cache, self._services.ingest, self._findings[cache.topic], collect)
                    each.append(stack.enter_context(closing(feed._read(cache, guarded))))
                self._refusal = None
                yield from self._take_turns(each, caches[0])
        except Rebuild:
            return
        except TopicReplaced:  # its offsets may name other events now
            self._findings.clear()
            if self._checkpoint:
                self._checkpoint.discard(caches[0])
            raise
        finally:
            for feed in self.followed:
                feed._caught_up_at = None

    def _collect(
        self, plugin: CollectorPlugin, run: Invoker, followed: str | None, into: Collector, events: Events
    ) -> None:
        if self.followed:  # two topics' sequences would collide, so the collector numbers the events itself
            events = replace(events, sequence=None)
        run(plugin.collect(events, into) if followed is None else plugin.collect_from(followed, events, into))

    def _take_turns(self, each: list[Steps], cache: Cache) -> Steps:
        saved, rest = time.monotonic(), 0.0
        for sleeps in zip(*each, strict=False):
            if self._checkpoint and (began := time.monotonic()) - saved >= max(self._interval(), rest):
                self._checkpoint.save(cache)
                saved = time.monotonic()
                rest = REST_PER_WORK * (saved - began)
            self.worker.details["rejected"] = sum(len(one.set_aside) for one in self._findings.values())
            yield min(sleeps)
        if self._checkpoint and self.worker.stopping.is_set():
            self._checkpoint.save(cache)

    def _restore(self, plugin: CollectorPlugin, run: Invoker, caches: list[Cache]) -> bool:
        """Whether there was a checkpoint. Raises Rebuild if there was one that cannot be used."""
        if not isinstance(checkpoint := self._checkpoint, CollectorCheckpoint):
            return False
        checkpoint.followed = caches[1:]
        checkpoint.get_state = lambda: run(plugin.checkpoint())
        checkpoint.set_state = lambda state: run(plugin.restore(state))
        try:
            return self._refusal is None and checkpoint.load(caches[0])
        except Unusable as reason:
            _log.warning("the checkpoint of %s is not used, and Kafka is read instead: %s", self.label, reason)
            self._refusal = redact(str(reason))
            raise Rebuild from None


class _Followed(Feed):
    def __init__(self, owner: Feed, stream: str) -> None:
        source = partial(owner._services.stream_to_read, stream)
        super().__init__(
            owner._services,
            owner._budget,
            owner.configured,
            owner.settings,
            source,
            lambda cache: None,
            None,
            is_derived=True,
        )
        self.label = f"{stream} in {owner.name}"
        self.worker, self.observers, self._gathering = owner.worker, owner.observers, Gathering(owner.worker.wake)

    def _made_progress(self) -> None:
        """Its owner says so, once all have."""
