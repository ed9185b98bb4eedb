"""One file on its way into a stream, each row exactly once.

The file's record numbers are the sequence of a publisher that is named after its content. A load that refuses rows
leaves a note beside that position, with a sample of its good rows. A mended file is known by that sample, and goes on
under the earlier load's name: of the records that the position has passed, it sends only those that were refused.
"""

import hashlib
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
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
from bridge.files.loading import row_sample
from bridge.files.loading.roles import Replacements
from bridge.files.options import FileOptions
from bridge.streams import StreamDefinition, dump_json, json_rows
from bridge.wording import counted

_LISTED_REFUSALS = 1000
_EXCERPT_BYTES = 1000


class LoadState(msgspec.Struct):
    """How far a load has come."""

    publisher: str
    last_sequence: int | None = None
    note: str | None = None
    is_latest: bool = False
    """Whether no other file has been loaded into the stream since."""
    waiting: list[int] = []
    """The refused records that are dead letters."""
    discarded: list[int] = []
    """The refused records whose dead letters were discarded."""


class LoadTarget(Protocol):
    """The stream, in this process or behind HTTP."""

    def noted(self) -> list[LoadState]:
        """The latest loads that have notes, newest first and without their records."""

    def state(self, publisher: str) -> LoadState: ...

    def send(self, publisher: str, part: Chunk, note: str, mends: bool) -> tuple[int, list[Refusal]]:
        """Gives how many rows were stored, and those that were too large. Safe to repeat.

        If the part `mends`, its records take the place of their dead letters.
        """


class _LoadNote(msgspec.Struct):
    filename: str
    sample: row_sample.Digests = []
    mends: str | None = None
    """The publisher under whose name this file is loaded."""


def publisher_name(content: Content, options: FileOptions, is_new: bool) -> str:
    """The same for the same bytes as they were given, packed or not, unless the load `is_new`."""
    if is_new:
        return f"file-{uuid.uuid4().hex}"
    digest = hashlib.sha256()
    for piece in content.pieces():
        digest.update(piece)
    # These two decide which records the file has. The other options only change how they are read.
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
        self._state, self._sample = LoadState(""), row_sample.Digests()
        self._settled, self._too_heavy = 0, math.inf

    def run(self, publisher: str, *, again: bool, mended: bool) -> Iterator[Chunk]:
        """Yields each chunk before it is sent. Raises BadRequest, and sends nothing, if the choice is the user's."""
        if again and mended:
            raise BadRequest("give either --again or --mended")
        chunks, replacements = self.data.chunks(self.definition), Replacements(self.definition)
        first = list(islice(chunks, 1))
        self._state = LoadState(publisher) if again else self._find_state(publisher, first, mended)
        for chunk in chain(first, chunks):
            yield chunk
            replacements.add(chunk.events)
            self._load(chunk)
        self.notes += filter(None, [replacements.note()])
        if self._settled:
            self.notes.append(f"left out {counted(self._settled, 'bad row')} that an earlier load has dealt with")

    def _find_state(self, publisher: str, first: list[Chunk], mended: bool) -> LoadState:
        target = self.target
        own = target.state(publisher) if target else LoadState(publisher)
        if target and own.note and (name := _read(own.note).mends):
            own = target.state(name)
        if own.last_sequence is not None:
            if own.waiting or own.discarded:  # other options may split the same bytes into other records
                self._require_mend(own, _read(own.note), mended=True)
            return own
        # Where a row replaces its like, a repeat doubles nothing.
        if target and first and (mended or not Replacements(self.definition).can_happen):
            for listed in target.noted():
                note = _read(listed.note)
                chunks = first if first[0].end > row_sample.reach_of(note.sample) else self._chunks()
                if note.sample and row_sample.starts_alike(note.sample, self.definition, chunks):
                    earlier = target.state(listed.publisher)
                    if mended or earlier.waiting or listed.is_latest:
                        self._require_mend(earlier, note, mended)
                        self._send_note(publisher, first[0], _LoadNote(self.filename, mends=earlier.publisher))
                        return earlier
        if mended:
            raise BadRequest(f"no earlier load with refused rows looks like {self.filename}; leave out --mended")
        return own

    def _require_mend(self, earlier: LoadState, note: _LoadNote, mended: bool) -> None:
        before = (
            f"rows of {self.filename} were published to {self.definition.name} before, "
            f"when some rows of {note.filename} were refused"
        )
        whole = "--again to publish the whole file, which stores those rows twice"
        if not row_sample.is_in_place(
            note.sample, self.definition, self._chunks(), earlier.waiting + earlier.discarded
        ):
            raise BadRequest(
                f"{before}. Good rows have moved or changed since, so the mended ones cannot be picked out. "
                f"Publish them as a file of their own, or give {whole}"
            )
        if not mended:
            raise BadRequest(
                f"{before}. Give --mended to send only the refused rows and any after the last, or {whole}"
            )

    def _chunks(self) -> Iterable[Chunk]:
        return self.data.chunks(self.definition)

    def _send_note(self, publisher: str, chunk: Chunk, note: _LoadNote) -> None:
        if self.target and not self.dry_run:
            self.target.send(publisher, _part(chunk, _nothing), msgspec.json.encode(note).decode(), False)

    def _load(self, chunk: Chunk) -> None:
        state, last = self._state, self._state.last_sequence
        if last is not None:
            # A bad row whose letter was discarded stays so.
            refused = state.waiting + np.intersect1d(state.discarded, chunk.records).tolist()
            passed = _part(chunk, lambda records: (records <= last) & ~np.isin(records, refused))
            self.duplicates += len(passed.events)
            self._settled += len(passed.bad)
            self._sample = row_sample.with_rows_of(self._sample, self.definition, passed)
            self._deliver(_part(chunk, lambda records: np.isin(records, refused)), mends=True)
            chunk = _part(chunk, lambda records: records > last)
            self.is_resumed |= bool(len(chunk.events) or chunk.bad)
        self._deliver(chunk, mends=False)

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
        sample = self._sample if mends else row_sample.with_rows_of(self._sample, self.definition, part)
        accepted, oversized = len(part.events), list[Refusal]()
        if self.target and not self.dry_run:
            note = msgspec.json.encode(_LoadNote(self.filename, sample)).decode()
            named = [replace(bad, origin=f"file {self.filename}, {bad.refusal.place}") for bad in part.bad]
            accepted, oversized = self.target.send(self._state.publisher, replace(part, bad=named), note, mends)
        self._sample = sample
        self.accepted += accepted
        self.duplicates += len(part.events) - accepted - len(oversized)
        refusals = [
            *(replace(one, line=part.line_of(one.row)) for one in oversized),
            *(bad.refusal for bad in part.bad),
        ]
        self.rejected_count += len(refusals)
        self.rejected += sorted(refusals, key=lambda one: one.row)[: _LISTED_REFUSALS - len(self.rejected)]


def _read(note: str | None) -> _LoadNote:
    try:
        return msgspec.json.decode(note or "", type=_LoadNote)
    except msgspec.DecodeError:
        return _LoadNote("")


def _nothing(records: NDArray[np.int64]) -> NDArray[np.bool_]:
    return records < 0


def _part(chunk: Chunk, choose: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> Chunk:
    good = np.flatnonzero(choose(chunk.records))
    is_chosen = choose(np.array([bad.refusal.row for bad in chunk.bad], np.int64))
    bad = [one for one, chosen in zip(chunk.bad, is_chosen, strict=True) if chosen]
    return replace(chunk, events=chunk.events.take(good), records=chunk.records[good], numbers=None, bad=bad)
