"""One subscriber of a striped stream: a subscription at each owner of its keys, merged into one.

Whatever goes wrong with any of them, the subscriber is told `stale`, and then starts afresh as after a rebuild.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from fastapi.concurrency import run_in_threadpool

from bridge.backoff import Backoff
from bridge.cache import ALL, Collector
from bridge.errors import BadRequest, BridgeError, Unavailable
from bridge.host import HERE, Bridge, Stripes
from bridge.server.live import Command, LocalSubscription, Sleeper, SubscriptionContext, Wanted
from bridge.server.sockets import HEARTBEAT_SECONDS, Message, cannot_send, error_message
from bridge.server.striped.parts import SubscriptionPart
from bridge.server.striped.peers import Peers, PeerSubscription
from bridge.server.striped.queries import owners_for, token_for_owners
from bridge.streams import Key, json_keys, native_form

Location = int | str
"""A partition that is here, or the address of another replica."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 1.0
_WAITING_MESSAGES = 4
_NOTHING: tuple[SubscriptionPart | None, Any] = (None, None)


@dataclass(frozen=True)
class _OwnersProbe:
    bridge: Bridge
    stream: str
    is_closing: Callable[[], bool]

    def __call__(self) -> object:
        with suppress(Unavailable):
            if stripes := self.bridge.stripes(self.stream):
                return self.is_closing(), stripes, stripes.source(), stripes.owners()
        return self.is_closing()


