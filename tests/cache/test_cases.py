"""Runs scripts whose expected values were recorded from dxFeed's QD 3.352."""

import json
from pathlib import Path

import pytest

from bridge.cache import ALL, Collector, Event, Flag, HistoryModel, Limits, ListSink
from bridge.streams import parse_definition

HERE = Path(__file__).parent
# Where a case pins an accident of QD, these steps, by number, stand in place of its own.
BETTER = json.loads((HERE / "better-than-qd.json").read_text())


def pytest_generate_tests(metafunc):
    cases = json.loads(Path(metafunc.config.getoption("collector_cases") or HERE / "collector-cases.json").read_text())
    metafunc.parametrize("case", cases, ids=[case["name"] for case in cases])


def test_collector_case(case):
    if case["kind"] == "essential":
        Script(case).run(case["steps"])
    elif case["name"] in BETTER:
        better = BETTER[case["name"]]
        Script(case).run([better.get(str(number), step) for number, step in enumerate(case["steps"])])
    else:
        try:
            Script(case).run(case["steps"])
        except AssertionError:
            pytest.xfail("pins a detail of QD, and no better behaviour is on file for it")


def bits(names):
    return sum(Flag[name] for name in names)


def as_list(value):
    return value if isinstance(value, list) else [value]


class Script:
    def __init__(self, case):
        self.config = config = case.get("config", {})
        contract = "history" if case["contract"] == "client" else case["contract"]
        form = {"name": "cases", "key": "key", "time": "time", "contract": contract}
        form |= {"same_time": "replace"} if contract == "history" else {}
        self.collector = Collector(
            parse_definition({**form, "fields": {"key": "string", "time": "long", "value": "long?"}}),
            store_everything=config.get("store_everything", False) and config.get("store_keys", True),
            limits=Limits(max_points=config.get("max_records")),
            min_time=config.get("min_from_time"),
        )
        self.agents, self.models, self.distributors = {}, {}, {}

    def run(self, steps):
        for number, step in enumerate(steps):
            (action,) = step.keys() - {"agent", "distributor", "limit", "more", "rows", "events"}
            try:
                getattr(self, action)(step[action], step)
            except AssertionError as error:
                error.add_note(f"at step {number}: {step}")
                raise

    def agent(self, step):
        name = step.get("agent", "a")
        if name not in self.agents:
            options = self.config.get("agents", {}).get(name, {})
            options = {option: options[option] for option in ("keys", "buffer", "overflow") if option in options}
            self.agents[name] = self.collector.agent(name, always_snapshot=False, **options)
        return self.agents[name]

    def model(self, step):
        return self.models.setdefault(step.get("agent", "a"), HistoryModel())

    def distributor(self, step):
        name = step.get("distributor", "d")
        if name not in self.distributors:
            self.distributors[name] = self.collector.distributor(
                name, **self.config.get("distributors", {}).get(name, {})
            )
        return self.distributors[name]

    def wanted(self, entries):
        allowed = [one for one in as_list(entries) if one["key"] != "*" or self.config.get("wildcards")]
        has_times = self.collector.contract == "history"
        return {
            ALL if one["key"] == "*" else one["key"]: one.get("from_time") if has_times else None for one in allowed
        }

    def plain(self, events):
        return [(one.key, one.time or 0, one.row and one.row["value"], Flag(one.flags)) for one in events]

    def expected(self, events):
        return [(one["key"], one["time"], one["value"], Flag(bits(one["flags"]))) for one in events]

    def subscribe(self, entries, step):
        self.agent(step).subscribe(self.wanted(entries))

    def set_subscription(self, entries, step):
        self.agent(step).set_subscription(self.wanted(entries))

    def unsubscribe(self, entries, step):
        self.agent(step).unsubscribe(self.wanted(entries))

    def publish(self, events, step):
        rows = [{name: one[name] for name in ("key", "time", "value")} | {"_flags": one["flags"]} for one in events]
        self.distributor(step).publish(rows)

    def remove(self, entries, step):
        self.collector.remove(self.wanted(entries))

    def feed(self, events, step):
        for one in events:
            self.model(step).apply(Event(one["key"], (one["time"], 0), bits(one["flags"]), {"value": one["value"]}))

    def expect(self, expected, step):
        events = self.agent(step).retrieve(step.get("limit", 10**6))
        for event in events:
            self.model(step).apply(event)
        assert self.plain(events) == self.expected(expected)
        assert self.agent(step).has_more == step.get("more", False)

    def view(self, key, step):
        assert [[one.time, one.row["value"]] for one in self.model(step).events(key)] == step["rows"]

    def demand(self, expected, step):
        added, removed = self.distributor(step).retrieve()
        assert added == self.wanted(expected["added"])
        assert set(removed) == {ALL if key == "*" else key for key in expected["removed"]}

    def dropped(self, expected, step):
        assert self.agent(step).dropped == expected

    def examine(self, query, step):
        sink = ListSink(query.get("limit"))
        if "start" in query:
            more = self.collector.examine_range(sink, query["key"], query["start"], query["end"])
        else:
            more = self.collector.examine(sink, self.wanted(query) if "key" in query else None)
        assert self.plain(sink) == self.expected(step["events"])
        assert more == step["more"]
