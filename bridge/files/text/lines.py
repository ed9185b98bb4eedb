"""Text cut into lines, whatever its line ends."""

import numpy as np

from bridge.errors import TooLarge
from bridge.files.content import MAX_ROW, PIECE, Content
from bridge.streams import Int64s


def whole_lines_length(data: bytes) -> int:
    """A CR at the very end does not count as a line end, since it may be half of a CRLF."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def read_lines(content: Content, start: int, line: int, size: int = PIECE) -> tuple[bytes, Int64s]:
    """Whole lines from `start`, about `size` bytes of them, and the bounds between them, from 0 to the end.

    `line` is the number of the first, for messages.
    """
    while True:
        data = content.read(start, size)
        if start + len(data) == content.size:
            break
        if cut := whole_lines_length(data):
            data = data[:cut]
            break
        if size >= MAX_ROW:
            raise TooLarge(f"line {line} is longer than {MAX_ROW >> 20} MiB, the limit for a row; check --format")
        size = min(2 * size, MAX_ROW)
    codes = np.frombuffer(data, np.uint8)
    ends = codes == 10
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == 13) & ~ends[1:]
    ends[-1:] = True
    return data, np.concatenate([[0], np.flatnonzero(ends) + 1])
