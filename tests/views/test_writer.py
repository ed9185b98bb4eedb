"""What the update writer shares, bounds and puts on the wire."""

import json
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings

from bridge.cache import Collector, Limits
from bridge.cache.selection import select
from bridge.cache.store.heap import Heap
from bridge.errors import NotHeld
from bridge.server.live import view_scheduler
from bridge.server.live.view_scheduler import next_chunk
from bridge.streams import parse_definition
from bridge.streams.types import NESTED
from bridge.streams.values.render import json_values
from bridge.views import flight_writer, row_sets
from bridge.views import update as update_module
from bridge.views.barrage import BarrageOptions
from bridge.views.flight_writer import FlightLayout, FlightWriter
from bridge.views.ipc import serialized
from bridge.views.view_set import View, ViewRequest, ViewSet
from bridge.views.viewport import Viewport
from tests.strategies import tables
from tests.views.barrage import Replica, Wire, numbers_of

TICKER = parse_definition({"name": "s", "key": "k", "fields": {"k": "long", "venue": "string"}})
HISTORY = parse_definition({"name": "s", "key": "k", "time": "t", "fields": {"k": "long", "t": "long"}})
WHOLE = select(TICKER)


def ticker(venues):
    collector = Collector(TICKER, store_everything=True)
    publish(collector, venues)
    return collector


def publish(collector, venues, first=0):
    collector.process([{"k": k, "venue": venue} for k, venue in enumerate(venues, first)])


class Subscriber:
    def __init__(self, rows=WHOLE, columns=(0, 1), dictionary=(), **options):
        self.view = View(ViewRequest(rows, columns))
        self.writer = FlightWriter(
            FlightLayout(TICKER, (0, 1), dictionary, BarrageOptions(columns_as_list=True, **options))
        )
        self.wire, self.replica = Wire(self.writer.schema()), Replica()

    def take(self, step):
        self.messages = list(self.writer.messages(step.outcome, step.state, step.request.columns))
        self.batches = list(self.wire.batches(self.messages))
        for batch in self.batches:
            self.replica.take(*batch)

    @property
    def dictionary(self):
        return self.batches[-1][0]["venue"].values.dictionary.to_pylist()


def step(view_set, *subscribers):
    for subscriber, its_step in zip(subscribers, view_set.step([one.view for one in subscribers]), strict=True):
        subscriber.take(its_step)


def test_an_update_is_read_and_serialized_once_for_subscribers_who_differ(monkeypatch):
    collector = ticker("abcdef")
    whole = [Subscriber(), Subscriber(), Subscriber(columns=(1,))]
    viewports = [Subscriber(Viewport(WHOLE, ((0, 6),))), Subscriber(Viewport(WHOLE, ((0, 50),), True), (0,))]
    view_set = ViewSet(collector)
    step(view_set, *whole, *viewports)
    publish(collector, "uvwxyz")
    columns = []
    monkeypatch.setattr(flight_writer, "serialized", lambda column: columns.append(column) or serialized(column))
    step(view_set, *whole, *viewports)
    assert [column.flatten().to_pylist() for column in columns] == [list(range(6)), list("uvwxyz")]
    assert whole[0].messages[0] is whole[1].messages[0]
    assert whole[2].replica.rows == [{"venue": venue} for venue in "uvwxyz"]


def test_viewports_read_only_the_rows_that_changed_in_them_and_those_once(monkeypatch):
    collector = ticker("a" * 1000)
    view_set, subscribers = ViewSet(collector), [Subscriber(Viewport(WHOLE, ((at, at + 10),))) for at in (0, 5)]
    step(view_set, *subscribers)
    publish(collector, "b" * 997, first=3)
    read, rows_by_id = [], Heap.rows_by_id
    monkeypatch.setattr(Heap, "rows_by_id", lambda heap, ids: read.append(len(ids)) or rows_by_id(heap, ids))
    step(view_set, *subscribers)
    assert read == [12]


