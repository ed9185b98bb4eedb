import glob
import hashlib
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from bridge.errors import BadRequest, Refusal, TooLarge, UnreadableInput
from bridge.files import BadRow, DataFile, FileOptions
from bridge.plugin import Batch, ConfigPath, Duration, PluginConfig, Publisher
from bridge.streams import StreamDefinition


class FilePublisher(Publisher):
    """Loads each file that matches a glob, once. Rows added to a file are loaded; so is a file that is replaced."""

    class Config(FileOptions, PluginConfig):
        path: ConfigPath
        """A file or a glob, in which `**` crosses directories."""
        key: list[str] | str = []
        """The key, if the stream is new and so defined from the first file."""
        time: str | None = None
        """The time field, likewise."""
        interval: Duration = timedelta(seconds=1)
        """How often to look. A file is read once it has not changed for this long."""

    config: Config

    def define(self, name: str) -> StreamDefinition | None:
        key = [self.config.key] if isinstance(self.config.key, str) else self.config.key
        for path in filter(self._has_settled, self._matches()):
            return DataFile(path, self.config).infer(name, key, self.config.time)
        return None

    def read(self, after: Any) -> Iterator[Batch]:
        """The position holds, for each file, its size and checksum when read and the number of records taken."""
        loaded: dict[str, dict[str, Any]] = dict(after or {})
        seen: dict[Path, tuple[int, int]] = {}
        while True:
            paths = self._matches()
            seen = {path: seen[path] for path in paths if path in seen}
            for path in filter(self._has_settled, paths):
                status = path.stat()
                if seen.get(path) != (status.st_size, status.st_mtime_ns):
                    for gone in [name for name in loaded if not (self._root() / name).exists()]:
                        del loaded[gone]
                    yield from self._load(path, status.st_size, loaded)
                    seen[path] = (status.st_size, status.st_mtime_ns)
            if not self.wait(self.config.interval.total_seconds()):
                return

    def _load(self, path: Path, size: int, loaded: dict[str, dict[str, Any]]) -> Iterator[Batch]:
        name = str(path.relative_to(self._root()))
        before = loaded.get(name)
        is_same_start = before is not None and _checksum(path, before["size"]) == before["sha256"]
        done: dict[str, Any] = {
            "size": size,
            "sha256": _checksum(path, size),
            "records": before["records"] if before and is_same_start else 0,
        }
        try:
            for chunk in DataFile(path, self.config).chunks(self.stream, skip=done["records"]):
                loaded[name] = {**done, "records": chunk.end}
                yield Batch(chunk.events, position=loaded, bad_rows=chunk.bad, origin=f"file {name}")
        except (UnreadableInput, TooLarge, BadRequest) as error:
            # One bad file must not hold up the others. It is tried again when it changes, and at every start.
            unread = BadRow(Refusal(0, None, str(error)), str(path).encode(errors="replace"), None)
            yield Batch([], bad_rows=[unread], origin=f"file {name}")

    def _root(self) -> Path:
        """Positions name files from here, so that moving the whole directory loads nothing again."""
        return next(parent for parent in self.config.path.parents if parent.is_dir() or not glob.has_magic(str(parent)))

    def _matches(self) -> list[Path]:
        root = self._root()
        if self.config.path.is_file():
            return [self.config.path]
        found = glob.glob(str(self.config.path.relative_to(root)), root_dir=root, recursive=True)
        return [root / name for name in sorted(found) if (root / name).is_file()]

    def _has_settled(self, path: Path) -> bool:
        status = path.stat()
        return status.st_size > 0 and abs(time.time() - status.st_mtime) >= self.config.interval.total_seconds()


def _checksum(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while size > 0 and (block := file.read(min(size, 1 << 20))):
            digest.update(block)
            size -= len(block)
    return digest.hexdigest()[:32]
