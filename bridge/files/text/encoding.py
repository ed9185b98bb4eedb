"""Text in any encoding as UTF-8."""

import codecs
import json
import re
from collections.abc import Iterator

from bridge.errors import UnreadableInput
from bridge.files.content import Content
from bridge.files.reader import Note


def as_utf8(content: Content, encoding: str | None, note: Note) -> Content:
    """Text that is UTF-8 already is left as it is, with its byte-order mark and any damaged lines."""
    if encoding is None:
        encoding = unicode_encoding(content)
        head = content.read(0, 64).decode(encoding or "ascii", "replace")
        if re.search(r"\0[\0-\x08\x0e-\x1a]|^[^\n\r]*\0", head):
            raise UnreadableInput(
                "the file is not text, Parquet, Arrow, Avro or xlsx; save it as one of these, or give --encoding",
                option="encoding",
            )
        encoding = encoding or _utf8_or_western(content)
        if not encoding.startswith("utf-8"):
            note(f"text read as {encoding} (--encoding sets another)")
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return content
    return content.rewritten(_recoded(content, encoding))


def declared_encoding(content: Content, charset: str | None) -> str | None:
    """The encoding that a `charset` stands for, or None if the text must tell. Raises if the bytes contradict it."""
    if charset is None or unicode_encoding(content) not in (None, "utf-8-sig"):
        return None
    try:
        "a".encode(charset)
    except (LookupError, ValueError):
        raise UnreadableInput(f"charset {charset[:40]!r} is not a text encoding such as utf-8 or cp1252") from None
    name = codecs.lookup(charset).name
    if name == "iso8859-1":  # libraries claim it by default, whatever they send
        return None
    line = _first_line_not_utf8(content)
    if name in ("utf-8", "ascii"):
        if line is None:
            return "utf-8"
        raise UnreadableInput(
            f"line {line} is not the {charset.upper()} that the body is declared to be; "
            "give its real charset in the Content-Type, such as charset=cp1250"
        )
    if line is None and not all(piece.isascii() for piece in content.pieces()):
        raise UnreadableInput(
            f"the body is declared to be {charset}, but reads as UTF-8; give charset=utf-8, or insist with --encoding",
            option="encoding",
        )
    return charset


def _first_line_not_utf8(content: Content) -> int | None:
    line = 1
    try:
        for text in codecs.iterdecode(content.pieces(), "utf-8"):
            line += text.count("\n")
    except UnicodeDecodeError as error:
        return line + error.object.count(b"\n", 0, error.start)
    return None


def unicode_encoding(content: Content) -> str | None:
    """The encoding that a byte-order mark, or the zero bytes of UTF-16 and UTF-32, show."""
    encoding = json.detect_encoding(content.read(0, 4))
    return None if encoding == "utf-8" else encoding


def _utf8_or_western(content: Content) -> str:
    """Judged by the whole file. Libraries that guess take UTF-8 with one damaged byte for Windows-1252."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    valid = invalid = 0
    for piece in content.pieces():
        if not piece.isascii() or decoder.getstate()[0]:
            text = decoder.decode(piece)
            faults = text.count("\ufffd")
            invalid += max(0, faults - piece.count("\ufffd".encode()))
            valid += len(text) - len(text.encode("ascii", "ignore")) - faults
    if valid >= invalid:
        return "utf-8"
    # Western text has its accents among plain letters, and is hardly ever valid UTF-8 by chance.
    if valid or any(re.search(rb"[\x80-\xff]{4}", piece) for piece in content.pieces()):
        raise UnreadableInput(
            "the text is neither UTF-8 nor Windows-1252 throughout; give --encoding, such as cp1251, gbk or shift_jis",
            option="encoding",
        )
    return "windows-1252"


def _recoded(content: Content, encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(content.pieces(), encoding):
            line += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise UnreadableInput(
            f"line {line} is not {encoding} text; give the file's --encoding", option="encoding"
        ) from None


def text_start(content: Content) -> int:
    """Where UTF-8 text starts: after its byte-order mark."""
    return 3 if content.read(0, 3) == codecs.BOM_UTF8 else 0
