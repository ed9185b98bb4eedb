"""What the WebSocket routes share."""

import asyncio
import math
import struct
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import WebSocket, WebSocketDisconnect
from starlette.requests import HTTPConnection
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request

from bridge.errors import BridgeError, Unavailable
from bridge.server.http import problem_of
from bridge.streams import dump_json

Message = dict[str, Any]
PATIENCE_SECONDS = 60
"""How long a subscriber may take no data, or a deferred one send no command, before it is dropped."""
HEARTBEAT_SECONDS = 10
"""How long a subscription may be silent before a heartbeat is sent."""
_REFUSED, _TRY_LATER = 1008, 1013
_TRY_SEND = "kbridge.try_send"
_WHOLE_TEXT = 0x81
_outboxes: "WeakKeyDictionary[asyncio.AbstractEventLoop, list[tuple[SocketProtocol, bytes]]]" = WeakKeyDictionary()


class SocketProtocol(WebSocketsSansIOProtocol):
    """Offers a way to send that needs no task and passes no middleware, which would cost more than the message."""

    __slots__ = ("_outbox", "close_sent", "transport")  # with thousands of sockets, each object is a cache miss

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self._outbox = _outboxes.setdefault(self.loop, [])
            self.scope["extensions"][_TRY_SEND] = {"call": self._try_send}

    def schedule_ping(self) -> None:
        """On a whole second, because waking the loop for each of thousands costs more than their pings."""
        assert self.ping_interval is not None
        self.ping_timer = self.loop.call_at(math.ceil(self.loop.time() + self.ping_interval), self.send_keepalive_ping)

    def _try_send(self, message: Message) -> bool:
        if self.close_sent or self.transport.get_write_buffer_size() or self.transport.is_closing():
            return False
        if not self._outbox:
            self.loop.call_soon(_send_all, self._outbox)
        self._outbox.append((self, text_frame(dump_json(message))))
        return True


def _send_all(outbox: list[tuple[SocketProtocol, bytes]]) -> None:
    """System calls are much cheaper back to back than with other work between them."""
    frames, outbox[:] = list(outbox), []
    for protocol, frame in frames:
        if not (protocol.close_sent or protocol.transport.is_closing()):
            protocol.transport.write(frame)


def text_frame(text: bytes) -> bytes:
    """As a server sends it, by section 5.2 of RFC 6455."""
    if (size := len(text)) < 126:
        return struct.pack("!BB", _WHOLE_TEXT, size) + text
    if size < 1 << 16:
        return struct.pack("!BBH", _WHOLE_TEXT, 126, size) + text
    return struct.pack("!BBQ", _WHOLE_TEXT, 127, size) + text


def cannot_send(message: Message) -> bool:
    return False


def try_send_of(connection: HTTPConnection) -> Callable[[Message], bool]:
    """A function that takes a message if the socket has room, and says whether it did. For an accepted socket.

    The message is sent before any task that is woken after the call can run.
    """
    offered = connection.scope.get("extensions", {}).get(_TRY_SEND)
    return offered["call"] if offered else cannot_send


def error_message(error: Exception) -> Message:
    return {"type": "error", "problem": problem_of(error)}


async def serve_socket(socket: WebSocket, serve: Callable[[], Awaitable[None]]) -> None:
    """Accept the socket, run `serve`, and close. An error is sent as a message first."""
    await socket.accept()
    with suppress(WebSocketDisconnect, TimeoutError):
        try:
            await serve()
            code = _TRY_LATER
        except BridgeError as error:
            await send(socket, error_message(error))
            code = _TRY_LATER if isinstance(error, Unavailable) else _REFUSED
        await socket.close(code)


async def until_one_ends(*coroutines: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(one) for one in coroutines]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    ended.pop().result()


async def send(socket: WebSocket, message: Message) -> None:
    await send_text(socket, dump_json(message).decode())


async def send_text(socket: WebSocket, text: str) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        try:
            await socket.send_text(text)
        except RuntimeError:  # how a socket that has closed refuses
            raise WebSocketDisconnect from None


async def receive(socket: WebSocket) -> str | bytes:
    received = await socket.receive()
    if received["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return received.get("text") or received.get("bytes") or ""
