"""Where the table is in delimited text: its delimiter, its header, and what stands above it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from bridge.errors import TooLarge, UnreadableInput
from bridge.files.content import Content
from bridge.files.header import folded, tidy
from bridge.files.inference import NAN_WORDS, NULL_WORDS, read_date
from bridge.files.text.encoding import text_start
from bridge.files.text.lines import read_lines
from bridge.files.text.records import Dialect, read_records
from bridge.streams import MAX_FIELDS, RESERVED_FIELDS, StreamDefinition

_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 50
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/:TZ ]*")


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: tuple[str, ...]
    """Empty for a column without a name."""
    header_line: int
    start: int
    """The offset at which the header starts."""
    has_title: bool
    """Whether anything above the header is left out."""
    sample: Sequence["SampleRow"] = field(compare=False)
    """The header and the first rows below it."""
    data_line: int = 0
    """Rows above this line are left out."""
    totals_line: int = 0
    refuses_totals: bool = False
    """Whether the row of totals is a bad row. If not, it is left out."""


@dataclass(frozen=True)
class SampleRow:
    cells: list[str]
    text: str
    line: int
    start: int

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def find_layout(
    content: Content,
    dialect: Dialect | None,
    header_line: int | None,
    definition: StreamDefinition | None,
    quotes: str | None,
) -> CsvLayout:
    """The definition only settles that the first row which names its fields is the header."""
    start, line = text_start(content), 1
    if dialect is None and (declared := re.match(rb'"?sep=([,;\t|])"?(\r\n?|\n)', content.read(start, 9))):
        dialect, start, line = Dialect(declared[1].decode()), start + declared.end(), 2
    if header_line and not (dialect and dialect.one_line_each):
        start, line = _line_start(content, header_line), header_line
    dialects = [dialect] if dialect else [Dialect(delimiter) for delimiter in ",\t;|"]
    dialects = [replace(one, quoted=quotes != "text", backslashes=quotes == "backslash") for one in dialects]
    samples = {one: rows for one in dialects if (rows := _sample(content, one, start, line, header_line or 1))}
    if not samples:
        where = f" from --header-line {header_line} on" if header_line else ""
        raise UnreadableInput(f"the file is empty{where}; it needs a line of column names, then rows")
    header_rows = {one: _named_at(rows[:1] if header_line else rows, definition) for one, rows in samples.items()}
    named = {one: at for one, at in header_rows.items() if at is not None}
    dialect = (
        min(named, key=named.__getitem__) if named else max(samples, key=lambda one: _regularity(one, samples[one]))
    )
    rows = samples[dialect]
    at = named[dialect] if named else 0 if header_line else _header_at(rows)
    header, below = rows[at], rows[at + 1 :]
    if len(header.cells) > MAX_FIELDS:
        raise TooLarge(f"line {header.line} has more than {MAX_FIELDS:,} columns, the limit for a stream")
    names = [tidy(cell) for cell in header.cells]
    width = max(widths := Counter(len(row.cells) for row in below), key=widths.__getitem__, default=len(names))
    if not any(cell for row in (header, *below) for cell in row.cells[min(width, len(names)) : max(width, len(names))]):
        names = [*names, *[""] * width][:width]  # only the header ends in delimiters, or only the rows do
    gaps = header.text.strip().split(dialect.delimiter)[1:]
    padded = len(header.cells) > 1 and all(gap.startswith(" ") for gap in gaps)
    return CsvLayout(replace(dialect, padded=padded), tuple(names), header.line, header.start, at > 0, rows[at:])


def _line_start(content: Content, wanted: int) -> int:
    start, line = text_start(content), 1
    while line < wanted and start < content.size:
        _, bounds = read_lines(content, start, line)
        step = min(wanted - line, len(bounds) - 1)
        start, line = start + int(bounds[step]), line + step
    return start


def _sample(content: Content, dialect: Dialect, start: int, line: int, from_line: int) -> list[SampleRow]:
    """The first rows that hold anything."""
    mark, rows = dialect.escaped, list[SampleRow]()
    quoted_cell = rf' *"((?:{dialect.inside_quotes})*+)" *(?={mark}|\Z)' if dialect.quoted else "(?!)()"
    cell = re.compile(rf"{mark}(?:{quoted_cell}|((?:{dialect.outside_quotes})*))")
    escape = re.compile(rf'\\([\\"{mark}])' if dialect.backslashes else '"(")')
    for records in read_records(content, dialect, start, line, _SAMPLE_BYTES):
        for raw, number in zip(records.texts.to_pylist(), records.lines.tolist(), strict=True):
            text = raw.decode(errors="replace").rstrip("\r\n")
            cells = [
                escape.sub(r"\1", quoted) if quoted else plain
                for quoted, plain in cell.findall(dialect.delimiter + text)
            ]
            if number >= from_line and (row := SampleRow(cells, text, number, start)).filled:
                rows.append(row)
            start += len(raw)
            if len(rows) == _SAMPLE_ROWS or (len(rows) > 1 and start - rows[0].start > 16 * _SAMPLE_BYTES):
                return rows
    return rows


def _named_at(rows: list[SampleRow], definition: StreamDefinition | None) -> int | None:
    """Below the first row, one name alone is more likely a value."""
    for at, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if definition and (at == 0 or len(row.filled) > 1) and _names_fields(row, definition):
            return at
    return None


def _names_fields(row: SampleRow, definition: StreamDefinition) -> bool:
    names = set(map(folded, row.filled))
    known = {folded(member.name) for member in definition.fields} | set(RESERVED_FIELDS)
    required = {folded(member.name) for member in definition.fields if member.required}
    return names <= known and (len(names) > 1 or required <= names)


def _usual_width(rows: list[SampleRow]) -> tuple[int, int]:
    """The commonest number of cells other than one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.items(), key=lambda pair: pair[1], default=(1, 0))


