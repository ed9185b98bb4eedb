"""Dead letters tried again, or discarded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from bridge.files import event_hashes
from bridge.host.ingest.checked_batch import CheckedBatch
from bridge.host.ingest.ingest import Ingest
from bridge.kafka import DeadLetter, StreamVersion
from bridge.streams import parse_json


@dataclass(frozen=True)
class ReplayedPage:
    replayed: int
    remaining: int
    of_emitters: list[DeadLetter]
    """Not counted in the others: their rows are in the stream already."""
    following: int | None
    """The offset of the next page."""


def replay_letters(
    ingest: Ingest, stream: StreamVersion, start: int, stop: int, limit: int, only: Callable[[DeadLetter], bool]
) -> ReplayedPage:
    """Replays one page. Its rows are stored and their letters removed in one transaction.

    The page is read inside the session, so a replay on another bridge has either ended by then or fences this one.
    """
    store, name = ingest.dead_letters, stream.definition.name
    with ingest.named.session(store.topic, name) as session:
        page, following = store.page(name, start, limit, stop, only)
        tried = [letter for letter in page if letter.as_json is not None and letter.emitter is None]
        rows = [_row(letter.as_json) for letter in tried]
        batch, messages = ingest.encode(stream, CheckedBatch.of(stream.definition, rows))
        stored = [tried[at] for at in batch.rows.tolist()]
        causes = [(tried[bad.refusal.row], bad.refusal.cause) for bad in batch.bad]
        changed = [replace(letter, reason=cause) for letter, cause in causes if cause != letter.reason]
        if stored or changed:
            hashes = event_hashes(stream.definition.fields, batch.events).tolist()
            remains = chain.from_iterable(map(DeadLetter.remains, stored, hashes))
            letters = store.as_write([*changed, *remains], without=[*stored, *changed])
            session.commit({stream.topic: messages, **letters}, session.position)
    ingest.count(name, accepted=len(stored))
    ingest.locate(stream)
    of_emitters = [letter for letter in page if letter.emitter is not None]
    return ReplayedPage(len(stored), len(page) - len(stored) - len(of_emitters), of_emitters, following)


def discard_letters(
    ingest: Ingest, stream: StreamVersion, start: int, stop: int, limit: int, only: Callable[[DeadLetter], bool]
) -> tuple[int, int | None]:
    """Removes one page, and gives its length and the offset of the next. It takes turns with replays."""
    store, name = ingest.dead_letters, stream.definition.name
    with ingest.named.session(store.topic, name) as session:
        page, following = store.page(name, start, limit, stop, only)
        if page:
            remains = [one for letter in page for one in letter.remains()]
            session.commit(store.as_write(remains, without=page), session.position)
    return len(page), following


def _row(as_json: Any) -> Any:
    """Without its `_sequence`, which its publisher has long passed."""
    try:
        row = parse_json(as_json)
    except ValueError:
        return as_json
    return {name: value for name, value in row.items() if name != "_sequence"} if isinstance(row, dict) else row
