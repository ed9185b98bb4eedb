"""One file on its way into a stream, each row exactly once.

The file's record numbers are the sequence of a publisher that is named after its content. Each load leaves a note
beside that position. A mended file is known by the note's first rows, and goes on under the earlier load's name: of
the records that the position has passed, it sends only those that were refused. No row is passed over as stored unless
the note's digest bears that out.
"""

import hashlib
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from bridge.errors import BadRequest, Refusal, TooLarge
from bridge.files.chunk import BadRow, Chunk
from bridge.files.content import Content
from bridge.files.data_file import DataFile
from bridge.files.loading.note import LoadNote, added, first_alike
from bridge.files.loading.roles import Overruled, Replacements
from bridge.files.options import FileOptions
from bridge.files.row_hashes import event_hashes
from bridge.streams import StreamDefinition, dump_json, json_rows
from bridge.wording import counted

_LISTED_REFUSALS = 1000
_EXCERPT_BYTES = 1000
_FORMER_DIGESTS = 16
_OVERRULED = "it is mended, but would undo a later row of the file with the same key; discard this letter"


class LoadState(msgspec.Struct):
    """How far a load has come."""

    publisher: str
    last_sequence: int | None = None
    note: str | None = None
    waiting: list[int] = []
    """The refused records that are dead letters."""
    discarded: list[int] = []
    """The refused records whose dead letters were discarded."""
    stored_since: list[tuple[int, int]] = []
    """The refused records that were mended or replayed, each with the hash of the row that was stored."""


class LoadTarget(Protocol):
    """The stream, in this process or behind HTTP."""

    def noted(self) -> list[LoadState]:
        """The latest loads that have notes, newest first and without their records."""

    def state(self, publisher: str) -> LoadState: ...

    def send(self, publisher: str, part: Chunk, note: str, mends: bool) -> tuple[int, list[Refusal]]:
        """Gives how many rows were stored, and those that were too large. Safe to repeat.

        If the part `mends`, its records take the place of their dead letters.
        """


def publisher_name(content: Content, options: FileOptions, is_new: bool) -> str:
    """The same for the same bytes as they were given, packed or not, unless the load `is_new`."""
    if is_new:
        return f"file-{uuid.uuid4().hex}"
    digest = hashlib.sha256()
    for piece in content.pieces():
        digest.update(piece)
    # These two decide which records the file has. The others change how they are read, which the digest shows.
    digest.update(dump_json([options.sheet, options.header_line]))
    return f"file-{digest.hexdigest()[:32]}"


