"""Dead letters tried again."""

from dataclasses import dataclass, replace
from typing import Any

from bridge.host._ingest import Ingest, Load
from bridge.kafka._catalog import Stream
from bridge.streams._json import parse_json


@dataclass(frozen=True)
class Replay:
    replayed: int
    remaining: int
    following: int | None
    """The offset of the next page."""


def replay_letters(ingest: Ingest, stream: Stream, start: int, stop: int, limit: int) -> Replay:
    """Replays one page. Its rows are stored and their letters removed in one transaction.

    The page is read inside the session, so a replay on another bridge has either ended by then or fences this one.
    """
    store, name = ingest.dead_letters, stream.definition.name
    with ingest.named.session(store.topic, name) as session:
        page, following = store.page(name, start, limit, stop)
        tried = [letter for letter in page if letter.as_json is not None]
        load, messages = ingest._encode(stream, Load.of(stream.definition, [_row(one.as_json) for one in tried]))
        stored = [tried[at] for at in load.rows.tolist()]
        causes = [(tried[bad.refusal.row], bad.refusal.cause) for bad in load.bad]
        changed = [replace(letter, reason=cause) for letter, cause in causes if cause != letter.reason]
        if stored or changed:
            letters = store.as_write(changed, without=[*stored, *changed])
            session.commit({stream.topic: messages, **letters}, session.position)
    ingest._locate(stream)
    return Replay(len(stored), len(page) - len(stored), following)


def _row(as_json: Any) -> Any:
    """Without its `_sequence`, which its publisher has long passed."""
    try:
        row = parse_json(as_json)
    except ValueError:
        return as_json
    return {name: value for name, value in row.items() if name != "_sequence"} if isinstance(row, dict) else row
