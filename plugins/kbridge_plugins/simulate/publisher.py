import math
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from bridge.cache import ALL, Demand, Flag
from bridge.plugin import Batch, Duration, PluginConfig, Publisher, Stop
from bridge.streams import StreamDefinition, parse_definition

_QUOTES = {"symbol": "string", "at": "timestamp", "price": "decimal(12,4)", "size": "long"}
_SYMBOLS = ["ALDER", "BIRCH", "CEDAR", "ELM", "FIR", "HAZEL", "MAPLE", "OAK"]
_SECOND = 10**6
_STEP_SECONDS = 0.05
_MAX_LISTED = 1000


class Simulate(Publisher):
    """Invents quotes, or rows for any flat stream with a text key. A value depends only on its key and time."""

    class Config(PluginConfig):
        keys: Annotated[list[str], Field(min_length=1)] = _SYMBOLS
        """The keys to produce."""
        rate: Annotated[float, Field(gt=0, le=100_000)] = 20
        """Events a second, over all keys."""
        on_demand: bool = False
        """Produce only keys that someone subscribes to, whatever they are. A subscriber to all gets `keys`."""
        history: Duration = timedelta(0)
        """How far back to start, the first time, with a point a second for each key."""

    config: Config

    def define(self, name: str) -> StreamDefinition:
        return parse_definition(
            {"name": name, "key": "symbol", "time": "at", "same_time": "replace", "fields": _QUOTES}
        )

    def read(self, after: Any) -> Iterator[Batch]:
        now, config = _now(), self.config
        if after is None and config.history and not config.on_demand:
            past = range(now - int(config.history.total_seconds()) * _SECOND, now, _SECOND)
            yield Batch([self._row(key, moment) for moment in past for key in config.keys], position="live")
        wanted: dict[Any, None] = {} if config.on_demand else {ALL: None}
        owed, turn = 1.0, 0
        while self.wait(max(0.0, _STEP_SECONDS - (_now() - now) / _SECOND)):
            before, now = now, _now()
            rows = self._answer(self.demand(), wanted, now) if config.on_demand else []
            keys = list(dict.fromkeys(one for key in wanted for one in (config.keys if key is ALL else [key])))
            # Time lost in an outage is not made up for.
            count, owed = divmod(owed + config.rate * min(1, (now - before) / _SECOND), 1)
            for at in range(int(count) if keys else 0):
                turn += 1
                rows.append(self._row(keys[turn % len(keys)], now + at))
            if rows:
                yield Batch(rows)

    def _answer(self, demand: Demand, wanted: dict[Any, None], now: int) -> list[dict[str, Any]]:
        """The current state of each newly wanted key: a listing where one is asked for, else one row."""
        for key in demand.removed:
            wanted.pop(key, None)
        wanted.update(dict.fromkeys(demand.added))
        rows = []
        for key, start in demand.added.items():
            if start is not None and self.stream.same_time == "replace" and self._time_kind() == "timestamp":
                rows += self._listing(key, start, now - 1)
            elif key is not ALL:
                rows.append(self._row(key, now - 1))
        return rows

    def _listing(self, key: str, start: int, now: int) -> list[dict[str, Any]]:
        moments = range(now // _SECOND * _SECOND, start - 1, -_SECOND)[: _MAX_LISTED + 1]
        rows = [self._row(key, moment) | {"_flags": Flag(0)} for moment in moments[:_MAX_LISTED]]
        if len(moments) > _MAX_LISTED:
            rows[-1]["_flags"] = Flag.SNAPSHOT_SNIP
        elif moments and moments[-1] == start:
            rows[-1]["_flags"] = Flag.SNAPSHOT_END
        else:
            rows.append(self._row(key, min(start, now)) | {"_flags": Flag.SNAPSHOT_END | Flag.REMOVE_EVENT})
        rows[0]["_flags"] |= Flag.SNAPSHOT_BEGIN
        return rows

    def _time_kind(self) -> str | None:
        return self.stream.field(self.stream.time).type.kind if self.stream.time else None

    def _row(self, key: str, moment: int) -> dict[str, Any]:
        seed = zlib.crc32(str(key).encode())
        noise = zlib.crc32(moment.to_bytes(8, signed=True), seed)
        waves = sum(math.sin(moment / _SECOND / period + seed) * math.sqrt(period) for period in (3, 17, 97, 701))
        price = round((20 + seed % 300) * (1 + waves / 1000 + (noise % 100 - 50) / 200_000), 2)
        instant = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=moment)
        by_kind = {
            "string": key,
            "timestamp": instant,
            "date": instant.date(),
            "double": price,
            "float": price,
            "boolean": noise % 2 == 0,
            **dict.fromkeys(("long", "int"), 100 * (1 + noise % 20)),
        }
        row: dict[str, Any] = {}
        for field in self.stream.fields:
            type_ = field.type
            if field.name == self.stream.time and type_.kind == "long":
                row[field.name] = moment // 1000
            elif type_.kind == "decimal":
                row[field.name] = round(Decimal(str(price)), type_.scale) % 10 ** (type_.precision - type_.scale)
            elif type_.kind == "enum":
                row[field.name] = type_.symbols[noise % len(type_.symbols)]
            elif type_.kind in by_kind and (field.required or type_.kind != "string"):
                row[field.name] = by_kind[type_.kind]
            elif field.required:
                raise Stop(f"cannot invent a {type_} for the field {field.name!r}; give it a default")
        return row


def _now() -> int:
    return time.time_ns() // 1000
