"""Parquet's INT96 times, which have both nanoseconds and any year.

Arrow reads them as nanoseconds, which wrap round outside 1677 to 2262, or as microseconds, which drop digits. The two
readings together give each value exactly.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bridge.streams import Int64s, as_entry_lists

_LAST_IN_NANOS = 2**63 // 1000 - 1


def _counts(times: pa.Array) -> Int64s:
    return np.asarray(times.view(pa.int64()).fill_null(0))


def _times(array: pa.Array) -> Iterator[pa.Array]:
    """All timestamps in a column, however deep."""
    if pa.types.is_timestamp(array.type):
        yield array
    elif pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from _times(member)
    elif pa.types.is_nested(array.type):
        yield from _times((as_entry_lists(array) if pa.types.is_map(array.type) else array).flatten())


def int96_needs(nanos: pa.Array, micros: pa.Array) -> set[str]:
    """`far` if a time is beyond nanoseconds, `fine` if another needs them, and `both` if one is far and fine."""
    found = set()
    for pair in zip(_times(nanos), _times(micros), strict=True):
        if pair[0].type != pair[1].type:
            fine, coarse = map(_counts, pair)
            is_far, is_fine = np.abs(coarse) > _LAST_IN_NANOS, fine != coarse * 1000
            cases = {"far": is_far, "fine": is_fine & ~is_far, "both": is_fine & is_far}
            found |= {name for name, rows in cases.items() if rows.any()}
    return found


def as_iso(nanos: pa.Array, micros: pa.Array) -> pa.Array:
    """Every digit of each time, for the value check to take or refuse."""
    fine, coarse = _counts(nanos), _counts(micros)
    spelt = np.datetime_as_string(coarse.astype("datetime64[us]")).tolist()
    zone = "Z" if nanos.type.tz else ""
    texts = [f"{start}{rest:03}{zone}" for start, rest in zip(spelt, (fine - coarse * 1000).tolist(), strict=True)]
    return pa.array(texts, pa.string(), mask=nanos.is_null().to_numpy(zero_copy_only=False))
