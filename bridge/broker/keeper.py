"""Runs a command for as long as standard input stays open, which is until the parent ends, however it ends.

Started by path, with the standard library alone. Arguments: a lock's file descriptor, then the command.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading

GRACE_SECONDS = 15
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main() -> None:
    lock, command = int(sys.argv[1]), sys.argv[2:]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[lock], preexec_fn=_die_with_parent)

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        child.terminate()
        child.send_signal(signal.SIGCONT)
        try:
            child.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()

    signal.signal(signal.SIGTERM, lambda number, frame: child.terminate())
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    sys.exit(child.wait())


if __name__ == "__main__":
    main()
