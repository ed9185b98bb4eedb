import json
import time
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect


class Subscriber:
    """A WebSocket subscriber that keeps a ticker's view as the protocol says."""

    def __init__(self, socket):
        self._socket, self.view, self.seen, self.events, self.is_live = socket, {}, [], [], False
        self._deadline = time.monotonic() + 90

    def send(self, **command):
        self._socket.send(json.dumps(command))

    def next(self):
        message = json.loads(self._socket.recv(self._deadline - time.monotonic()))
        self.seen.append(message["type"])
        if message["type"] == "subscribed":
            self.view = {}
        self.is_live = {"live": True, "stale": False, "subscribed": False}.get(message["type"], self.is_live)
        for event in message.get("events", ()):
            self.events.append(event)
            self.view[event["key"]] = event["row"]
        self.view = {key: row for key, row in self.view.items() if row}
        return message

    def until(self, kind):
        while (message := self.next())["type"] != kind:
            assert message["type"] != "error", message
        return message

    def until_view(self, rows):
        while not self.is_live or self.view != {row["k"]: row for row in rows}:
            assert (message := self.next())["type"] != "error", message


@pytest.fixture
def subscribe():
    @contextmanager
    def opened(bridge, name, query="", route="subscribe", **options):
        with connect(f"ws{bridge.url[4:]}/v1/streams/{name}/{route}?{query}", proxy=None, **options) as socket:
            yield Subscriber(socket)

    return opened
