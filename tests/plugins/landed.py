"""What has reached a stream."""

import threading

from bridge.plugin.roles import Context
from tests.support import eventually

PAIRS = {"k": "string", "v": "long"}


def rows_of(bridge, name):
    """None until the stream is defined and its cache has caught up."""
    response = bridge.http.get(f"/v1/streams/{name}/rows", params={"write_token": "latest", "limit": 10_000})
    return response.json()["rows"] if response.status_code == 200 else None


def landed(bridge, name, count):
    """The stream's rows, once there are at least `count`."""
    return eventually(lambda: len(rows := rows_of(bridge, name) or []) >= count and rows)


def values(bridge, name, count):
    return [row["v"] for row in landed(bridge, name, count)]


def letters_of(bridge, name, count):
    return eventually(lambda: len(letters := bridge.letters(name)) >= count and letters)


def log_stream(name, **fields):
    """One partition and no key, so that its rows show both order and duplicates."""
    return {"name": name, "partitions": 1, "fields": PAIRS | fields}


def check(plugin, own_kafka=None, **settings):
    """As `kbridge check` does it, without a stream."""
    plugin(plugin.Config(**settings), Context("checked", threading.Event(), kafka=own_kafka or {})).check()
