"""Writes checked rows and their dead letters to Kafka, and remembers how far it has written."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np

from bridge.errors import BadRequest, Refusal, Unavailable
from bridge.files import BadRow
from bridge.formats import Messages, StreamCodec
from bridge.host.ingest.checked_batch import CheckedBatch
from bridge.host.ingest.recent import RecentWrites
from bridge.host.ingest.topics import Topics
from bridge.kafka import (
    Cluster,
    Controls,
    DeadLetter,
    DeadLetters,
    NamedWriters,
    Offsets,
    Position,
    Registry,
    StreamVersion,
    Writer,
)
from bridge.streams import Int64s, dump_json, json_rows, parse_json, refused

_MESSAGE_OVERHEAD = 300
_STAMP_BYTES = 270
_log = logging.getLogger("bridge")


@dataclass(frozen=True)
class WriteResult:
    accepted: int
    duplicates: int = 0
    rejected: list[Refusal] = field(default_factory=list)
    last_sequence: int | None = None
    offsets: Offsets | None = None
    """Past all that was written, perhaps only in the partitions written to. None if Kafka did not tell."""


class Ingest:
    def __init__(self, cluster: Cluster, registry: Registry, writer: Writer) -> None:
        self.dead_letters = DeadLetters(cluster)
        self.controls = Controls(cluster, writer)
        self.named = NamedWriters(cluster, self.controls.wait_while_held)
        self.topics = Topics(cluster, registry, self.controls, self._start_anew)
        self.recent = RecentWrites()
        self._cluster, self._registry, self.writer = cluster, registry, writer
        self._lock = threading.Lock()
        self._written: dict[str, Offsets] = {}
        self._unlocated: set[str] = set()
        self.counts: dict[str, dict[str, int]] = {}
        """By stream name, the `accepted`, `duplicates` and `dead_letters` of writes that Kafka has acknowledged.
        Replaced for a new name, so that others may read it without the lock."""
        self._codecs: dict[str, StreamCodec] = {}

    def close(self) -> None:
        self.named.close()
        self.controls.close()

    def publish(
        self,
        stream: StreamVersion,
        batch: CheckedBatch,
        *,
        origin: str,
        keep_bad: bool = False,
        delete_bad: bool = False,
        publisher: str | None = None,
        resume: tuple[str | None, str] | None = None,
        stamp: bool = False,
        refused_rows: Sequence[tuple[int, DeadLetter]] = (),
        load: tuple[Callable[[str | None, CheckedBatch, int], str], Callable[[BadRow], DeadLetter]] | None = None,
    ) -> WriteResult:
        """Returns once Kafka has the rows. With a `publisher`, they are there all or none, and never twice.

        A bad row refuses them all, unless `keep_bad` makes it a dead letter. With `delete_bad`, a delete of its key
        takes its place. `resume` is a plugin's position before and after these rows.
        `stamp` puts the publisher's name and each row's number in headers. `refused_rows`
        never became rows; each has the sequence number that it would have had. `load` is for a file, whose rows
        are numbered by record: its next note, from the last one, the batch and its duplicates; and its letters.

        A numbered dead letter counts like a row: it moves the sequence, and is not kept a second time. Otherwise,
        sending it again after a replay would store its row twice.
        """
        if stamp and publisher is None:
            raise BadRequest("`stamp` needs a publisher's name: add ?publisher=NAME")
        batch, messages = self.encode(stream, batch, _MESSAGE_OVERHEAD + _STAMP_BYTES * stamp)
        rejected = [bad.refusal for bad in batch.bad]
        if rejected and not keep_bad:
            raise refused(rejected)
        if rejected and delete_bad:
            batch, messages = self.encode(stream, batch.with_bad_deleted(stream.definition))
        # A plugin with positions sends nothing twice, and a `_sequence` in its bad input may be anyone's.
        is_numbered = publisher is not None and resume is None
        numbers = _sequence_numbers(batch, publisher)
        kept = [
            (bad.refusal.row, load[1](bad))
            if load
            else (_number_of(bad, batch, numbers) if is_numbered else None, dead_letter_of(stream, origin, bad))
            for bad in batch.bad
        ]
        kept += refused_rows
        if kept:  # letters go by name, so a later stream of this name would get them
            self._registry.recent().require_defined(stream)
        if publisher is None:
            ends = self.writer.write({stream.topic: messages, **self.dead_letters.as_write([one for _, one in kept])})
            self.count(stream.definition.name, accepted=len(messages), dead_letters=len(kept))
            offsets = self.locate(stream) if ends is None else self._note(stream, ends)
            return WriteResult(len(messages), 0, rejected, None, offsets)
        if stamp:
            messages = _stamped(messages, publisher, numbers)
        with self.named.session(scope := self.topics.position_scope(stream), publisher) as session:
            position, duplicates = session.position, 0
            if resume is not None and resume[0] != position.resume:
                raise Unavailable(f"another bridge has moved the position of {publisher}")
            if (last := position.sequence) is not None:
                duplicates = int(numbers.searchsorted(last, "right"))
                kept = [(number, letter) for number, letter in kept if number is None or number > last]
            letters = self.dead_letters.as_write([letter for _, letter in kept])
            reached = [last, *numbers[-1:].tolist(), *(number for number, _ in kept)]
            sequence = max((number for number in reached if number is not None), default=None)
            position = Position(sequence, position.resume if resume is None else resume[1])
            if load and (sequence is None or (sequence != last and (last is None or position.resume))):
                position = Position(sequence, load[0](position.resume, batch, duplicates))
            if duplicates < len(messages) or letters or position != session.position:
                session.commit({stream.topic: messages.after(duplicates), **letters}, position)
            else:
                # Only a commit would show that another replica has taken over the name and gone further.
                position = self.named.position(scope, publisher)
        accepted = len(messages) - duplicates
        self.count(stream.definition.name, accepted=accepted, duplicates=duplicates, dead_letters=len(kept))
        return WriteResult(accepted, duplicates, rejected, position.sequence, self.locate(stream))

    def start(self, stream: StreamVersion, messages: Messages) -> Future[Offsets | None]:
        """Starts a small write without waiting. Pass its result to `acknowledge` before you answer."""
        return self.writer.start(stream.topic, messages)

    def acknowledge(self, stream: StreamVersion, count: int, ends: Offsets | None) -> Offsets | None:
        """Makes later queries wait for the write. Asks nothing of Kafka."""
        self.count(stream.definition.name, accepted=count)
        if ends is None:
            self._unlocated.add(stream.topic)
        return None if ends is None else self._note(stream, ends)

    def last_sequence(self, stream: StreamVersion, publisher: str) -> int | None:
        return self.named.position(self.topics.position_scope(stream), publisher).sequence

    def set_aside(self, letters: Sequence[DeadLetter]) -> None:
        self.writer.write(self.dead_letters.as_write(letters))
        for name, count in Counter(letter.stream for letter in letters).items():
            self.count(name, dead_letters=count)

    def rewrite_letters(self, letters: Sequence[DeadLetter], without: Sequence[DeadLetter] = ()) -> None:
        self.writer.write(self.dead_letters.as_write(letters, without))

    def set_positions(self, scope: str, positions: Mapping[str, Position]) -> None:
        self.writer.write(self.named.as_write(scope, positions))

    def remove_positions(self, topic: str) -> None:
        self.writer.write(self.named.removal(topic))

    def count(self, name: str, **amounts: int) -> None:
        with self._lock:
            if name not in self.counts:
                self.counts = self.counts | {name: dict.fromkeys(("accepted", "duplicates", "dead_letters"), 0)}
            for what, amount in amounts.items():
                self.counts[name][what] += amount

    def encode(
        self, stream: StreamVersion, batch: CheckedBatch, overhead: int = _MESSAGE_OVERHEAD
    ) -> tuple[CheckedBatch, Messages]:
        """Rows that Kafka would refuse for their size join the bad ones before anything is written."""
        self._registry.catalog.require_writable(stream)
        if (codec := self._codecs.get(stream.tag)) is None:
            codec = self._codecs[stream.tag] = self._registry.codec(stream)
        limit = self._cluster.max_message_bytes
        messages = codec.encode(batch.events)
        oversized = messages.larger_than(limit - overhead)
        if not oversized:
            return batch, messages
        reason = f"the row does not fit in a Kafka message, which holds {limit:,} bytes"
        originals = json_rows(stream.definition.fields, batch.events.rows.take(oversized))
        bad = [
            BadRow(Refusal(int(batch.rows[at]), None, reason), dump_json(row), None)
            for at, row in zip(oversized, originals, strict=True)
        ]
        batch = batch.take(np.delete(np.arange(len(messages)), oversized))
        return replace(batch, bad=sorted([*batch.bad, *bad], key=lambda one: one.refusal.row)), codec.encode(
            batch.events
        )

    def locate(self, stream: StreamVersion) -> Offsets | None:
        """Notes the end offsets after a write, so that later queries wait for them."""
        try:
            return self._note_end(stream)
        except Unavailable as error:
            _log.warning("a write was acknowledged, but %s", error)
            self._unlocated.add(stream.topic)
            return None

    def _note_end(self, stream: StreamVersion) -> Offsets:
        return self._note(stream, self._cluster.offsets(stream.topic, self.topics.of(stream).partitions, "end"))

    def _note(self, stream: StreamVersion, end: Offsets) -> Offsets:
        with self._lock:
            known = self._written.get(stream.topic, {})
            known = known | {one: offset for one, offset in end.items() if offset >= known.get(one, 0)}
            self._written[stream.topic] = known
        return known

    def written(self, stream: StreamVersion, *, by_anyone: bool = False) -> Offsets:
        """Offsets past all that this process has acknowledged, or past all that is in Kafka now."""
        if by_anyone or stream.topic in self._unlocated:
            self._note_end(stream)
            self._unlocated.discard(stream.topic)
        return self._written.get(stream.topic, {})

    def written_if_known(self, topic: str) -> Offsets | None:
        """`written`, or None if Kafka would have to be asked."""
        return None if topic in self._unlocated else self._written.get(topic, {})

    def forget(self, topic: str) -> None:
        """The topic was replaced, so its offsets start again."""
        self._written.pop(topic, None)

    def _start_anew(self, topic: str) -> None:
        self.forget(topic)
        self.named.forget(topic)


def dead_letter_of(stream: StreamVersion, origin: str, bad: BadRow) -> DeadLetter:
    origin = bad.origin or f"{origin}, {bad.refusal.place}"
    return DeadLetter(stream.definition.name, origin, bad.refusal.cause, bad.original, bad.as_json, key=bad.key)


def _number_of(bad: BadRow, batch: CheckedBatch, numbers: Int64s) -> int | None:
    """Its `_sequence`, if that lies between those of the good rows around it. In a row of a text file it is text."""
    try:
        number = parse_json(bad.as_json or b"{}").get("_sequence")
        number = int(number) if isinstance(number, str) else number
    except ValueError:
        return None
    if len(numbers) < len(batch.rows) or type(number) is not int:
        return None
    at = int(batch.rows.searchsorted(bad.refusal.row))
    before, after = int(numbers[at - 1]) if at else -(2**63) - 1, int(numbers[at]) if at < len(numbers) else 2**63
    return number if before < number < after else None


def _stamped(messages: Messages, publisher: str, numbers: Int64s) -> Messages:
    name = ("kbridge.publisher", publisher.encode())
    headers = {at: [*messages.headers.get(at, ()), name] for at in range(len(messages))}
    for at, number in enumerate(numbers.tolist()):
        headers[at].append(("kbridge.sequence", b"%d" % number))
    return replace(messages, headers=headers)


def _sequence_numbers(batch: CheckedBatch, publisher: str | None) -> Int64s:
    if batch.numbers is None or batch.numbers.null_count == len(batch.numbers):
        return batch.rows[:0]
    if publisher is None:
        raise BadRequest("`_sequence` needs a publisher's name, by which duplicates are told: add ?publisher=NAME")
    if batch.numbers.null_count:
        row = batch.rows[batch.numbers.is_null().to_numpy(zero_copy_only=False)][0]
        raise refused([Refusal(int(row), "_sequence", "missing, though other rows have one")])
    numbers: Int64s = batch.numbers.to_numpy()
    for at in np.flatnonzero(numbers[1:] <= numbers[:-1])[:1].tolist():
        reason = f"{numbers[at + 1]} follows {numbers[at]}, but sequence numbers must rise"
        raise refused([Refusal(int(batch.rows[at + 1]), "_sequence", reason)])
    return numbers
