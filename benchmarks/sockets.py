"""Thousands of WebSocket subscribers, for any server. They run in another process, and parse JSON only afterwards."""

import base64
import json
import multiprocessing
import os
import resource
import selectors
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_CONNECTING_AT_ONCE = 50
_PING, _CLOSE, _TEXT, _PONG = 0x89, 0x88, 0x81, 0x8A


@dataclass(frozen=True)
class Protocol:
    path: str
    greeting: str
    """Sent once connected, unless it is empty. KEY stands for the key here and in the path."""
    ready: bytes
    """Only the message that confirms the subscription has this."""
    row_mark: bytes
    """Each row has this once."""
    rows_of: Callable[[Any], list[Any]]


@dataclass(frozen=True)
class Subscribers:
    counts: np.ndarray
    """How many rows each has had so far."""
    _pipe: Connection

    def take_rows(self) -> list[list[Any]]:
        """What each has had since the last call."""
        self._pipe.send("rows")
        return self._pipe.recv()


def allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise SystemExit(f"this needs {count:,} open files, and the hard limit is {hard:,}")
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


@contextmanager
def subscribed(port: int, protocol: Protocol, keys: list[str]) -> Iterator[Subscribers]:
    context = multiprocessing.get_context("spawn")
    (here, there), counts = context.Pipe(), context.RawArray("q", len(keys))
    (reader := context.Process(target=_read, args=(port, protocol, keys, counts, there), daemon=True)).start()
    there.close()
    try:
        here.recv()
        yield Subscribers(np.frombuffer(counts, np.int64), here)
    finally:
        reader.kill()
        reader.join()


class _Subscriber:
    def __init__(self, port: int, protocol: Protocol, key: str) -> None:
        self.socket, self.messages = socket.create_connection(("127.0.0.1", port)), list[bytes]()
        self.is_ready, self._is_open, self._unread = False, False, b""
        self._protocol, self._greeting = protocol, protocol.greeting.replace("KEY", key).encode()
        self.socket.sendall(
            f"GET {protocol.path.replace('KEY', key)} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )

    def read(self) -> int:
        """Returns how many rows came."""
        if not (received := self.socket.recv(65536)):
            raise SystemExit("the server dropped a subscriber")
        data, rows = self._unread + received, 0
        if not self._is_open and b"\r\n\r\n" in data:
            if not data.startswith(b"HTTP/1.1 101"):
                raise SystemExit(f"the server refused a subscriber: {data!r}")
            self._is_open, data = True, data.partition(b"\r\n\r\n")[2]
            if self._greeting:
                self._send(_TEXT, self._greeting)
        while self._is_open and len(data) >= 2:
            start = 2 if data[1] < 126 else 4 if data[1] == 126 else 10
            stop = start + (data[1] if start == 2 else int.from_bytes(data[2:start]))
            if len(data) < stop:
                break
            kind, payload, data = data[0], data[start:stop], data[stop:]
            if kind == _PING:
                self._send(_PONG, payload)
            elif kind == _CLOSE:
                raise SystemExit(f"the server closed a subscription: {payload!r}")
            elif not self.is_ready:
                self.is_ready = self._protocol.ready in payload
            elif count := payload.count(self._protocol.row_mark):
                self.messages.append(payload)
                rows += count
        self._unread = data
        return rows

    def _send(self, kind: int, short: bytes) -> None:
        self.socket.sendall(bytes([kind, 0x80 | len(short), 0, 0, 0, 0]) + short)  # a mask of zeros changes nothing


def _read(port: int, protocol: Protocol, keys: list[str], counts: Any, parent: Connection) -> None:
    selector, subscribers, connecting = selectors.DefaultSelector(), list[_Subscriber](), list[_Subscriber]()

    def read_some() -> None:
        for ready, _ in selector.select():
            if (at := ready.data) is not None:
                counts[at] += subscribers[at].read()
            elif parent.recv():
                rows = [[protocol.rows_of(json.loads(text)) for text in one.messages] for one in subscribers]
                parent.send([[row for some in each for row in some] for each in rows])
                for one in subscribers:
                    one.messages.clear()

    selector.register(parent, selectors.EVENT_READ)
    while connecting or len(subscribers) < len(keys):
        while len(connecting) < _CONNECTING_AT_ONCE and (at := len(subscribers)) < len(keys):
            subscribers.append(_Subscriber(port, protocol, keys[at]))
            connecting.append(subscribers[at])
            selector.register(subscribers[at].socket, selectors.EVENT_READ, at)
        read_some()
        connecting = [one for one in connecting if not one.is_ready]
    parent.send("ready")
    while True:
        read_some()
