"""Payloads as devices write them. A spelling is taken only where the field's type leaves it one meaning."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from bridge.streams import Field, StreamDefinition, Type
from kbridge_plugins.shared import from_json

_NON_FINITE = r"[+-]?(?:nan|inf(?:inity)?)"
_TEXT_OR_NON_FINITE = re.compile(rf'"(?:[^"\\]|\\.)*+"?|({_NON_FINITE})'.encode(), re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(rf"[+-]?(?:\d++\.?\d*+|\.\d+)(?:e[+-]?\d{{1,6}})?|({_NON_FINITE})", re.IGNORECASE | re.ASCII)
_NUMBER_KINDS = ("int", "long", "float", "double", "decimal")
_NESTED_KINDS = ("list", "map", "record")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class PayloadParser:
    def __init__(self, stream: StreamDefinition, value_field: str | None, *, adds_fields: bool = False) -> None:
        self._adds_fields = adds_fields
        self._bare = None if value_field is None else stream.field(value_field)
        self._types = {member.name: member.type for member in stream.fields} | {"_flags": Type("null")}

    def rows(self, payload: bytes) -> list[dict[str, Any]]:
        """Raises ValueError."""
        if self._bare is not None and self._bare.type.kind in ("bytes", "fixed"):
            return [{self._bare.name: payload}]
        text = payload.rstrip(b"\0")  # C programs often send a string with its terminator
        if self._bare is not None and _is_bare(text, self._bare):
            rows = [{self._bare.name: _bare_value(text, self._bare.type)}]
        else:
            rows = value if isinstance(value := _from_device_json(text), list) else [value]
        if not all(isinstance(row, dict) for row in rows):
            raise ValueError("the payload is not a JSON object or a list of them; for a bare value, set `value_field`")
        return rows

    def typed(self, row: dict[str, Any]) -> dict[str, Any]:
        """With numbers and booleans in place of their spellings."""
        return self._typed_fields(row, self._types)

    def _typed_fields(self, row: dict[str, Any], types: Mapping[str, Type]) -> dict[str, Any]:
        typed = {name: self._typed(value, types[name]) for name, value in row.items() if name in types}
        others = {name: value for name, value in row.items() if name not in types}
        return typed | (_as_sample(others) if self._adds_fields else others)

    def _typed(self, value: Any, type_: Type) -> Any:
        """What does not fit stays as it is, for the stream to refuse."""
        kind = type_.kind
        if kind in _NUMBER_KINDS:
            if isinstance(value, str) and (number := _NUMBER.fullmatch(value.strip())):
                return float(number[0]) if number[1] else Decimal(number[0])
        elif kind == "boolean" and isinstance(value, str | int):
            return _BOOLEANS.get(str(value).strip().lower(), value)
        elif kind == "list" and isinstance(value, list):
            return [self._typed(item, type_.children[0]) for item in value]
        elif kind == "map" and isinstance(value, dict):
            return {name: self._typed(item, type_.children[0]) for name, item in value.items()}
        elif kind == "record" and isinstance(value, dict):
            return self._typed_fields(value, {member.name: member.type for member in type_.fields})
        return value


def _is_bare(text: bytes, member: Field) -> bool:
    return member.type.kind in ("string", *_NESTED_KINDS) or not text.lstrip().startswith((b"{", b"["))


def _bare_value(text: bytes, type_: Type) -> Any:
    if type_.kind in _NESTED_KINDS:
        return _from_device_json(text)
    if type_.kind not in ("string", "enum"):
        with suppress(ValueError):
            return _from_device_json(text)
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise ValueError("the payload is not UTF-8 text") from None


def _from_device_json(text: bytes) -> Any:
    """Also takes `nan` and `inf` as printf writes them."""
    try:
        return from_json(text)
    except ValueError as error:
        with suppress(ValueError):
            return from_json(_TEXT_OR_NON_FINITE.sub(_respelt, text))
        hint = "" if text.lstrip().startswith((b"{", b"[")) else "; for a bare value, set `value_field`"
        raise ValueError(f"{error}{hint}") from None


def _respelt(match: re.Match[bytes]) -> bytes:
    return str(Decimal(float(match[1]))).encode() if match[1] else match[0]


def _as_sample(value: Any) -> Any:
    """For a field that is about to be added. A device that sends 21 may send 21.5 next, and null says no type."""
    if isinstance(value, dict):
        return {name: _as_sample(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_as_sample, value))
    return Decimal(f"{value}.0") if type(value) is int and abs(value) < 2**53 else value
