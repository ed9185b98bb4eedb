"""Hashes tell rows apart, and outlast a stream's widening."""

from bridge.files.row_hashes import event_hashes
from bridge.streams import check_all
from tests.files.reading import stream
from tests.plugins.direct import EVERY_FIELD, EVERY_VALUE, NO_VALUE


def hashes(fields, rows, skip=0):
    definition = stream(fields, key="k")
    events = check_all(definition, rows).events
    return event_hashes(definition.fields, type(events)(events.rows[skip:], events.flags)).tolist()


def test_every_value_counts_and_its_neighbours_do_not():
    rows = [NO_VALUE | {name: value} for name, value in EVERY_VALUE.items()] + [NO_VALUE, EVERY_VALUE]
    rows += [NO_VALUE | {"tags": tags} for tags in ([], [""], ["", "x"], ["x"])]
    rows += [NO_VALUE | {"big": number} for number in (0, 1, -1, 2**53, 2**53 + 1, -(2**63))]
    rows += [NO_VALUE | {"text": "a" * size + end} for size in range(18) for end in ("\0", "b")]
    together = hashes(EVERY_FIELD, rows)
    assert len(set(together)) == len(rows)
    assert together == [hashes(EVERY_FIELD, [row])[0] for row in rows]
    assert together[5:] == hashes(EVERY_FIELD, rows, skip=5)


def test_many_keys_do_not_collide():
    assert len(set(hashes({"k": "string"}, [{"k": f"sensor-{at}"} for at in range(200_000)]))) == 200_000


def test_stored_hashes_hold_after_widening_and_in_later_releases():
    rows = [{"k": "a", "n": 1, "u": 2, "all": [3]}]
    wider = {"n": "double?", "u": {"type": "union", "of": ["string", "long"]}, "all": "list<double>", "more": "int?"}
    wider |= {"k": "string", "unit": {"type": "string", "default": "kg"}}
    narrow = {"k": "string", "n": "int", "u": "long", "all": "list<long>"}
    assert hashes(narrow, rows) == hashes(wider, rows) == [6077194599923871109]
