"""The type that an Avro schema describes."""

import uuid
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
from fastavro import parse_schema
from fastavro.schema import SchemaParseException, UnknownType

from bridge.documents import check_size, did_you_mean
from bridge.errors import MalformedDefinition
from bridge.streams.forms.avro_names import NAMED, PRIMITIVES, full_name
from bridge.streams.forms.native import default_text, type_fault
from bridge.streams.json_text import parse_json
from bridge.streams.names import from_avro_name
from bridge.streams.types import BINARY, LOGICAL, MAX_FIELDS, MAX_NESTING, TEMPORAL, Field, Type
from bridge.streams.values import checker

_KIND_OF = {carried: kind for kind, carried in LOGICAL.items()}


def type_of_avro(schema: Any) -> Type:
    """Raises MalformedDefinition. As Avro asks, a logical type that is unknown reads as its underlying type."""
    type_, fault = read_avro(schema)
    if fault:
        raise MalformedDefinition(f"a stream cannot have this Avro schema: {fault}")
    return type_


def read_avro(schema: Any) -> tuple[Type, str | None]:
    """The type of any valid schema, and why no stream can hold it, if none can."""
    reader = _SchemaParser()
    try:
        check_size(schema)
        parse_schema(without_defaults(schema))
        return reader.read(schema, "", 0), reader.fault
    except UnknownType as error:
        name = error.name.get("type") if isinstance(error.name, dict) else error.name
        hint = did_you_mean(str(name).rpartition(".")[2], PRIMITIVES) or "; define it before its first use"
        raise MalformedDefinition(f"the Avro schema uses the unknown type {name!r}{hint}") from None
    except KeyError as error:
        raise MalformedDefinition(f"not a valid Avro schema: {error} is missing") from None
    except (SchemaParseException, ValueError, TypeError, AttributeError) as error:
        raise MalformedDefinition(f"not a valid Avro schema: {error}") from None


def definable(type_: Type) -> Type:
    """Without what only another writer's schema can have: a union of one branch, and null in last place."""
    if type_.kind == "union" and len(type_.children) == 1:
        return definable(type_.children[0])
    fields = tuple(replace(member, type=definable(member.type)) for member in type_.fields)
    return replace(type_, null_at=0, has_fallback=False, fields=fields, children=tuple(map(definable, type_.children)))


def without_defaults(schema: Any) -> Any:
    """Data can be read whatever its writer's defaults are, so a faulty one is no reason to refuse a schema."""
    if isinstance(schema, dict):
        return {name: without_defaults(value) for name, value in schema.items() if name != "default"}
    return [without_defaults(item) for item in schema] if isinstance(schema, list) else schema


