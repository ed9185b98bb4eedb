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
from bridge.files.formats import given_dialect, line_format
from bridge.files.options import FileOptions
from bridge.files.text import find_layout, read_lines, read_records, text_start, whole_lines_length
from bridge.streams import Events, Int64s, StreamDefinition, parse_json

_HEAD, _TAIL = 256, 4096
_CONTEXT = 1 << 14
_CUT_LINE = "it is the rest of a line that was read as finished while its writer paused"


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


class GrowingFile:
    """A file as it is when this is made. CSV and JSON Lines are read from a mark's offset, others from the top.

    A fault of the whole file raises UnreadableInput, or TooLarge for a limit.
    """

    def __init__(self, path: Path, options: FileOptions | None = None) -> None:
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
            return line_format(self._content, self._options)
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
        """As `DataFile.infer`. None while there is no whole line."""
        content = self._readable(finished)
        return DataFile(content, self._options).infer(name, key, time) if content.size else None

    def parts(self, definition: StreamDefinition, mark: Mark, *, finished: bool) -> Iterator[Part]:
        """What follows a mark that the file holds. Unless `finished`, a record that may go on is left for later."""
        if self._format is None:
            for chunk in DataFile(self._content, self._options).chunks(definition, skip=mark.records):
                mark = self._moved(mark, self.size, 1, chunk.end)
                yield Part(chunk.events, chunk.bad, mark)
            return
        content = self._readable(finished)
        if text_start(content) < mark.offset < content.size and content.read(mark.offset - 1, 1) != b"\n":
            yield (part := self._rest_of_line(content, mark))
            mark = part.mark
        if mark.offset < content.size:
            yield from self._whole_records(content, definition, mark, finished)

    def _readable(self, finished: bool) -> Content:
        """Up to the last line end, or to the end where the last line is known to be whole."""
        content = self._content
        if finished or not self.can_be_followed:
            return content
        for reach in (_TAIL, MAX_ROW):
            start = max(0, content.size - reach)
            tail = content.read(start, reach)
            cut = whole_lines_length(tail)
            if cut or not start:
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
        options, top = self._options.model_copy(update={"format": self._format}), text_start(content)
        if self._format == "jsonl":
            ends = _line_ends(content, mark)
        else:
            if content.size < _CONTEXT and not content.read(top, _CONTEXT).strip():
                return
            layout = find_layout(content, given_dialect(options), options.header_line, definition, options.quotes)
            options = options.model_copy(
                update={"delimiter": layout.dialect.delimiter, "header_line": layout.header_line}
            )
            top = next(read_records(content, layout.dialect, layout.start, layout.header_line, _CONTEXT)).end
            start, line = (mark.offset, mark.line) if mark.offset else (layout.start, layout.header_line)
            ends = (one.end for one in read_records(content, layout.dialect, start, line, growing=not finished))
        for end in ends:
            context = content.read(0, min(top, mark.offset))
            text = Content(context + content.read(mark.offset, end - mark.offset), "", content.limit)
            for part in self._parts_of(text, len(context), options, definition, mark):
                yield part
                mark = part.mark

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
