"""Text cut into lines, whatever its line ends."""

import numpy as np

from bridge.errors import TooLarge
from bridge.files.content import MAX_ROW, PIECE, Content
from bridge.streams import Int64s

NULS = b"\0\0"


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


def find_nuls(content: Content, start: int) -> tuple[int, int]:
    """Where the first run of NUL bytes from `start` on begins and ends. Both are the size if there is none."""
    for at in range(start, content.size, PIECE):
        piece = content.read(at, PIECE + 1)
        if b"\0" in piece and (found := piece.find(NULS)) >= 0:
            return at + found, after_nuls(content, at + found)
    return content.size, content.size


def after_nuls(content: Content, start: int) -> int:
    """The first offset from `start` on that holds no NUL."""
    while (piece := content.read(start, 1 << 16)) and piece.count(0) == len(piece):
        start = content.after_hole(start + len(piece))
    return start + len(piece) - len(piece.lstrip(b"\0"))
