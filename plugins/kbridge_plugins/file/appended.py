"""One JSON Lines file to which each event is appended once, by any number of processes.

A note beside it holds the offsets. Before an append the note says what is about to be written, so that after a
crash the next writer can tell whether it all arrived, and take it back if not.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bridge.plugin import Delivery
from kbridge_plugins.file.offsets import read_note, write_note
from kbridge_plugins.file.storage import Directory, lock_or_retry
from kbridge_plugins.shared import after_marks, from_json, marks_of

_BLOCK, _LONGEST_ROW = 1 << 16, 1 << 24


class AppendedFile:
    def __init__(self, path: Path, emitter: str) -> None:
        self._path, self._emitter = path, emitter
        self._directory, self._note = Directory(path.parent), f".{path.name}.kbridge"
        with self._directory.errors_as_retry():
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._repaired():
            pass

    def write(self, batch: Delivery) -> None:
        source = f"{self._emitter}/{batch.source}"
        with self._repaired() as (file, offsets):
            if not len(batch := after_marks(batch, source, offsets)):
                return
            lines = batch.json_lines()
            after = offsets | marks_of(batch, source)
            status = os.fstat(file.fileno())
            intent = {"inode": status.st_ino, "start": status.st_size, "size": len(lines), "crc": zlib.crc32(lines)}
            write_note(self._directory, self._note, {"offsets": offsets, "intent": intent | {"offsets": after}})
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
            write_note(self._directory, self._note, {"offsets": after})

    @contextmanager
    def _repaired(self) -> Iterator[tuple[BinaryIO, dict[str, int]]]:
        """The locked file and the offsets of what is in it. Opened anew each time, since it may be rotated."""
        with self._directory.errors_as_retry(), self._path.open("a+b") as file:
            lock_or_retry(file)
            note = read_note(self._directory, self._note)
            offsets = note.get("offsets", {})
            if intent := note.get("intent"):
                offsets = intent["offsets"] if _keep_if_whole(file, intent) else offsets
                os.fsync(file.fileno())
                write_note(self._directory, self._note, {"offsets": offsets})
            _end_last_line(file)
            yield file, offsets


def _keep_if_whole(file: BinaryIO, intent: dict[str, Any]) -> bool:
    start, size, status = intent["start"], intent["size"], os.fstat(file.fileno())
    file.seek(start)
    if zlib.crc32(file.read(size)) == intent["crc"]:
        return True
    if status.st_ino == intent["inode"] and start < status.st_size <= start + size:
        file.truncate(start)
    return False


def _end_last_line(file: BinaryIO) -> None:
    """Half a row goes, since it would make the file unreadable. Anything else is someone's data, and stays."""
    whole, end = _whole_lines(file), file.seek(0, os.SEEK_END)
    if whole == end:
        return
    file.seek(whole)
    if end - whole <= _LONGEST_ROW and _is_half_a_row(file.read()):
        file.truncate(whole)
    else:
        file.write(b"\n")
        file.flush()


def _is_half_a_row(text: bytes) -> bool:
    with suppress(ValueError):
        from_json(text)
        return False
    return text.startswith(b"{")


def _whole_lines(file: BinaryIO) -> int:
    """The length up to the last line end."""
    end = file.seek(0, os.SEEK_END)
    while end > 0:
        start = file.seek(max(0, end - _BLOCK))
        if (at := file.read(end - start).rfind(b"\n")) >= 0:
            return start + at + 1
        end = start
    return 0
