"""Locks that the system releases when their last holder ends, so that a crash leaves nothing to clean up."""

import fcntl
import os
import time
from pathlib import Path
from typing import TextIO

from bridge.errors import StartError


def try_lock(path: Path, patience: float = 0) -> TextIO | None:
    """The open lock file, held until it is closed. None if another still holds it after `patience` seconds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+")
    except OSError as error:
        raise StartError(f"cannot use {path.parent} for data: {error.strerror}. Choose another --data-dir") from error
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.05)


def claim_directory(directory: Path) -> TextIO:
    """Become the one process that uses a data directory."""
    path = directory / "kbridge.lock"
    # A process that was just killed may take a moment to go.
    lock = try_lock(path, patience=1)
    if lock is None:
        raise StartError(
            f"another kbridge (process {path.read_text().strip()}) is using {directory}. "
            "Stop it, or choose another --data-dir"
        )
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)
    return lock
