"""Printing rows. Nothing is ever shortened to fit."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from bridge.cli._common import Format, say, visible
from bridge.streams._json import dump_json

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NEEDS_QUOTES = re.compile(r'^$|[",\r\n]|^\s|\s$')


class Printer:
    """Takes rows of JSON values, in as many parts as they come."""

    def __init__(self, form: Format, names: Sequence[str], numbers: Iterable[str] = (), raw: bool = False) -> None:
        """`numbers` names the columns that hold no free text."""
        self._form, self._names, self._raw = form, names, raw
        self._is_number = [name in set(numbers) for name in names]
        self._widths = [cell_len(visible(name)) for name in names]
        self._has_header = self._has_guarded = False

    def write(self, rows: Sequence[dict[str, Any]]) -> None:
        if self._form is Format.jsonl:
            lines = [dump_json(row).decode() for row in rows]
        else:
            cells = [[row.get(name) for name in self._names] for row in rows]
            lines = self._csv(cells) if self._form is Format.csv else self._table(cells)
            self._has_header = True
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
        sys.stdout.buffer.flush()

    def _table(self, rows: list[list[Any]]) -> list[str]:
        texts = [[visible(_text(cell)) for cell in row] for row in rows]
        for at, column in enumerate(zip(*texts, strict=True)):
            self._widths[at] = max(self._widths[at], *map(cell_len, column))
        lines = list(map(self._aligned, texts))
        if self._has_header:
            return lines
        header = self._aligned(list(map(visible, self._names)))
        rule = "  ".join("─" * width for width in self._widths)
        return [f"\x1b[1m{header}\x1b[0m" if sys.stdout.isatty() else header, rule, *lines]

    def _aligned(self, texts: list[str]) -> str:
        pads = (" " * (width - cell_len(text)) for text, width in zip(texts, self._widths, strict=True))
        cells = zip(texts, pads, self._is_number, strict=True)
        return "  ".join(pad + text if is_number else text + pad for text, pad, is_number in cells).rstrip()

    def _csv(self, rows: list[list[Any]]) -> list[str]:
        header = [] if self._has_header else [",".join(self._cell(name, False) for name in self._names)]
        return header + [",".join(map(self._cell, row, self._is_number)) for row in rows]

    def _cell(self, value: Any, is_number: bool) -> str:
        """Null is an empty cell, and empty text is a pair of quotes."""
        if value is None:
            return ""
        text = _text(value)
        if isinstance(value, str) and not is_number and not self._raw and _FORMULA.match(text):
            text = f"'{text}"
            if not self._has_guarded:
                say(
                    "Text that a spreadsheet would run as a formula has a ' in front. --raw leaves it as it is.",
                    "yellow",
                )
                self._has_guarded = True
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else dump_json(value).decode()
