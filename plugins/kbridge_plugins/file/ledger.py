"""What has been read of which file. A file is known by what it holds, so its mark follows it through a rotation."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.errors import TooLarge, UnreadableInput
from bridge.files import GrowingFile, Mark
from kbridge_plugins.file.watch import Stamp, Watch

_REMEMBERED_SECONDS = 300
_CLOCK_SLACK = 2 * 10**9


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


class Ledger:
    def __init__(self, position: Any, watch: Watch, open_file: Callable[[str, Stamp], GrowingFile | None]) -> None:
        """`open_file` gives None for a file that cannot be judged yet."""
        self.entries = [Entry(name, Mark(*mark), Stamp(*stamp), *rest) for name, mark, stamp, *rest in position or ()]
        self._watch, self._open = watch, open_file
        self._known_mismatches: set[tuple[Stamp, Mark]] = set()

    def position(self) -> list[Any]:
        return [(one.name, one.mark, one.stamp, one.is_done, one.lost_at) for one in self.entries]

    def scan(self) -> tuple[list[Entry], dict[str, Stamp]]:
        """Brings the entries up to date. Returns those that have more to read, and the files that have none."""
        matches = self._watch.matches()
        stamps = matches | self._watch.stamps([one.name for one in self.entries if one.name not in matches])
        undecided = [one.name for one in self._present() if not self._check(one, stamps.get(one.name))]
        unjudged = self._find_lost(matches)
        self.entries = [one for one in self.entries if not self._has_expired(one, matches)]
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
            if _holds(file, entry.mark, thorough=not (is_same_file and stamp.size > entry.stamp.size)):
                entry.stamp, entry.is_done = stamp, False
                return True
        entry.lost_at = int(time.time())
        return True

    def _find_lost(self, matches: dict[str, Stamp]) -> set[str]:
        """Gives each lost mark to a file that holds it. Returns the files that could not be judged."""
        lost = sorted((one for one in self.entries if one.lost_at is not None), key=lambda one: -one.mark.offset)
        unjudged: set[str] = set()
        if not lost:
            self._known_mismatches.clear()
            return unjudged
        near = {str(Path(one.name).parent): one.name for one in lost}.values()
        others = {name: stamp for one in near for name, stamp in self._watch.beside(one).items()}
        for name, stamp in self._unclaimed(matches | others).items():
            likely = list(self._likely(lost, name, stamp, name in matches))
            if likely and (file := self._open(name, stamp)) is None:
                unjudged.add(name)
            elif likely and file:
                if entry := next((one for one in likely if _holds(file, one.mark, thorough=True)), None):
                    entry.name, entry.stamp, entry.is_done, entry.lost_at = name, stamp, False, None
                else:
                    self._known_mismatches.update((stamp, one.mark) for one in likely)
        return unjudged

    def _likely(self, lost: list[Entry], name: str, stamp: Stamp, is_match: bool) -> Iterable[Entry]:
        """Outside the glob, and where no row can tell, a file must also look like a rotation of the lost one."""
        for entry in lost:
            if entry.lost_at is None or (stamp, entry.mark) in self._known_mismatches:
                continue
            if name == entry.name and entry is not self._latest(name):
                continue  # other rows have been under this name since, so the old ones count as new again
            is_same_file = stamp.inode == entry.stamp.inode
            is_named_alike = Path(name).name.startswith(Path(entry.name).name.partition(".")[0])
            is_copy = is_named_alike and stamp.modified >= entry.stamp.modified - _CLOCK_SLACK
            if (is_match or is_same_file or is_copy) if entry.mark.records else (is_same_file and is_named_alike):
                yield entry

    def _latest(self, name: str) -> Entry:
        named = [one for one in self.entries if one.name == name]
        return next((one for one in reversed(named) if one.mark.records), named[-1])

    def _has_expired(self, entry: Entry, matches: dict[str, Stamp]) -> bool:
        if entry.lost_at is not None:
            return time.time() - entry.lost_at > _REMEMBERED_SECONDS
        is_finished = entry.is_done and entry.name not in matches
        return is_finished and time.time() - entry.stamp.modified / 1e9 > _REMEMBERED_SECONDS


def _holds(file: GrowingFile, mark: Mark, thorough: bool) -> bool:
    with suppress(UnreadableInput, TooLarge):
        return file.holds(mark, thorough=thorough)
    return False
