"""The command in the test's own process, where starting one is not the point."""

import io
import sys
from subprocess import CompletedProcess
from unittest import mock

import pytest

from bridge.cli.app import main


def command(*arguments, input="", env=None):
    """Answers as `tests.bridges.kbridge` does."""
    given = input if isinstance(input, bytes) else input.encode()
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(held), "utf-8", write_through=True) for held in (given, b"", b"")
    )
    argv = ["bridge", *map(str, arguments)]
    with (
        mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr, excepthook=sys.excepthook),
        mock.patch.dict("os.environ", env or {}),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return CompletedProcess(argv, ended.value.code, *(one.buffer.getvalue().decode() for one in (stdout, stderr)))
