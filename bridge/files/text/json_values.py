"""JSON text cut into its records: one on each line, the items of an array, or objects one after another."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bridge.errors import TooLarge, UnreadableInput
from bridge.files.content import MAX_ROW, PIECE, Content
from bridge.files.reader import Block
from bridge.files.text.encoding import text_start
from bridge.files.text.lines import read_lines
from bridge.streams import parse_json

ColumnDecoder = Callable[[list[bytes]], pa.RecordBatch | None]
"""Gives records as columns, or None where they must be parsed one by one."""

_DECODER = json.JSONDecoder(parse_float=Decimal)
_SPACE = re.compile(r"[ \t\r\n]*")


def _source(texts: list[bytes], first: int, record: int) -> bytes:
    return texts[record - first].rstrip(b"\r\n")


def _block(
    texts: list[bytes], lines: list[int], first: int, progress: float, to_columns: ColumnDecoder | None
) -> Block:
    source, end = partial(_source, texts, first), first + len(texts)
    if to_columns and (columns := to_columns(texts)) is not None:
        return Block(columns, np.arange(first, end), end, progress, {}, np.array(lines), source)
    rows, records, broken = [], [], {}
    for record, text in enumerate(texts, first):
        try:
            rows.append(parse_json(text))
            records.append(record)
        except json.JSONDecodeError as error:
            broken[record] = f"not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
        except ValueError as error:
            broken[record] = f"not JSON: {error}"
    return Block(rows, np.array(records, np.int64), end, progress, broken, np.array(lines), source)


def read_json_lines(content: Content, to_columns: ColumnDecoder | None = None) -> Iterator[Block]:
    start, line, first = text_start(content), 1, 0
    while start < content.size:
        data, _ = read_lines(content, start, line)
        texts = data.splitlines(keepends=True)
        lines = [number for number, text in enumerate(texts, line) if not text.isspace()]
        start += len(data)
        if lines:
            yield _block([texts[number - line] for number in lines], lines, first, start / content.size, to_columns)
        line, first = line + len(texts), first + len(lines)


def read_json(content: Content, to_columns: ColumnDecoder | None = None) -> Iterator[Block]:
    """After a fault in such text no record can be trusted, so it is a fault of the file."""
    scanner, first, size = _Scanner(content), 0, 0
    texts, lines = list[bytes](), list[int]()
    for line, text in scanner.records():
        if size >= PIECE:
            yield _block(texts, lines, first, scanner.offset / (content.size + PIECE), to_columns)
            texts, lines, first, size = [], [], first + len(texts), 0
        texts.append(text)
        lines.append(line)
        size += len(text)
    if texts:
        yield _block(texts, lines, first, 1.0, to_columns)


class _Scanner:
    def __init__(self, content: Content) -> None:
        self._content, self.offset = content, text_start(content)
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text, self._at, self._line = "", 0, 1

    def records(self) -> Iterator[tuple[int, bytes]]:
        while self._next():
            if not self._take("["):
                yield self._value()
                continue
            while not self._take("]"):
                yield self._value()
                if not self._take(",") and self._next() != "]":
                    raise self._fault("expected , or ]" if self._next() else "the array is not closed", self._at)

    def _read_more(self) -> bool:
        piece = self._content.read(self.offset, PIECE)
        if piece:
            self.offset += len(piece)
            more = self._decoder.decode(piece, final=self.offset == self._content.size)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(piece)

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _next(self) -> str:
        """The next character that is not a space. Empty at the end."""
        while True:
            spaces: Any = _SPACE.match(self._text, self._at)
            self._move(spaces.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        is_next = self._next() == character
        self._at += is_next
        return is_next

    def _value(self) -> tuple[int, bytes]:
        while True:
            try:
                _, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_be_cut and len(self._text) - self._at > MAX_ROW:
                    raise TooLarge(
                        f"the value on line {self._line} is longer than {MAX_ROW >> 20} MiB, the limit for a row; "
                        "give the rows as an array of their own"
                    ) from None
                if not (may_be_cut and self._read_more()):
                    raise self._fault(error.msg.removesuffix(" at"), error.pos) from None
            except (ValueError, ArithmeticError, RecursionError):
                raise self._fault("a number is too long, or the nesting too deep", self._at) from None
            else:
                # A number near the end of what has been read may go on.
                if end < len(self._text) - 2 or not self._read_more():
                    record = self._line, self._text[self._at : end].encode(errors="surrogateescape")
                    self._move(end)
                    return record

    def _fault(self, reason: str, at: int) -> UnreadableInput:
        self._move(at)
        return UnreadableInput(
            f"line {self._line} is not valid JSON: {reason}; mend it, or give --format jsonl if each line is a row"
        )
