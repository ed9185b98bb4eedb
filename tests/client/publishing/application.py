"""An application to be killed. Arguments: URL, stream, the last number, and optionally a store's file.

It prints the number after which it resumes, and later `accepted`. Beside the store it notes its last accepted number.
"""

import os
import select
import signal
import sys

import pyarrow as pa

from bridge.client import SQLiteStore, TablePublisher

KEYS = 1000


def from_disk(url, stream, last, path):
    note = os.open(f"{path}.accepted", os.O_WRONLY | os.O_CREAT)
    with TablePublisher(stream, url, name="application", store=SQLiteStore(path)) as publisher:
        publisher.flush(timeout=None)
        done = publisher.last_sequence or 0
        print(done, flush=True)
        while done < last:
            # Of each 10,000 rows, 1,000 go singly and the others as tables of 500.
            numbers = range(done + 1, min(last, done + (1 if done % 10_000 < 1000 else 500)) + 1)
            rows = [{"k": f"k{number % KEYS}", "v": number} for number in numbers]
            publisher.publish(pa.Table.from_pylist(rows) if rows[1:] else rows[0], sequence=done + 1)
            done = numbers[-1]
            os.pwrite(note, done.to_bytes(8), 0)
        print("accepted", flush=True)
        sys.stdin.read()
        publisher.flush(timeout=None)


def from_memory(url, stream, last):
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    publisher = TablePublisher(stream, url)
    publisher.publish({"k": "k", "v": number} for number in range(1, last + 1))
    print("accepted", flush=True)
    # Python would not handle a signal that came just before a blocking read until that had returned.
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        pass


if __name__ == "__main__":
    url, stream, last, *path = sys.argv[1:]
    (from_disk if path else from_memory)(url, stream, int(last), *path)
