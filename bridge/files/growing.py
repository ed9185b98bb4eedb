"""A file read from where an earlier reading left off."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.errors import Refusal, TooLarge, UnreadableInput
from bridge.files.chunk import BadRow, Chunk
from bridge.files.content import MAX_ROW, PIECE, Content, is_packed, opened, unpacked
from bridge.files.data_file import DataFile
from bridge.files.formats import line_format
from bridge.files.options import FileOptions
from bridge.files.row_hashes import event_hashes
from bridge.files.table_top import CONTEXT, TableTop
from bridge.files.text import after_nuls, find_nuls, read_lines, read_records, text_start, whole_lines_length
from bridge.streams import Events, Int64s, StreamDefinition, parse_json

_HEAD, _TAIL = 256, 4096
_CUT_LINE = "it is the rest of a line that was read as finished while its writer paused"
_NULS = (
    "NUL bytes stand here, as after a power cut or a truncation; they are skipped, with any line that they cut short"
)


class Mark(NamedTuple):
    """How far a file has been read, and checksums by which to know it again under any name, compressed or not."""

    offset: int = 0
    line: int = 1
    records: int = 0
    head: int = 0
    tail: int = 0
    whole: int = 0


class Part(NamedTuple):
    events: Events | None
    bad: list[BadRow]
    mark: Mark
    """Resumes after this part."""

    def checksums(self, definition: StreamDefinition) -> list[int]:
        """One for each event. They are the same in any format, and after the stream has widened."""
        return [] if self.events is None else (event_hashes(definition.fields, self.events) >> 32).tolist()


class GrowingFile:
    """A file as it is when this is made. CSV and JSON Lines are read from a mark's offset, others from the top.

    A fault of the whole file raises UnreadableInput, or TooLarge for a limit.
    """

    def __init__(self, path: Path, options: FileOptions | None = None) -> None:
        self.header = b""
        """The header of CSV rows that come without one. `parts` sets it, to be kept with the mark and set again."""
        self._raw, self._options = opened(path), options or FileOptions()
        # Nobody sees notes here, and a row that is the last now may not stay so.
        self._options = self._options.model_copy(update={"totals": self._options.totals or "refuse"})
        self.status = self._raw.status()
        self._last_bytes = self._read_last_bytes()
        self.is_compressed = is_packed(self._raw)

    def _read_last_bytes(self) -> bytes:
        return self._raw.read(max(0, self._raw.size - _TAIL), _TAIL)

    def was_rewritten(self) -> bool:
        """Whether it has changed since, other than by growing."""
        with suppress(UnreadableInput):
            return self._read_last_bytes() != self._last_bytes
        return True

    @cached_property
    def _content(self) -> Content:
        return unpacked(self._raw)

    @property
    def size(self) -> int:
        """Once decompressed."""
        return self._content.size

    @cached_property
    def _format(self) -> str | None:
        with suppress(UnreadableInput):  # reading it whole raises this again
            has_hole = self._content.read(0, 4) == bytes(4)  # fewer may be the start of UTF-16 or UTF-32
            return line_format(self._content.tail(after_nuls(self._content, 0) if has_hole else 0), self._options)
        return None

    @property
    def can_be_followed(self) -> bool:
        """Whether it can be read while it is still being written."""
        return not self.is_compressed and self._format is not None

    def may_come_to_hold(self, mark: Mark) -> bool:
        """Whether it may be an unfinished copy of the marked file, judging by its first bytes."""
        return self.size < min(mark.offset, _HEAD) or self._checksum(0, min(mark.offset, _HEAD)) == mark.head

    def holds(self, mark: Mark, *, thorough: bool = True) -> bool:
        """Whether it starts with all that was read. Unless `thorough`, only both ends of that are compared."""
        if self.size < mark.offset or self._ends(mark.offset) != (mark.head, mark.tail):
            return False
        return not thorough or self._checksum(0, mark.offset) == mark.whole

    def infer(self, name: str, key: Sequence[str], time: str | None, *, finished: bool) -> StreamDefinition | None:
        """As `DataFile.infer`. None while there is no whole line, or a CSV file has too little to show its table."""
        content = self._content
        if self._format is not None:
            first, *later = self._between_nuls(0, finished)
            pieces = (piece for start, lines, _ in (first, *later) for piece in lines.tail(start).pieces())
            content = content.rewritten(pieces) if later else first[1]
        definition = DataFile(content, self._options).infer(name, key, time) if content.size else None
        if (
            definition
            and not finished
            and self.can_be_followed
            and self._format != "jsonl"
            and not self._options.data_line
        ):
            # Two lines of words may yet turn out to be a title and a header, or a header and units.
            lines = [line for line in content.read(0, CONTEXT).splitlines() if line.strip() and line[:1] != b"#"]
            if (
                len(lines) <= 2
                and content.size < CONTEXT
                and all(one.type.kind == "string" for one in definition.fields)
            ):
                return None
        return definition

    def parts(self, definition: StreamDefinition, mark: Mark, *, finished: bool) -> Iterator[Part]:
        """What follows a mark that the file holds. Unless `finished`, a record that may go on is left for later."""
        if self._format is None:
            for chunk in DataFile(self._content, self._options).chunks(definition, skip=mark.records):
                mark = self._moved(mark, self.size, 1, chunk.end)
                yield Part(chunk.events, chunk.bad, mark)
            return
        for _, content, (start, stop) in self._between_nuls(mark.offset, finished):
            if text_start(content) < mark.offset < content.size and content.read(mark.offset - 1, 1) not in b"\n\0":
                yield (part := self._rest_of_line(content, mark))
                mark = part.mark
            if mark.offset < content.size:
                for part in self._whole_records(content, definition, mark, finished and start == self.size):
                    yield part
                    mark = part.mark
            # NULs at the very end may be room that the writer has yet to fill.
            if stop < self.size or (finished and mark.offset < start < self.size):
                yield (part := self._nuls(mark, start, stop if stop < self.size else start))
                mark = part.mark

    def _between_nuls(self, start: int, finished: bool) -> Iterator[tuple[int, Content, tuple[int, int]]]:
        """For each stretch of text: its start, the file up to its last whole line, and the run of NULs that follows."""
        while True:
            run = find_nuls(self._content, start)
            is_whole = run[0] == self.size and (finished or self.is_compressed)
            yield start, self._content if is_whole else self._whole_lines(start, run[0]), run
            if (start := run[1]) == self.size:
                return

    def _nuls(self, mark: Mark, start: int, stop: int) -> Part:
        cut = self._content.read(mark.offset, start - mark.offset)
        if cut.strip() and self._format != "jsonl" and not (self.header or mark.records):
            raise UnreadableInput("the file is not text, Parquet, Arrow, Avro or xlsx; save it as one of these")
        bad = BadRow(Refusal(mark.records, None, _NULS, mark.line), cut, None)
        return Part(None, [bad], self._moved(mark, stop, mark.line + cut.count(b"\n"), mark.records))

    def _whole_lines(self, first: int, stop: int) -> Content:
        """Up to the last line end between the two offsets, or to `stop` where the last line is known to be whole."""
        content = self._content.head(stop)
        for reach in (_TAIL, MAX_ROW):
            start = max(first, stop - reach)
            tail = content.read(start, reach)
            cut = whole_lines_length(tail)
            if cut or start == first:
                return content if self._format == "jsonl" and _is_object(tail[cut:]) else content.head(start + cut)
        raise TooLarge(f"the last line is longer than {MAX_ROW >> 20} MiB, the limit for a row")

    def _rest_of_line(self, content: Content, mark: Mark) -> Part:
        if content.read(mark.offset - 1, 1) == b"\r":
            rest = b"\n" if content.read(mark.offset, 1) == b"\n" else b""
        else:
            data, bounds = read_lines(content, mark.offset, mark.line - 1, _TAIL)
            rest = data[: bounds[1]]
        refusal = Refusal(mark.records, None, _CUT_LINE, mark.line - 1)
        bad = [BadRow(refusal, rest.rstrip(b"\r\n"), None)] if rest.strip() else []
        return Part(None, bad, self._moved(mark, mark.offset + len(rest), mark.line, mark.records))

    def _whole_records(
        self, content: Content, definition: StreamDefinition, mark: Mark, finished: bool
    ) -> Iterator[Part]:
        """Each piece is parsed with the top of the file put in front, for the header and for how values are spelt."""
        options = self._options.model_copy(update={"format": self._format})
        if self._format == "jsonl":
            front, is_own, ends = content.read(0, text_start(content)), True, _line_ends(content, mark)
        else:
            is_after_nuls = mark.offset > 0 and content.read(mark.offset - 1, 1) == b"\0"
            stretch = content.tail(mark.offset) if is_after_nuls else content
            if stretch.size < CONTEXT and not stretch.read(text_start(stretch), CONTEXT).strip():
                return
            top, is_own = self._top(stretch, options, definition, 0 if is_after_nuls else mark.offset, is_after_nuls)
            if is_own and is_after_nuls:  # the writer has started again, with a header
                stop = top.layout.start + len(top.text[top.layout.start :].splitlines(True)[0])
                mark = self._moved(mark, mark.offset + stop, mark.line + top.layout.header_line, mark.records)
                top, is_own = TableTop.of_header(top.header, options, definition), False
                self.header = top.header
                yield Part(None, [], mark)
            self.header, front, options = top.header, top.text, top.options
            layout = top.layout
            start, line = (layout.start, layout.header_line) if is_own and not mark.offset else (mark.offset, mark.line)
            ends = (one.end for one in read_records(content, layout.dialect, start, line, growing=not finished))
        for end in ends:
            context = front[: mark.offset] if is_own else front
            text = Content(context + content.read(mark.offset, end - mark.offset), "", content.limit)
            for part in self._parts_of(text, len(context), options, definition, mark):
                yield part
                mark = part.mark

    def _top(
        self, text: Content, options: FileOptions, definition: StreamDefinition, at: int, is_after_nuls: bool
    ) -> tuple[TableTop, bool]:
        """The top for the rows from `at` on, and whether it is the text's own rather than the last header."""
        own = TableTop.if_any(text, options, definition)
        if self.header and not (own and own.header == self.header and own.layout.start < max(at, 1)):
            last = TableTop.of_header(self.header, options, definition)
            has_no_header = is_after_nuls and not (own and own.names_any(definition))
            if at or has_no_header or last.is_continued_by(text, own, definition):
                return last, False
        return own or TableTop.of(text, options, definition), True  # which raises why there is none

    def _parts_of(
        self, text: Content, known: int, options: FileOptions, definition: StreamDefinition, mark: Mark
    ) -> Iterator[Part]:
        """The parts of `text` behind its first `known` bytes, where the file's own bytes from `mark` on begin."""
        _, bounds = read_lines(text, 0, 1, text.size)
        first = int(bounds.searchsorted(known)) + 1
        to_offset, to_line = mark.offset - known, mark.line - first
        chunks = (
            list(DataFile(text, options).chunks(definition)) if text.read(text_start(text), text.size).strip() else []
        )
        following = [int(_lines(chunk)[0]) for chunk in chunks[1:]] + [len(bounds)]
        if not chunks:
            yield Part(None, [], self._moved(mark, text.size + to_offset, len(bounds) + to_line, mark.records))
        for chunk, next_line in zip(chunks, following, strict=False):
            if next_line <= first:
                continue
            is_new = _lines(chunk) >= first
            events = chunk.events.take(np.flatnonzero(is_new[chunk.records - chunk.end]))
            bad = [
                replace(one, refusal=replace(one.refusal, line=line + to_line))
                for one in chunk.bad
                if (line := one.refusal.line or 0) >= first
            ]
            offset, records = int(bounds[next_line - 1]) + to_offset, mark.records + int(is_new.sum())
            mark = self._moved(mark, offset, next_line + to_line, records)
            yield Part(events, bad, mark)

    def _moved(self, mark: Mark, offset: int, line: int, records: int) -> Mark:
        moved = Mark(offset, line, records, *self._ends(offset), self._checksum(mark.offset, offset, mark.whole))
        # Asked last, so that the rows and the checksums are known to come from the same content.
        if self.was_rewritten():
            raise UnreadableInput("the file was rewritten while it was being read")
        return moved

    def _ends(self, offset: int) -> tuple[int, int]:
        return self._checksum(0, min(offset, _HEAD)), self._checksum(max(0, offset - _TAIL), offset)

    def _checksum(self, start: int, stop: int, so_far: int = 0) -> int:
        for at in range(start, stop, PIECE):
            so_far = zlib.crc32(self._content.read(at, min(PIECE, stop - at)), so_far)
        return so_far


def _lines(chunk: Chunk) -> Int64s:
    assert chunk.lines is not None
    return chunk.lines


def _line_ends(content: Content, mark: Mark) -> Iterator[int]:
    end, line = mark.offset, mark.line
    while end < content.size:
        data, bounds = read_lines(content, end, line)
        end, line = end + len(data), line + len(bounds) - 1
        yield end


def _is_object(text: bytes) -> bool:
    try:
        return isinstance(parse_json(text), dict)
    except ValueError:
        return False
