from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from bridge.cache import Collector, Flag
from bridge.plugin import CollectorPlugin, Duration, PluginConfig, Stop
from bridge.streams import Events, StreamDefinition, native_form, parse_definition

_PRICES = ("open", "high", "low", "close")
_FIELDS = (*_PRICES, "count")
_NUMBERS = ("int", "long", "float", "double", "decimal")
_TX, _REMOVE = Flag.TX_PENDING.value, Flag.REMOVE_EVENT.value
_BEGIN, _END, _SNIP = Flag.SNAPSHOT_BEGIN.value, Flag.SNAPSHOT_END.value, Flag.SNAPSHOT_SNIP.value


class Bars(CollectorPlugin):
    """Open, high, low, close and count of one field, by key and interval. Late and removed points correct them."""

    class Config(PluginConfig):
        interval: Annotated[Duration, Field(gt=timedelta(0))]
        """The length of a bar, such as `1m`. Bars start at whole intervals from 1970 in UTC."""
        field: str = "price"
        """The number to summarise. Nulls are left out."""

    config: Config

    def define(self, source: StreamDefinition) -> StreamDefinition:
        form, name = native_form(source), self.config.field
        if source.contract != "history" or source.time is None:
            raise Stop(f"bars need a history, and {source.name} is a {source.contract}")
        if (
            name not in form["fields"]
            or name in (*source.key, source.time)
            or source.field(name).type.kind not in _NUMBERS
        ):
            raise Stop(f"{name!r} is not a number among the values of {source.name}; name one with `field`")
        index = {one: form["fields"][one] for one in (*source.key, source.time)}
        if clash := index.keys() & set(_FIELDS):
            raise Stop(f"the key or time {min(clash)!r} has the name of one of a bar's fields")
        number = str(source.field(name).type).removesuffix("?")
        fields = {**index, **dict.fromkeys(_PRICES, number), "count": "long"}
        shape = {"key": form["key"], "time": source.time, "same_time": "replace", "fields": fields}
        return parse_definition({"name": self.name, **shape})

    def open(self) -> None:
        source = self.stream
        assert source.time is not None
        self._time, self._key = source.time, list(source.key)
        self._columns = [*self._key, self._time, self.config.field]
        # Its own copy of the three columns, so that limits on the source's cache cannot falsify a bar.
        self._points = Collector(replace(source, fields=tuple(map(source.field, self._columns))), store_everything=True)
        self._width, rest = divmod(self.config.interval // timedelta(microseconds=1) * 1000, source.nanos_per_tick)
        if rest:
            raise Stop(f"the interval is not a whole number of steps of the time field {self._time!r}")
        self._stale: dict[Any, set[int | None]] = {}
        """By key, the starts of the bars to work out again. None stands for all of them."""
        self._listing: set[Any] = set()
        self._in_transaction: set[Any] = set()

    def collect(self, events: Events, into: Collector) -> None:
        events = replace(events, rows=events.rows.select(self._columns))
        self._points.process(events)
        self._note_stale(events)
        due = {key: self._stale.pop(key) for key in list(self._stale) if key not in self._in_transaction}
        ranges = [
            (key, start, None if start is None else start + self._width - 1)
            for key, starts in due.items()
            for start in ([None] if None in starts else starts)
        ]
        if ranges:
            arrival = None if events.arrival is None else int(events.arrival.max())
            into.process(self._changes(self._summarise(self._points.ranges(ranges)), into.ranges(ranges), arrival))

    def _note_stale(self, events: Events) -> None:
        for (key, time), flag in zip(self._index(events.rows), events.flags_or_zeros().tolist(), strict=True):
            if flag & _BEGIN:
                self._listing.add(key)
            # A listing, a snip or the delete of a whole key can remove points anywhere.
            is_sweeping = time is None or flag & _SNIP or key in self._listing
            self._stale.setdefault(key, set()).add(None if is_sweeping else time - time % self._width)
            if flag & (_END | _SNIP):
                self._listing.discard(key)
            (self._in_transaction.add if flag & _TX else self._in_transaction.discard)(key)

    def _index(self, rows: pa.RecordBatch) -> list[tuple[Any, Any]]:
        parts = [rows.column(name).to_pylist() for name in self._key]
        keys = parts[0] if len(parts) == 1 else zip(*parts, strict=True)
        return list(zip(keys, self.stream.ticks(rows).to_pylist(), strict=True))

    def _summarise(self, points: pa.RecordBatch) -> pa.Table:
        points = points.drop_null()
        *keys, times, values = points.columns
        starts = pa.array(self.stream.ticks(points).to_numpy() // self._width * self._width).view(times.type)
        index = [*self._key, self._time]
        # No key or time may be called `high` or `open`, so those names are free for the value and its index.
        table = pa.table([*keys, starts, values, np.arange(len(values))], names=[*index, "high", "open"])
        wanted = [("open", "min"), ("high", "max"), ("high", "min"), ("open", "max"), ("high", "count")]
        groups = table.group_by(index, use_threads=False).aggregate(wanted)
        first, high, low, last, count = (groups.column(f"{column}_{how}") for column, how in wanted)
        summary = [values.take(first), high, low, values.take(last), count]
        return pa.table([*groups.select(index).columns, *summary], names=[*index, *_FIELDS])

    def _changes(self, bars: pa.Table, old: pa.RecordBatch, arrival: int | None) -> Events:
        """The new bars, after the removal of old ones that have no points left. Each key's are one transaction."""
        new = pa.RecordBatch.from_arrays([column.combine_chunks() for column in bars.columns], schema=old.schema)
        kept = set(self._index(new))
        emptied = old.filter(pa.array([index not in kept for index in self._index(old)], pa.bool_()))
        rows = pa.concat_batches([emptied, new])
        flags = np.full(len(rows), _TX, np.uint8)
        flags[list({key: at for at, (key, _) in enumerate(self._index(rows))}.values())] = 0
        flags[: len(emptied)] |= _REMOVE
        return Events(rows, flags, arrival=None if arrival is None else np.full(len(rows), arrival))
