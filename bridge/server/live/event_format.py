"""Events as a subscription's messages list them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa

from bridge import streams
from bridge.cache import Event
from bridge.streams import StreamDefinition
from bridge.wire import ListedEvent

_flag_names = lru_cache(maxsize=None)(streams.flag_names)


class EventFormat:
    def __init__(self, definition: StreamDefinition, longs_as_text: bool) -> None:
        self._definition, self._longs_as_text = definition, longs_as_text

    def render(self, batch: pa.RecordBatch) -> list[tuple[Any, msgspec.Raw]]:
        rows = streams.json_rows(self._definition.fields, batch, longs_as_text=self._longs_as_text)
        keys = map(itemgetter(*self._definition.key), rows) if self._definition.key else repeat(None)
        return list(zip(keys, map(msgspec.Raw, map(streams.dump_json, rows)), strict=False))

    def listed(self, events: list[Event]) -> list[ListedEvent]:
        """Takes events that `render` has made."""
        listed: list[ListedEvent] = []
        bare_keys = None
        for _, position, flags, rendered, sequence, arrival in events:
            if type(rendered) is tuple:
                key, row = rendered
            else:
                bare_keys = bare_keys or self._bare_keys(events)
                key, row = next(bare_keys), rendered
            listed.append(ListedEvent(key, row, _flag_names(flags) if flags else None, position, sequence, arrival))
        if self._longs_as_text:
            for one in listed:
                one.position = one.position and (str(one.position[0]), str(one.position[1]))
                one.sequence = None if one.sequence is None else str(one.sequence)
        return listed

    def _bare_keys(self, events: list[Event]) -> Iterator[Any]:
        """Those of removals, which have no row to take them from."""
        keys = [event.key for event in events if type(event.row) is not tuple]
        return iter(streams.json_keys(self._definition, keys, longs_as_text=self._longs_as_text))


event_format = lru_cache(maxsize=4096)(EventFormat)
"""One for all who want the same form, so that a row is serialized once."""
