"""Records of delimited text split into cells."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bridge.files.content import Content
from bridge.files.inference import matches
from bridge.files.reader import Block
from bridge.files.text.layout import CsvLayout
from bridge.files.text.records import Dialect, read_records
from bridge.wording import counted

_MISQUOTED = (
    'a quote is left open, or text follows it; write a quote inside quotes as "", or give --quotes text or backslash'
)
_REPEATED = "it repeats the header, as where files were joined; it holds no data, so it needs no mending"
_TOTALS = "it looks like a row of totals; --totals skip leaves it out, and --totals keep reads it as a row"
_NOT_UTF8 = "it is not UTF-8 text like the rest of the file; mend it, or give --encoding"


def read_cells(content: Content, layout: CsvLayout, keep_bare: bool = False) -> Iterator[Block]:
    """Rows of text in which null is an unquoted empty cell. Blank lines are not records.

    A row of bare separators is a record, and gives a row of nulls only with `keep_bare`. Lines that the layout leaves
    out below the header are records too, so that no option shifts the numbers by which a load resumes.
    """
    dialect, width, end, at_header = layout.dialect, len(layout.names), 0, True
    gap = f"[{dialect.escaped} ]" if dialect.padded else dialect.escaped
    for records in read_records(content, dialect, layout.start, layout.header_line):
        texts, lines, misquoted = records.texts[at_header:], records.lines[at_header:], records.misquoted[at_header:]
        if at_header:
            repeats, at_header = _header_variants(records.texts[0].as_py()), False
        bare = matches(texts, rf"^({gap}*| *)\r?\n?$" if width > 1 else r"^\r?\n?$")
        if width > 1 and bare.any():
            kept = ~bare | matches(texts, dialect.escaped)
            texts, lines, misquoted, bare = texts.filter(kept), lines[kept], misquoted[kept], bare[kept]
        if not len(texts):
            continue
        broken = dict.fromkeys(np.flatnonzero(misquoted).tolist(), _MISQUOTED)
        broken |= dict.fromkeys(_undecodable(texts), _NOT_UTF8)
        if width > 1:
            broken |= dict.fromkeys(pc.indices_nonzero(pc.is_in(texts, repeats)).to_pylist(), _REPEATED)
        if layout.totals_line and layout.refuses_totals:
            broken |= dict.fromkeys(np.flatnonzero(lines == layout.totals_line).tolist(), _TOTALS)
        left_out = (lines < layout.data_line) | (lines == layout.totals_line)
        broken = {at: reason for at, reason in broken.items() if not left_out[at] or reason is _TOTALS}
        is_good, bare = ~(bare | left_out), bare & ~left_out
        is_good[list(broken)] = False
        positions = np.flatnonzero(is_good)
        rows, counts = _parse(texts if len(positions) == len(texts) else texts.take(positions), dialect, width)
        for at, count in counts.items():
            cure = f"; put quotes around a cell that holds {dialect.delimiter!r}" if count > width else ""
            broken[int(positions[at])] = f"it has {counted(count, 'cell')}, where the header has {width}{cure}"
        positions = np.delete(positions, list(counts))
        if keep_bare and bare.any():
            wanted = np.union1d(positions, np.flatnonzero(bare))
            rows, positions = rows.take(pa.array(positions.searchsorted(wanted), mask=bare[wanted])), wanted
        first, end = end, end + len(texts)
        numbered = {first + at: reason for at, reason in broken.items()}
        source = partial(_source, texts, first)
        yield Block(rows, first + positions, end, records.end / content.size, numbered, lines, source, text=True)


def _header_variants(header: bytes) -> pa.Array:
    ends = (b"", b"\n", b"\r", b"\r\n")
    return pa.array([mark + header.rstrip(b"\r\n") + end for mark in (b"", BOM_UTF8) for end in ends])


def _source(texts: pa.Array, first: int, record: int) -> bytes:
    return bytes(texts[record - first].as_py().rstrip(b"\r\n"))


def _undecodable(texts: pa.Array) -> list[int]:
    try:
        texts.cast(pa.string())
    except pa.ArrowInvalid:
        return [at for at, raw in enumerate(texts.to_pylist()) if raw.decode(errors="ignore").encode() != raw]
    return []


def _parse(texts: pa.Array, dialect: Dialect, width: int) -> tuple[pa.RecordBatch, dict[int, int]]:
    """The rows that have `width` cells, and how many cells each other record has."""
    names, counts = [str(at) for at in range(width)], {}
    data = b""
    if len(texts):
        _, offsets, values = texts.buffers()
        bounds = np.frombuffer(offsets, np.int32)[texts.offset :]
        data = values[bounds[0] : bounds[len(texts)]].to_pybytes()
    if dialect.padded:
        quoted = f'"(?:{dialect.inside_quotes})*+"|' * dialect.quoted
        cell = rf" *({quoted}(?:{dialect.outside_quotes})*)({dialect.escaped}|[\r\n]*)"
        data = re.sub(cell.encode(), rb"\1\2", data)
    if dialect.backslashes:  # Arrow would drop the backslash of \N too
        data = re.sub(rf'(\\[\\"\r\n{dialect.escaped}])|(\\)'.encode(), rb"\1\2\2", data)

    def set_aside(row: Any) -> str:
        counts[row.number - 2] = row.actual_columns
        return "skip"

    # A header of our own keeps Arrow from dropping a U+FEFF that starts the first cell.
    data = f"{dialect.delimiter.join(names)}\n".encode() + data
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quoted else False,
            escape_char="\\" if dialect.backslashes else False,
            newlines_in_values=dialect.quoted and b'"' in data,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, names), counts
