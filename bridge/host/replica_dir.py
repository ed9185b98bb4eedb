"""This replica's part of the data directory. All of it can be thrown away."""

import logging
import re
import uuid
from pathlib import Path
from typing import IO

from bridge.files import lock_file

_MOST_REPLICAS = 100
_log = logging.getLogger("bridge")


class ReplicaDir:
    """The first of `replica-0`, `replica-1` and so on that no running bridge has. The system frees it at a crash."""

    def __init__(self, path: Path, lock: IO[str]) -> None:
        self.path, self._lock = path, lock
        lock.seek(0)
        self.id = lock.read(32)
        """The same after a restart, by which Kafka's groups know the replica again."""
        if not re.fullmatch("[0-9a-f]{32}", self.id):
            self.id = uuid.uuid4().hex
            lock.truncate(0)
            lock.write(self.id)
            lock.flush()

    def release(self) -> None:
        self._lock.close()


def claim_replica_dir(parent: Path) -> ReplicaDir | None:
    """None if the directory cannot be written, which costs time at the next start and nothing else."""
    try:
        for number in range(_MOST_REPLICAS):
            path = parent / f"replica-{number}"
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (path / "id").open("a+", errors="replace")
            if lock_file(lock):
                return ReplicaDir(path, lock)
            lock.close()
        cause = f"{_MOST_REPLICAS} bridges use it already"
    except OSError as error:
        cause = error.strerror or str(error)
    _log.warning("no checkpoints are kept, since %s cannot be used: %s. Choose another --data-dir", parent, cause)
    return None
