"""Bounds on what a connection may take before it has sent a request, which uvicorn leaves open."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SURPLUS = "kbridge.surplus"
"""In a request's `state`: its connection is past the limit, and may only probe."""
HEAD_SECONDS = 30.0
_MAX_HEAD_BYTES = 1 << 20
_SPARE = 100
"""Connections past the limit that are still told why, and that keep probes working."""


def bounded_protocol(limit: int) -> type[HttpToolsProtocol]:
    class Bounded(HttpToolsProtocol):
        _waiting: asyncio.TimerHandle | None = None
        _head_bytes = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            if len(self.connections) > limit + _SPARE:
                transport.abort()
            elif len(self.connections) > limit:
                self.app_state = {**self.app_state, SURPLUS: True}
            self._await_head()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            # The rest of a refused request's body is not kept, so it counts only against the time.
            if self._waiting is not None and (self.cycle is None or self.cycle.scope is not self.scope):
                self._head_bytes += len(data)
                if self._head_bytes > _MAX_HEAD_BYTES:
                    self.send_400_response("The request's line and headers are larger than 1 MiB.")

        def on_headers_complete(self) -> None:
            self._stop_waiting()
            super().on_headers_complete()

        def on_response_complete(self) -> None:
            if not self.pipeline and not self.transport.is_closing():
                self._await_head()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def _await_head(self) -> None:
            self._stop_waiting()
            self._waiting, self._head_bytes = self.loop.call_later(HEAD_SECONDS, self.transport.close), 0

        def _stop_waiting(self) -> None:
            if self._waiting is not None:
                self._waiting.cancel()
                self._waiting = None

    return Bounded
