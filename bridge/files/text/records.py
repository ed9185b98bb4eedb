"""Delimited text cut into records. A stray quote costs its own line and no other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.files.content import MAX_ROW, PIECE, Content
from bridge.files.inference import matches
from bridge.files.text.lines import read_lines
from bridge.streams import Int64s


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    padded: bool = False
    """Whether spaces follow each delimiter."""
    one_line_each: bool = False
    """Whether a record counts as one line whatever it holds, as a worksheet's row does."""
    quoted: bool = True
    """Whether quotes may enclose a cell. If not, they are text like any other."""
    backslashes: bool = False
    """Whether a backslash escapes a quote, the delimiter or a backslash."""

    @property
    def inside_quotes(self) -> str:
        """A pattern for one character of a quoted cell."""
        return r'[^"\\]|\\[\s\S]' if self.backslashes else '[^"]|""'

    @property
    def outside_quotes(self) -> str:
        """A pattern for one character of any other cell."""
        return rf"[^{self.escaped}\r\n\\]|\\[^\r\n]" if self.backslashes else rf"[^{self.escaped}\r\n]"

    @property
    def escaped(self) -> str:
        """The delimiter as a pattern."""
        return f"\\x{ord(self.delimiter):02x}"


@dataclass(frozen=True)
class Records:
    texts: pa.Array
    """Each record with its line end."""
    lines: Int64s
    misquoted: NDArray[np.bool_]
    end: int
    """The offset in the file that follows them."""


def read_records(
    content: Content, dialect: Dialect, start: int, line: int, size: int = PIECE, growing: bool = False
) -> Iterator[Records]:
    """The records from `start`, which is on `line`. They are the same wherever the pieces are cut.

    With `growing`, a last record whose quote is still open is left out.
    """
    reach = size
    while start < content.size:
        data, bounds = read_lines(content, start, line, reach)
        may_grow = start + len(data) < content.size
        starts, misquoted, stop = _find_starts(data, bounds, dialect, may_grow or growing, reach < MAX_ROW)
        if stop == 0 and not may_grow:
            return
        if stop == 0:
            reach = min(2 * reach, MAX_ROW)
            continue
        texts = _cut(data, bounds[np.append(starts, stop)])
        lines = line + (np.arange(len(starts)) if dialect.one_line_each else starts)
        start, line, reach = start + int(bounds[stop]), line + (len(starts) if dialect.one_line_each else stop), size
        yield Records(texts, lines, misquoted, start)


def _cut(data: bytes, bounds: Int64s) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def _find_starts(
    data: bytes, bounds: Int64s, dialect: Dialect, more_follows: bool, may_read_more: bool
) -> tuple[Int64s, NDArray[np.bool_], int]:
    """The lines that start a record, which of those are misquoted, and the line before which records are whole."""
    stop = len(bounds) - 1
    starts, misquoted = np.ones(stop, bool), np.zeros(stop, bool)
    if dialect.quoted and (b'"' in data or dialect.backslashes):
        mark, pad = dialect.escaped, " *" if dialect.padded else ""
        inside, outside = dialect.inside_quotes, dialect.outside_quotes
        first = outside.replace("[^", f'[^"{pad[:1]}', 1)
        plain = rf"(?:{first})(?:{outside})*"
        simple = rf'{pad}(?:"(?:{inside})*"|{plain})?'
        # The same grammar without backtracking, for the few records that are not one well-quoted line.
        opened = rf'{pad}"(?:{inside.replace("|", "++|")})*+'
        cell = rf'(?>{opened}"|{pad}(?:{plain})?)'
        whole = re.compile(rf"(?:{cell}{mark})*+{cell}(?:\r\n?|\n|\Z)".encode())
        unfinished = re.compile(rf"(?:{cell}{mark})*+{opened}\Z".encode())
        for at in np.flatnonzero(~matches(_cut(data, bounds), rf"^{simple}(?:{mark}{simple})*\r?\n?$")).tolist():
            if not starts[at]:
                continue
            if record := whole.match(data, bounds[at]):
                starts[at + 1 : bounds.searchsorted(record.end())] = False
            elif more_follows and (at or may_read_more) and unfinished.match(data, bounds[at]):
                stop = at
                break
            else:
                misquoted[at] = True
    first_lines = np.flatnonzero(starts[:stop])
    return first_lines, misquoted[first_lines], stop
