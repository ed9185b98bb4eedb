import random
from bisect import bisect_left, bisect_right
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from bridge.cache import Collector
from bridge.cache.store import BatchKeys, key_table, pick, sorted_keys
from bridge.cache.store.key_table import ABSENT, KeyTable
from bridge.streams import Type, parse_definition

ALIKE = ["", "\0", "\0\0", "a", "a\0", "a" * 7, "a" * 7 + "\x08", "a" * 8, "é", "a" * 15, "a" * 16]


@pytest.mark.parametrize("longest", [7, 15, 16, 39, 40])
def test_a_batch_finds_what_single_keys_do_while_keys_come_and_go(longest):
    rng, table = random.Random(longest), KeyTable([Type("string")])
    pool = [*ALIKE, *(f"{number:x}".rjust(rng.randint(1, longest), "_") for number in range(6000))]
    for turn in range(30):
        keys = rng.choices(pool if turn > 10 else [key for key in pool[:4000] if len(key) <= 5 + turn], k=4000)
        slots = table.find_batch(keys, pa.array(["sliced off", *keys])[1:])
        assert slots.tolist() == list(map(table.slot, keys))
        table.remove(np.array(rng.sample(table.slots().tolist(), len(table) // 20), np.int64))
        table.add(list(dict.fromkeys(key for key in keys if key not in table)))


KINDS = {
    "text": (["string"], lambda number: f"é{number}"),
    # Python gives -1 and -2 one hash, and so it does numbers that are 2**61 - 1 apart.
    "numbers": (["long"], lambda number: number // 3 - 5 + number % 3 * (2**61 - 1)),
    "pairs": (["string", "date"], lambda number: (f"{number % 7}", date.fromordinal(700_000 + number))),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_it_answers_as_a_dict_and_a_sorted_list_do_while_keys_come_and_go(kind, seed, monkeypatch):
    chance, (types, key_of) = random.Random(seed), KINDS[kind]
    monkeypatch.setattr(key_table, "MOST_LOOSE", [3, 50, 10**6][seed])
    monkeypatch.setattr(key_table, "LEAST_MERGED", 30)
    monkeypatch.setattr(sorted_keys, "_AT_ONCE", 40)
    monkeypatch.setattr(sorted_keys, "_MOST_SHORT_BYTES", 2000)
    table, held = KeyTable(list(map(Type, types))), {}
    for turn in range(150):
        asked = [key_of(chance.randrange(turn * 5, turn * 5 + 600) // chance.choice([1, 50])) for _ in range(200)]
        assert table.find(asked).tolist() == [held.get(key, ABSENT) for key in asked]
        assert table.find(asked[:3]).tolist() == [held.get(key, ABSENT) for key in asked[:3]]
        if new := list(dict.fromkeys(key for key in asked[: chance.choice([1, 10, 200])] if key not in held)):
            slot_of = table.add(new)
            held.update((key, slot_of[key]) for key in new)
        gone = chance.sample(sorted(held), int(len(held) * chance.choice([0, 0, 0, 0.02, 0.02, 0.02, 0.5, 1])))
        table.remove(np.array(list(map(held.pop, gone)), np.int64))
        expected, key = sorted(held), asked[-1]
        first, stop = sorted(chance.randrange(len(held) + 2) for _ in range(2))
        assert table.count_below(key) == bisect_left(expected, key)
        assert table.count_below(key, inclusive=True) == bisect_right(expected, key)
        assert table.keys_at(table.slots_between(first, stop)) == expected[first:stop]
        assert sorted(table.slots().tolist()) == sorted(set(held.values()))
    assert list(table.in_order()) == sorted(held)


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


@pytest.mark.parametrize(
    ("key", "wanted"), [(["n"], [7, 2, 7]), (["s", "n"], [("k7", 7), ("k2", 2), ("k7", 7)]), ([], [None] * 3)]
)
def test_a_batch_gives_the_same_keys_before_and_after_all_are_made(key, wanted):
    definition = parse_definition({"name": "a", "fields": {"n": "long", "s": "string"}, "key": key})
    rows = pa.record_batch({"n": range(10), "s": [f"k{at}" for at in range(10)]}, definition.arrow_schema)
    keys, positions = BatchKeys(definition, rows), np.array([7, 2, 7])
    assert pick(keys, positions) == [keys[at] for at in positions] == pick(keys, positions) == wanted
    assert len(keys) == len(list(keys)) == 10
