"""What stands around a publisher: an unreliable network, and a stock reader of what arrived."""

import io
import json
import math
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import httpx2
from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from bridge.streams import avro_schema, parse_definition
from tests.client.publishing import application
from tests.support import eventually

FIELDS = {"k": "string", "v": "long"}
_VALUE = fastavro.parse_schema(avro_schema(parse_definition({"name": "any", "fields": FIELDS})))


def numbered(start, stop, **extra):
    return [{"k": f"k{number % 7}", "v": number, **extra} for number in range(start, stop)]


def sequenced(start, stop):
    return [{**row, "_sequence": row["v"]} for row in numbered(start, stop)]


def value_of(message):
    """`v`, in a stream whose fields start with `k` and `v`."""
    return message.value() and fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), _VALUE)["v"]


def committed(kafka, topic):
    """Kafka acknowledges a commit a moment before readers can see it, so this waits until no transaction is open."""
    partitions = kafka.admin.list_topics(topic, timeout=30).topics[topic].partitions

    def ends(level):
        request = {TopicPartition(topic, one): OffsetSpec.latest() for one in partitions}
        answers = kafka.admin.list_offsets(request, isolation_level=level)
        return {place.partition: answer.result(30).offset for place, answer in answers.items()}

    eventually(lambda: ends(IsolationLevel.READ_COMMITTED) == ends(IsolationLevel.READ_UNCOMMITTED))
    return kafka.read(topic)


def values(kafka, topic):
    return list(map(value_of, committed(kafka, topic)))


@contextmanager
def started(*arguments, **options):
    """The program in application.py."""
    command = [sys.executable, application.__file__, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Relay:
    """Passes requests to a real bridge and notes them. Without a `target`, it hangs up on each."""

    def __init__(self, target=None):
        self.target = target
        self.requests = []
        """The method, path, Authorization header and body size of each."""
        self.replies_to_drop = self.dropped = 0
        """Of successful writes."""
        self.refusal = None
        """A status with which to answer everything, as a gateway might."""
        self.max_body = math.inf
        self._http = httpx2.Client(timeout=90, trust_env=False)
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                relay._pass_on(self)

            do_POST = do_GET

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self._http.close()

    def writes(self):
        return [request for request in self.requests if "/events" in request[1]]

    def _pass_on(self, handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.requests.append((handler.command, handler.path, handler.headers.get("Authorization"), len(body)))
        if status := 413 if len(body) > self.max_body else self.refusal:
            answer = httpx2.Response(status, content=json.dumps("no"), headers={"Content-Type": "application/json"})
        elif target := self.target:
            headers = {"Content-Type": handler.headers.get("Content-Type", "application/json")}
            answer = self._http.request(handler.command, target + handler.path, content=body, headers=headers)
        else:
            return
        if self.dropped < self.replies_to_drop and "/events" in handler.path and answer.is_success:
            self.target = None
            self.dropped += 1
            return
        handler.send_response(answer.status_code)
        handler.send_header("Content-Type", answer.headers["Content-Type"])
        handler.send_header("Content-Length", str(len(answer.content)))
        handler.end_headers()
        handler.wfile.write(answer.content)
