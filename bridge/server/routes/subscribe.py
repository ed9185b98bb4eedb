"""Subscriptions over WebSocket and server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, WebSocket
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from bridge.documents import explain
from bridge.errors import BadRequest, BridgeError
from bridge.host import Bridge
from bridge.server.http import TheBridge, validated
from bridge.server.live import Command, LocalSubscription, SubscriptionContext, SubscriptionQuery
from bridge.server.shapes import PROBLEMS
from bridge.server.sockets import (
    PATIENCE_SECONDS,
    Message,
    error_message,
    receive,
    send,
    serve_socket,
    try_send_of,
    until_one_ends,
)
from bridge.server.striped import Peers, Relay
from bridge.streams import dump_json, parse_json

router = APIRouter(prefix="/v1/streams/{stream}/subscribe", tags=["subscriptions"])


async def _subscription(
    connection: HTTPConnection, bridge: Bridge, stream: str, options: SubscriptionQuery
) -> LocalSubscription | Relay:
    peer = f"{connection.client.host}:{connection.client.port}" if connection.client else "unknown"
    context = SubscriptionContext(
        bridge, stream, options, peer, connection.app.state.is_closing, try_send_of(connection)
    )
    if await run_in_threadpool(bridge.stripes, stream, required=bool(options.partition)):
        return Relay(context, Peers.of(connection))
    return LocalSubscription(context)


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, subscription: LocalSubscription | Relay) -> None:
        self._subscription, self._frames = subscription, _frames(subscription)
        super().__init__(self._frames, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._subscription), suppress(TimeoutError):
            async with aclosing(self._frames):
                await super().__call__(scope, receive, lambda part: asyncio.wait_for(send(part), PATIENCE_SECONDS))


async def _frames(subscription: LocalSubscription | Relay) -> AsyncGenerator[bytes]:
    def frame(message: Message) -> bytes:
        resume = f"id: {message['resume']}\n" if "resume" in message else ""
        return resume.encode() + b"data: " + dump_json(message) + b"\n\n"

    try:
        async with aclosing(subscription.messages()) as messages:
            async for message in messages:
                yield frame(message)
    except BridgeError as error:
        yield frame(error_message(error))


@router.get("", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}, **PROBLEMS})
async def subscribe(
    request: Request,
    bridge: TheBridge,
    stream: str,
    options: Annotated[SubscriptionQuery, Query()],
    last_event_id: Annotated[str | None, Header()] = None,
) -> StreamingResponse:
    """The current state and then every change, as server-sent events. The same path takes a WebSocket."""
    options = options.model_copy(update={"resume": last_event_id or options.resume})
    subscription = await _subscription(request, bridge, stream, options)
    try:
        await subscription.open()
    except BaseException:
        subscription.close()
        raise
    return _EventStream(subscription)


@router.websocket("")
async def subscribe_by_socket(socket: WebSocket, bridge: TheBridge, stream: str) -> None:
    await serve_socket(socket, partial(_serve_subscription, socket, bridge, stream))


async def _serve_subscription(socket: WebSocket, bridge: Bridge, stream: str) -> None:
    lists = {name: socket.query_params.getlist(name) for name in ("key", "partition")}
    options = validated(SubscriptionQuery, {**socket.query_params, **lists})
    first = await asyncio.wait_for(_next_command(socket), PATIENCE_SECONDS) if options.defer else None
    if isinstance(first, BridgeError):
        raise first
    with closing(await _subscription(socket, bridge, stream, options)) as subscription:
        await subscription.open(first)

        async def read_commands() -> None:
            while True:
                await subscription.command(await _next_command(socket))

        async def send_messages() -> None:
            async with aclosing(subscription.messages()) as messages:
                async for message in messages:
                    await send(socket, message)

        await until_one_ends(read_commands(), send_messages())


async def _next_command(socket: WebSocket) -> Command | BridgeError:
    received = await receive(socket)
    try:
        return Command.model_validate(parse_json(received))
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        return BadRequest(f'not a command such as {{"action": "add", "keys": ["A"]}}: {cause}')
