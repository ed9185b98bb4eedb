"""The data of the benchmarks, the same at every run."""

import numpy as np
import pyarrow as pa

from bridge.streams import StreamDefinition, parse_definition

KEYS = 10_000
BATCH = 10_000
_FIELDS = {
    "symbol": "string",
    "at": "timestamp",
    "price": "double",
    "bid": "double",
    "ask": "double",
    "size": "long",
    "venue": "string",
    "note": "string?",
}


def trades_definition(name: str, contract: str = "history") -> StreamDefinition:
    return parse_definition({"name": name, "key": "symbol", "time": "at", "contract": contract, "fields": _FIELDS})


def symbols(count: int) -> list[str]:
    return [f"SYM{number:06d}" for number in range(count)]


def trades(count: int, keys: int = KEYS) -> list[pa.RecordBatch]:
    """Trades a millisecond apart on random keys, one in ten with a note."""
    random = np.random.default_rng(1)
    price = np.round(random.uniform(5, 500, count), 2)
    columns = [
        pa.array(symbols(keys)).take(random.integers(0, keys, count)),
        pa.array(1_700_000_000_000_000 + np.arange(count) * 1000, pa.timestamp("us", "UTC")),
        price,
        np.round(price - 0.01, 2),
        np.round(price + 0.01, 2),
        random.integers(1, 10_000, count),
        pa.array(["XNYS", "XNAS", "ARCX", "BATS"]).take(random.integers(0, 4, count)),
        pa.array(["odd lot, reported late", *[None] * 9]).take(random.integers(0, 10, count)),
    ]
    table = pa.table(columns, schema=trades_definition("trades").arrow_schema)
    return [pa.concat_batches([batch]) for batch in table.to_batches(BATCH)]
