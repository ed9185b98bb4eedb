"""Seeded random runs: the columnar path against the per-key rules, and consumers' views against the store."""

import random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from bridge.cache import ALL, Collector, Flag, HistoryModel, Limits
from bridge.cache.store import heap
from bridge.errors import NotHeld
from bridge.streams import parse_definition

KEYS = ["a", "b", "c"]


def definition(same_time="replace", contract="history"):
    form = {
        "name": "s",
        "key": "k",
        "time": "t",
        "contract": contract,
        "fields": {"k": "string", "t": "long", "v": "long"},
    }
    return parse_definition(form | ({"same_time": same_time} if contract == "history" else {}))


@pytest.fixture(autouse=True)
def eager_compaction(monkeypatch):
    monkeypatch.setattr(heap, "_SLACK_BYTES", 0)
    monkeypatch.setattr(heap, "_FEW_ROWS", 10)


def random_row(chance, keys, flagged):
    row = {"k": chance.choice(keys), "t": chance.randrange(40), "v": chance.randrange(3)}
    if chance.random() < flagged:
        row |= chance.choice(
            [{"_delete": True}, {"_delete": True}, {"_flags": ["TX_PENDING"]}, {"_delete": True, "t": None}]
        )
    return row


def points(collector, key):
    page = collector.history(key)
    return page.rows.to_pylist(), page.snipped, page.pending


@pytest.mark.parametrize("seed", range(24))
def test_the_columnar_path_and_the_per_key_rules_store_the_same(seed):
    chance = random.Random(seed)
    same_time, cap = ("keep", "replace")[seed % 2], (None, None, 5)[seed % 3]
    keys = [f"k{number}" for number in range(chance.choice([2, 30]))]
    columnar, ruled = (Collector(definition(same_time), store_everything=True, limits=Limits(cap)) for _ in range(2))
    agent, model, plain_list = ruled.agent(), HistoryModel(), []
    agent.subscribe(keys)
    for _ in range(25):
        rows = [random_row(chance, keys, chance.choice([0, 0.05])) for _ in range(chance.randrange(1, 90))]
        columnar.distributor().publish(rows)
        ruled.distributor().publish(rows)
        for row in rows:
            if row.get("_delete") or same_time == "replace":
                plain_list = [one for one in plain_list if one["k"] != row["k"] or row["t"] not in (None, one["t"])]
            plain_list += [] if row.get("_delete") else [{name: row[name] for name in "ktv"}]
        for event in agent.retrieve(10**6):
            model.apply(event)
        assert columnar.latest().rows == ruled.latest().rows
    for key in keys:
        rows, snipped, pending = points(columnar, key)
        assert (rows, snipped, pending) == points(ruled, key)
        assert pending or model.rows(key) == rows[::-1]
        assert cap or rows == sorted((one for one in plain_list if one["k"] == key), key=lambda one: one["t"])


@pytest.mark.parametrize("seed", range(8))
def test_a_ticker_and_its_slow_readers_end_as_a_dict_would(seed):
    chance, keys = random.Random(seed), [f"k{number}" for number in range(20)]
    collector, expected = Collector(definition(contract="ticker"), store_everything=True), {}
    readers = [(collector.agent(), wanted, {}) for wanted in (ALL, keys, keys[:3])]
    for step in range(60):
        rows = [random_row(chance, keys, 0.2) for _ in range(chance.randrange(1, 30))]
        collector.distributor().publish(rows)
        for row in rows:
            expected[row["k"]] = None if row.get("_delete") else {name: row[name] for name in "ktv"}
        for agent, wanted, view in readers:
            if step == 5:
                agent.subscribe(wanted)
            view.update((event.key, event.row) for event in agent.retrieve(100 if step == 59 else chance.randrange(4)))
    assert collector.latest().rows.to_pylist() == [row for _, row in sorted(expected.items()) if row]
    for _, wanted, view in readers:
        held = {key: row for key, row in view.items() if row}
        assert held == {key: row for key, row in expected.items() if row and (wanted is ALL or key in wanted)}


class Consumer:
    def __init__(self, agent):
        self.agent, self.model = agent, HistoryModel()
        self.from_times, self.seen_state = {}, {}


