"""All the caches of one bridge."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from bridge.config import Configured, Setup
from bridge.errors import Unavailable
from bridge.host.caching.checkpoints import Checkpoints
from bridge.host.caching.feed import Cache, Feed
from bridge.host.caching.stripes import Stripes
from bridge.host.services import Services
from bridge.host.worker import Worker
from bridge.kafka import Offsets, StreamVersion, has_reached

_BRIEF_WAIT = 0.2
_MOST_LONG_WAITS = 20


class Caches:
    def __init__(self, setup: Setup, services: Services, on_cache: Callable[[Cache], None], url: str | None) -> None:
        self.by_topic: dict[str, Feed | Stripes] = {}
        self.derived: dict[str, Feed] = {}
        self.checkpoints: Checkpoints | None = None
        self._setup, self._services, self._on_cache, self._url = setup, services, on_cache, url
        self._lock = threading.Lock()
        self._is_closed = False
        self._long_waits = threading.BoundedSemaphore(_MOST_LONG_WAITS)

    def of_topic(self, topic: str) -> Feed | Stripes:
        """Started if it is new."""
        if held := self.by_topic.get(topic):
            return held
        with self._lock:
            self._require_open()
            if topic not in self.by_topic:
                self.by_topic[topic] = held = self._holder_of(lambda: self._services.registry.catalog.by_topic[topic])
                held.worker.start()
            return self.by_topic[topic]

    def _holder_of(self, source: Callable[[], StreamVersion]) -> Feed | Stripes:
        definition = source().definition
        plugin = self._setup.plugins.get("collector", definition.contract)
        configured = Configured(
            "collector", definition.name, definition.contract, plugin, definition.id, plugin.Config()
        )
        settings = self._setup.config.cache_of(definition.name)
        # A tail is bounded, so there is nothing to spread.
        is_striped = settings.striped and definition.contract != "stream"
        if is_striped and settings.max_bytes:
            settings = settings.model_copy(
                update={"max_bytes": type(settings.max_bytes)(max(1, settings.max_bytes // source().partitions))}
            )
        feed = partial(
            Feed,
            self._services,
            configured,
            settings,
            source,
            self._on_cache,
            is_derived=False,
            checkpoints=self.checkpoints,
        )
        return Stripes(self._services, source, self._url, lambda one: feed(partition=one)) if is_striped else feed()

    def start_derived(self, configured: Configured) -> None:
        """It gets no checkpoint, since the plugin's own state is unknown."""
        settings = self._setup.config.cache_of(configured.name)
        source = partial(self._services.stream_to_read, configured.stream)
        with self._lock:
            self._require_open()
            feed = Feed(self._services, configured, settings, source, self._on_cache, is_derived=True)
            self.derived[configured.name] = feed
            feed.worker.start()

    def _require_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the bridge is stopping")

    def feeds(self) -> list[Feed]:
        held = [*self.by_topic.copy().values(), *self.derived.copy().values()]
        return [feed for one in held for feed in (one.feeds.values() if isinstance(one, Stripes) else [one])]

    def close(self) -> list[Worker]:
        """No more are started. Returns the workers to stop."""
        with self._lock:
            self._is_closed = True
        stripes = [one for one in self.by_topic.values() if isinstance(one, Stripes)]
        return [one.worker for one in (*stripes, *self.feeds(), self.checkpoints) if one]

    def level(self, feed: Feed, written: Mapping[str, Offsets] | None, latest: bool) -> Cache:
        with suppress(Unavailable):
            return self._level(feed, written, latest, _BRIEF_WAIT)
        # A few may wait for long. More would take all the server's threads from the streams that are well.
        if not self._long_waits.acquire(blocking=False):
            return self._level(feed, written, latest, 0)
        try:
            return self._level(feed, written, latest, self._services.timeouts.query.total_seconds() - _BRIEF_WAIT)
        finally:
            self._long_waits.release()

    def _level(self, feed: Feed, written: Mapping[str, Offsets] | None, latest: bool, timeout: float) -> Cache:
        deadline, ingest = time.monotonic() + timeout, self._services.ingest
        cache = feed.level_cache({}, timeout)
        theirs = feed.own((written or {}).get(cache.source.topic, {}))
        # The topic's end covers any token, also one from a topic since replaced, whose offsets may never be reached.
        offsets = ingest.written(cache.source, by_anyone=latest or not has_reached(cache.positions, theirs))
        return feed.level_cache(offsets, max(0, deadline - time.monotonic()))
