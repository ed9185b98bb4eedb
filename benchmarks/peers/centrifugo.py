"""Centrifugo with its memory engine, its one-way WebSocket, and a channel for each key. It keeps and checks nothing."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.sockets import Protocol
from tests.support import eventually

PUBLISH_PATH = "/api/batch"
_SETTINGS = {
    "log": {"level": "error"},
    "usage_stats": {"disabled": True},
    "http_api": {"insecure": True},
    "uni_websocket": {"enabled": True},
    "client": {"allow_anonymous_connect_without_token": True},
    "channel": {"without_namespace": {"allow_subscribe_for_client": True, "allow_subscribe_for_anonymous": True}},
}


def _rows_of(message: Any) -> list[Any]:
    return [message["pub"]["data"]]


PROTOCOL = Protocol("/connection/uni_websocket", '{"subs":{"KEY":{}}}', b'"connect"', b'"venue"', _rows_of)


def publishing(rows: list[dict[str, Any]]) -> Any:
    return {"commands": [{"publish": {"channel": row["symbol"], "data": row}} for row in rows]}


@contextmanager
def running(program: Path) -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as directory:
        settings = _SETTINGS | {"http_server": {"address": "127.0.0.1", "port": port}}
        (Path(directory) / "config.json").write_text(json.dumps(settings))
        with subprocess.Popen([program, "--config", "config.json"], cwd=directory, env={}) as server:
            try:
                eventually(is_listening)
                yield port, server.pid
            finally:
                server.kill()
