"""Subscriptions that reconnect by themselves.

After a reconnect a ticker gives its current rows and the keys deleted meanwhile, a history gives a fresh snapshot,
and a plain stream goes on from where it was.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, TypedDict

from bridge.cache import Event, removal
from bridge.client.calls import Calls, as_json, as_text, key_list
from bridge.client.connection import error_of
from bridge.client.live.json_events import events_of, rows_of
from bridge.client.live.sockets import AsyncSocket, ConnectionState, Socket
from bridge.client.results import Result
from bridge.errors import BridgeError, Unavailable
from bridge.streams import Contract, Key, dump_json, parse_json, parse_keys
from bridge.wording import counted

_Wanted = dict[str | None, tuple[Any, str | None]]
"""By a key's text, its JSON value and from-time. The text None stands for every key."""


class SubscribeOptions(TypedDict, total=False):
    from_time: Any
    """For a history: the earliest time wanted."""
    contract: Contract | None
    """By default the stream's own."""
    snapshot: bool
    """Under the stream contract: start with what `examine` would give."""
    overflow: Literal["block", "drop_oldest", "drop_newest"]
    buffer: int
    name: str
    """Shown in the bridge's status."""


@dataclass(frozen=True)
class Update:
    """What a subscription gives.

    `events`: rows and removals. `live`: the current state has all been given. `stale`: the connection or the
    bridge's cache is down, until the next `live`. `dropped` and `gap`: events of a plain stream were missed.
    """

    kind: Literal["events", "live", "stale", "dropped", "gap"]
    events: list[Event] = field(default_factory=list)
    detail: str = ""
    _make_rows: Callable[[], Result] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def rows(self) -> Result:
        """The rows of the events, without removals, for `to_dicts`, `to_arrow` or `to_pandas`."""
        assert self._make_rows is not None
        return self._make_rows()


class SubscriptionState(ConnectionState[Update]):
    def __init__(self, calls: Calls, stream: str, keys: Iterable[Key] | None, options: SubscribeOptions) -> None:
        if unknown := options.keys() - SubscribeOptions.__annotations__.keys():
            raise TypeError(f"subscribe() takes no {min(unknown)!r}")
        super().__init__(calls, stream)
        self._options = {name: value for name, value in options.items() if name != "from_time" and value is not None}
        self._wanted = _wanted(keys, options.get("from_time"))
        self._confirmed = self._wanted
        self._unconfirmed: deque[tuple[str, _Wanted]] = deque()
        self._commands_sent = 0
        self._resume: str | None = None
        self._held: set[Key] | None = None
        """A ticker's keys, so that those deleted during an outage can be reported."""
        self._maybe_gone: set[Key] = set()

    def connecting(self) -> tuple[str, str]:
        self._confirmed, self._commands_sent = self._wanted, 1
        self._unconfirmed.clear()
        address = self._address("subscribe", **self._options, defer="true", resume=self._resume)
        return address, _command("set", self._wanted)

    def change(self, action: str, keys: Iterable[Key] | None, from_time: Any = None) -> str:
        """The command to send. If the connection is down, the next one carries the change."""
        named = _wanted(keys, from_time)
        if self.definition is not None:
            parse_keys(self.definition, [key for text, (key, _) in named.items() if text is not None])
        self._wanted = _changed(self._wanted, action, named)
        self._unconfirmed.append((action, named))
        self._commands_sent += 1
        if self.definition and self._held is not None and None not in self._wanted:
            self._held &= set(parse_keys(self.definition, [key for key, _ in self._wanted.values()]))
            self._maybe_gone &= self._held
        return _command(action, named)

    def _report_stale(self, detail: str) -> None:
        self._report("stale", detail)

    def take(self, text: str | bytes) -> None:
        message = parse_json(text, exact=False)
        self.calls.has_answered = True
        match message["type"]:
            case "subscribed":
                self._take_definition(message["stream"])
                self.is_established = True
                if message["contract"] == "ticker":
                    self._held = self._held or set()
                    self._maybe_gone = set(self._held)
            case "events":
                assert self.definition is not None
                self._add_update(events_of(self.definition, message["events"]), text)
            case "live":
                self._confirm(message["commands"])
                if self._maybe_gone:
                    self._add_update([removal(key, None) for key in self._maybe_gone])
                self._report("live")
            case "stale" | "gap":
                self._report(message["type"], message["detail"])
            case "dropped":
                self._report("dropped", f"this connection has dropped {counted(message['count'], 'event')}")
            case "error":
                self._take_error(error_of(message["problem"]), message.get("command"))
        self._resume = message.get("resume", self._resume)

    def _confirm(self, commands: int) -> None:
        while self._unconfirmed and self._commands_sent - len(self._unconfirmed) < commands:
            self._confirmed = _changed(self._confirmed, *self._unconfirmed.popleft())

    def _take_error(self, error: BridgeError, command: int | None) -> None:
        if isinstance(error, Unavailable):
            self._refusal = error
            return
        if command is not None:
            # The refused change must not be part of what a later connection asks for.
            self._confirm(command - 1)
            self._unconfirmed.popleft()
            self._wanted = self._confirmed
            for action, named in self._unconfirmed:
                self._wanted = _changed(self._wanted, action, named)
        raise error

    def _add_update(self, events: list[Event], text: str | bytes | None = None) -> None:
        if self._held is not None:
            for event in events:
                self._maybe_gone.discard(event.key)
                (self._held.discard if event.row is None else self._held.add)(event.key)
        self.updates.append(Update("events", events, _make_rows=partial(rows_of, self.definition, text)))

    def _report(self, kind: Any, detail: str = "") -> None:
        self.updates.append(Update(kind, detail=detail, _make_rows=partial(rows_of, self.definition, None)))


def _wanted(keys: Iterable[Key] | None, from_time: Any) -> _Wanted:
    if keys is None:
        return {None: (None, as_text(from_time))}
    pairs = keys.items() if isinstance(keys, Mapping) else ((key, from_time) for key in key_list(keys))
    return {as_text(key): (as_json(key), as_text(start)) for key, start in pairs}


def _changed(wanted: _Wanted, action: str, named: _Wanted) -> _Wanted:
    if action == "remove":
        return {text: entry for text, entry in wanted.items() if text not in named}
    return wanted | named if action == "add" else named


def _command(action: str, wanted: _Wanted) -> str:
    named = [entry for text, entry in wanted.items() if text is not None]
    times = [start for _, start in named] if named else wanted.get(None, (None, None))[1]
    return dump_json(
        {"action": action, "keys": [key for key, _ in named], "all": None in wanted, "from": times}
    ).decode()


class Subscription(Socket[Update]):
    """Iterate for `Update`s, on one thread. `close` may be called from any."""

    _state: SubscriptionState

    def add(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        """Follow these keys too. Their state comes, and then `live`. A refusal is raised by `next`."""
        self._send(self._state.change("add", keys, from_time))

    def set(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        """Follow these keys and no others."""
        self._send(self._state.change("set", keys, from_time))

    def remove(self, keys: Iterable[Key] | None) -> None:
        self._send(self._state.change("remove", keys))


class AsyncSubscription(AsyncSocket[Update]):
    """`Subscription` for asyncio."""

    _state: SubscriptionState

    async def add(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        await self._send(self._state.change("add", keys, from_time))

    async def set(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        await self._send(self._state.change("set", keys, from_time))

    async def remove(self, keys: Iterable[Key] | None) -> None:
        await self._send(self._state.change("remove", keys))
