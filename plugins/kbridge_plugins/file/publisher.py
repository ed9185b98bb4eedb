import os
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from datetime import timedelta
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field

from bridge.errors import BadRequest, MalformedDefinition, Refusal, TooLarge, UnreadableInput
from bridge.files import BadRow, FileOptions, GrowingFile, Mark
from bridge.plugin import Batch, ConfigPath, Duration, Publisher, Retry
from bridge.streams import Field as StreamField
from bridge.streams import StreamDefinition
from kbridge_plugins.file.editions import KEPT, is_edition_of, is_start_of
from kbridge_plugins.file.ledger import Entry, Ledger
from kbridge_plugins.file.watch import Stamp, Watch
from kbridge_plugins.shared import NewStreamConfig

_FAULTS = (UnreadableInput, TooLarge, BadRequest)
_MAX_FILES = 4000  # the position lists them all, and must fit in one Kafka message
_FILLED_IN = 100
_REWRITTEN = (
    "the file was rewritten, and still has rows that were loaded before, so loading it would double them. "
    "Leave only the new rows in it, or set `rewritten: load` to load all of it again"
)


class FilePublisher(Publisher):
    """Loads each row of the files that match a glob once, as they grow, are rotated or are replaced."""

    class Config(FileOptions, NewStreamConfig):
        path: ConfigPath
        """A file or a glob, in which `**` crosses directories."""
        interval: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(seconds=1)
        """How often to look. A file that cannot be followed is read once it has not changed for this long."""
        finished_after: Duration = timedelta(seconds=30)
        """How long a file must be left alone before a last line without a line end counts as whole."""
        rewritten: Literal["refuse", "load"] | None = None
        """Whether a file that is rewritten with rows it had before is loaded again. By default only into a ticker."""
        rotated_names: Literal["alike", "any"] = "alike"
        """Whether a rotated copy is named after its file, as `app.log.1.gz` is, or may be `any` match of the glob."""
        widen: bool = True
        """Whether a stream that was defined from the data gets a new minor version when later rows need one."""

    config: Config

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.widens = "inferred" if self.config.widen else "never"

    def check(self) -> None:
        """No file need be there yet."""
        watch = Watch(self.config.path)
        if not watch.root.is_dir():
            raise Retry(f"there is no directory {watch.root}; make it, or correct `path`")
        if self.config.path.is_dir():
            raise Retry(f"{self.config.path} is a directory; name its files, as in {self.config.path / '*.csv'}")
        for path in (watch.root, *(watch.root / name for name in watch.matches())):
            if not os.access(path, os.R_OK):
                raise Retry(f"this user may not read {path}")

    def define(self, name: str) -> StreamDefinition | None:
        fault, self._watch = None, Watch(self.config.path)
        for path, stamp in self._watch.matches().items():
            try:
                if file := self._open(path, stamp):
                    finished = self._is_finished(file, stamp)
                    if definition := file.infer(name, self.config.key, self.config.time, finished=finished):
                        return definition
            except _FAULTS as error:
                fault = fault or f"cannot define {name} from {path}: {error}"
        if fault:
            raise Retry(fault)
        return None

    def read(self, after: Any) -> Iterator[Batch]:
        self._watch = Watch(self.config.path)
        self._failed: dict[str, Stamp] = {}
        self._unopened: dict[str, Stamp] = {}
        ledger = Ledger(after, self._watch, self._try_open, self.config.rotated_names == "any")
        self._fill_in(ledger)
        while True:
            # A directory that is away, as when it is not mounted yet, must not make its files be forgotten.
            if self._watch.root.is_dir():
                yield from self._scan(ledger)
            yield Batch([], position=ledger.position())
            if not self.wait(self.config.interval.total_seconds()):
                return

    def _scan(self, ledger: Ledger) -> Iterator[Batch]:
        unread, new = ledger.scan()
        self._failed, self._unopened = (self._watch.unchanged(one) for one in (self._failed, self._unopened))
        for entry in unread:
            yield from self._load(ledger, entry)
        for name, stamp in new.items():
            if len(ledger.entries) >= _MAX_FILES:
                raise Retry(f"{name} waits, as {_MAX_FILES:,} files are known already; move loaded ones elsewhere")
            yield from self._load(ledger, ledger.new_entry(name, stamp), is_new=True)

    def _load(self, ledger: Ledger, entry: Entry, is_new: bool = False) -> Iterator[Batch]:
        name, stamp, file = entry.name, entry.stamp, None
        if self._failed.get(name) == stamp:
            return
        try:
            if (file := self._open(name, stamp)) is None or not file.holds(entry.mark, thorough=False):
                return
            file.header, finished = entry.header.encode("latin-1"), self._is_finished(file, stamp)
            if is_new:
                if ledger.has_file(stamp) or (not self._has_settled(stamp) and ledger.may_be_a_copy(file)):
                    return
                if (earlier := ledger.replaced(name)) and not self._may_replace(earlier, file, finished):
                    return
                ledger.entries.append(entry)
            for part in file.parts(self.stream, entry.mark, finished=finished):
                entry.mark, entry.header = part.mark, file.header.decode("latin-1")
                rows = part.checksums(self.stream)
                entry.first_rows = (entry.first_rows + rows[:KEPT])[:KEPT]
                entry.last_rows = (entry.last_rows + rows[-KEPT:])[-KEPT:]
                entry.is_done = file.can_be_followed and part.mark.offset == file.size
                yield Batch(part.events or [], ledger.position(), part.bad, origin=f"file {name}")
            entry.is_done = finished or not file.can_be_followed or entry.mark.offset == file.size
        except _FAULTS as error:
            if file.was_rewritten() if file else not self._watch.unchanged({name: stamp}):
                return  # the next scan finds out what became of it
            # One bad file must not hold up the others. It is tried again when it or the stream changes.
            self._failed[name] = stamp
            bad = BadRow(Refusal(0, None, str(error)), b"", None, f"file {name}")
            may_widen = self.config.widen and isinstance(error, UnreadableInput)
            yield Batch([], bad_rows=[bad], columns=self._columns(file, stamp) if file and may_widen else ())

    def _rows(self, file: GrowingFile, finished: bool) -> Iterator[int]:
        """Their checksums, read as they are asked for."""
        for part in file.parts(self.stream, Mark(), finished=finished):
            yield from part.checksums(self.stream)

    def _fill_in(self, ledger: Ledger) -> None:
        """Earlier releases kept no headers or first rows, so they are read from the files that changed last."""
        stamps = self._watch.matches()
        for entry in sorted(ledger.entries, key=lambda one: -one.stamp.modified)[:_FILLED_IN]:
            if entry.mark.records and not (entry.first_rows or entry.header) and entry.name in stamps:
                with suppress(*_FAULTS):
                    if (file := self._open(entry.name, stamps[entry.name])) and file.holds(entry.mark, thorough=False):
                        entry.first_rows = list(islice(self._rows(file, True), min(KEPT, entry.mark.records)))
                        entry.header, entry.birth = file.header.decode("latin-1"), self._watch.birth_of(entry.name)

    def _may_replace(self, earlier: Entry, file: GrowingFile, finished: bool) -> bool:
        """False while the file may yet become what it was. Raises if it is another edition of that, unless allowed."""
        file = copy(file)  # reading sets its header
        rows = self._rows(file, finished)
        first = list(islice(rows, KEPT))
        if not first and not any(part.mark.records for part in file.parts(self.stream, Mark(), finished=finished)):
            return False
        is_start = is_start_of(earlier.first_rows, first) and file.size < earlier.mark.offset
        if is_start and not finished:
            return False
        choice = self.config.rewritten or ("load" if self.stream.contract == "ticker" else "refuse")
        if choice == "refuse" and first and (is_start or is_edition_of(earlier, first, rows)):
            raise BadRequest(_REWRITTEN)
        return True

    def _columns(self, file: GrowingFile, stamp: Stamp) -> list[StreamField]:
        """A header names a field whatever its case."""
        known = {member.name.casefold(): member for member in self.stream.fields}
        with suppress(*_FAULTS, MalformedDefinition):
            time = self.stream.time if self.config.time_format else None
            if implied := file.infer(self.stream.name, (), time, finished=self._is_finished(file, stamp)):
                return [known.get(member.name.casefold(), member) for member in implied.fields]
        return []

    def _open(self, name: str, stamp: Stamp) -> GrowingFile | None:
        """None if another file has taken the name since, or if it cannot be read before it has settled."""
        file = GrowingFile(self._watch.root / name, self.config)
        is_ready = Stamp.of(file.status).inode == stamp.inode and (
            file.can_be_followed or (self._has_settled(stamp) and Stamp.of(file.status) == stamp)
        )
        return file if is_ready else None

    def _try_open(self, name: str, stamp: Stamp) -> GrowingFile | None:
        try:
            return self._open(name, stamp)
        except _FAULTS as error:
            if self._unopened.get(name) != stamp and (self._watch.root / name).exists():
                self._unopened[name] = stamp
                self.log.warning("%s", error)
            return None

    def _has_settled(self, stamp: Stamp) -> bool:
        return self._watch.quiet_for(stamp) >= self.config.interval.total_seconds()

    def _is_finished(self, file: GrowingFile, stamp: Stamp) -> bool:
        is_quiet = self._watch.quiet_for(stamp) >= self.config.finished_after.total_seconds()
        return file.is_compressed or (is_quiet and Stamp.of(file.status) == stamp)
