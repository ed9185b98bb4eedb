"""What uvicorn's connections lack: bounds on the wait for a request and on its head, and answers in one piece."""

import asyncio
from typing import cast

from fastapi import Response
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from bridge.server.http import HAS_ARRIVED

SURPLUS = "kbridge.surplus"
"""In a request's `state`: its connection is past the limit, and may only probe."""
HEAD_SECONDS = 30.0
_CONNECTION = "kbridge.connection"
_MAX_HEAD_BYTES = 1 << 20
_SPARE = 100
"""Connections past the limit that are still told why, and that keep probes working."""


def try_answer(scope: Scope, response: Response) -> bool:
    """Sends a successful answer with one system call, where ASGI makes two. False if it takes more than that."""
    cycle: RequestResponseCycle | None = scope[_CONNECTION].cycle if _CONNECTION in scope else None
    if cycle is None or cycle.scope is not scope or response.status_code != 200 or scope["method"] == "HEAD":
        return False
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    headers = map(b"%b: %b\r\n".__mod__, cycle.default_headers + response.raw_headers)
    cycle.transport.write(b"".join((b"HTTP/1.1 200 OK\r\n", *headers, b"\r\n", response.body)))
    cycle.response_started = cycle.response_complete = True
    cycle.on_response()
    return True


def bounded_protocol(limit: int) -> type[HttpToolsProtocol]:
    class Bounded(HttpToolsProtocol):
        _timer: asyncio.TimerHandle | None = None
        _waiting_since: float | None = None
        _head_bytes = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            if len(self.connections) > limit + _SPARE:
                transport.abort()
            elif len(self.connections) > limit:
                self.app_state = {**self.app_state, SURPLUS: True}
            self._await_head()
            self._check_wait()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            # The rest of a refused request's body is not kept, so it counts only against the time.
            if self._waiting_since is not None and (self.cycle is None or self.cycle.scope is not self.scope):
                self._head_bytes += len(data)
                if self._head_bytes > _MAX_HEAD_BYTES:
                    self.send_400_response("The request's line and headers are larger than 1 MiB.")

        def on_headers_complete(self) -> None:
            self._waiting_since = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            cast(Scope, self.scope).update({HAS_ARRIVED: True, _CONNECTION: self})
            super().on_message_complete()

        def handle_websocket_upgrade(self) -> None:
            self._stop_checking()
            super().handle_websocket_upgrade()

        def on_response_complete(self) -> None:
            if self.pipeline or self.transport.is_closing():
                super().on_response_complete()
            else:  # without uvicorn's keep-alive timer, since `_check_wait` closes an idle connection too
                self.flow.resume_reading()
                self._await_head()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_checking()
            super().connection_lost(exc)
            cast(Scope, self.scope or {}).pop(_CONNECTION, None)  # or only the garbage collector could free the two

        def _await_head(self) -> None:
            self._waiting_since, self._head_bytes = self.loop.time(), 0

        def _check_wait(self) -> None:
            """One timer serves many requests."""
            waited = 0 if self._waiting_since is None else self.loop.time() - self._waiting_since
            if waited >= HEAD_SECONDS:
                self.transport.close()
            else:
                self._timer = self.loop.call_later(HEAD_SECONDS - waited, self._check_wait)

        def _stop_checking(self) -> None:
            if self._timer is not None:
                self._timer.cancel()

    return Bounded
