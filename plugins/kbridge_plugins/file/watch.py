"""Which files there are, and how long each has been left alone."""

import ctypes
import glob
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STATX = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_FDCWD, _STATX_BTIME = -100, 0x800


class Stamp(NamedTuple):
    """Differs once a file has been written to or replaced."""

    inode: int
    """With the device, which sets it apart from those of other file systems."""
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino ^ (status.st_dev & 0x7FFF) << 48, status.st_size, status.st_mtime_ns)


class Watch:
    """Files are named from the glob's fixed directory, so that moving all of that loads nothing again."""

    def __init__(self, pattern: Path) -> None:
        self.root = next(parent for parent in pattern.parents if parent.is_dir() or not glob.has_magic(str(parent)))
        self._pattern = str(pattern.relative_to(self.root))
        self._first_seen: dict[Stamp, float] = {}
        self._seen_before: dict[Stamp, float] = {}

    def matches(self) -> dict[str, Stamp]:
        """Oldest first. Each call starts a new scan."""
        self._seen_before, self._first_seen = self._first_seen, {}
        is_plain = (self.root / self._pattern).is_file()
        names = [self._pattern] if is_plain else glob.glob(self._pattern, root_dir=self.root, recursive=True)
        return dict(sorted(self.stamps(names).items(), key=lambda pair: (pair[1].modified, pair[0])))

    def stamps(self, names: list[str]) -> dict[str, Stamp]:
        """Of those that are files."""
        stamps = {}
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG((status := (self.root / name).stat()).st_mode):
                    stamps[name] = stamp = Stamp.of(status)
                    self._first_seen.setdefault(stamp, self._seen_before.get(stamp, time.monotonic()))
        return stamps

    def unchanged(self, stamps: dict[str, Stamp]) -> dict[str, Stamp]:
        return dict(stamps.items() & self.stamps(list(stamps)).items())

    def beside(self, name: str) -> dict[str, Stamp]:
        directory = Path(name).parent
        with suppress(OSError):
            names = [str(directory / one) for one in os.listdir(self.root / directory)]
            return self.stamps([one for one in sorted(names) if os.path.isfile(self.root / one)])
        return {}

    def birth_of(self, name: str) -> int:
        """When the file was made, or 0 if that is unknown. It tells a file from a deleted one whose inode it got."""
        words = (ctypes.c_uint32 * 64)()  # struct statx, which Python's own stat does not ask for
        if _STATX and not _STATX(_AT_FDCWD, os.fsencode(self.root / name), 0, _STATX_BTIME, words):
            return int(words[20] * 10**9 + words[22]) if words[0] & _STATX_BTIME else 0
        with suppress(OSError):
            return int(getattr((self.root / name).stat(), "st_birthtime", 0) * 10**9)
        return 0

    def quiet_for(self, stamp: Stamp) -> float:
        """Seconds. A file from a machine whose clock is ahead counts from when it was first seen."""
        return max(time.time() - stamp.modified / 1e9, time.monotonic() - self._first_seen[stamp])