class Relay:
    """Used like a `LocalSubscription`. It buffers little, so the owners treat a slow reader as its contract says."""

    def __init__(self, context: SubscriptionContext, peers: Peers) -> None:
        self._context, self._peers = context._replace(try_send=cannot_send), peers
        self._bridge, self._stream, self._options, _, self._is_closing, _ = context
        probe = _OwnersProbe(self._bridge, self._stream, self._is_closing)
        self._sleeper, self._must_check = Sleeper(self._take_turn, probe, HEARTBEAT_SECONDS), True
        self._inbox: asyncio.Queue[tuple[SubscriptionPart | None, Any]] = asyncio.Queue(_WAITING_MESSAGES)
        """Each part's messages and errors. The subscriber's commands come with None as their part."""
        self._wanted: Wanted = {}
        self._commands_done = 0
        self._parts: dict[Location, SubscriptionPart] = {}
        self._partitions: set[int] = set()

    async def open(self, first: Command | None = None) -> None:
        """Raises what is wrong with the request."""
        self._commands_done = int(first is not None)
        first = first or self._options.first_command()
        await run_in_threadpool(self._find_owners)
        if self._contract == "stream" or self._options.resume:
            raise BadRequest(
                f"{self._stream!r} is striped, so it cannot be followed under the `stream` contract or with `resume`; "
                "follow it under its own contract, or read its topic"
            )
        self._wanted = await run_in_threadpool(self._checked, first) if first.action != "remove" else {}
        await self._send_to_owners("set", self._wanted)

    async def command(self, command: Command | BridgeError) -> None:
        await self._inbox.put((None, command))

    def close(self) -> None:
        while self._parts:
            self._parts.popitem()[1].close()
        self._partitions = set()

    # On a worker thread

    def _find_owners(self) -> None:
        stripes = self._bridge.stripes(self._stream)
        if stripes is None:
            raise BadRequest(f"{self._stream!r} has a new major version that is not striped; subscribe again")
        self._stripes: Stripes = stripes
        self._source, self._owners = stripes.source(), owners_for(stripes, self._options.partition)
        self._contract = self._options.contract or self._source.definition.contract
        self._token = token_for_owners(self._bridge, stripes, self._options.write_token)

    def _checked(self, command: Command) -> Wanted:
        """Refuses here all that an owner would, so that a command takes effect at all of them or at none."""
        keys = command.keys_wanted(self._source.definition, len(self._wanted))
        with Collector(self._source.definition) as scratch:
            agent = scratch.agent(contract=self._contract)
            if command.action != "remove":
                agent.subscribe(keys)
        return keys

    def _commands(self, action: str, keys: Wanted) -> dict[Location, Command]:
        stripes, named = self._stripes, [key for key in keys if key is not ALL]
        shares: dict[Location, list[Key]] = {location: [] for location in self._parts if action == "set"}
        partitions = stripes.partitions_of(named)
        everywhere = self._options.partition or range(stripes.count) if ALL in keys else ()
        for partition, key in [*zip(partitions, named, strict=True), *((one, ALL) for one in everywhere)]:
            if action == "remove" and partition not in self._partitions:
                continue
            if (owner := self._owners.get(partition)) is None:
                raise stripes.moving(partition)
            self._partitions.add(partition)
            shares.setdefault(partition if owner == HERE else owner, []).extend([] if key is ALL else [key])
        return {
            location: Command.model_validate(
                {
                    "action": action,
                    "keys": json_keys(self._source.definition, some),
                    "all": ALL in keys,
                    "from": None if ALL in keys else [keys[key] for key in some],
                }
            )
            for location, some in shares.items()
        }

    # On the event loop

    async def _send_to_owners(self, action: str, keys: Wanted) -> None:
        for location, command in (await run_in_threadpool(self._commands, action, keys)).items():
            if location not in self._parts:
                self._parts[location] = SubscriptionPart(self._subscription_at(location), self._inbox)
            await self._parts[location].send_command(command, self._bridge.cluster.timeout)

    def _subscription_at(self, location: Location) -> LocalSubscription | PeerSubscription:
        name, options = self._source.definition.id, self._options.model_copy(update={"write_token": self._token})
        if isinstance(location, int):
            return LocalSubscription(self._context._replace(stream=name, options=options), location)
        theirs = [partition for partition, owner in self._owners.items() if owner == location]
        return PeerSubscription(self._peers, location, name, options.model_copy(update={"partition": theirs}))

    async def messages(self) -> AsyncGenerator[Message]:
        with self._sleeper:
            while not self._is_closing():
                yield {"type": "subscribed", "contract": self._contract, "stream": native_form(self._source.definition)}
                try:
                    async with aclosing(self._merged()) as merged:
                        async for message in merged:
                            self._sleeper.note_sent()
                            yield message
                except Unavailable as error:
                    if self._options.partition:
                        raise  # the replica that forwarded knows where the partitions go
                    self.close()
                    yield {"type": "stale", "detail": str(error)}
                    backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)
                    while not self._is_closing() and not await self._reopened(backoff.next_delay()):
                        if self._sleeper.is_silent:
                            self._sleeper.note_sent()
                            yield {"type": "heartbeat"}

    def _take_turn(self) -> None:
        self._must_check = True
        if self._inbox.empty():
            self._inbox.put_nowait(_NOTHING)

    async def _reopened(self, pause: float) -> bool:
        await asyncio.sleep(pause)
        try:
            await run_in_threadpool(self._find_owners)
            await self._send_to_owners("set", self._wanted)
            return True
        except Unavailable:
            self.close()
            return False

    async def _merged(self) -> AsyncGenerator[Message]:
        is_live, self._must_check = False, True
        while not self._is_closing():
            if self._must_check:
                self._must_check = False
                self._sleeper.state(afresh=True)  # so that any change from here on gives a turn
                self._require_no_move()
            if not is_live and all(part.is_live for part in self._parts.values()):
                is_live = True
                yield {"type": "live", "commands": self._commands_done}
            if self._sleeper.is_silent:
                yield {"type": "heartbeat"}
            part, item = await self._inbox.get()
            if part is None and item is not None:
                is_live, self._must_check = False, True
                if refusal := await self._run_command(item):
                    yield refusal
            elif part is not None and part in self._parts.values() and part.should_forward(item):
                yield item

    def _require_no_move(self) -> None:
        if self._bridge.stripes(self._stream) is not self._stripes or self._stripes.source() != self._source:
            raise Unavailable(f"{self._stream!r} has a new version")
        owners = self._stripes.owners()
        for partition in self._partitions:
            if owners.get(partition) != self._owners[partition]:
                raise self._stripes.moving(partition)

    async def _run_command(self, command: Command | BridgeError) -> Message | None:
        self._commands_done += 1
        try:
            if isinstance(command, BridgeError):
                raise command
            keys = await run_in_threadpool(self._checked, command)
        except BridgeError as error:
            return error_message(error) | {"command": self._commands_done}
        self._wanted = command.applied(self._wanted, keys)
        await self._send_to_owners(command.action, keys)
        return None
