"""A file of any format, as a definition and as checked events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from bridge import streams
from bridge.errors import BadRequest, Refusal
from bridge.files.chunk import BadRow, Chunk
from bridge.files.content import Content
from bridge.files.epochs import as_instants, epoch_unit, time_type, with_unit
from bridge.files.formats import open_reader
from bridge.files.given import DATED, as_written, check_types, given_patterns, given_types, has_clock, read_time
from bridge.files.header import column_for
from bridge.files.options import EXCEL, FileOptions
from bridge.files.reader import Block, FileReader
from bridge.files.refused_rows import row_values, to_json
from bridge.files.text import CsvReader
from bridge.streams import Contract, EpochUnit, Field, StreamDefinition, Type


class DataFile:
    """A file or a request's body. It is opened at first use, and what is added to it after that is not read.

    A fault of the whole file raises UnreadableInput, or TooLarge for a limit. `charset` is the encoding that the
    sender has declared, which the bytes must bear out.
    """

    def __init__(
        self, source: Path | bytes | Content, options: FileOptions | None = None, charset: str | None = None
    ) -> None:
        self._source, self._options, self._charset = source, options or FileOptions(), charset
        self.notes: list[str] = []
        """What was worked out that a user should see."""
        self._note = partial(_add_once, self.notes)

    @cached_property
    def _reader(self) -> FileReader:
        return open_reader(self._source, self._options, self._note, self._charset)

    def infer(self, name: str, key: Sequence[str] = (), time: str | None = None) -> StreamDefinition:
        """The definition that the whole file implies. An unknown `key` or `time` raises BadRequest."""
        fields = {
            member.name: member for member in self._reader.fields(time) if member.name not in streams.RESERVED_FIELDS
        }
        key = tuple(column_for("--key", one, list(fields)) for one in key)
        time = None if time is None else column_for("--time", time, list(fields))
        given = self._set_given_types(fields, time)
        if time is not None and time not in given and fields[time].type.kind not in DATED:
            type_ = time_type(fields[time], self._reader.tally(time, None), self._options.epoch, self._note)
            fields[time] = replace(fields[time], type=type_, default=None)
        for part in key if isinstance(self._reader, CsvReader) else ():
            if fields[part].type.kind == "double" and part not in given:
                fields[part] = replace(fields[part], type=Type("string"))
                self._note(f"{part!r} is text, since a key such as 1.10 or 1E5 must stay as it is written")
        for role in key if time is None else (*key, time):
            fields[role] = replace(fields[role], type=replace(fields[role].type, nullable=False))
        contract: Contract = "stream" if not key else "ticker" if time is None else "history"
        definition = StreamDefinition(name, "1.0.0", tuple(fields.values()), key, time, contract)
        streams.avro_schema(definition)  # raises what defining it would
        if isinstance(self._reader, CsvReader):
            self._reader.check(self._plan(definition)[0])
        elif given:
            self._plan(definition)
        return definition

    def _set_given_types(self, fields: dict[str, Field], time: str | None) -> set[str]:
        """Returns the names of the fields that it has settled."""
        types = given_types(self._options, fields)
        for name, type_ in types.items():
            epoch = self._options.epoch if type_.kind in streams.TIMESTAMPS else None
            nullable = type_.nullable or fields[name].type.nullable
            fields[name] = Field(name, replace(type_, nullable=nullable, epoch=epoch))
        patterns = given_patterns(self._options, fields.values(), time)
        for name, pattern in patterns.items():
            if name not in types and fields[name].type.kind not in DATED:
                tally = self._reader.tally(name, None)
                is_timed = has_clock(pattern) or (pattern == EXCEL and tally.values & {"fraction", "spelt number"})
                nullable = fields[name].type.nullable or tally.values != tally.kinds.keys()
                fields[name] = Field(name, Type("timestamp" if is_timed else "date", nullable=nullable))
        return {*types, *patterns}

    def chunks(self, definition: StreamDefinition, *, skip: int = 0) -> Iterator[Chunk]:
        """The records after the first `skip`, in order. The same file always gives the same record numbers."""
        as_read, as_checked, steps, unit = self._plan(definition)
        for block in self._reader.blocks(as_read):
            if block.end > skip:
                block = _from_record(block, skip)
                for name, step in steps.items():
                    block = _respelt(block, name, step)
                yield _checked(block, as_checked, unit)

    def _plan(
        self, definition: StreamDefinition
    ) -> tuple[StreamDefinition, StreamDefinition, dict[str, Callable[[list[Any]], list[Any]]], EpochUnit | None]:
        """The definition for the reader and for the value check, what is done between them, and the time's unit."""
        options, time, unit = self._options, definition.time, None
        steps: dict[str, Callable[[list[Any]], list[Any]]] = {}
        for name, type_ in check_types(options, definition).items():
            if type_.kind == "string" and not isinstance(self._reader, CsvReader):
                steps[name] = partial(_each, as_written)
            elif isinstance(self._reader, CsvReader):
                definition = _retyped(definition, {name: replace(definition.field(name).type, is_guessed=False)})
        patterns = given_patterns(options, definition.fields, time)
        types = {name: definition.field(name).type for name in patterns}
        for name, pattern in patterns.items():
            if types[name].kind not in DATED:
                raise BadRequest(f"--time-format is for dates and timestamps, and {name!r} is {types[name]}")
            steps[name] = partial(_each, partial(read_time, pattern))
        # A number that does not fit its pattern must not pass for an epoch time.
        definition = _retyped(definition, {name: replace(type_, epoch=None) for name, type_ in types.items()})
        texts = {name: Type("string", nullable=type_.nullable) for name, type_ in types.items()}
        if time is not None and time not in patterns and (member := definition.field(time)).type.kind in DATED:
            tally = self._reader.tally(time, _untimed(definition, texts))
            if unit := epoch_unit(member, tally, options.epoch, self._note):
                definition = _retyped(definition, {time: with_unit(member, unit).type})
                if member.type.kind == "date":  # it has no `epoch`, so it is given the instants
                    steps[time] = partial(as_instants, unit=unit)
        return _untimed(definition, texts), definition, steps, unit


