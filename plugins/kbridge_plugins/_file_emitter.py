import os
from typing import BinaryIO

from bridge.plugin import ConfigPath, Delivery, Emitter, PluginConfig

_BLOCK = 1 << 16


class FileEmitter(Emitter):
    """Appends events to a JSON Lines file, which `kbridge publish` can read back."""

    class Config(PluginConfig):
        path: ConfigPath
        """The file. After a crash its last batch may be in it twice, but never half a line."""

    config: Config
    _file: BinaryIO | None = None

    def open(self) -> None:
        self.config.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.config.path.open("a+b")
        self._file.truncate(_whole_lines(self._file))

    def emit(self, batch: Delivery) -> None:
        assert self._file is not None
        self._file.write(batch.json_lines())
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _whole_lines(file: BinaryIO) -> int:
    """The length up to the last line end. What follows it was never acknowledged, so it will come again."""
    end = file.seek(0, os.SEEK_END)
    while end > 0:
        start = file.seek(max(0, end - _BLOCK))
        if (found := file.read(end - start).rfind(b"\n")) >= 0:
            return start + found + 1
        end = start
    return 0
