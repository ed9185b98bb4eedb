"""Does what a page tells its reader to do. docs/guides/contribute.md lists the marks that a block may have."""

import math
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import eventually

_PATIENCE = 120
# With a trap, bash outlives the command that a signal ends, so waiting for bash is waiting for that command.
# The next block starts with the variables and the directory that this one ends with, as in a terminal.
_SHELL = """set -eo pipefail
trap exit TERM
{code}
env -0 > "$0"
"""


def shows(expected, printed):
    """`...` stands for any text, and all runs of white space are alike."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in expected.split("..."))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


@dataclass
class _Step:
    code: str
    process: subprocess.Popen
    log: Path

    @property
    def printed(self):
        return self.log.read_text(errors="replace")

    def __str__(self):
        return f"{self.code}\nwhich printed\n\n{self.printed}\n"


class Reader:
    def __init__(self, directory, env):
        self._notes, home = directory / "notes", directory / "home"
        self._notes.mkdir()
        home.mkdir()
        self._env = env | {"PWD": str(home), "PYTHONUNBUFFERED": "1"}
        self._started = []

    def follow(self, block):
        if block.mark == "not run":
            assert block.detail, f"say why this is not run:\n{block.code}"
        elif block.title:
            Path(self._env["PWD"], block.title).write_text(block.code)
        elif block.mark in ("background", "restart"):
            self._leave_running(block)
        elif block.mark == "from the background":
            self._wait_for(block.code)
        else:
            assert block.mark in (None, "retry", "fails"), f"unknown mark {block.mark!r}"
            self._run(block)

    def close(self):
        """Stops what was left running, the newest first."""
        while self._started:
            process = self._started.pop().process
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait(_PATIENCE)

    def _run(self, block):
        def did_as_shown():
            self._start(block)
            status = self._started[-1].process.wait(_PATIENCE)
            step = self._started.pop()
            is_right = status == (block.mark == "fails") and shows(block.output or "...", step.printed)
            assert is_right or (block.mark == "retry" and time.monotonic() < deadline), f"{step} ended with {status}"
            return is_right

        deadline = time.monotonic() + _PATIENCE
        eventually(did_as_shown, timeout=math.inf)
        if (variables := self._notes / "variables").exists():
            self._env = dict(one.split("=", 1) for one in variables.read_text().split("\0")[:-1])
            variables.unlink()

    def _leave_running(self, block):
        assert block.output or block.detail, f"say what this prints once it is ready:\n{block.code}"
        if block.mark == "restart":
            self.close()
        self._start(block)
        self._wait_for(block.output or block.detail)

    def _wait_for(self, text):
        step = self._started[-1]
        with suppress(AssertionError):
            eventually(lambda: shows(f"...{text}...", step.printed) or step.process.poll() is not None, _PATIENCE)
        assert shows(f"...{text}...", step.printed), f"{step} has not printed {text!r}"
        assert step.process.poll() is None, f"{step} has ended"

    def _start(self, block):
        if block.language == "python":
            command = [sys.executable, "-c", block.code]
        else:
            assert block.language == "sh", f"give this block a title, or mark it as not run:\n{block.code}"
            command = ["bash", "-c", _SHELL.format(code=block.code), self._notes / "variables"]
        output = self._notes / f"{len(list(self._notes.iterdir()))}.log"
        with output.open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=self._env["PWD"],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(_Step(block.code, process, output))
