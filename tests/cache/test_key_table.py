import random

import pyarrow as pa
import pytest

from bridge.cache import Collector
from bridge.cache.store.key_table import ABSENT, KeyTable
from bridge.streams import parse_definition

ALIKE = ["", "\0", "\0\0", "a", "a\0", "a" * 7, "a" * 7 + "\x08", "a" * 8, "é", "a" * 15, "a" * 16]


@pytest.mark.parametrize("longest", [7, 15, 16, 39, 40])
def test_a_batch_finds_what_the_dict_does_while_keys_come_and_go(longest):
    rng, table = random.Random(longest), KeyTable()
    pool = [*ALIKE, *(f"{number:x}".rjust(rng.randint(1, longest), "_") for number in range(6000))]
    for turn in range(30):
        keys = rng.choices(pool if turn > 10 else [key for key in pool[:4000] if len(key) <= 5 + turn], k=4000)
        slots = table.find_batch(keys, pa.array(["sliced off", *keys])[1:])
        assert slots.tolist() == [table.slot_of.get(key, ABSENT) for key in keys]
        table.remove(rng.sample(table.slots().tolist(), len(table) // 20))
        table.add(list(dict.fromkeys(key for key in keys if key not in table.slot_of)))


def test_known_keys_are_mostly_found_without_the_dict(monkeypatch):
    collector = Collector(
        parse_definition({"name": "t", "key": "k", "fields": {"k": "string", "v": "long"}}), store_everything=True
    )
    keys, asked, find = [f"SYM{number:06d}" for number in range(8000)], [], KeyTable.find
    monkeypatch.setattr(KeyTable, "find", lambda table, some: asked.append(len(some)) or find(table, some))
    for turn in range(4):
        collector.process(pa.table({"k": keys, "v": [turn] * len(keys)}))
    assert asked[-1] < len(keys) / 5
    assert collector.latest().rows.to_pydict() == {"k": keys, "v": [3] * len(keys)}
