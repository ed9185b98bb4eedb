"""What a plugin author subclasses and raises. `bridge.plugin` is the public name of all this."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from bridge._documents import StrictModel
from bridge.cache import Collector, Demand
from bridge.files import BadRow
from bridge.host._inbox import HttpRequest
from bridge.streams import Events, Rows, StreamDefinition
from bridge.streams._events import REMOVE, flag_names
from bridge.streams._json import dump_json
from bridge.streams._render import json_rows, python_rows


class PluginConfig(StrictModel):
    """A plugin's settings, as a pydantic model. Unknown keys are errors."""


class Retry(Exception):
    """Try again later: after `after` seconds, or by the host's back-off. Any other exception means this too."""

    def __init__(self, reason: str = "asked to retry", *, after: float | None = None) -> None:
        super().__init__(reason)
        self.after = after


class Stop(Exception):
    """Trying again cannot help. The plugin stays stopped until the bridge restarts, and its status says why."""


@dataclass(frozen=True)
class Context:
    """What the host gives a plugin."""

    name: str
    stopping: threading.Event
    demand: Callable[[float], Demand] | None = None
    requests: Callable[[float], list[HttpRequest]] | None = None
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Plugin:
    """Each instance is made, used and closed on one thread. After a failure the host makes a new one."""

    Config: ClassVar[type[PluginConfig]] = PluginConfig
    default_stream: ClassVar[str | None] = None
    """The stream of a configuration that names none."""
    stream: StreamDefinition
    """The stream that the configuration names. Set before `open`."""

    def __init__(self, config: Any, context: Context) -> None:
        self.config = config
        self.name = context.name
        self.log = logging.getLogger(f"bridge.plugin.{context.name}")
        self._context = context

    def open(self) -> None:
        """Connect to whatever the plugin needs."""

    def close(self) -> None:
        """Release it again. A crash skips this, so nothing may depend on it."""

    def wait(self, seconds: float) -> bool:
        """Sleep. Returns False, at once, when the bridge is stopping."""
        return not self._context.stopping.wait(seconds)


@dataclass(frozen=True)
class Batch:
    """Rows from a publisher. Those that the stream refuses become dead letters, and the others are stored.

    An empty batch costs nothing. An idle publisher yields one now and then, to show that it is well and to be
    started anew when its stream has a new version.
    """

    rows: Rows | Events
    position: Any = None
    """Any JSON value that means "resume after this". It commits in one transaction with the rows."""
    bad_rows: Sequence[BadRow] = ()
    """Input that could not even be made into rows."""
    origin: str | None = None
    """Where the rows came from, for dead letters."""
    sources: Sequence[tuple[str, bytes]] = ()
    """For each row, where it came from and its bytes as they came, if a dead letter should have those instead."""


class Publisher(Plugin):
    """Brings events in."""

    @classmethod
    def paths(cls, config: Any) -> Sequence[str]:
        """The paths on the bridge's HTTP port whose requests come to `requests`."""
        return ()

    @property
    def kafka_settings(self) -> dict[str, Any]:
        """The librdkafka settings with which the bridge reaches its own cluster."""
        return dict(self._context.kafka)

    def define(self, name: str) -> StreamDefinition | None:
        """The definition to create if no stream has this name. With None, the host waits and asks again."""
        return None

    def read(self, after: Any) -> Iterator[Batch]:
        """Yield what follows the position `after`, which is None at first.

        The next batch is pulled only once Kafka has the last. Called anew after a failure, with the last position
        that was stored, so each row is stored exactly once. Returning means that there is no more.
        """
        raise NotImplementedError

    def demand(self, timeout: float = 0) -> Demand:
        """How the keys that subscribers want, on any bridge, have changed. The first call lists them all.

        Waits up to `timeout` seconds for a change.
        """
        assert self._context.demand is not None
        return self._context.demand(timeout)

    def requests(self, timeout: float = 0) -> list[HttpRequest]:
        """The requests that wait, oldest first. Waits up to `timeout` seconds for one.

        Any that has no answer when this instance ends, or in time, is answered 503.
        """
        assert self._context.requests is not None
        return self._context.requests(timeout)


@dataclass(frozen=True)
class Delivery:
    """Events for an emitter, in order for each key."""

    stream: StreamDefinition
    events: Events
    """As Arrow, in `events.rows`."""
    topic: str

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def ids(self) -> list[str]:
        """For each event, text that is the same whenever it is delivered again."""
        assert self.events.sequence is not None
        return [f"{self.topic}:{sequence}" for sequence in self.events.sequence.tolist()]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Dicts that could be published again: a delete is its key and time, with `_delete: True`."""
        return _publishable(self.events, python_rows(self.stream.fields, self.events.rows))

    def json_lines(self) -> bytes:
        """`rows` as JSON Lines."""
        rows = _publishable(self.events, json_rows(self.stream.fields, self.events.rows))
        return b"".join(dump_json(row) + b"\n" for row in rows)


def _publishable(events: Events, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for at, flags in enumerate([] if events.flags is None else events.flags.tolist()):
        if flags & REMOVE:
            rows[at] = {name: value for name, value in rows[at].items() if value is not None} | {"_delete": True}
        if flags & ~REMOVE:
            rows[at]["_flags"] = flag_names(flags & ~REMOVE)
    return rows


class Emitter(Plugin):
    """Sends events on to another system."""

    def emit(self, batch: Delivery) -> None:
        """Returning says that the batch is safely there. After a failure or a crash, its events come again."""
        raise NotImplementedError


class CollectorPlugin(Plugin):
    """Decides what is held in memory of a stream. The result is queried and subscribed to like any stream."""

    def define(self, source: StreamDefinition) -> StreamDefinition:
        """The shape of what is held."""
        return source

    def collect(self, events: Events, into: Collector) -> None:
        """Take the source's next events. At every start, a new instance gets the topic from its beginning."""
        into.process(events)
