"""The bytes of a file, decompressed, to be read any number of times."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridge.errors import TooLarge, UnreadableInput

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE = 2 << 20
MAX_ROW = 16 << 20
MAX_UNPACKED_BODY = 256 << 20
MAX_UNPACKED_FILE = 64 << 30

_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
}
_DAMAGE = (EOFError, OSError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class Content:
    """Bytes in memory or in an open file. What is added to the file later is not seen."""

    def __init__(self, held: bytes | int, suffix: str, limit: int) -> None:
        self._held, self.suffix, self.limit = held, suffix, limit
        self._start = 0
        self.size = len(held) if isinstance(held, bytes) else os.fstat(held).st_size
        if isinstance(held, int):
            weakref.finalize(self, os.close, held)

    def read(self, start: int, count: int) -> bytes:
        count = max(0, min(count, self.size - start))
        start += self._start
        if isinstance(self._held, bytes):
            return self._held[start : start + count]
        data = os.pread(self._held, count, start)
        if len(data) < count:
            raise UnreadableInput("the file shrank while it was being read; try again once it is complete")
        return data

    def status(self) -> os.stat_result:
        assert isinstance(self._held, int)
        return os.fstat(self._held)

    def head(self, size: int) -> "Content":
        """The first `size` bytes."""
        head = Content(self._held if isinstance(self._held, bytes) else os.dup(self._held), self.suffix, self.limit)
        head._start, head.size = self._start, size
        return head

    def tail(self, start: int) -> "Content":
        """The bytes from `start` on."""
        tail = self.head(self.size - start)
        tail._start += start
        return tail

    def after_hole(self, start: int) -> int:
        """Passes over NUL bytes that the file system does not store, of which there may be gigabytes."""
        if isinstance(self._held, int) and hasattr(os, "SEEK_DATA"):
            with suppress(OSError):
                return min(self.size, os.lseek(self._held, self._start + start, os.SEEK_DATA) - self._start)
        return start

    def pieces(self) -> Iterator[bytes]:
        return (self.read(start, PIECE) for start in range(0, self.size, PIECE))

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_ContentFile(self))

    def rewritten(self, pieces: Iterable[bytes], suffix: str | None = None) -> "Content":
        """Other bytes under the same limit, in a file without a name, so that a crash leaves nothing behind."""
        try:
            with tempfile.TemporaryFile() as spool:
                for piece in pieces:
                    spool.write(piece)
                    self.check_unpacked_size(spool.tell())
                spool.flush()
                return Content(os.dup(spool.fileno()), self.suffix if suffix is None else suffix, self.limit)
        except OSError as error:
            raise UnreadableInput(f"cannot unpack the file: {error}; set TMPDIR to a directory with room") from None

    def check_unpacked_size(self, size: int) -> None:
        if size > self.limit:
            raise TooLarge(f"the data unpacks to more than {self.limit >> 20:,} MiB; split it")


class _ContentFile(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content, self._at = content, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._content.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._content.read(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def load(source: Path | bytes) -> Content:
    """Compressed data is unpacked whole, so that damage anywhere in it shows before any row is read."""
    return unpacked(Content(source, "", MAX_UNPACKED_BODY) if isinstance(source, bytes) else opened(source))


def is_packed(content: Content) -> bool:
    head = content.read(0, 16)
    return head.startswith(b"PK\x03\x04") or any(re.match(magic, head) for magic, _ in _COMPRESSIONS.values())


def unpacked(content: Content) -> Content:
    head = content.read(0, 16)
    for name, (magic, opener) in _COMPRESSIONS.items():
        if re.match(magic, head):
            return content.rewritten(_unpacked(name, opener, content.open()))
    return _unzipped(content) if head.startswith(b"PK\x03\x04") else content


def suffix_of(name: str) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz|zstd?|zip)$", "", name.lower())).suffix


def opened(path: Path) -> Content:
    try:
        with path.open("rb") as file:
            if file.seekable():
                return Content(os.dup(file.fileno()), suffix_of(path.name), MAX_UNPACKED_FILE)
            return Content(b"", "", MAX_UNPACKED_FILE).rewritten(iter(lambda: file.read(PIECE), b""))
    except OSError as error:
        raise UnreadableInput(f"cannot read {path}: {error.strerror}") from None


def _damaged(compression: str, error: Exception) -> UnreadableInput:
    return UnreadableInput(f"the {compression} data is cut short or damaged ({error}); get the file again")


def _unpacked(compression: str, opener: Any, packed: Any) -> Iterator[bytes]:
    try:
        with opener(packed) as stream:
            while piece := stream.read(PIECE):
                yield piece
    except _DAMAGE as error:
        raise _damaged(compression, error) from None


def _unzipped(content: Content) -> Content:
    try:
        archive = zipfile.ZipFile(content.open())
    except _DAMAGE as error:
        raise _damaged("zip", error) from None
    content.check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    if "[Content_Types].xml" in archive.namelist():
        return content  # a workbook
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
    if len(names) != 1:
        raise UnreadableInput(f"the zip holds {len(names)} files; unpack it and give one at a time")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise UnreadableInput("the zip has a password; unpack it first")
    return content.rewritten(_unpacked("zip", archive.open, names[0]), suffix_of(names[0]))
