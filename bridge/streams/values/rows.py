"""Rows as users give them, checked against a definition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.documents import did_you_mean
from bridge.errors import Refusal, RowsRefused
from bridge.streams.classes import as_mapping
from bridge.streams.definition import RESERVED_FIELDS, StreamDefinition, zone_of
from bridge.streams.events import FEW_ROWS, LISTING, REMOVE, Events, Flag, Int64s
from bridge.streams.types import Field, Type
from bridge.streams.values.columns import check_column, is_valid_batch
from bridge.streams.values.scalars import Checker, Refused, checker, shown, stored_default

Rows: TypeAlias = Iterable[Any] | pa.RecordBatch | pa.Table
"""Dicts, dataclasses or pydantic models, or anything that Arrow takes as a table, such as a data frame."""

_Mask = NDArray[np.bool_]
_CONTROL = {"_sequence": Type("long"), "_delete": Type("boolean")}
_ALL_FLAGS = sum(Flag)


@dataclass(frozen=True)
class Checked:
    """The good rows as events, and a refusal for each other row."""

    events: Events
    positions: Int64s
    """Where each event stood among the given rows."""
    refusals: list[Refusal]
    """In order of row, one for each refused row."""
    numbers: pa.Array | None
    """Each event's `_sequence`, where any row had one."""


def check_rows(definition: StreamDefinition, rows: Rows, *, text: bool = False) -> Checked:
    """With `text`, the columns are cells of a text file: numbers are spelt out, and null is an empty cell."""
    if type(rows) is list and len(rows) <= FEW_ROWS and not text and (few := _all_good(definition, rows)):
        return few
    if isinstance(rows, pa.RecordBatch | pa.Table) and (whole := _as_stored(definition, rows)):
        return whole
    source = _ArrowRows(rows) if hasattr(rows, "__arrow_c_stream__") else _DictRows(rows)
    return _Check(definition, source, text).run()


def _all_good(definition: StreamDefinition, rows: list[Any]) -> Checked | None:
    """By the rule for a record. None if any row is bad or is more than its fields, which the columns then judge."""
    if not all(type(row) is dict and row.keys().isdisjoint(RESERVED_FIELDS) for row in rows):
        return None
    check, struct = _row_rule(definition, id(definition))
    try:
        batch = pa.RecordBatch.from_struct_array(pa.array(list(map(check, rows)), struct))
    except Refused:
        return None
    return Checked(Events(batch), np.arange(len(rows)), [], None)


def _as_stored(definition: StreamDefinition, rows: pa.RecordBatch | pa.Table) -> Checked | None:
    """None unless the rows are good, and have just the columns that are stored. A client sends them so."""
    if not rows.schema.equals(definition.arrow_schema, check_metadata=True):
        return None
    batch, *others = (rows.to_batches() or [None]) if isinstance(rows, pa.Table) else [rows]
    if batch is None or others or not is_valid_batch(batch, definition.fields):
        return None
    return Checked(Events(batch), np.arange(len(batch)), [], None)


@lru_cache(maxsize=4096)
def _row_rule(definition: StreamDefinition, identity: int) -> tuple[Checker, pa.DataType]:
    """Cached by identity too, since equal definitions may differ in which types were guessed."""
    return checker(Type("record", fields=definition.fields), zone_of(definition)), pa.struct(definition.arrow_schema)


def check_all(definition: StreamDefinition, rows: Rows) -> Checked:
    """Raises RowsRefused unless every row is good."""
    checked = check_rows(definition, rows)
    if checked.refusals:
        raise refused(checked.refusals)
    return checked


def refused(refusals: Sequence[Refusal]) -> RowsRefused:
    others = f" (and {len(refusals) - 1:,} more)" if len(refusals) > 1 else ""
    return RowsRefused(f"nothing was stored, because of {refusals[0]}{others}", refusals)


class _ArrowRows:
    def __init__(self, rows: Any) -> None:
        self._table = rows if isinstance(rows, pa.RecordBatch | pa.Table) else pa.table(rows)
        self.count = len(self._table)
        self.names: list[Any] = self._table.schema.names
        repeated = [name for name in set(self.names) if self.names.count(name) > 1]
        self.faults = [
            Refusal(row, name, "two columns have this name") for name in repeated for row in range(self.count)
        ]

    def values(self, name: str) -> pa.Array:
        column = self._table.column(self.names.index(name))
        if not isinstance(column, pa.ChunkedArray):
            return column
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def lacks(self, name: str) -> _Mask:
        return np.full(self.count, name not in self.names)


class _DictRows:
    def __init__(self, rows: Iterable[Any]) -> None:
        self._rows = list(rows)
        self.count = len(self._rows)
        self.faults: list[Refusal] = []
        if set(map(type, self._rows)) != {dict}:
            self._rows = list(map(as_mapping, self._rows))
            for at, row in enumerate(self._rows):
                if not isinstance(row, Mapping):
                    self.faults.append(Refusal(at, None, f"{shown(row)} is not an object of fields"))
                    self._rows[at] = {}
        self.names: list[Any] = list(set(chain.from_iterable(self._rows)))

    def values(self, name: str) -> list[Any]:
        return [row.get(name) for row in self._rows]

    def lacks(self, name: str) -> _Mask:
        return np.array([name not in row for row in self._rows], bool)

    def unknown_fields(self, known: set[str]) -> Iterable[tuple[int, Any]]:
        for at, row in enumerate(self._rows):
            if not known.issuperset(row):
                yield at, next(name for name in row if name not in known)


