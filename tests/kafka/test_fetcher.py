"""What readers that share one consumer get from it."""

import gc
import subprocess
import sys
from contextlib import closing

from bridge.kafka import Cluster
from bridge.kafka.backlog import Backlog
from bridge.kafka.fetcher import Fetcher
from tests.support import ROOT, eventually

HEADERS = [(f"name{at}", b"value") for at in range(3000)]  # more than Python keeps spare tuples for


def read_headers_twice_at_once(address, name):
    """The garbage collector can run Python code, and so any other thread, in the middle of `Message.headers`."""
    cluster = Cluster({"bootstrap.servers": address}, timeout=60)
    fetcher, backlogs = Fetcher(cluster, {}), [Backlog(cluster.describe(name), {0: 0}, lambda: None) for _ in range(2)]
    for backlog in backlogs:
        fetcher.follow(backlog, [0])
    while not backlogs[0].messages:
        fetcher.poll(1)
    first, second = (backlog.take(1)[0][0] for backlog in backlogs)
    gc.callbacks.append(lambda phase, info: second.headers())
    assert first.headers() == second.headers() == HEADERS
    fetcher.close()
    cluster.close()


def test_two_readers_of_one_message_do_not_free_its_headers_under_each_other(kafka, name):
    kafka.create(name)
    kafka.write(name, {"value": b"", "headers": HEADERS})
    program = f"import sys, {__name__} as it; it.read_headers_twice_at_once(*sys.argv[1:])"
    ended = subprocess.run([sys.executable, "-c", program, kafka.address, name], cwd=ROOT, capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_reader_is_at_the_end_without_an_empty_fetch(kafka, name):
    """Or that of a busy topic would count as behind for ever, and wait with those that replay."""
    kafka.create(name)
    kafka.write(name, *[{"value": b"v"}] * 5)
    with closing(Cluster({"bootstrap.servers": kafka.address}, timeout=60)) as cluster:
        backlog = Backlog(cluster.describe(name), {0: 0}, lambda: None)
        with closing(Fetcher(cluster, {"enable.partition.eof": False})) as fetcher:
            fetcher.follow(backlog, [0])
            eventually(lambda: fetcher.poll(1, limit=1))
            assert (backlog.messages, backlog.ended) == (1, set())
            eventually(lambda: fetcher.poll(1) and backlog.messages == 5)
            assert backlog.ended == {0}
