"""Locks that the system releases when their last holder ends, so that a crash leaves nothing to clean up."""

import fcntl
import time
from typing import IO, Any


def lock_file(file: IO[Any], timeout: float = 0) -> bool:
    """Lock an open file until it is closed, here and in any child that inherits it. Its content is not touched.

    False if another holder still has the lock after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
