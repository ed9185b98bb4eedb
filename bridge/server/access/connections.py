"""What uvicorn's connections lack: bounds on the wait for a request and on its head, and answers in one piece."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from bridge.server.http import HAS_ARRIVED

SURPLUS = "kbridge.surplus"
"""In a request's `state`: its connection is past the limit, and may only probe."""
HEAD_SECONDS = 30.0
_MAX_HEAD_BYTES = 1 << 20
_SPARE = 100
"""Connections past the limit that are still told why, and that keep probes working."""


class _HeadWithBody:
    """A transport that sends the head of an answer of known length along with its body, which saves a system call."""

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""
        self.close, self.is_closing = cycle.transport.close, cycle.transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and self._cycle.expected_content_length:
            self._head = data
        else:
            self._cycle.transport = self._transport
            self._transport.writelines((self._head, data))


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
            if self.cycle is not None and self.cycle.scope is self.scope and self.scope["method"] != "HEAD":
                self.cycle.transport = _HeadWithBody(self.cycle)  # type: ignore[assignment]

        def on_message_complete(self) -> None:
            self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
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
