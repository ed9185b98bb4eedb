"""A stand-in for a Docker engine, through which the real testcontainers runs a container's command as a process."""

import io
import json
import re
import struct
import subprocess
import sys
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.bridges import KBRIDGE


class Engine(BaseHTTPRequestHandler):
    """Holds one container. An image other than kbridge's knows no `serve`, and exits."""

    def answer(self):
        url, state = urlsplit(self.path), self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        log, reply = state.root / "log", {}
        match self.command, url.path.rpartition("/")[2]:
            case _, "_ping":
                reply = b"OK"
            case _, "version":
                reply = {"ApiVersion": "1.44"}
            case "POST", "create":
                state.created, reply = json.loads(body), {"Id": "one"}
            case "PUT", "archive":
                with tarfile.open(fileobj=io.BytesIO(body)) as archive:
                    archive.extractall(state.root, filter="data")
            case "POST", "start":
                local = {"0.0.0.0": "127.0.0.1", "8080": "0"}
                command = [*KBRIDGE, *(local.get(word, word.removeprefix("/")) for word in state.created["Cmd"])]
                if not state.created["Image"].startswith("kbridge:"):
                    command = [sys.executable, "-c", "raise SystemExit('exec: serve: not found')"]
                with log.open("wb") as file:
                    state.process = subprocess.Popen(command, cwd=state.root, stdout=file, stderr=file)
            case "GET", "logs":
                text = log.read_bytes() if parse_qs(url.query)["stderr"] == ["1"] else b""
                reply = struct.pack(">BxxxL", 2, len(text)) + text
            case "GET", "json":
                ready = re.search(r"ready at http://[\d.]+:(\d+)", log.read_text() if log.exists() else "")
                code = state.process.poll() if state.process else None
                reply = {
                    "Id": "one",
                    "Config": {"Tty": False},
                    "State": {"Status": "running" if code is None else "exited", "ExitCode": code},
                    "NetworkSettings": {"Ports": {"8080/tcp": [{"HostPort": ready and ready[1]}]}},
                }
            case "DELETE", _:
                state.process.kill()
                state.process.wait()
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@contextmanager
def running_engine(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        server.root, server.process = root, None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            if server.process:
                server.process.kill()