@dataclass
class FileLoad:
    data: DataFile
    definition: StreamDefinition
    filename: str
    target: LoadTarget | None
    """None in a dry run for a stream that does not exist."""
    dry_run: bool

    def __post_init__(self) -> None:
        self.accepted = self.duplicates = self.rejected_count = 0
        self.rejected: list[Refusal] = []
        """The first of the rows that are dead letters after this load."""
        self.notes: list[str] = []
        self.is_resumed = False
        """Whether an earlier load had stopped short of the file's end."""
        self._state, self._note, self._overruled = LoadState(""), LoadNote(self.filename), Overruled(self.definition)
        self._settled, self._too_heavy = 0, math.inf

    def run(self, publisher: str, *, again: bool, mended: bool, is_piped: bool = False) -> Iterator[Chunk]:
        """Yields each chunk before it is sent. Raises BadRequest, and sends nothing, if the choice is the user's.

        Input that `is_piped` is new whatever it holds, unless it looks like a load that has dead letters.
        """
        if again and mended:
            raise BadRequest("give either --again or --mended")
        chunks, replacements = self.data.chunks(self.definition), Replacements(self.definition)
        first = list(islice(chunks, 1))
        self._state = LoadState(publisher) if again else self._find_state(publisher, first, mended, is_piped)
        for chunk in chain(first, chunks):
            yield chunk
            replacements.add(chunk.events)
            self._load(chunk)
        self.notes += filter(None, [replacements.note()])
        if self._settled:
            self.notes.append(f"left out {counted(self._settled, 'bad row')} that an earlier load has dealt with")

    def _find_state(self, publisher: str, first: list[Chunk], mended: bool, is_piped: bool) -> LoadState:
        target = self.target
        own = target.state(publisher) if target else LoadState(publisher)
        if target and (name := LoadNote.read(own.note).mends):
            own = target.state(name)
        if own.last_sequence is not None:
            if own.note:  # other options may read the same bytes as other rows
                self._take_up(own, is_allowed=True)
            return own
        # Where a row replaces its like, a repeat doubles nothing.
        if target and first and (mended or not Replacements(self.definition).can_happen) and (listed := target.noted()):
            notes = [LoadNote.read(one.note) for one in listed]
            if (at := first_alike(notes, self.definition.fields, self._chunks(first))) is not None:
                earlier = target.state(listed[at].publisher)
                if mended or earlier.waiting or not is_piped:
                    self._take_up(earlier, is_allowed=mended)
                    if not self.dry_run:
                        note = LoadNote(self.filename, mends=earlier.publisher)
                        target.send(publisher, _part(first[0], _nothing), note.text(), False)
                    return earlier
        if mended:
            raise BadRequest(f"no earlier load looks like {self.filename}; leave out --mended")
        return own

    def _take_up(self, earlier: LoadState, is_allowed: bool) -> None:
        note = LoadNote.read(earlier.note)
        before = f"rows of {self.filename} were published to {self.definition.name} before, from {note.filename}"
        whole = "--again to publish the whole file, which stores those rows twice"
        if not self._has_rows_of(earlier, note):
            raise BadRequest(
                f"{before}. Since then good rows have moved or changed, or other options are given, so the rest "
                f"cannot be picked out. Publish the missing rows as a file of their own, or give {whole}"
            )
        if not is_allowed:
            raise BadRequest(
                f"{before}. Give --mended to send only the refused rows and any after the last, or {whole}"
            )
        former = dict.fromkeys([*note.former_digests, note.digest])
        self._note.former_digests = list(former)[-_FORMER_DIGESTS:]

    def _has_rows_of(self, earlier: LoadState, note: LoadNote) -> bool:
        """Whether the good rows that would be passed over are exactly those stored. Also finds the overruled ones."""
        digest, last, refused = 0, earlier.last_sequence or 0, earlier.waiting + earlier.discarded
        stored_since = dict(earlier.stored_since)
        for chunk in self._chunks():
            records, hashes = chunk.records, event_hashes(self.definition.fields, chunk.events)
            is_mended, is_late = np.isin(records, refused), np.isin(records, list(stored_since))
            if hashes[is_late].tolist() != [stored_since[record] for record in records[is_late].tolist()]:
                return False
            is_stored = (records <= last) & ~is_mended
            digest = added(digest, hashes[is_stored & ~is_late], records[is_stored & ~is_late])
            self._overruled.add(chunk, is_mended, is_stored)
            if chunk.end > last:
                break
        return digest in (note.digest, *note.former_digests)

    def _chunks(self, first: Sequence[Chunk] = ()) -> Iterator[Chunk]:
        """The file is read again only if more than the `first` are asked for."""
        yield from first
        yield from self.data.chunks(self.definition, skip=first[-1].end if first else 0)

    def _load(self, chunk: Chunk) -> None:
        state, last = self._state, self._state.last_sequence
        if last is not None:
            chunk = self._without_overruled(chunk)
            # A bad row whose letter was discarded stays so.
            refused = state.waiting + np.intersect1d(state.discarded, chunk.records).tolist()
            passed = _part(chunk, lambda records: (records <= last) & ~np.isin(records, refused))
            self.duplicates += len(passed.events)
            self._settled += len(passed.bad)
            self._deliver(_part(chunk, lambda records: np.isin(records, refused)), mends=True)
            chunk = _part(chunk, lambda records: records > last)
            self.is_resumed |= bool(len(chunk.events) or chunk.bad)
        self._deliver(chunk, mends=False)

    def _without_overruled(self, chunk: Chunk) -> Chunk:
        """Such rows stay dead letters, which no replay can store."""
        overruled = list(self._overruled.records)
        part = _part(chunk, lambda records: np.isin(records, overruled))
        bad = [
            BadRow(Refusal(record, None, _OVERRULED, chunk.line_of(record)), dump_json(row), None)
            for record, row in zip(
                part.records.tolist(), json_rows(self.definition.fields, part.events.rows), strict=True
            )
        ]
        return (
            replace(_part(chunk, lambda records: ~np.isin(records, overruled)), bad=chunk.bad + bad) if bad else chunk
        )

    def _deliver(self, part: Chunk, mends: bool) -> None:
        """In halves, if the part is too large for the bridge or a proxy before it."""
        count = len(part.events) + len(part.bad)
        weight = part.events.rows.nbytes + sum(len(bad.original) + len(bad.as_json or b"") for bad in part.bad)
        if count and (count == 1 or weight < self._too_heavy):
            try:
                return self._send(part, mends)
            except TooLarge as error:
                if count == 1:
                    return self._send(self._as_refused(part, str(error)), mends)
                self._too_heavy = 0.9 * weight
        if count:
            middle = np.sort(np.append(part.records, [bad.refusal.row for bad in part.bad]))[count // 2]
            self._deliver(_part(part, lambda records: records < middle), mends)
            self._deliver(_part(part, lambda records: records >= middle), mends)
        return None

    def _as_refused(self, part: Chunk, reason: str) -> Chunk:
        """The part's one record, as a dead letter that is small enough to send."""
        if part.bad:
            refusal, original = part.bad[0].refusal, part.bad[0].original
        else:
            record = int(part.records[0])
            refusal = Refusal(record, None, reason, part.line_of(record))
            original = dump_json(json_rows(self.definition.fields, part.events.rows)[0])
        refusal = replace(refusal, reason=f"{refusal.reason}. Only the row's start is kept")
        return replace(_part(part, _nothing), bad=[BadRow(refusal, original[:_EXCERPT_BYTES], None)])

    def _send(self, part: Chunk, mends: bool) -> None:
        accepted, oversized = len(part.events), list[Refusal]()
        if self.target and not self.dry_run:
            note = self._note.text()
            named = [replace(bad, origin=f"file {self.filename}, {bad.refusal.place}") for bad in part.bad]
            accepted, oversized = self.target.send(self._state.publisher, replace(part, bad=named), note, mends)
        self.accepted += accepted
        self.duplicates += len(part.events) - accepted - len(oversized)
        refusals = [
            *(replace(one, line=part.line_of(one.row)) for one in oversized),
            *(bad.refusal for bad in part.bad),
        ]
        self.rejected_count += len(refusals)
        self.rejected += sorted(refusals, key=lambda one: one.row)[: _LISTED_REFUSALS - len(self.rejected)]


def _nothing(records: NDArray[np.int64]) -> NDArray[np.bool_]:
    return records < 0


def _part(chunk: Chunk, choose: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> Chunk:
    good = np.flatnonzero(choose(chunk.records))
    is_chosen = choose(np.array([bad.refusal.row for bad in chunk.bad], np.int64))
    bad = [one for one, chosen in zip(chunk.bad, is_chosen, strict=True) if chosen]
    return replace(chunk, events=chunk.events.take(good), records=chunk.records[good], numbers=None, bad=bad)
