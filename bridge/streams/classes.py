"""Dataclasses and pydantic models as definitions, and their instances as rows."""

import dataclasses
import datetime as dt
import enum
import types
import typing
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from bridge.errors import MalformedDefinition
from bridge.streams.types import MAX_NESTING

_SIMPLE: dict[Any, str] = {
    str: "string",
    bool: "boolean",
    int: "long",
    float: "double",
    bytes: "bytes",
    dt.datetime: "timestamp",
    dt.date: "date",
    dt.time: "time",
    uuid.UUID: "uuid",
}
_DIGITS, _PLACES = 38, 9


def form_of_class(cls: type) -> dict[str, Any]:
    try:
        return {"name": cls.__name__, "fields": _fields(cls, "", 0)}
    except (NameError, TypeError) as error:
        raise MalformedDefinition(f"the class {cls.__name__}: {error}") from None


def _infos(cls: type) -> dict[str, FieldInfo]:
    if issubclass(cls, BaseModel):
        return dict(cls.model_fields)
    if not dataclasses.is_dataclass(cls):
        raise TypeError("it is neither a dataclass nor a pydantic model")
    hints = typing.get_type_hints(cls, include_extras=True)
    return {one.name: FieldInfo.from_annotated_attribute(hints[one.name], one) for one in dataclasses.fields(cls)}


def _fields(cls: type, within: str, depth: int) -> dict[str, Any]:
    """What a factory makes may differ each time, so only a plain default becomes the field's."""
    forms = {}
    for name, info in _infos(cls).items():
        forms[name] = form = _type(info.annotation, info.metadata, within + name, depth)
        if not info.is_required() and (info.default_factory is None or info.default_factory in (list, dict)):
            form["default"] = info.get_default(call_default_factory=True)
        if info.description:
            form["description"] = info.description
    return forms


def _type(hint: Any, marks: Sequence[Any], path: str, depth: int) -> dict[str, Any]:
    if depth > MAX_NESTING:
        raise TypeError(f"field {path.partition('.')[0]!r} contains itself, or is nested too deeply")
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)

    def inner(part: Any, marks: Sequence[Any] = ()) -> dict[str, Any]:
        return _type(part, marks, path, depth + 1)

    if origin is typing.Annotated:
        return inner(arguments[0], [*marks, *FieldInfo.from_annotation(hint).metadata])
    if origin in (typing.Union, types.UnionType):
        branches = [inner(one, marks) for one in arguments if one is not types.NoneType]
        form = branches[0] if len(branches) == 1 else {"type": "union", "of": branches}
        return form | {"nullable": types.NoneType in arguments}
    if origin is typing.Literal:
        return {"type": "enum", "symbols": list(arguments)}
    if origin in (list, Sequence):
        return {"type": "list", "items": inner(arguments[0])}
    if origin in (dict, Mapping) and arguments[0] is str:
        return {"type": "map", "values": inner(arguments[1])}
    if hint is Decimal:
        digits, places = (_marked(marks, *one) for one in (("max_digits", _DIGITS), ("decimal_places", _PLACES)))
        return {"type": f"decimal({digits},{places})"}
    if hint in _SIMPLE:
        return {"type": _SIMPLE[hint]}
    if isinstance(hint, type) and issubclass(hint, enum.Enum) and all(isinstance(one.value, str) for one in hint):
        return {"type": "enum", "symbols": [one.value for one in hint]}
    if isinstance(hint, type) and (dataclasses.is_dataclass(hint) or issubclass(hint, BaseModel)):
        return {"type": "record", "fields": _fields(hint, f"{path}.", depth + 1)}
    raise TypeError(f"field {path!r} is a {hint}, for which a stream has no type")


def _marked(marks: Sequence[Any], name: str, default: int) -> int:
    return next((getattr(one, name) for one in marks if getattr(one, name, None) is not None), default)


def as_mapping(value: Any) -> Any:
    """An instance's fields by name. Anything else is returned as it is."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}
    return value
