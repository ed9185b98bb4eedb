"""Writing caches to disk, and judging at a start whether what is there still agrees with Kafka."""

from __future__ import annotations

import logging
import time
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge.cache import freeze, restore
from bridge.errors import Unavailable
from bridge.host.caching.checkpoint_file import Unusable, read_about, read_image, write_checkpoint
from bridge.host.worker import Worker
from bridge.kafka import Cluster, Offsets, Topic
from bridge.streams import dump_json, native_form

if TYPE_CHECKING:
    from bridge.host.caching.feed import Cache, Feed

_LOCK_SECONDS = 2
_REWRITE_SECONDS = 3600
"""A ticker's checkpoint ages even if nothing changes, so it is written at least this often."""
_REST_PER_WORK = 9
"""Writing takes at most a tenth of the time, however short the interval."""
_CLOCK_SKEW_SECONDS = 10
_log = logging.getLogger("bridge")


def may_lack_deletes(cluster: Cluster, topic: Topic, whole_at: float) -> bool:
    """Whether compaction may have removed tombstones that were written after this moment."""
    settings = cluster.topic_settings(topic.name)
    age_ms = (time.time() - whole_at) * 1000
    return "compact" in settings["cleanup.policy"] and age_ms >= int(settings["delete.retention.ms"])


@dataclass(frozen=True)
class Saved:
    """What a cache's file on disk holds."""

    positions: Offsets
    whole_at: float


class Checkpoints:
    """One thread writes them all, one after another, while the caches go on reading."""

    def __init__(self, cluster: Cluster, directory: Path, interval: float, feeds: Callable[[], Iterable[Feed]]) -> None:
        self.worker = Worker("the writer of checkpoints", self._run)
        self._cluster, self._directory, self._interval, self._feeds = cluster, directory, interval, feeds

    def _path(self, feed: Feed, cache: Cache) -> Path:
        stripe = "" if feed.partition is None else f"@{feed.partition}"
        return self._directory / f"{cache.topic.name[:220]}{stripe}.checkpoint"

    # Writing

    def _run(self, worker: Worker) -> None:
        rest, is_last = self._interval, False
        while not is_last:
            is_last, began = worker.stopping.wait(rest), time.monotonic()
            for feed in self._feeds():
                if feed.checkpoints is self and (cache := feed.cache) is not None and _is_due(cache):
                    self._save(feed, cache)
            rest = max(self._interval, _REST_PER_WORK * (time.monotonic() - began))

    def _save(self, feed: Feed, cache: Cache) -> None:
        if not cache.lock.acquire(timeout=_LOCK_SECONDS):
            return
        try:
            if cache.is_torn:
                return
            saved, develop = Saved(cache.positions, cache.whole_at), freeze(cache.collector)
            about = {
                **_identity(feed, cache),
                "positions": sorted(saved.positions.items()),
                "whole_at": saved.whole_at,
                "written_at": time.time(),
                "unreadable": cache.unreadable,
            }
        finally:
            cache.lock.release()
        try:
            write_checkpoint(self._path(feed, cache), about, cache.collector.definition, develop())
            cache.saved, feed.checkpoint_error = saved, None
        except Exception as error:
            if str(error) != feed.checkpoint_error:
                trace = None if isinstance(error, OSError) else error
                _log.warning("the checkpoint of %s was not written: %s", feed.label, error, exc_info=trace)
            feed.checkpoint_error = str(error)

    # Reading

    def load(self, feed: Feed, cache: Cache) -> bool:
        """Fill a new cache, whose positions are its topic's start. False if it has no checkpoint.

        Raises Unavailable, or Unusable, after which the file is gone and the cache is good for nothing.
        """
        path = self._path(feed, cache)
        try:
            with zipfile.ZipFile(path) as archive:
                self._fill(feed, cache, archive)
            return True
        except FileNotFoundError:
            return False
        except Unavailable:
            raise
        except Exception as error:
            self.discard(feed, cache)
            raise error if isinstance(error, Unusable) else Unusable(f"it cannot be read ({error})") from None

    def discard(self, feed: Feed, cache: Cache) -> None:
        try:
            self._path(feed, cache).unlink(missing_ok=True)
        except OSError as error:
            _log.warning("the checkpoint of %s could not be removed: %s", feed.label, error)

    def _fill(self, feed: Feed, cache: Cache, archive: zipfile.ZipFile) -> None:
        about, count = read_about(archive), cache.topic.partitions
        for name, value in _identity(feed, cache).items():
            if about[name] != value:
                raise Unusable(f"the {name} changed since it was written")
        positions: Offsets = dict(about["positions"])
        self._require_continuation(cache, positions, about)
        starts = np.array([cache.positions.get(partition, 0) for partition in range(count)])
        # What Kafka has deleted since is left out, as it would be by a replay.
        restore(
            cache.collector,
            read_image(archive, cache.collector.definition),
            lambda sequences: sequences // count >= starts[sequences % count],
        )
        cache.positions, cache.whole_at, cache.unreadable = positions, about["whole_at"], about["unreadable"]
        cache.saved = Saved(positions, cache.whole_at)

    def _require_continuation(self, cache: Cache, positions: Offsets, about: dict[str, Any]) -> None:
        topic = cache.topic
        if any(positions[partition] < start for partition, start in cache.positions.items()):
            raise Unusable("Kafka has deleted messages that came after it")
        # A log that lost its end and has grown again has messages among those read that are newer than the file.
        after = int((about["written_at"] + _CLOCK_SKEW_SECONDS) * 1000)
        newer = self._cluster.offsets(topic.name, topic.partitions, after)
        if any(cache.target[one] < offset or 0 <= newer[one] < offset for one, offset in positions.items()):
            raise Unusable("Kafka no longer has the messages that it was made from")
        if may_lack_deletes(self._cluster, topic, about["whole_at"]):
            raise Unusable("it is older than the topic's delete.retention.ms, so it may hold deleted keys")


def _identity(feed: Feed, cache: Cache) -> dict[str, str]:
    """All that decides what the cache holds, besides the messages."""
    parts = {
        "topic": [cache.topic.id, cache.topic.partitions, feed.partition],
        "definition": native_form(cache.source.definition),
        "cache settings": feed.settings.model_dump(mode="json", exclude_defaults=True),
        "listing timeout": feed.listing_timeout if cache.collector.contract == "history" else None,
    }
    return {name: dump_json(part).decode() for name, part in parts.items()}


def _is_due(cache: Cache) -> bool:
    saved = cache.saved
    if saved is None or saved.positions != cache.positions:
        return True
    return cache.collector.contract == "ticker" and cache.whole_at - saved.whole_at > _REWRITE_SECONDS
