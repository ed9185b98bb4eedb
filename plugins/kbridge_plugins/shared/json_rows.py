"""JSON in the payloads of other systems."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from bridge.files import DataFile, FileOptions
from bridge.streams import StreamDefinition

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def from_json(text: bytes | str) -> Any:
    """Keeps every number as it was written. Raises ValueError."""
    try:
        with suppress(msgspec.DecodeError):
            return _DECODER.decode(text)
        # This takes half of a surrogate pair, which then costs one row and not all that came with it.
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"not JSON: {error}") from None


def to_json(value: Any) -> bytes:
    try:
        with suppress(UnicodeEncodeError):
            return _ENCODER.encode(value)
        return json.dumps(value, default=str, separators=(",", ":")).encode()
    except RecursionError:
        return b'"nested too deeply to be kept"'


def implied_definition(name: str, rows: list[Any], key: list[str], time: str | None) -> StreamDefinition:
    return DataFile(b"\n".join(map(to_json, rows)), FileOptions(format="jsonl")).infer(name, key, time)
