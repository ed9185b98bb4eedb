"""One subscriber on the network, whatever carries its messages. docs/reference/subscriptions.md has the protocol."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from fastapi.concurrency import run_in_threadpool

from bridge import streams
from bridge.cache import ALL, Agent, Event, as_events, lock_of, try_retrieve
from bridge.errors import BadRequest, BridgeError, Unavailable
from bridge.host import Cache, Replay
from bridge.kafka import Offsets
from bridge.server.http import from_token, integers, to_token
from bridge.server.live.commands import Command, SubscriptionContext, Wanted
from bridge.server.live.dispatcher import Sleeper
from bridge.server.live.event_format import event_format
from bridge.server.live.feed_state import FeedProbe
from bridge.server.pages import cache_after
from bridge.server.sockets import HEARTBEAT_SECONDS, Message, error_message
from bridge.streams import REMOVE, Events

_EVENTS_PER_MESSAGE = 1000


class LocalSubscription:
    """Outlives any one cache: after a rebuild it attaches to the new one, and the subscriber starts afresh."""

    def __init__(self, context: SubscriptionContext, partition: int | None = None) -> None:
        self._bridge, self._stream, self._options, self._peer, self._is_closing, self._try_send = context
        self._partition = partition
        probe = FeedProbe(self._bridge, self._stream, partition, self._is_closing)
        self._sleeper = Sleeper(self._take_turn, probe, HEARTBEAT_SECONDS)
        self._asleep: asyncio.Future[list[Message]] | None = None
        """There while all messages so far have been sent, so that the next may go out without waking the task."""
        self._is_live = self._is_stale = self._must_attach = False
        self._has_command = False
        """Whether `_commands` has any. Asking the queue would cost each delivery a look at two more objects."""
        self._dropped = 0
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
        self._has_command = True
        self._sleeper.wake()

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
        self._format = event_format(collector.definition, options.int64 == "string")
        self.close()
        # Nobody on the network may hold up the cache. One that would block drops instead, and reads Kafka later.
        agent = collector.agent(
            options.name,
            contract=contract,
            labels={"peer": self._peer},
            buffer=options.buffer,
            overflow="drop_newest" if overflow == "block" else overflow,
            render=self._format.render,
        )
        self._cache, self._agent = cache, agent
        self._agent.set_listener(self._sleeper.wake)
        with cache.lock:
            self._agent.subscribe(self._wanted)
            if contract == "stream":
                self._plan_catch_up(cache)

    def _attach_again(self) -> None:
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
        """All but those that the context's `try_send` has taken."""
        announced = None
        with self._sleeper:
            while self._agent is not None and not self._is_closing():
                agent, cache = self._agent, self._cache
                if cache is not announced:
                    announced, definition = cache, streams.native_form(cache.collector.definition)
                    resume = {} if self._snapshot is not None else self._resume()
                    yield {"type": "subscribed", "contract": agent.contract, "stream": definition, **resume}
                for part in (self._catch_up(), self._follow(agent), self._await_cache()):
                    async with aclosing(part):
                        async for message in part:
                            yield message

    async def _catch_up(self) -> AsyncGenerator[Message]:
        definition, render, listed = self._cache.collector.definition, self._format.render, self._format.listed
        if self._gap:
            yield {"type": "gap", "detail": self._gap}
        snapshot, missed, self._snapshot, self._missed, self._gap = self._snapshot, self._missed, None, None, None
        for start in range(0, len(snapshot) if snapshot else 0, _EVENTS_PER_MESSAGE):
            assert snapshot is not None
            rows = Events(snapshot.rows.slice(start, _EVENTS_PER_MESSAGE))
            yield {"type": "events", "events": listed(as_events(definition, rows, render))}
            await asyncio.sleep(0)
        if missed is None or missed[0] == missed[1]:
            return
        keys = None if ALL in self._wanted else self._wanted
        with Replay(self._bridge.services, self._cache, *missed, keys) as replay:
            while batch := await run_in_threadpool(replay.read, _EVENTS_PER_MESSAGE):
                for gap in batch.gaps:
                    yield {"type": "gap", "detail": str(gap)}
                self._delivered_to = (self._cache.topic.id, batch.offsets)
                if batch.events:
                    events = as_events(definition, batch.events, render)
                    yield {"type": "events", "events": listed(events), **self._resume()}

    async def _follow(self, agent: Agent) -> AsyncGenerator[Message]:
        """Returns when the agent must be replaced."""
        self._is_live = self._is_stale = self._must_attach = False
        self._dropped = 0
        while not self._must_attach:
            if self._has_command and not agent.closed:
                command = self._commands.get_nowait()
                self._is_live, self._has_command = False, not self._commands.empty()
                if refusal := await self._run_command(agent, command):
                    yield refusal
            self._sleeper.wake()
            for message in await self._sleep():
                yield message

    async def _await_cache(self) -> AsyncGenerator[Message]:
        while not self._is_closing():
            if not self._sleeper.state(afresh=True).is_stale:
                with suppress(Unavailable):
                    await run_in_threadpool(self._attach_again)
                    return
                if not self._sleeper.state(afresh=True).is_stale:
                    self._sleeper.wake()
            await self._sleep()
            if self._sleeper.is_silent:
                self._sleeper.note_sent()
                yield {"type": "heartbeat"}

    def _sleep(self) -> asyncio.Future[list[Message]]:
        self._asleep = asyncio.get_running_loop().create_future()
        return self._asleep

    def _take_turn(self) -> None:
        """Wakes the task only for what takes waiting: a full connection, a command or a new cache."""
        if (asleep := self._asleep) is None or asleep.done():
            return
        try:
            messages = [] if self._must_attach else self._news()
            if messages:
                self._sleeper.note_sent()
            while messages and self._try_send(messages[0]):
                del messages[0]
        except Exception as error:
            asleep.set_exception(error)
            return
        if messages or self._must_attach or self._has_command:
            asleep.set_result(messages)

    def _news(self) -> list[Message]:
        agent, cache, state = self._agent, self._cache, self._sleeper.state(afresh=not self._is_live)
        assert agent is not None
        messages: list[Message] = []
        if state.is_stale and not self._is_stale:
            self._is_live = False
            messages.append({"type": "stale", "detail": state.problem})
        self._is_stale, passed = state.is_stale, cache.positions
        if agent.closed or state.is_closing or state.collector is not cache.collector:
            self._must_attach = True
            return messages
        if (retrieved := try_retrieve(agent, _EVENTS_PER_MESSAGE)) is None:
            self._sleeper.wake_when_free(lock_of(cache.collector))
            return messages
        was_loading, events, has_more = retrieved
        if not self._is_live and not self._is_stale and not was_loading:
            self._is_live = True
            messages.append({"type": "live", "commands": self._commands_done, **self._resume()})
        if agent.dropped > self._dropped and agent.contract == "stream":
            if self._blocks:
                self._must_attach = True
                return messages
            self._dropped = agent.dropped
            messages.append({"type": "dropped", "count": self._dropped})
        if events or self._sleeper.is_silent:
            message = {"type": "events", "events": self._format.listed(events)} if events else {"type": "heartbeat"}
            if self._delivered_to is not None:
                self._advance(
                    _whole_messages(events) if has_more and cache.source.definition.adopt else events,
                    {} if has_more else passed,
                )
                message |= self._resume()
            messages.append(message)
        if has_more or (was_loading and events):
            self._sleeper.wake()
        return messages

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


def _whole_messages(events: list[Event]) -> list[Event]:
    """Without the last deletes, whose message may have more events to come. A resume must not pass over those."""
    is_open = bool(events) and bool(events[-1].flags & REMOVE)
    return [one for one in events if one.sequence != events[-1].sequence] if is_open else events
