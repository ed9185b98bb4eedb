"""One subscriber on the network, whatever carries its messages. docs/reference/subscriptions.md has the protocol."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pyarrow as pa
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from bridge import streams
from bridge.cache import ALL, Agent, Event, Render, as_events
from bridge.documents import StrictModel
from bridge.errors import BadRequest, BridgeError, Unavailable
from bridge.host import MAX_KEY_LENGTH, Bridge, Cache, Replay
from bridge.kafka import Offsets
from bridge.server.http import from_token, integers, to_token
from bridge.server.pages import cache_after
from bridge.server.sockets import HEARTBEAT_SECONDS, Message, error_message
from bridge.streams import Contract, Events, Key, StreamDefinition
from bridge.streams import Field as StreamField
from bridge.wire import ListedEvent

Wanted = dict[Key, str | None]
"""The keys that a subscriber follows, each with its from-time."""
_EVENTS_PER_MESSAGE = 1000
_MAX_KEYS = 100_000
_TICK_SECONDS = 0.25


class SubscriptionQuery(StrictModel):
    key: list[str] = []
    """May be repeated. Without any, all keys; a history needs keys."""
    from_time: str | None = Field(None, alias="from")
    """For a history: the earliest time wanted."""
    contract: Contract | None = None
    """By default the stream's own."""
    snapshot: bool = False
    """Under the stream contract: start with what `rows` would answer for the first keys."""
    overflow: Literal["block", "drop_oldest", "drop_newest"] | None = None
    """Under the stream contract. `block`, the default, lets a slow reader catch up from Kafka."""
    buffer: Annotated[int, Field(ge=1, le=100_000)] = 10_000
    """The most events that wait for this subscriber."""
    resume: str | None = None
    """The last `resume` that was received. Server-sent events take it from Last-Event-ID."""
    defer: bool = False
    """On a WebSocket: start only with the first command."""
    name: Annotated[str, Field(max_length=100)] = "subscriber"
    """Shown in the status."""
    int64: Literal["number", "string"] = "number"
    """`string` keeps the digits of a long exact in JavaScript."""
    write_token: str | None = None
    """From the answer to a write that the snapshot must hold."""
    partition: list[int] = []
    """Set by a replica that forwards a subscription to a striped stream."""

    def first_command(self) -> "Command":
        return Command.model_validate({"action": "set", "keys": self.key, "all": not self.key, "from": self.from_time})


class SubscriptionContext(NamedTuple):
    bridge: Bridge
    stream: str
    options: SubscriptionQuery
    peer: str
    is_closing: Callable[[], bool]


class Command(StrictModel):
    action: Literal["add", "set", "remove"]
    keys: list[Any] = []
    all: bool = False
    from_time: str | int | list[str | int | None] | None = Field(None, alias="from")

    def keys_wanted(self, definition: StreamDefinition, held: int) -> Wanted:
        """Its keys with their from-times, for a subscriber that has `held` keys."""
        keys = streams.parse_keys(definition, self.keys)
        if any(len(str(key)) > MAX_KEY_LENGTH for key in keys):
            raise BadRequest(f"a key to subscribe to may have {MAX_KEY_LENGTH:,} characters")
        times = self.from_time if isinstance(self.from_time, list) else [self.from_time] * len(keys)
        if len(times) != len(keys):
            raise BadRequest("`from` is one time, or one for each key")
        if self.all and self.from_time:
            raise BadRequest("a subscription with a from-time names its keys")
        wanted = {key: None if time is None else str(time) for key, time in zip(keys, times, strict=True)}
        if len(wanted) + held * (self.action == "add") > _MAX_KEYS:
            raise BadRequest(f"one subscriber may name {_MAX_KEYS:,} keys; subscribe to all instead")
        return wanted | ({ALL: None} if self.all else {})

    def applied(self, wanted: Wanted, keys: Wanted) -> Wanted:
        """What is wanted after this command, whose own keys are `keys`."""
        if self.action == "remove":
            return {key: start for key, start in wanted.items() if key not in keys}
        return wanted | keys if self.action == "add" else keys


@lru_cache(maxsize=256)
def _renderer(fields: tuple[StreamField, ...], longs_as_text: bool) -> Render:
    """The same function for all who want the same form, so that a row is serialized once."""

    def render(rows: pa.RecordBatch) -> list[msgspec.Raw]:
        return list(
            map(msgspec.Raw, map(streams.dump_json, streams.json_rows(fields, rows, longs_as_text=longs_as_text)))
        )

    return render


