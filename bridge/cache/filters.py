"""Choosing keys: globs, and stripers that deal keys out to several collectors."""

import fnmatch
import re
import struct
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable

from bridge.streams import Key

Predicate = Callable[[Key], bool]
KeyFilter = str | Iterable[str] | Predicate
"""A glob such as `AA*` or `[A-F]*`, several globs, or a function. A glob that starts with `!` excludes."""


def key_text(key: Key) -> str:
    """What globs and stripers see. The fields of a compound key are joined by commas."""
    return ",".join(map(str, key)) if isinstance(key, tuple) else str(key)


def predicate(keys: KeyFilter | None) -> Predicate | None:
    """None stands for every key."""
    if keys is None or callable(keys):
        return keys
    globs = [keys] if isinstance(keys, str) else list(keys)
    unwanted = [glob[1:] for glob in globs if glob.startswith("!")]
    wanted = [glob for glob in globs if not glob.startswith("!")] or (["*"] if unwanted else [])
    includes, excludes = (re.compile("|".join(map(fnmatch.translate, some)) or "(?!)") for some in (wanted, unwanted))
    return lambda key: bool(includes.match(text := key_text(key))) and not excludes.match(text)


class Striper(ABC):
    """Puts each key in exactly one of `count` stripes, the same in every process."""

    count: int

    @abstractmethod
    def stripe(self, key: Key) -> int: ...

    def filter(self, stripe: int) -> Predicate:
        """The keys of one stripe, for the `keys` of a collector, an agent or a distributor."""
        if not 0 <= stripe < self.count:
            raise ValueError(f"stripe {stripe} is not one of 0 to {self.count - 1}")
        return lambda key: self.stripe(key) == stripe


class HashStriper(Striper):
    """Spreads keys evenly. Agrees with `byhashN` of dxFeed's QD."""

    def __init__(self, count: int) -> None:
        if count < 1 or count & (count - 1) or count > 1 << 30:
            raise ValueError(f"the number of stripes must be a power of two, not {count}")
        self.count = count

    def stripe(self, key: Key) -> int:
        code = 0
        for (unit,) in struct.iter_unpack(">H", key_text(key).encode("utf-16-be")):
            code = (31 * code + unit) & 0xFFFFFFFF
        return (code * 0xB46394CD & 0xFFFFFFFF) * self.count >> 32


class RangeStriper(Striper):
    """Splits keys at rising boundaries, each of which starts a stripe. Leading punctuation is skipped."""

    def __init__(self, *boundaries: str) -> None:
        if list(boundaries) != sorted(set(boundaries)) or not all(one.isalnum() for one in boundaries):
            raise ValueError("boundaries must be letters and digits, in rising order")
        self._boundaries = boundaries
        self.count = len(boundaries) + 1

    def stripe(self, key: Key) -> int:
        return bisect_right(self._boundaries, re.sub(r"^[\W_]+", "", key_text(key)))
