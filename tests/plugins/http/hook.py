"""A real HTTP server that keeps what is posted to it."""

import gzip
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        events = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        request = SimpleNamespace(path=self.path, headers=self.headers, events=events)
        request.status, headers, answer = self.server.answer(request)
        self.server.requests.append(request)
        self.send_response(request.status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


class Hook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}/hook", []
        self.answer = lambda request: (200, {}, b"")

    def taken(self):
        return [event["row"]["v"] for one in list(self.requests) if one.status == 200 for event in one.events]

    def handle_error(self, *arguments):
        """A client may hang up."""
