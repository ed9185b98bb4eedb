"""Subscriptions that reconnect by themselves.

After a reconnect a ticker gives its current rows and the keys deleted meanwhile, a history gives a fresh snapshot,
and a plain stream goes on from where it was.
"""

from collections.abc import Iterable
from typing import Any

from bridge.client.live.sockets import AsyncSocket, Socket
from bridge.client.live.subscription_state import SubscriptionState, Update
from bridge.streams import Key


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
