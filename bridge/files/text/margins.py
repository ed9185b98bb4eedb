"""Lines inside a table that are not rows: dashes or units below the header, and totals at the end."""

import re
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
_MAY_BE_TOTALS = re.compile(rf'(?i)\W*({_TOTAL})\W|("")?[,;\t|]')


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
    if following.line == words.line + 1 and any(is_word(table[first - 1][at]) for at in starts.keys() - set(settled)):
        raise UnreadableInput(
            f"line {words.line} has words above numbers or dates, so it looks like units or like the column names; "
            f"give --data-line {following.line} to skip it, --header-line {words.line} if it has the names, "
            f"or --data-line {rows[0].line} if it is a row like any other",
            option="data_line",
        )


def above_totals(content: Content, layout: CsvLayout, choice: str | None, note: Note) -> CsvLayout:
    """Finds a last row of totals. Unasked, it is left out only if it is called so and holds a column's sum."""
    tail = content.read(max(layout.start, content.size - _TAIL), _TAIL).decode(errors="replace").splitlines()
    last_lines = [line for line in tail[1:] if re.search(r"\w", line)][-_MAX_FOOTERS - 1 :]
    if choice == "keep" or not any(map(_MAY_BE_TOTALS.match, last_lines)):
        return layout
    if (found := _last_row(content, layout)) is None:
        return layout
    line, is_labelled, adds_up = found
    if not (is_labelled or (adds_up and choice != "refuse")):
        return layout
    if choice is None and not (is_labelled and adds_up):
        doubt = "is not the sum of the rows above" if is_labelled else "is not called so"
        raise UnreadableInput(
            f"line {line} looks like a row of totals, but {doubt}; give --totals skip or --totals keep", option="totals"
        )
    if choice != "refuse":
        note(f"line {line} is a row of totals, and is left out (--totals)")
    return replace(layout, totals_line=line, refuses_totals=choice == "refuse")


def _last_row(content: Content, layout: CsvLayout) -> tuple[int, bool, bool] | None:
    """The line of the last row that is more than a footer, whether it is called a total, and whether it is one.

    None if it has no numbers, if it is the only row, or if a row above starts in the same way.
    """
    sums = {(at, mark): 0.0 for at in range(len(layout.names)) for mark in ".,"}
    labels: list[str] = []
    count, line, last = 0, 0, None
    for block in read_cells(content, layout):
        rows = [pc.utf8_trim_whitespace(cells.fill_null("")) for cells in pa.record_batch(block.rows).columns]
        label = pc.coalesce(*(pc.if_else(pc.equal(cells, ""), None, cells) for cells in rows)).fill_null("")
        label = pc.if_else(matches(label, rf"(?i)^\W*({_TOTAL})\W*$"), label, pc.utf8_slice_codeunits(rows[0], 0, 0))
        is_marked = pc.or_(pc.not_equal(label, ""), pc.equal(rows[0], "")).to_numpy(zero_copy_only=False)
        kept = np.flatnonzero(
            sum(pc.not_equal(cells, "").to_numpy(zero_copy_only=False) * 1 for cells in rows) + is_marked > 1
        )
        if not len(kept):
            continue
        for at, mark in sums:
            sums[at, mark] += _numbers(rows[at], mark).sum()
        assert block.lines is not None
        labels += label.filter(is_marked).to_pylist()
        labels = [*dict.fromkeys(labels[:-1]), *labels[-1:]]
        count, line = count + len(kept), int(block.lines[block.records[kept[-1]] - block.end])
        last = [cells[kept[-1] :][:1] for cells in rows] if is_marked[kept[-1]] else None
    if last is None or labels[-1] in labels[:-1] or count < (2 if labels[-1] else 3):
        return None
    totals = {(at, mark): float(one) for at, mark in sums for one in _numbers(last[at], mark)}
    # A total may be rounded, or be the sum of values that were.
    adds_up = any(one and abs(sums[column] - 2 * one) <= abs(one) / 1000 for column, one in totals.items())
    return (line, bool(labels[-1]), adds_up) if totals else None


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    numbers = respell_numbers(cells.filter(matches(cells, number_pattern(mark))), mark)
    return np.asarray(numbers.cast(pa.float64()))
