"""A worksheet as CSV, so that it is read by the same rules. Each of its rows is one record."""

import marshal
import warnings
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

import openpyxl

from bridge._documents import did_you_mean
from bridge.errors import BridgeError, UnreadableInput
from bridge.files._content import Content
from bridge.files._header import find_name, listed
from bridge.files._reader import Note


def sheet_as_csv(content: Content, name: str | None, mark: str, note: Note) -> Content:
    """Numbers get `mark` as their decimal mark. Formulas give the results that were saved with them."""
    widths = [1]

    def unpadded() -> Iterator[bytes]:
        for cells in _rows(content, name, mark, note):
            while cells and not cells[-1]:
                cells.pop()
            widths[0] = max(widths[0], len(cells))
            yield marshal.dumps((len(cells), ",".join(cells)))

    def padded(rows: Content) -> Iterator[bytes]:
        with rows.open() as stream:
            while stream.peek(1):
                count, text = marshal.load(stream)
                yield f"{text}{',' * (widths[0] - count) * bool(count)}\n".encode()

    # The width is known only after the last row, since a sheet's own record of it is often wrong.
    return content.rewritten(padded(content.rewritten(unpadded())))


def _rows(content: Content, name: str | None, mark: str, note: Note) -> Iterator[list[str]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            book = openpyxl.load_workbook(content.open(), read_only=True, data_only=True)
        sheet = _sheet(book, name, note)
        sheet.reset_dimensions()
        for row in sheet.iter_rows():
            yield [_cell(cell, mark) for cell in row]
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


def _cell(cell: Any, mark: str) -> str:
    value = cell.value
    if value is None or value == "":
        return ""
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | timedelta):
        return '"' + str(value).replace('"', '""') + '"'
    if type(value) is int and set(cell.number_format) == {"0"}:
        return f"{value:0{len(cell.number_format)}}"  # a code, shown with its leading zeros
    return f'"{value}"'.replace(".", mark)