def test_a_late_subscriber_is_brought_level_and_then_shares_dictionary_and_bytes():
    collector = ticker("aabbc")
    view_set, early, late = (
        ViewSet(collector),
        Subscriber(dictionary=(1,), batch_size=2),
        Subscriber(dictionary=(1,), batch_size=2),
    )
    step(view_set, early)
    publish(collector, "ddddd")
    step(view_set, early)
    step(view_set, late)
    assert early.dictionary == late.dictionary == list("abcd")
    assert (late.wire.reader.stats.num_dictionary_batches, late.wire.reader.stats.num_dictionary_deltas) == (2, 1)
    publish(collector, "ea")
    step(view_set, early, late)
    assert len(late.messages) == 2
    assert all(one is other for one, other in zip(early.messages, late.messages, strict=True))
    assert [row["venue"] for row in late.replica.rows] == list("eaddd")


def test_a_dictionary_starts_afresh_once_most_of_it_is_out_of_use():
    collector = ticker([])
    view_set, subscriber = ViewSet(collector), Subscriber(dictionary=(1,))
    for turn in range(30):
        publish(collector, [f"{turn} {at}" for at in range(100)])
        step(view_set, subscriber)
        assert len(subscriber.dictionary) < 1200
    assert subscriber.wire.reader.stats.num_replaced_dictionaries == 2
    assert subscriber.replica.rows[-1]["venue"] == "29 99"


def test_q4_a_subscriber_that_takes_nothing_costs_bounded_memory_and_gets_one_update_at_last():
    collector = ticker("a" * 50)
    view_set, slow, quick = ViewSet(collector), Subscriber(), Subscriber()
    step(view_set, slow, quick)
    for turn in range(200):
        publish(collector, [str(turn)] * (1 + turn % 30), first=turn % 40)
        view_set.step([quick.view])
        assert sum(map(len, slow.view.backlog)) <= 2 * len(collector.latest().rows)
    step(view_set, slow)
    assert slow.replica.rows == collector.latest().rows.to_pylist()


def test_a_store_keeps_nothing_for_viewers_once_they_have_gone():
    collector = Collector(HISTORY, store_everything=True)
    store, points = collector._hub.store, select(HISTORY)
    with ViewSet(collector) as view_set:
        view_set.step([View(ViewRequest(rows, (0,))) for rows in (points, Viewport(points, ((0, 5),)))])
        assert store.journals
    assert (store.journals, store.heap.viewers) == ([], 0)


def test_a_table_says_when_limits_have_cut_it_and_refuses_a_key_that_is_not_held():
    collector = Collector(HISTORY, store_everything=True, limits=Limits(max_points=2))
    collector.process([{"k": k, "t": t} for k in (2, 3) for t in range(k)])
    view_set = ViewSet(collector)
    tables = [{}, {"keys": [3]}, {"latest": True}, {"keys": [2]}, {"keys": [3], "start": 1}]
    assert [view_set.snapshot(select(HISTORY, **one))[0].is_snipped for one in tables] == [
        True,
        True,
        False,
        False,
        False,
    ]
    with pytest.raises(NotHeld):
        ViewSet(Collector(HISTORY)).snapshot(select(HISTORY, keys=[1]))


@pytest.mark.parametrize(
    ("numbers", "recorded"),
    [
        ([], "20"),
        ([0, 1, 2], "0c 00 0c fe 20"),
        ([5, 10, 11, 12, 300], "0c 05 0c 05 0c fe 09 20 01 20"),
        ([1, 3, 4, 5, 9], "1c 04 01 02 fe 04 20"),
        ([1000, 1001, 1002, 101002], "14 02 e8 03 fe ff 0a a0 86 01 00 20"),
        ([2**40, 2**40 + 1], "0b 00 00 00 00 00 01 00 00 0c ff 20"),
    ],
)
def test_row_sets_agree_with_those_that_deephavens_client_reads(numbers, recorded):
    ranges = row_sets.to_ranges(bytes.fromhex(recorded))
    assert (
        [one for first, stop in ranges for one in range(first, stop)] == numbers_of(bytes.fromhex(recorded)) == numbers
    )
    assert numbers_of(row_sets.of_numbers(np.array(numbers, np.int64))) == numbers


