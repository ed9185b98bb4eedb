"""A definition's Avro schemas."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

from fastavro import parse_schema
from fastavro.schema import SchemaParseException

from bridge.errors import MalformedDefinition
from bridge.streams.definition import StreamDefinition, key_fields
from bridge.streams.names import to_avro_full_name, to_avro_name, to_avro_type_name
from bridge.streams.types import BINARY, LOGICAL, TEXT, Field, Type
from bridge.streams.values import stored_default


def avro_schema(definition: StreamDefinition) -> dict[str, Any]:
    """The Avro schema of the stream's messages. In every union, null comes first."""
    schema = _SchemaWriter().record(definition.fields, to_avro_full_name(definition.name))
    if definition.description:
        schema["doc"] = definition.description
    try:
        parse_schema(schema)
    except SchemaParseException as error:
        raise MalformedDefinition(f"stream {definition.name!r} has no valid Avro schema: {error}") from None
    return schema


def avro_key_schema(definition: StreamDefinition) -> dict[str, Any] | None:
    """The schema of a framed key. None where there is no key, or it is plain UTF-8."""
    fields = key_fields(definition)
    if not fields or (len(fields) == 1 and fields[0].type.kind in TEXT):
        return None
    bare = [Field(member.name, member.type) for member in fields]
    return _SchemaWriter().record(bare, to_avro_full_name(definition.name) + "_key")


class _SchemaWriter:
    """Writes one schema, in which a named type is spelt out once and referred to after that."""

    def __init__(self) -> None:
        self._named: dict[str, dict[str, Any]] = {}

    def record(self, fields: Sequence[Field], name: str) -> dict[str, Any]:
        return {"type": "record", "name": name, "fields": [self._field(member, name) for member in fields]}

    def _field(self, member: Field, within: str) -> dict[str, Any]:
        type_ = self._type(member.type, f"{within}.{to_avro_type_name(member.name)}")
        schema = {"name": to_avro_name(member.name), "type": type_}
        if not member.required:
            schema["default"] = _default(member.type, stored_default(member))
        if member.aliases:
            schema["aliases"] = [to_avro_name(alias) for alias in member.aliases]
        if member.description:
            schema["doc"] = member.description
        return schema

    def _type(self, type_: Type, name: str) -> Any:
        if type_.kind == "union":
            branches = [self._branch(branch, f"{name}.member{at}") for at, branch in enumerate(type_.children)]
            told_by = {one.get("name", one["type"]) if isinstance(one, dict) else one for one in branches}
            if len(told_by) < len(branches):
                raise MalformedDefinition(f"{type_} has two branches that Avro cannot tell apart")
            return ["null", *branches] if type_.nullable else branches
        branch = self._branch(type_, name)
        return ["null", branch] if type_.nullable and type_.kind != "null" else branch

    def _branch(self, type_: Type, name: str) -> Any:
        if type_.avro_name is None:
            return self._spell(type_, name)
        name = type_.avro_name
        spelt_alone = _SchemaWriter()._spell(type_, name)
        if name not in self._named:
            self._named[name] = spelt_alone
            return self._spell(type_, name)
        if self._named[name] != spelt_alone:
            raise MalformedDefinition(f"two different types have the Avro name {name!r}")
        return name

    def _spell(self, type_: Type, name: str) -> Any:
        kind = type_.kind
        fixed = {"type": "fixed", "name": name, "size": type_.size} if type_.size else {}
        match kind:
            case "record":
                return self.record(type_.fields, name)
            case "enum":
                return {"type": "enum", "name": name, "symbols": [to_avro_name(symbol) for symbol in type_.symbols]}
            case "list":
                return {"type": "array", "items": self._type(type_.children[0], name)}
            case "map":
                return {"type": "map", "values": self._type(type_.children[0], name)}
            case "fixed":
                return fixed
            case "duration":
                return {"type": "fixed", "name": name, "size": 12, "logicalType": kind}
            case "decimal":
                return {
                    "type": "bytes",
                    **fixed,
                    "logicalType": kind,
                    "precision": type_.precision,
                    "scale": type_.scale,
                }
        if kind in LOGICAL:
            carrier, logical = LOGICAL[kind]
            return {"type": carrier, **fixed, "logicalType": logical}
        return kind


def _default(type_: Type, stored: Any) -> Any:
    """Avro writes a default as the JSON of the underlying type, with bytes as the code points 0 to 255."""
    if stored is None:
        return None
    match type_.kind:
        case "record":
            return {to_avro_name(member.name): _default(member.type, stored[member.name]) for member in type_.fields}
        case "list":
            return [_default(type_.children[0], item) for item in stored]
        case "map":
            return {key: _default(type_.children[0], item) for key, item in stored}
        case "union":
            ((member, value),) = stored.items()
            return _default(type_.children[int(member.removeprefix("member"))], value)
        case "enum":
            return to_avro_name(stored)
        case "decimal":
            top, bottom = stored.as_integer_ratio()
            unscaled = top * 10**type_.scale // bottom
            return unscaled.to_bytes(type_.size or unscaled.bit_length() // 8 + 1, signed=True).decode("latin-1")
        case "uuid" if type_.size:
            return uuid.UUID(stored).bytes.decode("latin-1")
        case "float" | "double" if not math.isfinite(stored):
            return "NaN" if math.isnan(stored) else "Infinity" if stored > 0 else "-Infinity"
    return stored.decode("latin-1") if type_.kind in BINARY else stored
