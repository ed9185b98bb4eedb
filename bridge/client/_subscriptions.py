"""Subscriptions that reconnect by themselves.

After a reconnect a ticker gives its current rows and the keys deleted meanwhile, a history gives a fresh snapshot,
and a plain stream goes on from where it was.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

from websockets.asyncio import client as asynchronous
from websockets.exceptions import WebSocketException
from websockets.sync import client as blocking

from bridge.client._following import Following, Update
from bridge.streams._keys import Key

_LOST = (OSError, WebSocketException)


def _settings(following: Following) -> dict[str, Any]:
    calls = following.calls
    return {
        "additional_headers": calls.headers,
        "proxy": calls.uses_proxy or None,
        "max_size": None,
        "close_timeout": 1,
    }


class Subscription:
    """Iterate for `Update`s, on one thread. `close` may be called from any."""

    def __init__(self, following: Following) -> None:
        self._following = following
        self._socket: blocking.ClientConnection | None = None
        self._closed = threading.Event()
        self._retry_at = 0.0
        try:
            while not following.is_in_place:
                self._step(None)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Update]:
        while (update := self.next()) is not None:
            yield update

    def next(self, timeout: float | None = None) -> Update | None:
        """The next update. None if the time runs out, or the subscription is closed."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._following.updates and not self._closed.is_set():
            self._step(None if deadline is None else max(0, deadline - time.monotonic()))
            if deadline is not None and time.monotonic() >= deadline:
                break
        return self._following.updates.popleft() if self._following.updates else None

    def add(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        """Follow these keys too. Their state comes, and then `live`. A refusal is raised by `next`."""
        self._send(self._following.change("add", keys, from_time))

    def set(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        """Follow these keys and no others."""
        self._send(self._following.change("set", keys, from_time))

    def remove(self, keys: Iterable[Key] | None) -> None:
        self._send(self._following.change("remove", keys))

    def close(self) -> None:
        self._closed.set()
        if socket := self._socket:
            socket.close()

    def _send(self, command: str) -> None:
        if self._socket is not None:
            with suppress(*_LOST):
                self._socket.send(command)

    def _step(self, timeout: float | None) -> None:
        try:
            if self._socket is not None:
                with suppress(TimeoutError):
                    self._following.take(self._socket.recv(timeout))
            elif (pause := self._retry_at - time.monotonic()) > 0:
                self._closed.wait(pause if timeout is None else min(pause, timeout))
            else:
                address, command = self._following.connecting()
                self._socket = blocking.connect(address, **_settings(self._following)).__enter__()
                self._socket.send(command)
        except _LOST as error:
            self._socket = None
            if not self._closed.is_set():
                self._retry_at = time.monotonic() + self._following.lost(error)


class AsyncSubscription:
    """`Subscription` for asyncio."""

    def __init__(self, following: Following) -> None:
        self._following = following
        self._socket: asynchronous.ClientConnection | None = None
        self._closed = False
        self._retry_at = 0.0

    async def __aenter__(self) -> Self:
        try:
            while not self._following.is_in_place:
                await self._step()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Update]:
        while (update := await self.next()) is not None:
            yield update

    async def next(self) -> Update | None:
        """The next update, or None once closed. Cancelling it, as `asyncio.timeout` does, loses nothing."""
        while not self._following.updates and not self._closed:
            await self._step()
        return self._following.updates.popleft() if self._following.updates else None

    async def add(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        await self._send(self._following.change("add", keys, from_time))

    async def set(self, keys: Iterable[Key] | None, from_time: Any = None) -> None:
        await self._send(self._following.change("set", keys, from_time))

    async def remove(self, keys: Iterable[Key] | None) -> None:
        await self._send(self._following.change("remove", keys))

    async def close(self) -> None:
        self._closed = True
        if socket := self._socket:
            await socket.close()

    async def _send(self, command: str) -> None:
        if self._socket is not None:
            with suppress(*_LOST):
                await self._socket.send(command)

    async def _step(self) -> None:
        try:
            if self._socket is not None:
                self._following.take(await self._socket.recv())
            elif (pause := self._retry_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            else:
                self._socket = await asynchronous.connect(self._following.connecting()[0], **_settings(self._following))
                # Asked again, since another task may have changed the keys while this one was connecting.
                await self._socket.send(self._following.connecting()[1])
        except _LOST as error:
            self._socket = None
            if not self._closed:
                self._retry_at = time.monotonic() + self._following.lost(error)
