"""What has been read of which file. A file is known by what it holds, so its mark follows it through a rotation."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge.errors import TooLarge, UnreadableInput
from bridge.files import GrowingFile, Mark
from bridge.streams import dump_json
from kbridge_plugins.file.watch import Stamp, Watch

_REMEMBERED_SECONDS = 300
_CLOCK_SLACK = 2 * 10**9
_CHEAP_TO_COMPARE = 1 << 20
_DETAIL_BYTES = 200_000  # the position must fit in one Kafka message


@dataclass
class Entry:
    name: str
    mark: Mark
    stamp: Stamp
    """The file as it was when it was last found to hold the mark."""
    is_done: bool = False
    """Whether it had nothing more then."""
    lost_at: int | None = None
    """Since when no file holds the mark."""
    birth: int = 0
    former_name: str | None = None
    header: str = ""
    """As `GrowingFile.header`, a character for each byte."""
    first_rows: list[int] = field(default_factory=list)
    last_rows: list[int] = field(default_factory=list)


class Ledger:
    def __init__(
        self, position: Any, watch: Watch, open_file: Callable[[str, Stamp], GrowingFile | None], any_name: bool
    ) -> None:
        """`open_file` gives None for a file that cannot be judged yet. With `any_name`, any match may be a rotation."""
        self.entries = [Entry(name, Mark(*mark), Stamp(*stamp), *rest) for name, mark, stamp, *rest in position or ()]
        self._watch, self._open, self._any_name = watch, open_file, any_name
        self._known_mismatches: set[tuple[Stamp, Mark]] = set()

    def position(self) -> list[Any]:
        """Where there is no room for every entry's details, those of the files that changed last are kept."""
        room, details = _DETAIL_BYTES, {}
        for one in sorted(self.entries, key=lambda one: -one.stamp.modified):
            its = (one.birth, one.former_name, one.header, list(one.first_rows), list(one.last_rows))
            if (room := room - len(dump_json(its))) < 0:
                break
            details[id(one)] = its
        return [
            (one.name, one.mark, one.stamp, one.is_done, one.lost_at, *details.get(id(one), ())) for one in self.entries
        ]

    def new_entry(self, name: str, stamp: Stamp) -> Entry:
        """It starts with the header that the last file of this name had."""
        headers = [one.header for one in self.entries if one.header and name in (one.name, one.former_name)]
        return Entry(name, Mark(), stamp, birth=self._watch.birth_of(name), header=headers[-1] if headers else "")

    def replaced(self, name: str) -> Entry | None:
        """What was read under this name last. That it has turned up under another may mean no more than a backup."""
        earlier = [one for one in self.entries if name in (one.name, one.former_name) and one.mark.records]
        return earlier[-1] if earlier else None

    def scan(self) -> tuple[list[Entry], dict[str, Stamp]]:
        """Brings the entries up to date. Returns those that have more to read, and the files that have none."""
        matches = self._watch.matches()
        stamps = matches | self._watch.stamps([one.name for one in self.entries if one.name not in matches])
        undecided = [one.name for one in self._present() if not self._check(one, stamps.get(one.name))]
        unjudged = self._find_lost(matches)
        # What a name last held is remembered until the file that has the name now has an entry.
        vacant = self._unclaimed(matches)
        last = {name: one for one in self.entries for name in (one.name, one.former_name) if name in vacant}
        kept = set(map(id, last.values()))
        self.entries = [one for one in self.entries if id(one) in kept or not self._has_expired(one, matches)]
        unread = [one for one in self._present() if not one.is_done and one.name not in undecided]
        return unread, {name: stamp for name, stamp in self._unclaimed(matches).items() if name not in unjudged}

    def has_file(self, stamp: Stamp) -> bool:
        """Whether the file has an entry under another name: a link, or the name that it had a moment ago."""
        return any(one.stamp.inode == stamp.inode for one in self._present())

    def may_be_a_copy(self, file: GrowingFile) -> bool:
        """Whether, once it is written in full, it may turn out to be a file that has been read."""
        return any(file.may_come_to_hold(one.mark) for one in self.entries if one.mark.records)

    def _present(self) -> list[Entry]:
        return [one for one in self.entries if one.lost_at is None]

    def _unclaimed(self, stamps: dict[str, Stamp]) -> dict[str, Stamp]:
        names = {one.name for one in self._present()}
        return {name: stamp for name, stamp in stamps.items() if name not in names}

    def _check(self, entry: Entry, stamp: Stamp | None) -> bool:
        """Whether it could be decided if the file under the entry's name is still the same."""
        if stamp == entry.stamp:
            return True
        is_same_file = stamp is not None and stamp.inode == entry.stamp.inode
        if stamp is not None and (is_same_file or entry.mark.records):
            if (file := self._open(entry.name, stamp)) is None:
                return False
            has_grown = is_same_file and stamp.size > entry.stamp.size
            if _holds(file, entry.mark, thorough=not has_grown or entry.mark.offset <= _CHEAP_TO_COMPARE):
                self._move(entry, entry.name, stamp)
                return True
        entry.lost_at = int(time.time())
        return True

    def _move(self, entry: Entry, name: str, stamp: Stamp) -> None:
        entry.former_name = entry.former_name if name == entry.name else entry.name
        entry.name, entry.stamp, entry.is_done, entry.lost_at = name, stamp, False, None
        entry.birth = self._watch.birth_of(name)

    def _find_lost(self, matches: dict[str, Stamp]) -> set[str]:
        """Gives each lost mark to a file that holds it. Returns the files that could not be judged."""
        lost = sorted((one for one in self.entries if one.lost_at is not None), key=lambda one: -one.mark.offset)
        unjudged: set[str] = set()
        if not lost:
            self._known_mismatches.clear()
            return unjudged
        near = {str(Path(one.name).parent): one.name for one in lost}.values()
        others = {name: stamp for one in near for name, stamp in self._watch.beside(one).items()}
        others = {name: stamp for name, stamp in others.items() if not name.endswith("~")}  # an editor's backup
        for name, stamp in self._unclaimed(matches | others).items():
            likely = list(self._likely(lost, name, stamp, name in matches))
            if likely and (file := self._open(name, stamp)) is None:
                unjudged.add(name)
            elif likely and file:
                if entry := next((one for one in likely if _holds(file, one.mark, thorough=True)), None):
                    self._move(entry, name, stamp)
                else:
                    self._known_mismatches.update((stamp, one.mark) for one in likely)
        return unjudged

    def _likely(self, lost: list[Entry], name: str, stamp: Stamp, is_match: bool) -> Iterable[Entry]:
        """Another file may start with the same rows, so only the same file or one named after it can be a rotation."""
        for entry in lost:
            if entry.lost_at is None or (stamp, entry.mark) in self._known_mismatches:
                continue
            if name == entry.name and entry is not self._latest(name):
                continue  # other rows have been under this name since, so the old ones count as new again
            is_same_file = stamp.inode == entry.stamp.inode and entry.birth in (0, self._watch.birth_of(name))
            is_named_alike = _is_named_after(name, entry.name)
            is_copy = is_named_alike and (is_match or stamp.modified >= entry.stamp.modified - _CLOCK_SLACK)
            may_hold_rows = is_same_file or is_copy or (is_match and self._any_name)
            if may_hold_rows if entry.mark.records else (is_same_file and is_named_alike):
                yield entry

    def _latest(self, name: str) -> Entry:
        named = [one for one in self.entries if one.name == name]
        return next((one for one in reversed(named) if one.mark.records), named[-1])

    def _has_expired(self, entry: Entry, matches: dict[str, Stamp]) -> bool:
        if entry.lost_at is not None:
            return time.time() - entry.lost_at > _REMEMBERED_SECONDS
        is_finished = entry.is_done and entry.name not in matches
        return is_finished and time.time() - entry.stamp.modified / 1e9 > _REMEMBERED_SECONDS


def _is_named_after(name: str, earlier: str) -> bool:
    """As app.log.1, app-2024-01-31.log or old/app.log.2.gz after app.log, but not app2.log or other/app.log."""
    new, old = Path(name), Path(earlier)
    if new.name == old.name:
        return new == old
    stem = Path(re.sub(r"(\.\d+)?(\.(gz|bz2|xz|zstd?|zip))?$", "", old.name)).stem
    return re.match(rf"{re.escape(stem)}(\.|[-_]\d)", new.name) is not None


def _holds(file: GrowingFile, mark: Mark, thorough: bool) -> bool:
    with suppress(UnreadableInput, TooLarge):
        return file.holds(mark, thorough=thorough)
    return False
