"""A proxy before one broker. It gives a producer the answers that a cluster gives while its leaders change."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress

from confluent_kafka import KafkaError

_PRODUCE = (0).to_bytes(2)
_PARTITION_BYTES = 5
"""In the answer to a write, the count of partitions and the first one's index lie between topic and error."""


class Meddler:
    def __init__(self, address):
        self.doubted = set()
        """Kafka stores writes to these topics, but the producer hears that they timed out."""
        self.doubts = Counter()
        self.leaderless = set()
        """The next write to each of these topics is refused, and may be tried again."""
        host, port = address.split(":")
        self._broker, self._listener = (host, int(port)), socket.create_server((host, 0))
        own = self._listener.getsockname()[1]
        self.address = f"{host}:{own}"
        self._addresses = [host.encode() + one.to_bytes(4) for one in (int(port), own)]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, broker, writes = self._listener.accept()[0], socket.create_connection(self._broker), set()
                for way in ((client, broker, self._request, writes), (broker, client, self._answer, writes)):
                    threading.Thread(target=_pass_on, args=way, daemon=True).start()

    def _request(self, frame, writes):
        if frame.startswith(_PRODUCE):
            writes.add(frame[4:8])
            for topic in [one for one in self.leaderless if one.encode() in frame]:
                self.leaderless.remove(topic)
                time.sleep(0.3)  # a producer that sends ahead does so now
                frame = frame.replace(topic.encode(), b"x" * len(topic), 1)
        return frame

    def _answer(self, frame, writes):
        if frame[:4] not in writes:
            return frame.replace(*self._addresses)
        for topic in [one for one in self.doubted.copy() if one.encode() in frame]:
            at = frame.index(topic.encode()) + len(topic) + _PARTITION_BYTES
            frame = frame[:at] + KafkaError.REQUEST_TIMED_OUT.to_bytes(2) + frame[at + 2 :]
            self.doubts[topic] += 1
        return frame


def _pass_on(source, sink, change, writes):
    with suppress(OSError), source, source.makefile("rb") as frames:
        while size := frames.read(4):
            sink.sendall(size + change(frames.read(int.from_bytes(size)), writes))
        sink.shutdown(socket.SHUT_RDWR)