class LocalSubscription:
    """Outlives any one cache: after a rebuild it attaches to the new one, and the subscriber starts afresh."""

    def __init__(self, context: SubscriptionContext, partition: int | None = None) -> None:
        self._bridge, self._stream, self._options, self._peer, self._is_closing = context
        self._partition = partition
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._commands: asyncio.Queue[Command | BridgeError] = asyncio.Queue(100)
        self._commands_done = 0
        self._wanted: Wanted = {}
        self._agent: Agent | None = None
        self._delivered_to: tuple[str, Offsets] | None = None
        """Under the stream contract: the topic's id, and the offsets past all that was sent."""
        self._snapshot: Events | None = None
        self._missed: tuple[Offsets, Offsets] | None = None
        self._gap: str | None = None

    async def open(self, first: Command | None = None) -> None:
        """Raises what is wrong with the request."""
        options = self._options
        self._commands_done = int(first is not None)
        first = first or options.first_command()
        if options.resume:
            topic_id, offsets = from_token(options.resume, "resume", 2)
            self._delivered_to = (topic_id, dict(enumerate(integers(offsets, "resume"))))

        def attach() -> None:
            self._feed = self._bridge.feed(self._stream, self._partition)
            cache = cache_after(self._bridge, self._stream, options.write_token, self._partition)
            if self._delivered_to and self._delivered_to[0] == cache.topic.id:
                cache = self._bridge.cache(self._stream, {cache.topic.name: self._delivered_to[1]})
            self._wanted = first.keys_wanted(cache.collector.definition, 0) if first.action != "remove" else {}
            self._attach(cache)

        await run_in_threadpool(attach)

    async def command(self, command: Command | BridgeError) -> None:
        """An error is passed on to the subscriber, in its turn."""
        await self._commands.put(command)
        self._woken.set()

    def close(self) -> None:
        if self._agent is not None:
            self._agent.close()

    # On a worker thread

    def _attach(self, cache: Cache) -> None:
        options, collector = self._options, cache.collector
        contract = options.contract or collector.contract
        self._replays = contract == "stream" and not self._feed.is_derived
        overflow = options.overflow or ("block" if self._replays else "drop_oldest")
        self._blocks = contract == "stream" and overflow == "block"
        if self._blocks and not self._replays:
            raise BadRequest("a collector's events are not in Kafka, so `overflow` must be drop_oldest or drop_newest")
        self._render = _renderer(collector.definition.fields, options.int64 == "string")
        self.close()
        # Nobody on the network may hold up the cache. One that would block drops instead, and reads Kafka later.
        agent = collector.agent(
            options.name,
            contract=contract,
            labels={"peer": self._peer},
            buffer=options.buffer,
            overflow="drop_newest" if overflow == "block" else overflow,
            render=self._render,
        )
        self._cache, self._agent = cache, agent
        self._agent.set_listener(lambda _: self._loop.call_soon_threadsafe(self._woken.set))
        with cache.lock:
            self._agent.subscribe(self._wanted)
            if contract == "stream":
                self._plan_catch_up(cache)

    def _attach_again(self) -> None:
        """A bare name may by now mean a new major version, with a feed of its own."""
        self._feed = self._bridge.feed(self._stream, self._partition)
        self._attach(self._feed.caught_up({}, 0))

    def _plan_catch_up(self, cache: Cache) -> None:
        before, now = self._delivered_to, dict(cache.positions)
        if before is None and self._options.snapshot:
            named = [key for key in self._wanted if key is not ALL and cache.collector.holds(key)]
            self._snapshot = Events(cache.collector.latest(None if ALL in self._wanted else named).rows)
        if before and self._replays and before[0] == cache.topic.id and before[1].keys() == now.keys():
            self._missed = (before[1], now)
            return
        if before:
            self._gap = "the events since the last one that you received cannot be read again"
        self._delivered_to = (cache.topic.id, now)

    def _apply(self, agent: Agent, command: Command) -> None:
        keys = command.keys_wanted(self._cache.collector.definition, len(self._wanted))
        if command.action == "remove":
            agent.unsubscribe(list(keys))
        else:
            (agent.subscribe if command.action == "add" else agent.set_subscription)(keys)
        self._wanted = command.applied(self._wanted, keys)

    # On the event loop

    async def messages(self) -> AsyncGenerator[Message]:
        announced = None
        while self._agent is not None and not self._is_closing():
            agent, cache = self._agent, self._cache
            if cache is not announced:
                announced, definition = cache, streams.native_form(cache.collector.definition)
                resume = {} if self._snapshot is not None else self._resume()
                yield {"type": "subscribed", "contract": agent.contract, "stream": definition, **resume}
            for part in (self._catch_up(), self._follow(agent)):
                async with aclosing(part):
                    async for message in part:
                        yield message
            while not self._is_closing():
                with suppress(Unavailable):
                    await run_in_threadpool(self._attach_again)
                    break
                await asyncio.sleep(_TICK_SECONDS)

    async def _catch_up(self) -> AsyncGenerator[Message]:
        definition = self._cache.collector.definition
        if self._gap:
            yield {"type": "gap", "detail": self._gap}
        snapshot, missed, self._snapshot, self._missed, self._gap = self._snapshot, self._missed, None, None, None
        for start in range(0, len(snapshot) if snapshot else 0, _EVENTS_PER_MESSAGE):
            assert snapshot is not None
            rows = Events(snapshot.rows.slice(start, _EVENTS_PER_MESSAGE))
            yield {"type": "events", "events": self._listed(as_events(definition, rows, self._render))}
        if missed is None or missed[0] == missed[1]:
            return
        keys = None if ALL in self._wanted else self._wanted
        with Replay(self._bridge.services, self._cache, *missed, keys) as replay:
            while batch := await run_in_threadpool(replay.read, _EVENTS_PER_MESSAGE):
                for gap in batch.gaps:
                    yield {"type": "gap", "detail": str(gap)}
                self._delivered_to = (self._cache.topic.id, batch.offsets)
                if batch.events:
                    events = as_events(definition, batch.events, self._render)
                    yield {"type": "events", "events": self._listed(events), **self._resume()}

    async def _follow(self, agent: Agent) -> AsyncGenerator[Message]:
        """Returns when the agent must be replaced."""
        is_live, is_stale, dropped, sent_at = False, False, 0, time.monotonic()
        while not self._is_closing():
            self._woken.clear()
            if not self._commands.empty() and not agent.closed:
                is_live = False
                if refusal := await self._run_command(agent, self._commands.get_nowait()):
                    yield refusal
            problem, passed = self._feed.problem(), self._cache.positions
            if problem and not is_stale:
                yield {"type": "stale", "detail": problem}
            is_live, is_stale = is_live and not problem, bool(problem)
            if agent.closed or self._bridge.feed(self._stream, self._partition) is not self._feed:
                return
            was_loading = agent.loading
            if not is_live and not is_stale and not was_loading:
                is_live = True
                yield {"type": "live", "commands": self._commands_done, **self._resume()}
            events = agent.retrieve(_EVENTS_PER_MESSAGE)
            if agent.dropped > dropped and agent.contract == "stream":
                if self._blocks:
                    return
                dropped = agent.dropped
                yield {"type": "dropped", "count": dropped}
            self._advance(events, passed if len(events) < _EVENTS_PER_MESSAGE else {})
            if events or time.monotonic() - sent_at > HEARTBEAT_SECONDS:
                sent_at = time.monotonic()
                body = {"type": "events", "events": self._listed(events)} if events else {"type": "heartbeat"}
                yield body | self._resume()
            if agent.has_more or not self._commands.empty() or (was_loading and events):
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await self._woken.wait()

    async def _run_command(self, agent: Agent, command: Command | BridgeError) -> Message | None:
        self._commands_done += 1
        try:
            if isinstance(command, BridgeError):
                raise command
            await run_in_threadpool(self._apply, agent, command)
        except BridgeError as error:
            return error_message(error) | {"command": self._commands_done}
        return None

    def _advance(self, events: list[Event], passed: Offsets) -> None:
        """`passed` was read before the agent was drained, so nothing below it is still to come."""
        if self._delivered_to and self._replays:
            offsets = self._delivered_to[1]
            count = len(offsets)
            last = {(sequence := event.sequence or 0) % count: sequence for event in events}
            for partition, offset in (*((one, at // count + 1) for one, at in last.items()), *passed.items()):
                offsets[partition] = max(offsets[partition], offset)

    def _resume(self) -> Message:
        if self._delivered_to is None:
            return {}
        topic_id, offsets = self._delivered_to
        return {"resume": to_token([topic_id, [offsets[one] for one in sorted(offsets)]])}

    def _listed(self, events: list[Event]) -> list[ListedEvent]:
        as_text = self._options.int64 == "string"
        keys, positions, flags, rows, sequences, arrivals = zip(*events, strict=True)
        as_json = streams.json_keys(self._cache.collector.definition, keys, longs_as_text=as_text)
        if as_text:
            positions = tuple(one and tuple(map(str, one)) for one in positions)
            sequences = tuple(None if one is None else str(one) for one in sequences)
        names = {bits: streams.flag_names(bits) or None for bits in set(flags)}
        return list(map(ListedEvent, as_json, rows, map(names.get, flags), positions, sequences, arrivals))
