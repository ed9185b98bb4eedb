"""Random definitions and rows of every type."""

import datetime as dt
import uuid
from decimal import Decimal

from hypothesis import strategies as st

from bridge.streams import parse_definition

TEXT = st.text(max_size=12) | st.text("ab", min_size=60, max_size=140)
LONGS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from(
    [s * (2**b + d) for s in (1, -1) for b in range(63) for d in (-1, 0)]
)
MILLIS = st.datetimes().map(lambda moment: moment.replace(microsecond=moment.microsecond // 1000 * 1000, fold=0))


def decimals(precision, scale):
    edges = [s * 2**b for s in (1, -1) for b in range(7, 250, 8) if 2**b < 10**precision] or [0]
    unscaled = st.integers(1 - 10**precision, 10**precision - 1) | st.sampled_from(edges)
    return unscaled.map(lambda digits: Decimal(f"{digits}E-{scale}"))


# A type in the native form, and its values as fastavro takes them.
FLAT = [
    ({"type": "string"}, TEXT),
    ({"type": "boolean"}, st.booleans()),
    ({"type": "int"}, st.integers(-(2**31), 2**31 - 1)),
    ({"type": "long"}, LONGS),
    ({"type": "float"}, st.floats(width=32, allow_nan=False)),
    ({"type": "double"}, st.floats(allow_nan=False)),
    ({"type": "bytes"}, st.binary(max_size=20)),
    ({"type": "decimal(2,2)"}, decimals(2, 2)),
    ({"type": "decimal(12,4)"}, decimals(12, 4)),
    ({"type": "decimal(38,0)"}, decimals(38, 0)),
    ({"type": "decimal(76,20)"}, decimals(76, 20)),
    ({"type": "decimal(9,2)", "size": 4}, decimals(9, 2)),
    ({"type": "decimal(9,2)", "size": 20}, decimals(9, 2)),
    ({"type": "date"}, st.dates()),
    ({"type": "time"}, st.times().map(lambda time: time.replace(fold=0))),
    ({"type": "time-millis"}, MILLIS.map(dt.datetime.time)),
    ({"type": "timestamp"}, st.datetimes(timezones=st.just(dt.UTC))),
    ({"type": "timestamp-millis"}, MILLIS.map(lambda moment: moment.replace(tzinfo=dt.UTC))),
    ({"type": "local-timestamp"}, st.datetimes()),
    ({"type": "uuid"}, st.integers(0, 2**128 - 1).map(lambda bits: str(uuid.UUID(int=bits)))),
    ({"type": "enum(buy, sell, hold)"}, st.sampled_from(["buy", "sell", "hold"])),
    ({"type": "fixed(3)"}, st.binary(min_size=3, max_size=3)),
    ({"type": "duration"}, st.binary(min_size=12, max_size=12)),
    ({"type": "union", "of": ["long", "string", "boolean"]}, LONGS | TEXT | st.booleans()),
]


def or_null(typed):
    form, values = typed
    return {**form, "nullable": True}, st.none() | values


def _record(members):
    form = {"type": "record", "fields": {f"f{at}": member[0] for at, member in enumerate(members)}}
    return form, st.fixed_dictionaries({f"f{at}": member[1] for at, member in enumerate(members)})


def _nested(inner):
    plain = st.one_of(
        inner.map(lambda one: ({"type": "list", "items": one[0]}, st.lists(one[1], max_size=3))),
        inner.map(lambda one: ({"type": "map", "values": one[0]}, st.dictionaries(TEXT, one[1], max_size=3))),
        st.lists(inner, min_size=1, max_size=3).map(_record),
    )
    return plain | plain.map(or_null)


TYPES = st.recursive(st.sampled_from(FLAT + [or_null(one) for one in FLAT]), _nested, max_leaves=4)


@st.composite
def tables(draw, types=TYPES):
    """A definition and some rows of it."""
    form, rows = _record(draw(st.lists(types, min_size=1, max_size=4)))
    return parse_definition({"name": "t", "fields": form["fields"]}), draw(st.lists(rows, max_size=8))