def _untimed(definition: StreamDefinition, texts: Mapping[str, Type]) -> StreamDefinition:
    """A field with a pattern is text to the reader, which would otherwise work out how it is spelt."""
    return _retyped(replace(definition, time=None, contract="stream", same_time="keep"), texts) if texts else definition


def _add_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


def _from_record(block: Block, first: int) -> Block:
    at = int(block.records.searchsorted(first))
    broken = {record: reason for record, reason in block.broken.items() if record >= first}
    return replace(block, rows=block.rows[at:], records=block.records[at:], broken=broken)


def _retyped(definition: StreamDefinition, types: Mapping[str, Type]) -> StreamDefinition:
    fields = [replace(one, type=types[one.name]) if one.name in types else one for one in definition.fields]
    return replace(definition, fields=tuple(fields)) if types else definition


def _respelt(block: Block, name: str, respell: Callable[[list[Any]], list[Any]]) -> Block:
    """With a field's text and numbers replaced by other text."""
    if isinstance(block.rows, list):
        rows = [row for row in block.rows if isinstance(row, dict) and name in row]
        for row, value in zip(rows, respell([row[name] for row in rows]), strict=True):
            row[name] = value
        return block
    at = block.rows.schema.get_field_index(name)
    if at < 0 or pa.types.is_temporal(type_ := block.rows.column(at).type) or pa.types.is_nested(type_):
        return block
    try:
        cells = block.rows.column(at).cast(pa.string()).dictionary_encode()
    except pa.ArrowException:  # the value check says what is wrong with it
        return block
    column = pa.array(respell(cells.dictionary.to_pylist()), pa.string()).take(cells.indices)
    return replace(block, rows=block.rows.set_column(at, name, column))


def _each(respell: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return list(map(respell, values))


def _checked(block: Block, definition: StreamDefinition, unit: EpochUnit | None) -> Chunk:
    time = definition.time
    checked = streams.check_rows(definition, block.rows, text=block.text)
    records = block.records[checked.positions]
    chunk = Chunk(checked.events, records, checked.numbers, [], block.end, block.progress, block.lines)

    def set_aside(record: int, field: str | None, reason: str, as_json: bytes | None) -> None:
        original = block.source(record) if block.source else as_json or b""
        chunk.bad.append(BadRow(Refusal(record, field, reason, chunk.line_of(record)), original, as_json))

    for record, reason in block.broken.items():
        set_aside(record, None, reason, None)
    for refusal in checked.refusals:
        row = row_values(block, refusal.row, definition)
        if row and unit and time in row:
            row[time] = as_instants([row[time]], unit)[0]  # the route does not know the file's unit
        as_json = None if row is None else to_json(row)
        set_aside(int(block.records[refusal.row]), refusal.field, refusal.reason, as_json)
    chunk.bad.sort(key=lambda bad: bad.refusal.row)
    return chunk
