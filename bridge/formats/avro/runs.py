"""Short values as runs of bytes. NumPy moves one run for each row in about the same time, whatever its width."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.formats.avro import buffers

_WORD = 8
_LONGEST_TEXT = 63
_MORE_FOLLOWS = np.array([int.from_bytes(b"\x80" * max(0, length - 1), "little") for length in range(10)], np.uint64)


class ByteRun(NamedTuple):
    """For each row, the first `lengths` bytes of some cells. Each cell is laid over the spare bytes of the last."""

    cells: list[tuple[int, NDArray[Any]]]
    """An offset, and a value for each row or one for all."""
    lengths: NDArray[np.integer] | int

    @classmethod
    def of(cls, values: NDArray[Any], lengths: NDArray[np.integer] | int | None = None) -> "ByteRun":
        return cls([(0, values)], values.itemsize if lengths is None else lengths)

    def only(self, present: NDArray[np.bool_]) -> "ByteRun":
        return ByteRun(self.cells, present * self.lengths)

    def as_one_cell(self, count: int) -> NDArray[Any]:
        if len(self.cells) == 1:
            return self.cells[0][1]
        width = max(offset + values.itemsize for offset, values in self.cells)
        whole = np.empty(count, f"V{width}")
        for offset, values in self.cells:
            np.ndarray(count, values.dtype, whole, offset, width)[:] = values
        return whole


def merged(runs: Iterable[ByteRun]) -> list[ByteRun]:
    """The same bytes in the fewest runs: one that is equally long in every row takes in the next."""
    fewest: list[ByteRun] = []
    for run in runs:
        if fewest and isinstance(length := fewest[-1].lengths, int):
            cells = fewest.pop().cells
            cells += [(length + offset, values) for offset, values in run.cells]
            fewest.append(ByteRun(cells, length + run.lengths))
        else:
            fewest.append(ByteRun(list(run.cells), run.lengths))
    return fewest


def varints(values: NDArray[np.integer]) -> list[ByteRun]:
    """Zig-zag, then seven bits a byte, lowest first, with the top bit set on all but the last."""
    wide = values.astype(np.int64, copy=False)
    zigzag = (wide + wide).view(np.uint64)
    if (least := 2 * int(wide.min())) < 0:
        zigzag ^= (wide >> 63).view(np.uint64)
        least = 0
    shortest, longest = (max(1, -(-bound.bit_length() // 7)) for bound in (least, int(zigzag.max())))
    if longest == 1:
        return [ByteRun.of(zigzag, 1)]
    lengths: Any = shortest
    for length in range(shortest, longest):
        lengths = lengths + (zigzag >= 1 << 7 * length).view(np.uint8)
    words: NDArray[Any] = zigzag if longest <= _WORD else zigzag & np.uint64(2**56 - 1)
    for low, high, gap in reversed(buffers.SEVEN_BIT_GROUPS[: (longest - 1).bit_length()]):
        words = (words & low) | ((words << gap) & high)
    lengths = lengths if shortest == longest else lengths.astype(np.int64)
    words |= _MORE_FOLLOWS.take(lengths, mode="clip")
    if longest <= _WORD:
        return [ByteRun.of(words, lengths)]
    # The highest eight bits: the ninth byte's top bit says that a tenth follows, which is then 1.
    return [ByteRun([(0, words), (_WORD, (zigzag >> np.uint64(56)) | np.uint64(0x100))], lengths)]


def short_text(binaries: pa.Array) -> ByteRun | None:
    """Each value behind its length, if all are so short that the length is one byte."""
    offsets = buffers.offsets_of(binaries)
    lengths = offsets[1:] - offsets[:-1]
    first, last, longest = int(offsets[0]), int(offsets[-1]), int(lengths.max())
    if longest > _LONGEST_TEXT:
        return None
    if longest == 0:
        return ByteRun.of(np.zeros(1, np.uint8))
    if last - first == longest * len(lengths):
        texts = np.frombuffer(binaries.buffers()[2], f"V{longest}", len(lengths), first)
        return ByteRun([(0, np.array([2 * longest], np.uint8)), (1, texts)], 1 + longest)
    width = 1 << (longest - 1).bit_length()  # NumPy has faster loops for these
    padded = b"".join([binaries.buffers()[2][first:last], bytes(width)])
    texts = buffers.windows_over(padded, width)[np.subtract(offsets[:-1], first, dtype=np.int64)]
    return ByteRun([(0, lengths + lengths), (1, texts)], lengths + 1)


def packed(runs: Sequence[ByteRun], count: int) -> pa.Array:
    """A binary array of each row's runs, end to end."""
    cells = [run.as_one_cell(count) for run in runs]
    shortest = [run.lengths if isinstance(run.lengths, int) else int(run.lengths.min()) for run in runs]
    # Whole cells are written, each over the spare bytes of the last. Those of a row's last spill into the next row,
    # whose start is then written again. If its first run is too short for that, gaps between the rows take the spill.
    spill = max(1, *(cell.itemsize - least for cell, least in zip(cells, shortest, strict=True)))
    gap = spill if spill > shortest[0] else 0
    spaces = np.full(count, gap)
    for run in runs:
        spaces += run.lengths
    starts = buffers.offsets_from(spaces)
    octets, at = pa.allocate_buffer(starts[-1] + spill), starts[:-1].copy()
    for run, cell in zip(runs, cells, strict=True):
        buffers.windows_over(octets, cell.itemsize)[at] = cell.view(f"V{cell.itemsize}")
        at += run.lengths
    if gap:
        return buffers.alternate(octets, starts[:-1], at)
    buffers.windows_over(octets, spill)[starts[:-1]] = np.ndarray(
        len(cells[0]), f"V{spill}", cells[0], 0, cells[0].itemsize
    )
    return buffers.binary_array(starts, octets)