class _Check:
    def __init__(self, definition: StreamDefinition, source: _ArrowRows | _DictRows, text: bool) -> None:
        self._definition, self._source, self._text = definition, source, text
        self._zone = zone_of(definition)
        self._refusals = {fault.row: fault for fault in source.faults}

    def run(self) -> Checked:
        definition, count = self._definition, self._source.count
        self._refuse_unknown_fields()
        flags = self._flags()
        numbers = self._control("_sequence")
        removed = np.zeros(count, bool) if flags is None else (flags & REMOVE) != 0
        self._has_removals = bool(removed.any())
        columns = [self._column(member, removed) for member in definition.fields]
        rows = pa.RecordBatch.from_arrays(columns, schema=definition.arrow_schema)
        if flags is not None:
            self._refuse_misplaced_flags(flags, removed, rows)
        events, positions = Events(rows, flags), np.arange(count)
        if self._refusals:
            positions = np.delete(positions, list(self._refusals))
            events, numbers = events.take(positions), None if numbers is None else numbers.take(positions)
        return Checked(events, positions, [self._refusals[row] for row in sorted(self._refusals)], numbers)

    def _refuse(self, rows: _Mask | Sequence[int], field: str | None, reason: str) -> None:
        for row in np.flatnonzero(rows).tolist() if isinstance(rows, np.ndarray) else rows:
            self._refusals.setdefault(row, Refusal(row, field, reason))

    def _refuse_unknown_fields(self) -> None:
        source, names = self._source, self._definition.arrow_schema.names
        known = {*names, *RESERVED_FIELDS}
        unknown = [name for name in source.names if name not in known]
        if not unknown:
            return
        hints = {name: did_you_mean(name, names) for name in unknown[:100]}
        every_row = ((row, unknown[0]) for row in range(source.count))
        for row, name in source.unknown_fields(known) if isinstance(source, _DictRows) else every_row:
            self._refuse([row], str(name)[:200], f"unknown field{hints.get(name, '')}")

    def _checked(self, name: str, type_: Type) -> pa.Array:
        if name not in self._source.names:
            return pa.nulls(self._source.count, type_.arrow)
        array, faults = check_column(self._source.values(name), type_, self._zone, self._text)
        for row, fault in faults.items():
            self._refuse([row], name + fault.path, fault.reason)
        return array

    def _control(self, name: str) -> pa.Array | None:
        return self._checked(name, _CONTROL[name]) if name in self._source.names else None

    def _flags(self) -> NDArray[np.uint8] | None:
        if "_delete" not in self._source.names and "_flags" not in self._source.names:
            return None
        flags = np.zeros(self._source.count, np.uint8)
        if (deletes := self._control("_delete")) is not None:
            flags[deletes.fill_null(False).to_numpy(zero_copy_only=False)] = REMOVE
        if "_flags" in self._source.names:
            given = self._source.values("_flags")
            for row, value in enumerate(given.to_pylist() if isinstance(given, pa.Array) else given):
                try:
                    flags[row] |= _flag_bits(value)
                except ValueError as error:
                    self._refuse([row], "_flags", str(error))
        return flags if flags.any() else None

    def _column(self, member: Field, removed: _Mask) -> pa.Array:
        definition, name, type_ = self._definition, member.name, member.type
        array = self._checked(name, type_)
        is_key = name in definition.key
        if array.null_count and (member.default is not None or not type_.nullable):
            null = array.is_null().to_numpy(zero_copy_only=False) & (is_key | ~removed)
            absent = null & self._source.lacks(name)
            filler = stored_default(member)
            if self._text and not type_.nullable:
                # An empty cell of a field that cannot be null: its default, or else empty text.
                if filler is None and type_.kind in ("string", "bytes") and not is_key and not absent.any():
                    filler = ""
                absent = null
            if filler is None:
                self._refuse(absent, name, "no value, and the field is not nullable" if self._text else "missing")
            else:
                array = pc.if_else(absent, pa.array([filler], type_.arrow)[0], array)
            if not type_.nullable:
                self._refuse(null & ~absent, name, "null is not allowed; give a value, or make the field nullable")
        if self._has_removals and not (is_key or (name == definition.time and definition.contract != "ticker")):
            array = pc.if_else(removed, pa.nulls(1, type_.arrow)[0], array)
        return array

    def _refuse_misplaced_flags(self, flags: NDArray[np.uint8], removed: _Mask, rows: pa.RecordBatch) -> None:
        definition, listing = self._definition, (flags & LISTING) != 0
        if not definition.key:
            self._refuse(removed, "_delete", "a stream without a key has nothing to delete by")
        if definition.contract == "history":
            if definition.same_time == "keep":
                self._refuse(listing, "_flags", "a listing needs a stream with `same_time: replace`")
            timeless = rows.column(definition.time).is_null().to_numpy(zero_copy_only=False)
            self._refuse(listing & timeless, definition.time, "missing: every event of a listing has a time")


def _flag_bits(value: Any) -> int:
    """Flags come as a list of names, as names with commas between, or as `Flag` bits."""
    if value is None:
        return 0
    if isinstance(value, int) and not isinstance(value, bool) and not int(value) & ~_ALL_FLAGS:
        return int(value)
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(
        isinstance(one, str) and one in Flag.__members__ for one in names
    ):
        raise ValueError(f"expected a list of names from {', '.join(Flag.__members__)}")
    return sum(Flag[name].value for name in set(names))
