"""The bridge's side of a file's load: its position, its note, and the dead letters that mended rows replace."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from bridge.errors import Refusal
from bridge.files import BadRow, Chunk, LoadNote, LoadState, event_hashes
from bridge.formats import Messages
from bridge.host.ingest.checked_batch import CheckedBatch
from bridge.host.ingest.ingest import Ingest, WriteResult, dead_letter_of
from bridge.kafka import DISCARDED, DeadLetter, StreamVersion

_LISTED_LOADS = 100
_PAGE = 1_000_000


@dataclass(frozen=True)
class StreamLoads:
    """A `LoadTarget` in this process."""

    ingest: Ingest
    stream: StreamVersion
    filename: str = ""

    def noted(self) -> list[LoadState]:
        loads = reversed(self.ingest.named.positions(self.ingest.topics.position_scope(self.stream), "file-").items())
        # A mended file has no sequence of its own.
        noted = ((name, one) for name, one in loads if one.resume and one.sequence is not None)
        return [LoadState(name, one.sequence, one.resume) for name, one in islice(noted, _LISTED_LOADS)]

    def state(self, publisher: str) -> LoadState:
        position = self.ingest.named.position(self.ingest.topics.position_scope(self.stream), publisher)
        state = LoadState(publisher, position.sequence, position.resume)
        for record, letter in self._letters(publisher) if position.resume and position.sequence is not None else ():
            if letter.stored_as is not None:
                state.stored_since.append((record, letter.stored_as))
            else:
                (state.discarded if letter.is_gone else state.waiting).append(record)
        return state

    def send(self, publisher: str, part: Chunk, note: str, mends: bool) -> tuple[int, list[Refusal]]:
        result = self.write(publisher, CheckedBatch(part.events, part.records, None, part.bad), note, mends)
        return result.accepted, result.rejected

    def write(self, publisher: str, batch: CheckedBatch, note: str, mends: bool) -> WriteResult:
        """The batch's rows are record numbers. Only those that prove too large are given as rejected."""

        def letter_of(bad: BadRow) -> DeadLetter:
            letter = dead_letter_of(self.stream, f"file {self.filename}", bad)
            return letter.of_record(f"{self.stream.topic}/{publisher}", bad.refusal.row)

        def note_after(earlier: str | None, stored: CheckedBatch, skipped: int) -> str:
            new = stored.take(np.arange(skipped, len(stored.rows))) if skipped else stored
            given, fields = LoadNote.read(note), self.stream.definition.fields
            return given.following(LoadNote.read(earlier), fields, new.events, new.rows).text()

        if mends:
            stored, messages = self.ingest.encode(self.stream, batch)
            result = self._mend(publisher, stored, messages, {bad.refusal.row: letter_of(bad) for bad in stored.bad})
        else:
            numbered = replace(batch, numbers=pa.array(batch.rows, pa.int64()))
            result = self.ingest.publish(
                self.stream, numbered, origin="", keep_bad=True, publisher=publisher, load=(note_after, letter_of)
            )
        known = {bad.refusal.row for bad in batch.bad}
        return replace(result, rejected=[one for one in result.rejected if one.row not in known])

    def _mend(self, publisher: str, batch: CheckedBatch, messages: Messages, bad: dict[int, DeadLetter]) -> WriteResult:
        """A row is stored only together with the removal of its letter. It takes turns with replays."""
        ingest, store, name = self.ingest, self.ingest.dead_letters, self.stream.definition.name
        with ingest.named.session(store.topic, name) as session:
            wanted = {*batch.rows.tolist(), *bad}
            old = {at: one for at, one in self._letters(publisher) if at in wanted and one.stored_as is None}
            fresh = [at for at, record in enumerate(batch.rows.tolist()) if record in old]
            if len(fresh) < len(messages):
                _, messages = ingest.encode(self.stream, batch.take(np.array(fresh, np.int64)))
            changed = {
                record: letter
                for record, letter in bad.items()
                if record in old and (letter.id, letter.reason) != (old[record].id, old[record].reason)
            }
            if gone := [letter for record, letter in old.items() if record in changed or record not in bad]:
                hashes = event_hashes(self.stream.definition.fields, batch.events).tolist()
                remains = [one for at in fresh for one in old[int(batch.rows[at])].remains(hashes[at])]
                letters = store.as_write([*changed.values(), *remains], without=gone)
                session.commit({self.stream.topic: messages, **letters}, session.position)
        ingest.count(name, accepted=len(fresh))
        rejected = [one.refusal for one in batch.bad]
        return WriteResult(len(fresh), len(batch.rows) - len(fresh), rejected, None, ingest.locate(self.stream))

    def _letters(self, publisher: str) -> Iterator[tuple[int, DeadLetter]]:
        """By record number, with the remains of those that are gone."""
        load, name = f"{self.stream.topic}/{publisher}", self.stream.definition.name
        for stream in (name, name + DISCARDED):
            start: int | None = 0
            while start is not None:
                page, start = self.ingest.dead_letters.page(
                    stream, start, _PAGE, only=lambda letter: letter.record_in(load) is not None
                )
                yield from ((letter.record_in(load) or 0, letter) for letter in page)