class Histories(RuleBasedStateMachine):
    """Whenever a consumer's model commits, its view is a committed state of the store, and no older than the last."""

    keys, times = st.sampled_from(KEYS[:2]), st.integers(0, 9)

    @initialize(
        same_time=st.sampled_from(["keep", "replace", "replace"]),
        everything=st.booleans(),
        cap=st.sampled_from([None, None, 3]),
        buffers=st.lists(st.sampled_from([2, 1000]), min_size=1, max_size=3),
    )
    def start(self, same_time, everything, cap, buffers):
        self.lists = same_time == "replace"
        self.collector = Collector(definition(same_time), store_everything=everything, limits=Limits(cap))
        self.distributor = self.collector.distributor()
        self.consumers = [Consumer(self.collector.agent(buffer=size)) for size in buffers]
        self.states = {key: [[]] for key in KEYS}
        self.unsent = []

    def stored(self, key):
        try:
            rows, _, _ = points(self.collector, key)
        except NotHeld:
            return []
        return None if self.collector._hub.rules.state(key).busy else rows[::-1]

    def note_states(self):
        for key, states in self.states.items():
            if (rows := self.stored(key)) not in (None, states[-1]):
                states.append(rows)

    def send(self, row):
        self.distributor.publish([row])
        self.note_states()

    @rule(key=keys, time=times, value=st.integers(0, 2), pending=st.booleans(), delete=st.sampled_from([0, 0, 0, 1, 2]))
    def publish(self, key, time, value, pending, delete):
        flags = Flag.TX_PENDING * pending | Flag.REMOVE_EVENT * (delete > 0)
        self.send({"k": key, "t": None if delete == 2 else time, "v": value, "_flags": flags})

    @precondition(lambda self: self.lists)
    @rule(
        key=keys,
        listed=st.dictionaries(times, st.none() | st.integers(0, 2), min_size=1),
        ending=st.sampled_from([Flag.SNAPSHOT_END, Flag.SNAPSHOT_END, Flag.SNAPSHOT_SNIP, 0]),
        at_once=st.integers(1, 10),
    )
    def begin_listing(self, key, listed, ending, at_once):
        rows = [{"k": key, "t": time, "v": listed[time], "_flags": 0} for time in sorted(listed, reverse=True)]
        for row in rows:
            row["_delete"] = row["v"] is None
        rows[0]["_flags"] |= Flag.SNAPSHOT_BEGIN
        rows[-1]["_flags"] |= ending
        self.unsent = rows
        self.continue_listing(at_once)

    @precondition(lambda self: self.unsent)
    @rule(count=st.integers(1, 10))
    def continue_listing(self, count):
        sent, self.unsent = self.unsent[:count], self.unsent[count:]
        for row in sent:
            self.send(row)

    @rule(who=st.integers(0, 2), key=keys, from_time=times)
    def subscribe(self, who, key, from_time):
        consumer = self.consumers[who % len(self.consumers)]
        consumer.agent.subscribe([key], from_time)
        self.note_states()
        consumer.from_times[key], consumer.seen_state[key] = from_time, len(self.states[key]) - 1

    @rule(who=st.integers(0, 2), key=keys)
    def unsubscribe(self, who, key):
        consumer = self.consumers[who % len(self.consumers)]
        consumer.agent.unsubscribe([key])
        consumer.from_times.pop(key, None)
        consumer.model.forget(key)
        self.note_states()

    @rule(time=times)
    def evict(self, time):
        self.collector.evict_before(time)
        self.note_states()

    @rule()
    def release_stalled(self):
        self.collector.release_stalled()
        self.note_states()

    @rule(who=st.integers(0, 2), limit=st.sampled_from([1, 1, 2, 100]))
    def read(self, who, limit):
        consumer = self.consumers[who % len(self.consumers)]
        events = consumer.agent.retrieve(limit)
        assert len(events) <= limit
        for event in events:
            if consumer.model.apply(event) is not None:
                key, first = event.key, consumer.seen_state[event.key]
                views = [
                    [row for row in rows if row["t"] >= consumer.from_times[key]] for rows in self.states[key][first:]
                ]
                assert consumer.model.rows(key) in views
                consumer.seen_state[key] += views.index(consumer.model.rows(key))

    def teardown(self):
        """Once transactions are closed and stalled listings given up, nobody is left waiting or behind."""
        if not hasattr(self, "collector"):
            return
        for key in KEYS:
            self.send({"k": key, "t": 100, "v": 0})
        self.release_stalled()
        self.release_stalled()
        for who, consumer in enumerate(self.consumers):
            self.read(who, 10**6)
            assert not consumer.agent.loading
            assert not consumer.agent.has_more
            for key, from_time in consumer.from_times.items():
                assert consumer.model.rows(key) == [row for row in self.stored(key) if row["t"] >= from_time]


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=200, stateful_step_count=40)
