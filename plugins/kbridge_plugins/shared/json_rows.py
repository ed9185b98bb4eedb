"""JSON in the payloads of other systems."""

import json
from contextlib import suppress
from typing import Any

from bridge.streams import dump_json, parse_json


def from_json(text: bytes | str) -> Any:
    """Keeps every number as it was written. Raises ValueError."""
    try:
        return parse_json(text)
    except ValueError as error:
        raise ValueError(f"not JSON: {error}") from None


def to_json(value: Any) -> bytes:
    """Also takes half of a surrogate pair, or too deep a nesting, so that any payload can become a dead letter."""
    try:
        with suppress(UnicodeEncodeError):
            return dump_json(value)
        return json.dumps(value, default=str, separators=(",", ":")).encode()
    except RecursionError:
        return b'"nested too deeply to be kept"'
