"""Delimited text. One pass learns how each column is spelt, and the next reads it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from bridge.errors import UnreadableInput
from bridge.files import inference
from bridge.files.content import PIECE, Content
from bridge.files.given import DATED, given_types
from bridge.files.header import check_distinct, find_name, folded, match_columns
from bridge.files.options import FileOptions, named_pattern
from bridge.files.reader import Block, Note
from bridge.files.text.cells import read_cells
from bridge.files.text.layout import CsvLayout, find_layout
from bridge.files.text.margins import above_totals, below_header, check_first_rows
from bridge.files.text.plain_csv import is_plain
from bridge.files.text.records import Dialect
from bridge.streams import NUMERIC, RESERVED_FIELDS, Field, StreamDefinition, Type

_Step = Callable[[pa.Array], pa.Array]
_DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TEXT = Type("string")
_CONTROLS = {"_sequence": Type("long"), "_delete": Type("boolean"), "_flags": _TEXT}
_ESCAPED_QUOTE = re.compile(rb'(?<!\\)\\(\\\\)*+"')


class CsvReader:
    def __init__(self, content: Content, dialect: Dialect | None, options: FileOptions, note: Note) -> None:
        self._content, self._dialect, self._options, self._note = content, dialect, options, note
        self._tallies: dict[tuple[CsvLayout, int], inference.Tally] = {}
        self._is_plain = cache(partial(is_plain, content))
        self._first_fault: str | None = None
        self._layouts: dict[CsvLayout, CsvLayout] = {}

    def fields(self, time: str | None) -> list[Field]:
        layout = self._layout(None)
        self._tally_columns(layout, range(len(layout.names)))
        columns = {at: name for at, name in self._columns(layout).items() if folded(name) not in RESERVED_FIELDS}
        check_distinct(columns.values())
        tallies = {name: self._tallies[layout, at] for at, name in columns.items()}
        if not any(tally.kinds or tally.has_empty for tally in tallies.values()):
            cause = self._first_fault or "there are no rows below the header"
            raise UnreadableInput(f"no types can be inferred: {cause}")
        time, given = time and find_name(time, tallies), given_types(self._options, tallies)
        if self._options.data_line is None:
            check_first_rows(layout, [at for at, name in columns.items() if given.get(name) == _TEXT])
        for name, _ in map(named_pattern, self._options.time_format):
            if found := find_name(name, tallies) if name else time:
                given.setdefault(found, _TEXT)  # until its pattern gives it a type
        numeric = {name: tally for name, tally in tallies.items() if name not in given and _is_numeric(tally)}
        marks = self._marks(layout, numeric)
        return [
            Field(
                name,
                _with_gaps(given[name], tally)
                if name in given
                else self._infer(name, tally, marks.get(name), name == time),
            )
            for name, tally in tallies.items()
        ]

    def check(self, definition: StreamDefinition) -> None:
        """Raises now what reading would, before a stream is defined."""
        layout, columns, tallies = self._matched(definition)
        self._steps(layout, tallies, {name: _type_of(name, definition) for name in columns.values()})

    def tally(self, name: str, definition: StreamDefinition | None) -> inference.Tally:
        if definition:
            return self._matched(definition)[2].get(name, inference.Tally())
        layout = self._layout(None)
        return next(self._tallies[layout, at] for at, column in self._columns(layout).items() if column == name)

    def blocks(self, definition: StreamDefinition) -> Iterator[Block]:
        layout, columns, tallies = self._matched(definition)
        types = {name: _type_of(name, definition) for name in columns.values()}
        steps = self._steps(layout, tallies, types)
        keep_bare = not any(member.required for member in definition.fields)
        for block in read_cells(self._content, layout, keep_bare):
            cells = {name: pa.record_batch(block.rows).column(at) for at, name in columns.items()}
            for name, step in steps:
                cells[name] = step(cells[name])
            yield replace(block, rows=pa.record_batch(cells))

    def _layout(self, definition: StreamDefinition | None) -> CsvLayout:
        find = partial(find_layout, self._content, self._dialect, self._options.header_line, definition)
        found = find(self._options.quotes)
        if found not in self._layouts:
            layout = found
            if self._options.quotes is None and _has_escaped_quote(self._content):
                layout = self._more_regular(found, find("backslash"))
            layout = below_header(layout, self._options.data_line, self._note)
            self._layouts[found] = above_totals(self._content, layout, self._options.totals, self._note)
        layout = self._layouts[found]
        if self._dialect is None and layout.dialect.delimiter in _DELIMITERS:
            self._note(f"{_DELIMITERS[layout.dialect.delimiter]} between cells")
        if layout.has_title:
            self._note(f"the header is on line {layout.header_line}; what is above is left out (--header-line)")
        return layout

    def _more_regular(self, usual: CsvLayout, escaped: CsvLayout) -> CsvLayout:
        faults = [sum(len(block.broken) for block in read_cells(self._content, one)) for one in (usual, escaped)]
        if faults == [0, 0]:
            raise UnreadableInput(
                'the backslash in \\" may escape the quote or be text; give --quotes backslash or --quotes enclose',
                option="quotes",
            )
        if faults[0] <= faults[1]:
            return usual
        self._note("backslashes escape quotes (--quotes)")
        return escaped

    def _columns(self, layout: CsvLayout) -> dict[int, str]:
        """Names by position. A column without a name is left out if it is empty."""
        self._tally_columns(layout, [at for at, name in enumerate(layout.names) if not name])
        used = [at for at, name in enumerate(layout.names) if name or self._tallies[layout, at].values]
        return {at: layout.names[at] or f"column{at + 1}" for at in used}

    def _matched(self, definition: StreamDefinition) -> tuple[CsvLayout, dict[int, str], dict[str, inference.Tally]]:
        """The fields by position, and the tallies of those whose spelling may need work."""
        layout = self._layout(definition)
        columns = self._columns(layout)
        columns = dict(zip(columns, match_columns(list(columns.values()), definition), strict=True))
        types = [_type_of(columns[at], definition) if at in columns else _TEXT for at in range(len(layout.names))]
        typed = [at for at, type_ in enumerate(types) if inference.null_words(type_)]
        if not typed or any((layout, at) not in self._tallies for at in typed):
            if self._options.decimal != "," and self._is_plain(layout, tuple(types)):
                return layout, columns, {}
            self._tally_columns(layout, typed)
        return layout, columns, {columns[at]: self._tallies[layout, at] for at in typed}

    def _tally_columns(self, layout: CsvLayout, positions: Iterable[int]) -> None:
        fresh = {at: inference.Tally() for at in positions if (layout, at) not in self._tallies}
        if not fresh:
            return
        for block in read_cells(self._content, layout):
            assert block.lines is not None
            rows, lines = pa.record_batch(block.rows), block.lines[block.records - block.end]
            for at, tally in fresh.items():
                tally.add(rows.column(at), lines)
            if block.broken and self._first_fault is None:
                record = min(block.broken)
                self._first_fault = f"line {block.lines[record - block.end]}: {block.broken[record]}"
        self._tallies |= {(layout, at): tally for at, tally in fresh.items()}

    def _marks(self, layout: CsvLayout, numeric: Mapping[str, inference.Tally]) -> dict[str, str]:
        in_file, delimiter = inference.spellings_in(numeric.values(), ".", ","), layout.dialect.delimiter
        given = self._options.decimal
        return {
            name: given or inference.decimal_mark(name, tally, in_file, delimiter) for name, tally in numeric.items()
        }

    def _infer(self, name: str, tally: inference.Tally, mark: str | None, is_time: bool) -> Type:
        kinds, type_ = tally.values, None
        if is_time and kinds & (inference.DATES | inference.NUMBERS):
            # Whatever else the column holds makes bad rows.
            type_ = tally.date_type() if kinds & inference.DATES else Type("long")
        elif tally.code and (mark or kinds == {"boolean"}):
            other = "double" if mark else "boolean"
            self._note(f"{name!r} is text, since {tally.code} may be a code (--type {name}={other} if it is not)")
        elif mark:
            type_ = tally.number_type(mark)
        elif kinds and kinds <= inference.DATES:
            type_ = tally.date_type()
        elif kinds == {"boolean"}:
            type_ = Type("boolean")
        if type_ is None:
            typed = sum(tally.kinds[kind] for kind in inference.NUMBERS | inference.DATES)
            odd = next(filter(None, map(tally.examples.get, ("text", "code", "boolean", ",", "."))), "")
            if odd and typed >= max(1, tally.kinds["text"]):
                cure = "; if that line has the column names, give --header-line" if _may_be_name(odd) else ""
                self._note(f"{name!r} is text because of {odd}{cure}")
            elif re.match(r"'[-\w/., ]*\d{4}[-\w/., ]*\d:\d\d", odd):
                self._note(f"{name!r} is text because of {odd}; --time-format '{name}=PATTERN' reads it as times")
            return Type("string", nullable=tally.has_empty or not kinds)
        return _with_gaps(type_, tally)

    def _steps(
        self, layout: CsvLayout, tallies: Mapping[str, inference.Tally], types: Mapping[str, Type]
    ) -> list[tuple[str, _Step]]:
        """What brings each column to the spelling that the value check takes. A plain column needs nothing."""
        numeric = {name: tally for name, tally in tallies.items() if types[name].kind in NUMERIC}
        dated = {name: tally for name, tally in tallies.items() if types[name].kind in DATED}
        marks, orders = self._marks(layout, numeric), inference.spellings_in(dated.values(), "dmy", "mdy")
        if self._options.date_order is None:
            inference.check_year_is_last(dated)
        steps: list[tuple[str, _Step]] = []
        for name, tally in tallies.items():
            words = inference.null_words(types[name])
            if words and "spaces" in tally.examples:
                steps.append((name, pc.utf8_trim_whitespace))
            if words and tally.kinds.keys() & {"null", "nan"}:
                steps.append((name, partial(_to_null, pa.array(sorted(words)))))
                if "null word" in tally.examples and types[name].kind != "enum":
                    self._note(f"in {name!r}, {tally.examples['null word']} is read as null")
            if name in numeric and (marks[name] == "," or tally.values & {"spelt number", "lookalike", "code"}):
                steps.append((name, partial(inference.respell_numbers, mark=marks[name])))
                if marks[name] == "," and inference.spellings_in([tally], ",", ",?", ".?"):
                    self._note("decimal commas")
                elif ",?" in tally.examples:
                    self._note(f"the comma in {tally.examples[',?']} separates thousands (--decimal , if it does not)")
            if name in numeric and "code" in tally.kinds:
                self._note(inference.read_as_number(name, tally.examples["code"]))
            if types[name].kind == "date" and "whole" in tally.kinds and not self._options.epoch:
                steps.append((name, inference.respell_compact_dates))
            if name in dated and re.match(
                r"'\d{5}['.]", serial := tally.examples.get("whole", tally.examples.get("fraction", ""))
            ):
                self._note(f"if {serial} is a spreadsheet's serial date, give --time-format '{name}=excel'")
            if name in dated and tally.values & {"spelt date", "spelt instant"}:
                order = self._options.date_order or inference.date_order(name, tally, orders)
                steps.append((name, partial(inference.respell_dates, order=order or "dmy")))
                if order:
                    self._note(f"{name!r} read with the {_FIRST[order]} first")
                if "short year" in tally.examples:
                    self._note(f"two-digit years in {name!r} read as 1969 to 2068")
        return steps


def _has_escaped_quote(content: Content) -> bool:
    # The pieces overlap, so that none is missed at a cut.
    pieces = (content.read(start, PIECE + 64) for start in range(0, content.size, PIECE))
    return any(b"\\" in piece and b'\\"' in piece and _ESCAPED_QUOTE.search(piece) for piece in pieces)


def _with_gaps(type_: Type, tally: inference.Tally) -> Type:
    has_words = "null" in tally.kinds or ("nan" in tally.kinds and type_.kind not in ("float", "double"))
    return replace(type_, nullable=tally.has_empty or (has_words and bool(inference.null_words(type_))))


def _may_be_name(example: str) -> bool:
    """Whether a tally's example is a word near the top."""
    return bool(re.fullmatch(r"'[^\W\d].*' on line [2-6]", example))


def _type_of(name: str, definition: StreamDefinition) -> Type:
    return _CONTROLS.get(name) or definition.field(name).type


def _is_numeric(tally: inference.Tally) -> bool:
    kinds = tally.values
    return bool(kinds & (inference.NUMBERS - {"infinite"})) and kinds <= inference.NUMBERS | {"lookalike"}


def _to_null(words: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, words), pa.scalar(None, pa.string()), cells)
