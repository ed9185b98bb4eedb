"""Checksums of a file's first rows, by which a new edition of it is told from other content."""

import zlib
from typing import Any

from bridge.streams import Events, StreamDefinition, dump_json, json_values

KEPT = 8


def checksums(stream: StreamDefinition, events: Events | None, limit: int) -> list[int]:
    """They depend on values alone, so they are the same in any format and after the stream has widened."""
    if events is None or limit <= 0:
        return []
    rows = events.rows.slice(0, limit)
    columns = [json_values(rows.column(member.name), member.type) for member in stream.fields]
    return [
        zlib.crc32(dump_json([_plain(value) for value in row if value is not None]))
        for row in zip(*columns, strict=True)
    ]


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_start_of(earlier: list[int], rows: list[int]) -> bool:
    return bool(earlier) and all(one == other for one, other in zip(earlier, rows, strict=False))


def is_edition_of(earlier: list[int], rows: list[int]) -> bool:
    """Whether a good part of the earlier rows are there again. A line or two that every log starts with are not."""
    return bool(earlier) and len(set(earlier) & set(rows)) >= len(set(earlier)) * 3 / KEPT
