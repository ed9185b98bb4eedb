"""A worksheet as CSV, so that it is read by the same rules. Each of its rows is one record."""

import marshal
import re
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

from bridge.documents import did_you_mean
from bridge.errors import BridgeError, TooLarge, UnreadableInput
from bridge.files.content import Content
from bridge.files.header import find_name, listed
from bridge.files.inference import number_pattern
from bridge.files.reader import Note
from bridge.streams import MAX_FIELDS

_NUMBERS = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in ".,"}


def sheet_as_csv(content: Content, name: str | None, mark: str | None, note: Note) -> tuple[Content, str]:
    """The text and its decimal mark, which is that of any numbers typed as text unless `mark` is given.

    Formulas give the results that were saved with them.
    """
    width, typed_marks = 1, set[str]()

    def spooled() -> Iterator[bytes]:
        nonlocal width
        for cells in _rows(content, name, note):
            while cells and cells[-1] == "":
                cells.pop()
            width = max(width, len(cells))
            if width > MAX_FIELDS:
                raise TooLarge(f"the sheet has more than {MAX_FIELDS:,} columns, the limit for a stream")
            for text in (cell.strip() for cell in cells if isinstance(cell, str)):
                if len(marks := [one for one, number in _NUMBERS.items() if number.match(text)]) == 1:
                    typed_marks.update(marks)
            yield marshal.dumps(cells)

    def lines(rows: Content, mark: str) -> Iterator[bytes]:
        with rows.open() as stream:
            while stream.peek(1):
                texts = [
                    cell if isinstance(cell, str) else str(cell).replace(".", mark) for cell in marshal.load(stream)
                ]
                quoted = [text and '"' + text.replace('"', '""') + '"' for text in texts]
                yield f"{','.join(quoted)}{',' * (width - len(texts)) if texts else ''}\n".encode()

    # The width is known only after the last row, since a sheet's own record of it is often wrong.
    rows = content.rewritten(spooled())
    mark = mark or ("," if typed_marks == {","} else ".")
    return content.rewritten(lines(rows, mark)), mark


def _rows(content: Content, name: str | None, note: Note) -> Iterator[list[str | float]]:
    import openpyxl  # slow, and Parquet comes through the same door

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            book = openpyxl.load_workbook(content.open(), read_only=True, data_only=True)
        sheet = _sheet(book, name, note)
        sheet.reset_dimensions()
        others = [one.title for one in book.worksheets if one.sheet_state == "visible" and one is not sheet]
        if name is None and others and not _has_table(sheet) and any(_has_table(book[one]) for one in others):
            raise UnreadableInput(
                f"sheet {sheet.title!r} looks like a cover, not a table; give it or one of {listed(others)} as --sheet",
                option="sheet",
            )
        for row in sheet.iter_rows():
            yield [_cell(cell) for cell in row]
    except BridgeError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise UnreadableInput(f"not a readable xlsx workbook ({error}); save it again, or as CSV") from None


def _sheet(book: Any, wanted: str | None, note: Note) -> Any:
    names = [sheet.title for sheet in book.worksheets if wanted or sheet.sheet_state == "visible"]
    if wanted is None:
        if len(names) > 1:
            note(f"sheet {names[0]!r} is read; --sheet picks one of {listed(names[1:])}")
        return book[names[0]]
    if (name := find_name(wanted, names)) is None:
        raise UnreadableInput(f"there is no --sheet {wanted!r}{did_you_mean(wanted, names)}; there are {listed(names)}")
    return book[name]


def _has_table(sheet: Any) -> bool:
    """Whether one of its first rows has several values."""
    sheet.reset_dimensions()
    return any(len(row) - row.count(None) > 1 for row in sheet.iter_rows(max_row=100, values_only=True))


def _cell(cell: Any) -> str | float:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value) is int and set(cell.number_format) == {"0"}:
        return f"{value:0{len(cell.number_format)}}"  # a code, shown with its leading zeros
    return value if isinstance(value, float) else str(value)
