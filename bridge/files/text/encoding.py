"""Text in any encoding as UTF-8."""

import codecs
import re
from collections.abc import Iterator

from bridge.errors import UnreadableInput
from bridge.files.content import Content
from bridge.files.reader import Note

# UTF-32 comes first, since its mark starts with that of UTF-16.
_TELLTALES = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-8": rb"\xef\xbb\xbf",
    "utf-16-le": rb"([^\0]\0){3}",
    "utf-16-be": rb"(\0[^\0]){3}",
}


def as_utf8(content: Content, encoding: str | None, note: Note) -> Content:
    """Text that is UTF-8 already is left as it is, with its byte-order mark and any damaged lines."""
    if encoding is None:
        encoding = told_encoding(content) or _guess(content)
        if encoding != "utf-8":
            note(f"text read as {encoding} (--encoding sets another)")
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return content
    return content.rewritten(_recoded(content, encoding))


def told_encoding(content: Content) -> str | None:
    """The encoding that the first bytes give away."""
    head = content.read(0, 6)
    return next((name for name, start in _TELLTALES.items() if re.match(start, head)), None)


def _guess(content: Content) -> str:
    if re.search(rb"\0[\0-\x08\x0e-\x1a]|^[^\n\r]*\0", content.read(0, 64)):
        raise UnreadableInput(
            "the file is not text, Parquet, Arrow, Avro or xlsx; save it as one of these, or give --encoding"
        )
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
            "the text is neither UTF-8 nor Windows-1252 throughout; give --encoding, such as cp1251, gbk or shift_jis"
        )
    return "windows-1252"


def _recoded(content: Content, encoding: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for piece in content.pieces():
            text = decoder.decode(piece)
            line += text.count("\n")
            yield text.encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise UnreadableInput(f"line {line} is not {encoding} text; give the file's --encoding") from None


def text_start(content: Content) -> int:
    """Where UTF-8 text starts: after its byte-order mark."""
    return 3 if content.read(0, 3) == codecs.BOM_UTF8 else 0
