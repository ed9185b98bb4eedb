"""Lines inside a table that are not rows: dashes or units below the header, and totals at the end."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bridge.errors import UnreadableInput
from bridge.files.content import Content
from bridge.files.inference import NULL_WORDS, matches, number_pattern, respell_numbers
from bridge.files.reader import Note
from bridge.files.text.cells import read_cells
from bridge.files.text.layout import CsvLayout, is_word

_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,/:eETZ ]*")
_MAX_WORD_ROWS = 10
_MAX_FOOTERS = 4
_TAIL = 1 << 13
_TOTAL = (
    r"((grand|overall) )?(totals?|sum)|(gesamt)?summe|(ins)?gesamt|total g[eé]n[eé]ral|total general|totale|totaal"
    r"|summa|suma|razem|celkem|итого|всего|合計|合计|总计|합계"
)
_LABEL = rf"(?i)^\W*({_TOTAL})(\W*$|\s+[(\[]|\s*:)"
_MENTION = rf"(?i)(^|\W)({_TOTAL})(\W|$)"


def below_header(layout: CsvLayout, data_line: int | None, note: Note) -> CsvLayout:
    """Leaves out what is above `data_line`, or else a line of dashes."""
    if data_line is None and len(layout.sample) > 1:
        row = layout.sample[1]
        if "---" in row.text.replace("=", "-") and not re.search(r"[^-=+:| ]", "".join(row.cells)):
            note(f"line {row.line} only underlines the header, and is left out (--data-line)")
            data_line = row.line + 1
    return replace(layout, data_line=data_line or 0)


def check_first_rows(layout: CsvLayout, settled: Collection[int]) -> None:
    """Raises if words stand on top of every column of numbers or dates, apart from the `settled` ones."""
    rows = [row for row in layout.sample[1:] if row.line >= layout.data_line and len(row.cells) == len(layout.names)]
    table = [[cell.strip() for cell in row.cells] for row in rows]
    if not table:
        return
    # For each column that ends in numbers or dates, the first row that has one.
    starts = {}
    for at, cells in enumerate(zip(*table, strict=True)):
        filled = [index for index, cell in enumerate(cells) if cell not in NULL_WORDS]
        first = next((index for index in filled if not is_word(cells[index])), None)
        if first is not None and all(_VALUE.fullmatch(cells[index]) for index in filled if index >= first):
            starts[at] = first
    first = min(starts.values(), default=0)
    if not 0 < first <= _MAX_WORD_ROWS or any(_VALUE.fullmatch(cell) for cell in table[first - 1]):
        return
    words, following = rows[first - 1], rows[first]
    cells = tuple(table[first - 1][at] for at in starts.keys() - set(settled))
    is_dashes = "-" in cells and set(words.filled) == {"-"}  # the unit of a plain number
    if following.line == words.line + 1 and (is_dashes or any(map(is_word, cells))):
        raise UnreadableInput(
            f"line {words.line} has text above numbers or dates, so it looks like units or like the column names; "
            f"give --data-line {following.line} to skip it, --header-line {words.line} if it has the names, "
            f"or --data-line {rows[0].line} if it is a row like any other",
            option="data_line",
        )


def above_totals(content: Content, layout: CsvLayout, choice: str | None, note: Note) -> CsvLayout:
    """Finds a last row of totals. Unasked, it is left out only if it is called so and holds a column's sum."""
    tail = content.read(max(layout.start, content.size - _TAIL), _TAIL).decode(errors="replace").splitlines()
    lines = [line for line in tail[1:] if line.strip(",;|\t ")]
    unnamed = [at for at, line in enumerate(lines) if line.startswith(layout.dialect.delimiter)]
    # A look at the last lines spares nearly every file the passes that follow.
    starts = [line.lstrip(",;|\t ").partition(layout.dialect.delimiter)[0] for line in lines[-_MAX_FOOTERS - 1 :]]
    is_hinted = any(re.search(_MENTION, start) for start in starts) or unnamed == [len(lines) - 1]
    if choice == "keep" or not is_hinted or (found := _last_row(content, layout)) is None:
        return layout
    line, label, cells = found
    totals = {(at, mark): one for at, cell in enumerate(cells) for mark in ".," for one in _numbers(cell, mark)}
    if not totals or (choice == "refuse" and not label):
        return layout
    is_labelled, adds_up = re.search(_LABEL, label), _adds_up(content, layout, totals)
    if not (is_labelled or adds_up):
        return layout
    if choice is None and not (is_labelled and adds_up):
        doubt = "is not the sum of the rows above" if is_labelled else "is not plainly called so"
        raise UnreadableInput(
            f"line {line} looks like a row of totals, but {doubt}; give --totals skip or --totals keep", option="totals"
        )
    if choice != "refuse":
        note(f"line {line} is a row of totals, and is left out (--totals)")
    return replace(layout, totals_line=line, refuses_totals=choice == "refuse")


def _last_row(content: Content, layout: CsvLayout) -> tuple[int, str, list[pa.Array]] | None:
    """The line, label and cells of the last row that is more than a footer. The label is empty with the first cell.

    None if that cell mentions no total, if a row above starts in the same way, or if too few rows are above it.
    """
    labels, count, last = Counter[str](), 0, None
    for block in read_cells(content, layout):
        assert block.lines is not None
        columns = pa.record_batch(block.rows).columns
        first = pc.coalesce(*columns).fill_null("")
        label = pc.if_else(matches(first, _MENTION), first, pc.if_else(columns[0].is_null(), "", None))
        labels.update(label.drop_null().to_pylist())
        filled = np.sum([np.asarray(cells.is_valid()) for cells in (*columns, label)], axis=0)
        if len(rows := np.flatnonzero(filled > 1)):
            at, count = int(rows[-1]), count + len(rows)
            last = int(block.lines[block.records[at] - block.end]), label[at].as_py(), [one[at:][:1] for one in columns]
    return last if last and labels[last[1]] == 1 and count > (1 if re.search(_LABEL, last[1] or "") else 2) else None


def _adds_up(content: Content, layout: CsvLayout, totals: dict[tuple[int, str], float]) -> bool:
    """Whether one of the numbers, by column and decimal mark, is the sum of the others. It may be rounded."""
    sums = dict.fromkeys(totals, 0.0)
    for block in read_cells(content, layout):
        for at, mark in sums:
            sums[at, mark] += _numbers(pa.record_batch(block.rows).column(at), mark).sum()
    return any(one and abs(sums[column] - 2 * one) <= abs(one) / 1000 for column, one in totals.items())


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    cells = pc.utf8_trim_whitespace(cells.drop_null())
    numbers = respell_numbers(cells.filter(matches(cells, number_pattern(mark))), mark)
    return np.asarray(numbers.cast(pa.float64()))
