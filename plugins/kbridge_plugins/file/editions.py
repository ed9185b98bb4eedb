"""Telling a new edition of a file from other content, by the checksums of its former first and last rows."""

from collections.abc import Iterable
from itertools import chain

from kbridge_plugins.file.ledger import Entry

KEPT = 8


def is_start_of(earlier: list[int], rows: list[int]) -> bool:
    return bool(earlier) and all(one == other for one, other in zip(earlier, rows, strict=False))


def is_edition_of(earlier: Entry, first: list[int], rest: Iterable[int]) -> bool:
    """Whether it starts as the earlier one ended, or has a good part of either end anywhere.

    A line or two that every log starts with are not such a part.
    """
    last = earlier.last_rows
    if any(is_start_of(last[at:], first) for at in range(len(last))):
        return True
    found = {*earlier.first_rows, *last}.intersection(chain(first, rest))
    return any(end and len(end & found) >= len(end) * 3 / KEPT for end in (set(earlier.first_rows), set(last)))
