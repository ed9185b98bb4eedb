"""Files that appear whole and once, whenever the writer dies.

Each source has a hidden folder with a note. A file is written there as a draft. The note then takes its last offset
and its name, which commits it, and the draft is moved into view. Whoever takes up a source finishes that move, removes
other drafts, and puts its own id in the note, so that an earlier writer that still lives can commit nothing more.
"""

import hashlib
import uuid
from contextlib import suppress

from bridge.plugin import Delivery, Retry
from kbridge_plugins.file.formats import FileSpec, FileWriter
from kbridge_plugins.file.offsets import read_note, write_note
from kbridge_plugins.file.storage import Storage

_LONGEST_STEM = 200


class RolledFiles:
    def __init__(self, storage: Storage, emitter: str, spec: FileSpec) -> None:
        self._storage, self._emitter, self._spec = storage, emitter, spec
        self._series: dict[str, _Series] = {}

    @property
    def has_unfinished(self) -> bool:
        return any(series.writer is not None for series in self._series.values())

    def write(self, batch: Delivery) -> None:
        with self._storage.errors_as_retry():
            if batch.source not in self._series:
                self._series[batch.source] = _Series(self._storage, _stem(self._emitter, batch.source), self._spec)
            self._series[batch.source].write(batch)

    def finish(self) -> None:
        with self._storage.errors_as_retry():
            for series in self._series.values():
                series.finish()

    def abandon(self) -> None:
        for series in self._series.values():
            series.abandon()


class _Series:
    """The files of one source."""

    def __init__(self, storage: Storage, stem: str, spec: FileSpec) -> None:
        self._storage, self._stem, self._spec = storage, stem, spec
        self._folder, self._writer_id = f"_kbridge/{stem}", uuid.uuid4().hex
        self._note = f"{self._folder}/note"
        self.writer: FileWriter | None = None
        with storage.locked(self._folder):
            note = read_note(storage, self._note)
            write_note(storage, self._note, note | {"writer": self._writer_id})
            for name in storage.names(self._folder):
                if (draft := f"{self._folder}/{name}") == note.get("draft"):
                    storage.move(draft, note["file"])
                elif name.endswith(".draft"):
                    storage.remove(draft)
        self._last: int | None = note.get("offset")
        self._arrival: int | None = note.get("arrival")
        self._restores: int = note.get("restores", 0)
        """How often offsets were used again. It is in the files' names, so that none replaces another."""

    def write(self, batch: Delivery) -> None:
        if not len(batch := batch.after(self._last, self._arrival)):
            return
        if self._last is not None and batch.offsets[0] <= self._last:
            self.finish()
            self._restores += 1
        if self.writer is None:
            self._first = int(batch.offsets[0])
            self._draft = f"{self._folder}/{self._writer_id}-{self._first}.draft"
            self._file = self._storage.create(self._draft)
            self.writer = self._spec.writer(self._file)
        self.writer.write(batch)
        self._last, self._arrival = int(batch.offsets[-1]), batch.arrival
        if self._file.tell() >= self._spec.roll_size:
            self.finish()

    def finish(self) -> None:
        if self.writer is None:
            return
        self.writer.close()
        self._storage.sync_and_close(self._file)
        series = f"{self._stem}.r{self._restores}" if self._restores else self._stem
        name = f"{series}.{self._first:015}-{self._last:015}.{self._spec.format}"
        with self._storage.locked(self._folder):
            if read_note(self._storage, self._note).get("writer") != self._writer_id:
                raise Retry("another process has taken over the files of this partition")
            # From here on the draft may be committed, even if the write seems to fail, so it must not be removed.
            self.writer = None
            note = {"writer": self._writer_id, "offset": self._last, "draft": self._draft, "file": name}
            write_note(self._storage, self._note, note | {"arrival": self._arrival, "restores": self._restores})
            self._storage.move(self._draft, name)

    def abandon(self) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            for step in (writer.close, self._file.close, lambda: self._storage.remove(self._draft)):
                with suppress(OSError, ValueError):
                    step()


def _stem(emitter: str, source: str) -> str:
    stem = f"{emitter}.{source}"
    if len(stem) <= _LONGEST_STEM:
        return stem
    return f"{stem[: _LONGEST_STEM - 17]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
