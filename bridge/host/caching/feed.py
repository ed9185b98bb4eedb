"""Keeping one collector caught up with its topic."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bridge.cache import Collector, Limits, segments_of, version_of
from bridge.config import CacheSettings, Configured
from bridge.errors import BridgeError, Unavailable
from bridge.host.caching.cache import Cache, may_lack_deletes
from bridge.host.caching.checkpoint_file import Unusable
from bridge.host.caching.checkpoints import Checkpoint
from bridge.host.caching.files import remove
from bridge.host.caching.gathering import Gathering
from bridge.host.caching.memory import Budget, OutOfRoom, Share
from bridge.host.caching.progress import Progress
from bridge.host.caching.succession import Succession
from bridge.host.end_watch import Look, Watch
from bridge.host.pool import UNTIL_WOKEN, Steps
from bridge.host.services import Services
from bridge.host.stream_reader import Decoder, Fetched, NewVersion, StreamReader
from bridge.host.worker import Worker
from bridge.kafka import (
    BATCH_SIZE,
    LogTruncated,
    Offsets,
    Sharing,
    StreamVersion,
    Topic,
    TopicReplaced,
    has_reached,
    lag_behind,
)
from bridge.plugin import CollectorPlugin, Context, opened
from bridge.streams import Events, StreamDefinition

_CHECK_SECONDS = 1.0
_READ_SECONDS, _RETRY_SECONDS = 0.05, 0.2
_log = logging.getLogger("bridge")


class _TopicEnd(NamedTuple):
    """Where the topic ended at some moment."""

    offsets: Offsets
    monotonic: float
    wall: float


class Feed:
    """Starts from a checkpoint if it has one. Rebuilds from the start of the topic after a failure, a new version or
    a new topic, and serves a large stream meanwhile as `Succession` says. Outages only pause it."""

    followed: "Sequence[Feed]" = ()
    """The feeds of other streams that fill its collector too."""

    def __init__(
        self,
        services: Services,
        budget: Budget,
        configured: Configured,
        settings: CacheSettings,
        source: Callable[[], StreamVersion],
        on_cache: Callable[[Cache], None],
        checkpoint_dir: Path | None,
        *,
        is_derived: bool = False,
        partition: int | None = None,
        configured_for: Callable[[StreamDefinition], Configured] | None = None,
        is_rebuild: bool = False,
    ) -> None:
        """With a `partition`, it holds that one alone. `configured_for` chooses the collector for each version.
        A rebuild serves nobody, and leaves its cache to another feed."""
        self._configured_for = configured_for or (lambda stream: configured)
        self.name, self.configured, self.is_derived = configured.name, configured, is_derived
        self.settings, self.partition = settings, partition
        self.label = self.name if partition is None else f"partition {partition} of {self.name}"
        self._listing_timeout = services.timeouts.listing.total_seconds()
        self.worker = Worker(f"the cache of {self.label}", self._run, pool=None if is_derived else services.pool)
        self.cache: Cache | None = None
        self.has_caught_up = False
        self._services, self._budget, self._source, self._on_cache = services, budget, source, on_cache
        self._given_up: Topic | None = None
        self.shortage: str | None = None
        """Why it has no cache, and will have none until there is more room."""
        self._checkpoint = (
            Checkpoint(services, checkpoint_dir, settings, partition, self.label, budget.limit)
            if checkpoint_dir
            else None
        )
        self._is_rebuild = is_rebuild
        rebuild = partial(
            Feed, services, budget, configured, settings, source, lambda cache: None, None, is_rebuild=True
        )
        self._succession = Succession(partial(rebuild, partition=partition, configured_for=configured_for), self.label)
        self.observers: dict[Callable[[], object], None] = {}
        """Called on its thread after each step. They must be quick, and never raise."""
        self._gathering = Gathering(self.worker.wake)
        self._caught_up_at: float | None = None
        """The last moment as of which the cache is known to have held all that Kafka had."""
        self._outage: str | None = None
        self._progress = Progress(self.label)
        self._end: Offsets = {}
        self._messages = 0
        self._next_eviction = self._next_release = 0.0

    # For other threads

    @property
    def topic(self) -> Topic | None:
        return cache.topic if (cache := self.cache) else self._given_up

    def problem(self) -> str | None:
        """Why the cache may not be trusted now, or None."""
        cache, caught_up_at = self.cache, self._caught_up_at
        if caught_up_at is None or cache is None:
            return self.shortage or self.worker.error or self._outage or str(self._progress)
        if (voided := self._why_void(cache)) is not None:
            self.worker.wake()
            return voided
        if cache.source is not (source := self._source()) and cache.source != source:
            self.worker.wake()
            return "it is being read again for a new version"
        behind = time.monotonic() - caught_up_at
        if behind > self._services.timeouts.stale.total_seconds():
            return self._outage or f"it is {behind:.0f} s behind Kafka"
        return None

    def _why_void(self, cache: Cache) -> str | None:
        """Why it must not be served even for a moment."""
        catalog = self._services.registry.catalog
        if not catalog.has(cache.source):
            return "the stream was deleted"
        return cache.lost if cache.is_rid_of(catalog.erased_in(cache.topic.id)) else "a key is being erased"

    @property
    def is_failing(self) -> bool:
        """Rather than only behind."""
        return bool(self.worker.error or self._outage)

    def own(self, offsets: Offsets) -> Offsets:
        """Those of the partitions that it holds."""
        return {one: offset for one, offset in offsets.items() if self.partition in (None, one)}

    def ready(self, offsets: Offsets) -> Cache | None:
        """The cache, if it has no problem, and has passed `offsets` and what it had let gather. Never waits."""
        owed, cache = self._gathering.ask(), self.cache
        is_current = cache and has_reached(cache.positions, owed) and has_reached(cache.positions, offsets)
        return cache if is_current and self.problem() is None else None

    def caught_up(self, offsets: Offsets, timeout: float) -> Cache:
        """The cache, once it has no problem and has passed `offsets`. Raises Unavailable."""
        offsets, deadline, stepped = self.own(offsets), time.monotonic() + timeout, threading.Event()
        self.observers[stepped.set] = None
        try:
            while (cache := self.ready(offsets)) is None and (left := deadline - time.monotonic()) > 0:
                if self.worker.stopping.is_set() or self.shortage is not None:
                    break
                stepped.wait(left)
                stepped.clear()
        finally:
            del self.observers[stepped.set]
        if cache is not None:
            return cache
        self.require_room()
        why = self.problem() or "it has not yet reached a recent write, which an open transaction may hold back"
        raise Unavailable(f"the cache of {self.name!r} is not caught up: {why}")

    def require_room(self) -> None:
        if shortage := self.shortage:
            raise Unavailable(f"{self.name!r} has no cache: {shortage}")

    def save_checkpoint(self) -> None:
        if (checkpoint := self._checkpoint) and (cache := self.cache) and not cache.is_interim:
            checkpoint.save(cache)

    def status(self) -> dict[str, Any]:
        cache, problem, caught_up_at = self.cache, self.problem(), self._caught_up_at
        held = {"gaps": list(map(str, cache.gaps)), **cache.collector.stats()} if cache else {}
        return {
            "ready": problem is None,
            "problem": problem,
            "unreadable": cache.unreadable if cache else 0,
            "messages": self._messages,
            "lag": lag_behind(cache.positions, self._end) if cache else None,
            "behind_seconds": None if caught_up_at is None else time.monotonic() - caught_up_at,
            "restore": self._progress.status(),
            "rebuild": (rebuild := self._succession.rebuild) and rebuild.problem(),
            "checkpoint_error": self._checkpoint and self._checkpoint.error,
            **held,
        }

    # The worker's steps

    def _run(self, worker: Worker) -> Steps:
        try:
            while not worker.stopping.is_set():
                is_over = None
                try:
                    yield from self._build_and_follow(worker)
                except OutOfRoom as refusal:
                    self.shortage, is_over = str(refusal), refusal.is_over
                    self._give_up_cache()
                except NewVersion:
                    is_served = not (self.is_derived or self._is_rebuild)
                    if is_served and (cache := self.cache) and (self._caught_up_at or cache.is_handed_on):
                        self._succession.outgrow(cache)
                finally:
                    worker.set_urgent(False)
                    self._caught_up_at = None
                    self._tell_observers()
                while is_over and not worker.stopping.is_set() and not is_over():
                    yield _CHECK_SECONDS
                self.shortage = None
        finally:
            self._succession.close()
            if worker.stopping.is_set() and self.cache is not None and not self._is_rebuild:
                self.cache.collector.close()

    def _tell_observers(self) -> None:
        for observer in list(self.observers):
            observer()

    def _give_up_cache(self) -> None:
        self._succession.close()
        for feed in (self, *self.followed):
            cache, feed.cache = feed.cache, None
            if cache is not None:
                feed._given_up = cache.topic
                cache.collector.close()

    def _build_and_follow(self, worker: Worker) -> Steps:
        source = self._source()
        self._progress = Progress(self.label)
        self.configured = self._configured_for(source.definition)
        plugin = self._plugin(source)
        cache = self._starting_cache(source, plugin.define(source.definition))
        with opened(plugin) as run:
            yield from self._read(cache, lambda events: run(plugin.collect(events, cache.collector)))

    def _plugin(self, source: StreamVersion) -> CollectorPlugin:
        plugin = self.configured.plugin(self.configured.config, Context(self.name, self.worker.stopping))
        assert isinstance(plugin, CollectorPlugin)
        plugin.stream = source.definition
        return plugin

    def _read(self, cache: Cache, collect: Callable[[Events], None]) -> Generator[float, None, None]:
        """Serves the cache from now on. Returns when it must be built anew."""
        services, source = self._services, cache.source
        ingest = None if self.is_derived else services.ingest
        needs_arrival = cache.collector.event_time or source.definition.same_time == "replace"
        is_table = not self.is_derived and cache.collector.contract == "ticker" and self.settings.keeps_every_key
        decoder = Decoder(
            services.registry,
            source,
            with_arrival=needs_arrival,
            ingest=ingest,
            newest=self._source,
            table=cache.collector if is_table else None,
        )
        decoder.unreadable = cache.unreadable
        self._progress.note(lag_behind(cache.positions, cache.target))
        gathering = self._gathering
        is_alone = self.is_derived or self._is_rebuild
        sharing = Sharing(services.fetchers, gathering.on_ready, gathering.is_awaited, is_alone, services.ingest.writer)
        with (
            StreamReader(
                services.cluster, cache.topic, cache.positions, decoder, cache.fingerprints, sharing
            ) as reader,
            services.ends.watching(cache.topic.name, self.worker.wake) as watch,
            gathering.of(cache.collector, reader.source),
            self._budget.share(Share(cache, self.label, self.worker.wake, lambda: bool(self._caught_up_at))) as share,
        ):
            previous, self.cache, self._end = self.cache, cache, cache.target
            if previous is not None:
                _retire(previous, cache)
            del previous
            self._on_cache(cache)
            self._next_eviction = self._next_release = time.monotonic() + _CHECK_SECONDS
            try:
                yield from self._follow(cache, share, collect, reader, watch)
            except TopicReplaced as error:
                services.ingest.forget(source.topic)
                if isinstance(error, LogTruncated):
                    services.ingest.topics.report_truncation(source, cache.topic, str(error))
                raise

    def _empty_cache(self, source: StreamVersion, collector: Collector) -> Cache:
        cluster, topic = self._services.cluster, self._services.ingest.topics.of(source)
        # The end counts open transactions too: acknowledged rows may lie behind one.
        start, target = (self.own(cluster.offsets(topic.name, topic.partitions, at)) for at in ("start", "end"))
        erased = self._services.registry.catalog.erased_in(topic.id)
        return Cache(collector, source, topic, start, target, erased=erased, purged=erased)

    def _starting_cache(self, source: StreamVersion, held: StreamDefinition) -> Cache:
        cache = self._empty_cache(source, self._collector(held))
        if self.settings.store_everything is False and held.contract != "stream":
            self._checkpoint = None
            return replace(cache, positions=cache.target)
        if self._checkpoint and self.cache is not None:
            self._checkpoint.discard(cache)  # it may be why the last cache failed
        elif self._checkpoint:
            try:
                self._progress.from_checkpoint = self._checkpoint.load(cache)
            except Unusable as reason:
                _log.warning("the checkpoint of %s is not used, and Kafka is read instead: %s", self.label, reason)
                self._progress.refusal = str(reason)
                return self._empty_cache(source, self._collector(held))
        return self._succession.next_cache(cache, partial(self._collector, held)) or cache

    def _collector(self, held: StreamDefinition) -> Collector:
        settings = self.settings
        by_arrival = settings.stale_after or (settings.max_age and held.contract != "history")
        return Collector(
            held,
            store_everything=settings.store_everything,
            limits=Limits(settings.max_points, settings.max_bytes, settings.tail),
            event_time=settings.event_time or bool(by_arrival),
            listing_timeout=self._listing_timeout,
        )

    def _follow(
        self, cache: Cache, share: Share, collect: Callable[[Events], None], reader: StreamReader, watch: Watch
    ) -> Steps:
        """Returns when the cache must be built anew."""
        end: _TopicEnd | None = _TopicEnd(cache.target, time.monotonic(), time.time())
        worker, unapplied, seen, measured = self.worker, None, None, 0
        evicts = self.settings.stale_after or self.settings.max_age
        while not worker.stopping.is_set() and not self._succession.is_due():
            if lost := cache.lost:
                _log.warning("%s is read again from Kafka, since %s", self.label, lost)
            if lost or (not cache.erases_by_delete and self._why_void(cache)):
                return
            if not self._budget.may_grow(share):
                yield _RETRY_SECONDS
                continue
            try:
                is_at_end = end is not None and reader.has_reached(end.offsets)
                fetched = unapplied = unapplied or reader.read(0 if is_at_end else _READ_SECONDS)
                self._apply(cache, collect, fetched, reader)
                unapplied = None
                self._keep_house(cache.collector)
                if measured != (measured := version_of(cache.collector)):
                    self._budget.measure(share)
                if (look := watch.last) is not None and look is not seen:
                    seen = look
                    self._end = self._stable_end(cache, look)
                    end, self._outage = end or _TopicEnd(self._end, look.monotonic, look.wall), None
                if end and reader.has_reached(end.offsets):
                    if self._may_have_missed_deletes(cache):
                        _log.warning("%s was behind for longer than delete.retention.ms, and is read anew", self.label)
                        return
                    self._note_caught_up(cache, end)
                    end = None
            except Unavailable as error:
                self._outage = str(error)
                worker.set_urgent(False)
                yield from worker.rest(_RETRY_SECONDS)
                continue
            finally:
                self._tell_observers()
            is_live = self._caught_up_at is not None and reader.source.waiting < BATCH_SIZE
            worker.set_urgent(is_live)
            if is_live and fetched.received and self._gathering.is_worthwhile(len(fetched.received)):
                # An end that is still to be reached would go stale during a long wait.
                yield from self._gathering.wait(0 if end else len(self._services.ends))
            else:
                yield 0 if not reader.is_idle else _CHECK_SECONDS if evicts else UNTIL_WOKEN

    def _apply(self, cache: Cache, collect: Callable[[Events], None], fetched: Fetched, reader: StreamReader) -> None:
        events, gaps, received = fetched
        if not (received or gaps or cache.positions != reader.positions):
            return
        with cache.lock:
            cache.is_half_applied = True
            if events:
                collect(events)
                self._messages += len(events)
            if received:
                cache.fingerprints = cache.fingerprints | received.fingerprints
            cache.gaps, cache.positions = [*cache.gaps, *gaps][-10:], reader.positions
            cache.is_half_applied, cache.unreadable = False, reader.decoder.unreadable
        if self._caught_up_at is None:
            self._progress.note(lag_behind(cache.positions, cache.target))

    def _keep_house(self, collector: Collector) -> None:
        if (now := time.monotonic()) >= self._next_eviction:
            self._next_eviction = now + _CHECK_SECONDS
            self._evict_by_age(collector)
        if now >= self._next_release:
            self._next_release = now + self._listing_timeout
            collector.release_stalled()

    def _may_have_missed_deletes(self, cache: Cache) -> bool:
        is_replay = self._caught_up_at is None and not (self._progress.from_checkpoint or cache.is_handed_on)
        was_away = time.time() - cache.complete_at > self._services.timeouts.stale.total_seconds()
        return was_away and not is_replay and may_lack_deletes(self._services.cluster, cache.topic, cache.complete_at)

    def _note_caught_up(self, cache: Cache, end: _TopicEnd) -> None:
        if self._caught_up_at is None:
            self._evict_by_age(cache.collector)
            self._progress.finish()
            end = _TopicEnd(end.offsets, time.monotonic(), time.time())
        self.has_caught_up = True
        self._caught_up_at, cache.complete_at, self._outage = end.monotonic, end.wall, None
        self._made_progress()

    def _made_progress(self) -> None:
        self.worker.made_progress()

    def _stable_end(self, cache: Cache, look: Look) -> Offsets:
        if isinstance(look.found, BridgeError):
            raise type(look.found)(str(look.found))  # other feeds have the same one
        if look.found.topic != cache.topic:
            raise TopicReplaced(f"the topic {cache.topic.name} was deleted, or its partitions were changed")
        return self.own(look.found.offsets)

    def _evict_by_age(self, collector: Collector) -> None:
        now, settings = time.time(), self.settings
        if settings.stale_after:
            collector.remove_stale(now - settings.stale_after.total_seconds())
        if settings.max_age and collector.contract != "history":
            collector.remove_stale(now - settings.max_age.total_seconds())
        elif settings.max_age:
            oldest = int((now - settings.max_age.total_seconds()) * 1e9)
            collector.evict_before(oldest // collector.definition.nanos_per_tick)


def _retire(previous: Cache, successor: Cache) -> None:
    """Its own segments go at once, since they may hold an erased key."""
    previous.collector.close()
    shared = {one.file for one in segments_of(successor.collector)}
    for segment in segments_of(previous.collector):
        if segment.file not in shared:
            remove(segment.file.path)
