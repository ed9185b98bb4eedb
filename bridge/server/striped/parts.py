"""The parts of a subscription to a striped stream: one for each partition here, and one for each other replica."""

import asyncio
from contextlib import aclosing
from typing import Any

from bridge.errors import Unavailable
from bridge.server.live import Command, LocalSubscription
from bridge.server.sockets import Message
from bridge.server.striped.peers import PeerSubscription


class SubscriptionPart:
    """Puts a subscription's messages in `inbox`, and last of all the error that ended it."""

    def __init__(self, subscription: LocalSubscription | PeerSubscription, inbox: asyncio.Queue[Any]) -> None:
        self._subscription, self._inbox = subscription, inbox
        self._pump: asyncio.Task[None] | None = None
        self._commands_sent = self._live_as_of = self._times_subscribed = 0

    @property
    def is_live(self) -> bool:
        """Whether it has sent the state that all its commands asked for."""
        return self._live_as_of == self._commands_sent

    async def send_command(self, command: Command, patience: float) -> None:
        self._commands_sent += 1
        if self._pump is None:
            await self._subscription.open(command)
            self._pump = asyncio.create_task(self._run())
            return
        try:
            await asyncio.wait_for(self._subscription.command(command), patience)
        except TimeoutError:
            raise Unavailable("commands have come faster than their answers were read") from None

    def should_forward(self, item: Message | Exception) -> bool:
        """Whether the item is for the subscriber. Raises Unavailable once what was passed on may be outdated."""
        if isinstance(item, Exception):
            raise item
        self._times_subscribed += item["type"] == "subscribed"
        if item["type"] == "stale" or self._times_subscribed > 1:
            raise Unavailable(item.get("detail", "a partition was read anew"))
        if item["type"] == "live":
            self._live_as_of = item["commands"]
        return item["type"] not in ("subscribed", "live", "heartbeat")

    async def _run(self) -> None:
        ending: Exception = Unavailable("the replica is stopping")
        try:
            async with aclosing(self._subscription.messages()) as messages:
                async for message in messages:
                    await self._inbox.put((self, message))
        except Exception as error:
            ending = error
        await self._inbox.put((self, ending))

    def close(self) -> None:
        if self._pump is not None:
            self._pump.cancel()
        self._subscription.close()