class _SchemaParser:
    def __init__(self) -> None:
        self._named: dict[str, tuple[dict[str, Any], str]] = {}
        self._open_records: set[str] = set()
        self._types_left = 4 * MAX_FIELDS
        self.fault: str | None = None

    def read(self, schema: Any, namespace: str, depth: int) -> Type:
        self._types_left -= 1
        if depth > 2 * MAX_NESTING or self._types_left < 0:
            raise ValueError(f"it has more than {MAX_FIELDS:,} fields or {MAX_NESTING} levels")
        if isinstance(schema, list):
            return self._union([self.read(branch, namespace, depth + 1) for branch in schema])
        if schema in PRIMITIVES:
            return Type(schema, nullable=schema == "null")
        if isinstance(schema, str):
            spelt, its_namespace = self._named.get(f"{namespace}.{schema}") or self._named[schema]
            return self.read(spelt, its_namespace, depth)
        type_ = self._complex(schema, namespace, depth + 1)
        if reason := type_fault(type_):
            if type_.kind not in ("record", "list"):
                raise ValueError(reason)
            self.fault = self.fault or reason
        return type_

    def _union(self, branches: list[Type]) -> Type:
        kinds = [branch.kind for branch in branches]
        values = [branch for branch in branches if branch.kind != "null"]
        if kinds.count("null") > 1 or any(one.nullable or one.kind == "union" for one in values):
            raise ValueError("a union holds a union, or holds null twice")
        if not values:
            self.fault = self.fault or "a union holds no value"
        # A union of one branch still writes its index, so it stays a union.
        merged = values[0] if len(values) == 1 and len(branches) == 2 else Type("union", children=tuple(values))
        return replace(merged, nullable=True, null_at=kinds.index("null")) if "null" in kinds else merged

    def _complex(self, schema: dict[str, Any], namespace: str, depth: int) -> Type:
        carrier, logical = schema["type"], schema.get("logicalType", "")
        if carrier in ("array", "map"):
            child = self.read(schema["items" if carrier == "array" else "values"], namespace, depth)
            return Type("list" if carrier == "array" else "map", children=(child,))
        if carrier in NAMED:
            return self._named_type(schema, namespace, depth)
        if carrier == "bytes" and logical == "decimal":
            return Type("decimal", precision=schema["precision"], scale=schema.get("scale", 0))
        if carrier in PRIMITIVES and (carrier, logical) in _KIND_OF:
            return Type(_KIND_OF[carrier, logical])
        return self.read(carrier, namespace, depth)

    def _named_type(self, schema: dict[str, Any], outer_namespace: str, depth: int) -> Type:
        name = full_name(schema["name"], schema.get("namespace", outer_namespace))
        if name in self._open_records:
            self.fault = self.fault or f"{name} contains itself, which a table of columns cannot hold"
            return Type("record", avro_name=name)  # its fields are judged where it first stands
        self._named[name] = (schema, outer_namespace)
        if schema["type"] == "enum":
            symbols = tuple(map(from_avro_name, schema["symbols"]))
            return Type(
                "enum", symbols=symbols, avro_name=name, has_fallback=schema.get("default") in schema["symbols"]
            )
        if schema["type"] == "fixed":
            return replace(_fixed(schema), avro_name=name)
        self._open_records.add(name)
        fields = tuple(self._field(member, name.rpartition(".")[0], depth) for member in schema["fields"])
        self._open_records.remove(name)
        if len({member.name for member in fields}) < len(fields):
            raise ValueError(f"{name} has two fields of one name")
        return Type("record", fields=fields, avro_name=name)

    def _field(self, schema: dict[str, Any], namespace: str, depth: int) -> Field:
        type_ = self.read(schema["type"], namespace, depth)
        default = _default(type_, schema.get("default"))
        aliases = tuple(map(from_avro_name, schema.get("aliases", ())))
        return Field(from_avro_name(schema["name"]), type_, default, aliases, schema.get("doc"))


def _default(type_: Type, written: Any) -> str | None:
    """A default that does not fit its type counts as none."""
    try:
        text = default_text(type_, _stored(type_, written))
        if text is not None:
            checker(type_)(parse_json(text))
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError, pa.ArrowException):
        return None
    return text


def _fixed(schema: dict[str, Any]) -> Type:
    size, logical = schema["size"], schema.get("logicalType")
    if type(size) is not int or size < 1:
        raise ValueError("the size of a fixed is a whole number above 0")
    if logical == "decimal":
        return Type("decimal", precision=schema["precision"], scale=schema.get("scale", 0), size=size)
    if (logical, size) == ("duration", 12):
        return Type("duration")
    return Type("uuid" if (logical, size) == ("uuid", 16) else "fixed", size=size)


def _stored(type_: Type, default: Any) -> Any:
    """The stored form of a default as Avro writes it."""
    if default is None:
        return None
    match type_.kind:
        case "record":
            given = {from_avro_name(name): value for name, value in default.items()}
            return {member.name: _stored(member.type, given.get(member.name)) for member in type_.fields}
        case "list":
            return [_stored(type_.children[0], item) for item in default]
        case "map":
            return [(key, _stored(type_.children[0], item)) for key, item in default.items()]
        case "union":
            return {"member0": _stored(type_.children[0], default)}
        case "enum":
            return from_avro_name(default)
        case "decimal":
            return Decimal(f"{int.from_bytes(default.encode('latin-1'), signed=True)}E-{type_.scale}")
        case "uuid" if type_.size:
            return str(uuid.UUID(bytes=default.encode("latin-1")))
    if type_.kind in BINARY:
        return default.encode("latin-1")
    return default if type_.kind in TEMPORAL else checker(type_)(default)
