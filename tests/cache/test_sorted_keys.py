import random
from bisect import bisect_left, bisect_right

import pytest

from bridge.cache.store import sorted_keys
from bridge.cache.store.sorted_keys import SortedKeys


@pytest.mark.parametrize("seed", range(12))
def test_it_answers_as_a_sorted_list_does_while_keys_come_and_go(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(sorted_keys, "RUN_KEYS", chance.choice([3, 50]))
    monkeypatch.setattr(sorted_keys, "BUCKET_KEYS", chance.choice([1, 4, 64]))
    order, held = SortedKeys(), set()
    for turn in range(300):
        low = turn * (seed % 3) * 5
        new = list({chance.randrange(low, low + 1000) for _ in range(chance.choice([1, 10, 200]))} - held)
        order.add(new)
        held.update(new)
        gone = chance.sample(sorted(held), int(len(held) * chance.choice([0, 0, 0, 0.02, 0.02, 0.5, 1])))
        order.remove(gone)
        held.difference_update(gone)
        if chance.random() < 0.3:
            expected, key = sorted(held), chance.randrange(low + 1000)
            first, stop = sorted(chance.randrange(len(held) + 2) for _ in range(2))
            assert sorted(order.between(first, stop, in_order=False)) == expected[first:stop]
            assert order.count_below(key) == bisect_left(expected, key)
            assert order.count_below(key, inclusive=True) == bisect_right(expected, key)
            assert list(order.between(first, stop)) == expected[first:stop]
    assert list(order.between(0, 10**6)) == sorted(held)
    assert len(order._gone) <= max(50, len(held))


@pytest.mark.parametrize("first", [0, 50_000, 99_900])
def test_a_first_page_compares_fewer_keys_than_there_are(first, monkeypatch):
    class Counted(int):
        comparisons = 0

        def __lt__(self, other):
            Counted.comparisons += 1
            return int.__lt__(self, other)

    monkeypatch.setattr(sorted_keys, "BUCKET_KEYS", 512)
    order = SortedKeys()
    order.add(list(map(Counted, random.Random(0).sample(range(100_000), 100_000))))
    Counted.comparisons = 0
    assert list(order.between(first, first + 100)) == list(range(first, first + 100))
    # Sorting them all would take 1.5 million.
    assert Counted.comparisons < 100_000
