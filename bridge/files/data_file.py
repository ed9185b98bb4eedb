"""A file of any format, as a definition and as checked events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from bridge import streams
from bridge.documents import did_you_mean
from bridge.errors import BadRequest, Refusal
from bridge.files.chunk import BadRow, Chunk
from bridge.files.content import Content
from bridge.files.epochs import as_instants, epoch_unit, time_type, with_unit
from bridge.files.formats import open_reader
from bridge.files.header import find_name, listed
from bridge.files.options import FileOptions
from bridge.files.reader import Block, FileReader
from bridge.files.refused_rows import row_values, to_json
from bridge.files.text import CsvReader
from bridge.streams import Contract, EpochUnit, StreamDefinition, Type


class DataFile:
    """A file or a request's body. It is opened at first use, and what is added to it after that is not read.

    A fault of the whole file raises UnreadableInput, or TooLarge for a limit.
    """

    def __init__(self, source: Path | bytes | Content, options: FileOptions | None = None) -> None:
        self._source, self._options = source, options or FileOptions()
        self.notes: list[str] = []
        """What was worked out that a user should see."""
        self._note = partial(_add_once, self.notes)

    @cached_property
    def _reader(self) -> FileReader:
        return open_reader(self._source, self._options, self._note)

    def infer(self, name: str, key: Sequence[str] = (), time: str | None = None) -> StreamDefinition:
        """The definition that the whole file implies. An unknown `key` or `time` raises BadRequest."""
        fields = {
            member.name: member for member in self._reader.fields(time) if member.name not in streams.RESERVED_FIELDS
        }
        key = tuple(_column("--key", one, list(fields)) for one in key)
        time = None if time is None else _column("--time", time, list(fields))
        if time is not None and fields[time].type.kind not in streams.TIMESTAMPS | {"date"}:
            type_ = time_type(fields[time], self._reader.tally(time, None), self._options.epoch, self._note)
            fields[time] = replace(fields[time], type=type_, default=None)
        for part in key if isinstance(self._reader, CsvReader) else ():
            if fields[part].type.kind == "double":
                fields[part] = replace(fields[part], type=Type("string"))
                self._note(f"{part!r} is text, since a key such as 1.10 or 1E5 must stay as it is written")
        for role in key if time is None else (*key, time):
            fields[role] = replace(fields[role], type=replace(fields[role].type, nullable=False))
        contract: Contract = "stream" if not key else "ticker" if time is None else "history"
        definition = StreamDefinition(name, "1.0.0", tuple(fields.values()), key, time, contract)
        streams.avro_schema(definition)  # raises what defining it would
        return definition

    def chunks(self, definition: StreamDefinition, *, skip: int = 0) -> Iterator[Chunk]:
        """The records after the first `skip`, in order. The same file always gives the same record numbers."""
        unit = None
        if (
            definition.time is not None
            and (time := definition.field(definition.time)).type.kind not in streams.INTEGERS
        ):
            unit = epoch_unit(time, self._reader.tally(time.name, definition), self._options.epoch, self._note)
            if unit:
                fields = tuple(with_unit(member, unit) if member is time else member for member in definition.fields)
                definition = replace(definition, fields=fields)
        for block in self._reader.blocks(definition):
            if block.end > skip:
                yield _checked(_from_record(block, skip), definition, unit)


def _add_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


def _column(flag: str, wanted: str, names: list[str]) -> str:
    if (name := find_name(wanted, names)) is None:
        raise BadRequest(f"{flag} {wanted!r} is not a column{did_you_mean(wanted, names)}; there are {listed(names)}")
    return name


def _from_record(block: Block, first: int) -> Block:
    at = int(block.records.searchsorted(first))
    broken = {record: reason for record, reason in block.broken.items() if record >= first}
    return replace(block, rows=block.rows[at:], records=block.records[at:], broken=broken)


def _with_instants(block: Block, name: str, unit: EpochUnit) -> Block:
    """A date has no `epoch`, so it is given the instants that the numbers stand for."""
    if isinstance(block.rows, list):
        timed = [row for row in block.rows if isinstance(row, dict) and name in row]
        for row, instant in zip(timed, as_instants([row[name] for row in timed], unit), strict=True):
            row[name] = instant
        return block
    instants = pa.array(as_instants(block.rows.column(name).cast(pa.string()), unit), pa.string())
    return replace(block, rows=block.rows.set_column(block.rows.schema.get_field_index(name), name, instants))


def _checked(block: Block, definition: StreamDefinition, unit: EpochUnit | None) -> Chunk:
    time = definition.time
    if unit and time and definition.field(time).type.kind == "date":
        block = _with_instants(block, time, unit)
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
