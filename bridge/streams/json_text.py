"""JSON that keeps every number as it was written."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

_FAST = msgspec.json.Decoder()
_EXACT = msgspec.json.Decoder(float_hook=Decimal)


def parse_json(text: bytes | str, *, exact: bool = True) -> Any:
    """Fractions become Decimal if `exact`, else float. Bare NaN and Infinity are read too. Raises ValueError."""
    try:
        return (_EXACT if exact else _FAST).decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        pass
    try:
        # Slower, but it takes a byte-order mark, and names the line and column of a fault.
        return json.loads(text, parse_float=Decimal)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("it holds a number that is out of range") from None


dump_json: Callable[[Any], bytes] = msgspec.json.Encoder(decimal_format="number").encode
