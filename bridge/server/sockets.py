"""What the WebSocket routes share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

from bridge.errors import BridgeError, Unavailable
from bridge.server.http import problem_of
from bridge.streams import dump_json

Message = dict[str, Any]
PATIENCE_SECONDS = 60
"""How long a subscriber may take no data, or a deferred one send no command, before it is dropped."""
HEARTBEAT_SECONDS = 10
"""How long a subscription may be silent before a heartbeat is sent."""
_REFUSED, _TRY_LATER = 1008, 1013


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
