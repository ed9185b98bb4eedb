"""What is kept of a load beside its position, by which its rows are known again in another file."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

import msgspec
import numpy as np

from bridge.files.chunk import Chunk
from bridge.files.row_hashes import event_hashes, placed
from bridge.streams import Events, Field, Int64s

_FIRST_ROWS = 32
_MOST_MOVED = 16
_SHORT = 0xFFFFFFFF


class LoadNote(msgspec.Struct, omit_defaults=True):
    filename: str
    mends: str | None = None
    """The publisher under whose name this file is loaded."""
    first_rows: list[tuple[int, int]] = []
    """The record numbers of the first good rows, each with a short hash."""
    digest: int = 0
    """Of every row that was good at once, and its place."""
    former_digests: list[int] = []
    """What `digest` was when later files, which may be longer, took the load up."""

    @classmethod
    def read(cls, text: str | None) -> "LoadNote":
        try:
            return msgspec.json.decode(text or "", type=cls)
        except msgspec.DecodeError:
            return cls("")

    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    def following(self, earlier: "LoadNote", fields: Sequence[Field], events: Events, records: Int64s) -> "LoadNote":
        """With the rows of `earlier`, and then these."""
        hashes, room = event_hashes(fields, events), _FIRST_ROWS - len(earlier.first_rows)
        first_rows = [
            *earlier.first_rows,
            *zip(records[:room].tolist(), (hashes[:room] & _SHORT).tolist(), strict=True),
        ]
        return msgspec.structs.replace(self, first_rows=first_rows, digest=added(earlier.digest, hashes, records))


def added(digest: int, hashes: Int64s, records: Int64s) -> int:
    """However the rows are split into parts, they give the same digest."""
    return int(np.append(placed(hashes, records), digest).sum())


def first_alike(notes: Sequence[LoadNote], fields: Sequence[Field], chunks: Iterable[Chunk]) -> int | None:
    """Which note first has half or more of its first rows in the file, in order and about where they were."""
    places = [np.array([record for record, _ in note.first_rows], np.int64) for note in notes]
    nears = [np.unique(np.add.outer(one, np.arange(-_MOST_MOVED, _MOST_MOVED + 1))) for one in places]
    wanted, found = np.unique(np.concatenate(nears)), dict[int, int]()
    for chunk in chunks:
        at = np.flatnonzero(np.isin(chunk.records, wanted))
        hashes = event_hashes(fields, chunk.events.take(at)) & _SHORT
        found.update(zip(chunk.records[at].tolist(), hashes.tolist(), strict=True))
        if chunk.end > wanted.max(initial=0):
            break
    for index, (note, near) in enumerate(zip(notes, nears, strict=True)):
        theirs, ours = [one for _, one in note.first_rows], [found[one] for one in near.tolist() if one in found]
        runs = SequenceMatcher(None, theirs, ours, autojunk=False).get_matching_blocks()
        if theirs and 2 * sum(run.size for run in runs) >= len(theirs):
            return index
    return None
