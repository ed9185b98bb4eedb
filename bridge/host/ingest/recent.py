"""The rows of the last small writes, so that a cache which reads those very bytes back need not decode them."""

from collections import OrderedDict

import numpy as np
import pyarrow as pa

from bridge.formats import Decoded, Messages
from bridge.kafka import SMALL_WRITE, StreamVersion
from bridge.streams import Events

_MOST_WRITES = 16


class RecentWrites:
    """Kafka still decides what a cache holds, and in what order. `note` is for one thread, and `decode` for any."""

    def __init__(self) -> None:
        self._writes: OrderedDict[tuple[str, bytes | None], tuple[list[bytes | None], pa.RecordBatch]] = OrderedDict()
        """By the stream's tag and the first message."""

    def note(self, stream: StreamVersion, events: Events, messages: Messages) -> None:
        """Nobody may change the memory that holds the events."""
        if events.flags is None and 0 < len(events) <= SMALL_WRITE:
            self._writes[stream.tag, messages.values[0]] = messages.values, events.rows
            if len(self._writes) > _MOST_WRITES:
                self._writes.popitem(last=False)

    def decode(self, stream: StreamVersion, messages: Messages) -> Decoded | None:
        """What the stream's codec would give. None unless the messages are a few whole writes, end to end."""
        values, parts, at = messages.values, list[pa.RecordBatch](), 0
        if messages.headers or not values:
            return None
        while at < len(values):
            written, rows = self._writes.get((stream.tag, values[at]), ([], None))
            if rows is None or len(parts) == _MOST_WRITES or written != values[at : at + len(written)]:
                return None
            parts.append(rows)
            at += len(written)
        return Decoded(Events(parts[0] if len(parts) == 1 else pa.concat_batches(parts)), np.arange(at), {})
