"""HTTP requests on their way from the server to a publisher's own thread."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from bridge.errors import Unavailable

_BYTES_PER_TAKE = 4 << 20


class HttpAnswer(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class HttpRequest:
    """A request to one of a publisher's paths. Its sender waits until `answer` is called."""

    method: str
    path: str
    query: bytes = field(repr=False)
    """As it came, still percent-encoded."""
    headers: Mapping[str, str] = field(repr=False)
    """By name in lower case."""
    body: bytes = field(repr=False)
    client: str | None
    """The sender's address."""
    received: datetime = field(default_factory=lambda: datetime.now(UTC))
    _reply: Future[HttpAnswer] = field(default_factory=Future, repr=False)

    def answer(self, status: int = 200, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        """Call it once, after the `yield` of the request's rows, so that success means that Kafka has them."""
        self._reply.set_result(HttpAnswer(status, body, headers or {}))


class Inbox:
    """Outlives the publisher's instances, so requests wait while it starts. The server bounds how many do."""

    def __init__(self) -> None:
        self._arrived = threading.Condition()
        self._waiting: dict[HttpRequest, None] = {}
        self._taken: list[HttpRequest] = []

    def put(self, request: HttpRequest) -> Future[HttpAnswer]:
        with self._arrived:
            self._waiting[request] = None
            self._arrived.notify()
        return request._reply

    def withdraw(self, request: HttpRequest) -> None:
        with self._arrived:
            self._waiting.pop(request, None)

    def take(self, timeout: float) -> list[HttpRequest]:
        taken, size = [], 0
        with self._arrived:
            self._arrived.wait_for(lambda: self._waiting, timeout)
            while self._waiting and size < _BYTES_PER_TAKE:
                del self._waiting[request := next(iter(self._waiting))]
                if request._reply.set_running_or_notify_cancel():
                    taken.append(request)
                    size += len(request.body)
        self._taken = [one for one in self._taken if not one._reply.done()] + taken
        return taken

    def refuse_taken(self) -> None:
        """The instance that took them has ended."""
        while self._taken:
            if not (reply := self._taken.pop()._reply).done():
                reply.set_exception(Unavailable("the publisher could not finish this request; send it again"))
