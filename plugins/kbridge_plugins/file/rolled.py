"""Files that appear whole and once, whenever the writer dies.

Each source has a hidden folder with a note. A file is written there as a draft. The note then takes its last offset
and its name, which commits it, and the draft is moved into view. Whoever takes up a source finishes that move, removes
other drafts, and puts its own mark in the note, so that an earlier writer that still lives can commit nothing more.
"""

import hashlib
import uuid
from contextlib import suppress

from bridge.plugin import Delivery, Retry
from kbridge_plugins.file.formats import FileLayout, FileWriter
from kbridge_plugins.file.offsets import read_note, write_note
from kbridge_plugins.file.places import Storage

_LONGEST_STEM = 200


class RolledFiles:
    def __init__(self, place: Storage, emitter: str, layout: FileLayout) -> None:
        self._place, self._emitter, self._layout = place, emitter, layout
        self._series: dict[str, _Series] = {}

    @property
    def has_unfinished(self) -> bool:
        return any(series.writer is not None for series in self._series.values())

    def write(self, batch: Delivery) -> None:
        with self._place.explained():
            if batch.source not in self._series:
                self._series[batch.source] = _Series(self._place, _stem(self._emitter, batch.source), self._layout)
            self._series[batch.source].write(batch)

    def finish(self) -> None:
        with self._place.explained():
            for series in self._series.values():
                series.finish()

    def abandon(self) -> None:
        for series in self._series.values():
            series.abandon()


class _Series:
    """The files of one source."""

    def __init__(self, place: Storage, stem: str, layout: FileLayout) -> None:
        self._place, self._stem, self._layout = place, stem, layout
        self._folder, self._mark = f"_kbridge/{stem}", uuid.uuid4().hex
        self._note = f"{self._folder}/note"
        self.writer: FileWriter | None = None
        with place.locked(self._folder):
            note = read_note(place, self._note)
            write_note(place, self._note, note | {"writer": self._mark})
            for name in place.names(self._folder):
                if (draft := f"{self._folder}/{name}") == note.get("draft"):
                    place.move(draft, note["file"])
                elif name.endswith(".draft"):
                    place.remove(draft)
        self._last: int | None = note.get("offset")

    def write(self, batch: Delivery) -> None:
        if not len(batch := batch.after(self._last)):
            return
        if self.writer is None:
            self._first = int(batch.offsets[0])
            self._draft = f"{self._folder}/{self._mark}-{self._first}.draft"
            self._file = self._place.create(self._draft)
            self.writer = self._layout.writer(self._file)
        self.writer.write(batch)
        self._last = int(batch.offsets[-1])
        if self._file.tell() >= self._layout.roll_size:
            self.finish()

    def finish(self) -> None:
        if self.writer is None:
            return
        self.writer.close()
        self._place.seal(self._file)
        name = f"{self._stem}.{self._first:015}-{self._last:015}.{self._layout.format}"
        with self._place.locked(self._folder):
            if read_note(self._place, self._note).get("writer") != self._mark:
                raise Retry("another process has taken over the files of this partition")
            # From here on the draft may be committed, even if the write seems to fail, so it must not be removed.
            self.writer = None
            note = {"writer": self._mark, "offset": self._last, "draft": self._draft, "file": name}
            write_note(self._place, self._note, note)
            self._place.move(self._draft, name)

    def abandon(self) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            for step in (writer.close, self._file.close, lambda: self._place.remove(self._draft)):
                with suppress(OSError, ValueError):
                    step()


def _stem(emitter: str, source: str) -> str:
    stem = f"{emitter}.{source}"
    if len(stem) <= _LONGEST_STEM:
        return stem
    return f"{stem[: _LONGEST_STEM - 17]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