@pytest.mark.parametrize("content", ["", "0c", "0c ff 20", "1c 7f 01 20", "1c ff 20", "0f 00 20", "0c 01 0c 00 20"])
def test_a_damaged_row_set_is_refused(content):
    with pytest.raises(ValueError, match=r"RowSet|out of order"):
        row_sets.to_ranges(bytes.fromhex(content))


@settings(max_examples=25)
@given(tables())
def test_any_type_comes_exactly_as_arrow_and_in_its_mapped_type_over_barrage(table):
    definition, rows = table
    collector = Collector(definition, limits=Limits(tail=100))
    collector.process(rows)
    update, state = ViewSet(collector).snapshot(select(definition))
    columns = tuple(range(len(definition.fields)))

    def sent(barrage):
        writer = FlightWriter(FlightLayout(definition, columns, (), barrage))
        writer._message_bytes = 1  # so that every column is sliced
        wire = Wire(writer.schema())
        return pa.Table.from_batches(
            [one for one, _ in wire.batches(writer.messages(update, state, columns))], wire.reader.schema
        )

    stored = collector.latest().rows
    assert repr(sent(None).to_pylist()) == repr(stored.to_pylist())
    for member, column in zip(definition.fields, sent(BarrageOptions()).columns, strict=True):
        if column.type == pa.string():
            values = column.to_pylist()
            read = [one and json.loads(one) for one in values] if member.type.kind in NESTED else values
            assert read == json_values(stored[member.name], member.type)


@pytest.mark.parametrize("key", ["k", ["k", "t"]])
def test_a_prefix_of_a_key_that_is_not_text_is_the_whole_of_its_first_field(key):
    definition = parse_definition({"name": "s", "key": key, "fields": {"k": "long", "t": "long"}})
    collector = Collector(definition, store_everything=True)
    collector.process([{"k": k, "t": 5} for k in (-1, 0, 1, 10)])
    for k in (0, 1):
        update, state = ViewSet(collector).snapshot(select(definition, prefix=str(k)))
        assert state.heap.rows_by_id(update.added_ids)["k"].to_pylist() == [k]
    assert ViewSet(collector).snapshot(select(definition, prefix=0, keys=[]))[0].size == 0


def test_a_key_that_takes_a_deleted_keys_place_is_a_remove_and_an_add():
    collector = ticker("a")
    view_set, subscriber = ViewSet(collector), Subscriber()
    step(view_set, subscriber)
    collector.process([{"k": 0, "_delete": True}])
    publish(collector, "b", first=1)
    step(view_set, subscriber)
    update = subscriber.replica.update
    assert (update.removed, update.added, update.modified) == ([0], [0], [[], []])


@pytest.mark.parametrize("sizes", [{"batch_size": 1}, {"max_message_size": 700}], ids=str)
def test_a_subscriber_of_tiny_messages_takes_short_turns_and_little_memory(monkeypatch, sizes):
    monkeypatch.setattr(update_module, "_SHARED_BYTES", 50_000)
    clock, made = count(0, 0.005), []
    monkeypatch.setattr(view_scheduler, "time", SimpleNamespace(thread_time=lambda: next(clock)))
    monkeypatch.setattr(flight_writer, "serialized", lambda column: made.append(1) or serialized(column))
    subscriber = Subscriber(**sizes)
    ((request, update, state),) = ViewSet(ticker("a" * 20_000)).step([subscriber.view])
    messages = subscriber.writer.messages(update, state, request.columns)
    assert next_chunk(messages)[1] and len(made) < 100
    assert len(list(islice(messages, 200))) == 200
    assert sum(isinstance(one, update_module.UpdatePart) for one in state._made.values()) < 15
