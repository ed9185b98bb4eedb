"""A subscriber's rows are the values that a query gives."""

from hypothesis import given, settings

from bridge.client.live.json_events import events_of, rows_of
from bridge.streams.json_text import dump_json, parse_json
from bridge.streams.values.render import json_rows, python_rows
from bridge.streams.values.rows import check_all
from bridge.wire import ListedEvent
from tests.strategies import tables


@settings(max_examples=250)
@given(tables())
def test_rows_of_every_type_reach_a_subscriber_as_they_are_stored(table):
    definition, rows = table
    stored = check_all(definition, rows).events.rows
    listed = [
        ListedEvent(None, None, ["REMOVE_EVENT"]),
        *(ListedEvent(None, row) for row in json_rows(definition.fields, stored)),
    ]
    message, expected = dump_json({"events": listed}), python_rows(definition.fields, stored)
    removal, *events = events_of(definition, parse_json(message, exact=False)["events"])
    assert (removal.row, removal.flags) == (None, 2)
    assert repr([event.row for event in events]) == repr(expected)
    assert repr(rows_of(definition, message).to_dicts()) == repr(expected)