def _regularity(dialect: Dialect, rows: list[SampleRow]) -> tuple[bool, float, int, bool]:
    width, count = _usual_width(rows)
    header = rows[_header_at(rows, strict=False)]
    if len(header.cells) == 1:
        return False, 0, 0, dialect.delimiter == ","
    # Commas are also decimal marks and punctuation, so they lose a tie.
    return True, count / len(rows), width, dialect.delimiter != ","


def _header_at(rows: list[SampleRow], strict: bool = True) -> int:
    """The first row, unless it is narrower than the table and a row of names follows."""
    if below_preamble := _after_preamble(rows, strict):
        return below_preamble
    width, count = _usual_width(rows)
    used = max((len(row.filled) for row in rows if len(row.cells) == width), default=1)
    for at, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_index = len(row.filled) == used - 1 and not row.cells[0]  # as data frames leave their first name out
        if not is_index and len(row.filled) < used and _has_names_next(rows[at + 1 : at + 3], used):
            continue
        if len(row.cells) >= width - (not rows[-1].cells[-1]) and (2 * len(row.filled) > used or is_index):
            is_table = count > 1 and 2 * count >= len(rows) - at
            if at and is_table and not _is_data(row, rows[at + 1 :]):
                return at
            break
    if strict and _is_data(rows[0], rows[1:]):
        raise UnreadableInput(
            f"line {rows[0].line} looks like data, not column names; add a header, or give --header-line",
            option="header_line",
        )
    return 0


def _after_preamble(rows: list[SampleRow], strict: bool) -> int:
    """Where a row of words, with numbers below, follows comments or an empty line. 0 if there is none."""
    for at in range(1, min(_MAX_TITLE_ROWS, len(rows) - 1)):
        above, row, below = rows[:at], rows[at], rows[at + 1 : at + 6]
        is_commented = all(one.text.startswith("#") for one in above) and not row.text.startswith("#")
        is_set_apart = _has_blank_line_between(above[-1], row) and not _has_blank_line_between(row, below[0])
        if not (is_commented or is_set_apart) or not _looks_like_header(row, below):
            continue
        alike = [one for one in above if len(one.filled) >= len(row.filled)]
        if is_commented or not alike:
            return at
        if strict and not any(_looks_like_header(one, rows[index + 1 : index + 2]) for index, one in enumerate(above)):
            raise UnreadableInput(
                f"the column names may be on line {alike[0].line} or on line {row.line}; give --header-line",
                option="header_line",
            )
    return 0


def _has_blank_line_between(row: SampleRow, following: SampleRow) -> bool:
    return following.line > row.line + len(row.text.splitlines())


def _looks_like_header(row: SampleRow, below: list[SampleRow]) -> bool:
    """Whether the row is all words, and one of its columns goes on with numbers."""
    if len(row.filled) < len(row.cells) or any(len(one.cells) != len(row.cells) for one in below):
        return False
    if any(cell in NULL_WORDS | NAN_WORDS or re.match(r"[-+]?\.?\d", cell) for cell in row.filled):
        return False
    columns = zip(*(one.cells for one in below), strict=True)
    return any(all(_NUMBER_OR_DATE.fullmatch(cell.strip()) for cell in column) for column in columns)


def _has_names_next(below: list[SampleRow], used: int) -> bool:
    """Whether a full row of words follows, and then numbers, as below a row of group names."""
    has_numbers = [any(map(_NUMBER_OR_DATE.fullmatch, row.filled)) for row in below]
    return has_numbers == [False, True] and len(below[0].filled) == used


def _differs_from(row: SampleRow, below: list[SampleRow]) -> bool:
    """Whether it has a word above a first column of numbers, or a plus that the numbers below it do without."""
    columns = zip(*(one.cells for one in (row, *below) if len(one.cells) == len(row.cells)), strict=True)
    for at, (top, *cells) in enumerate([cell.strip() for cell in column] for column in columns):
        if top.startswith("+") and top[1:].isdigit() and not any(cell.startswith("+") for cell in cells):
            if any(cell[:1].isalnum() and cell.strip("0.,") for cell in cells) or set(cells) == {"0"}:
                return True
        elif at == 0 and cells and is_word(top) and all(map(_NUMBER_OR_DATE.fullmatch, cells)):
            return True
    return False


def is_word(cell: str) -> bool:
    """Whether it may be a name or a unit, and is no number, date, null or spreadsheet's error."""
    is_value = (
        cell in NULL_WORDS or re.fullmatch(r"(?i)\W*\d.*|#.+[!?]|[-+]?(nan|inf|infinity)", cell) or read_date(cell)
    )
    return not is_value


def _is_data(row: SampleRow, below: list[SampleRow]) -> bool:
    """Years, or a run of whole numbers at even steps, can be names, so long as the first name is a word."""
    values = [cell for cell in row.filled if _NUMBER_OR_DATE.fullmatch(cell)]
    if not values or _differs_from(row, below):
        return False
    if (row.cells[0].strip() and row.filled[0] in values) or any(
        re.search(r"\d[.,:]\d|\d[-/]\d+[-/]\d", one) for one in values
    ):
        return True
    wholes = [int(one) for one in values if re.fullmatch(r"[-+]?\d{1,30}", one)]
    steps = {later - earlier for earlier, later in pairwise(wholes)}
    is_run = steps == {1} or (len(wholes) > 2 and len(steps) == 1 and steps != {0})
    is_series = row.cells == ["", "0"]  # as a data frame saves one unnamed column
    return not (is_run or is_series or all(1800 <= one <= 2200 for one in wholes))
