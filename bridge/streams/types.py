"""The types that a field can have, and the Arrow type that holds each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa

EpochUnit = Literal["s", "ms", "us", "ns"]
PER_SECOND: dict[str, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# Kinds that take no parameters.
SIMPLE: dict[str, pa.DataType] = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "uuid": pa.string(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time-millis": pa.time32("ms"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp": pa.timestamp("us"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-nanos": pa.timestamp("ns"),
    "duration": pa.binary(12),
    "null": pa.null(),
}
# Kind -> (the Avro type that carries it, its Avro logical type).
LOGICAL = {
    "uuid": ("string", "uuid"),
    "date": ("int", "date"),
    "time": ("long", "time-micros"),
    "time-millis": ("int", "time-millis"),
    "timestamp": ("long", "timestamp-micros"),
    "local-timestamp": ("long", "local-timestamp-micros"),
    **{kind: ("long", kind) for kind in SIMPLE if "timestamp-" in kind},
}
TIMESTAMPS = frozenset(kind for kind in SIMPLE if "timestamp" in kind)
TIMES_OF_DAY = frozenset({"time", "time-millis"})
TEMPORAL = TIMESTAMPS | TIMES_OF_DAY | {"date"}
INTEGERS = frozenset({"int", "long"})
NUMERIC = INTEGERS | {"float", "double", "decimal"}
TEXT = frozenset({"string", "uuid", "enum"})
BINARY = frozenset({"bytes", "fixed", "duration"})
NESTED = frozenset({"list", "map", "record", "union"})

MAX_PRECISION = 76
MAX_FIELDS = 5_000
MAX_NESTING = 24

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31, which ISO 8601 can write


@dataclass(frozen=True)
class Type:
    """A field's type. Only the attributes that belong to its `kind` are set."""

    kind: str
    nullable: bool = False
    precision: int = 0
    scale: int = 0
    size: int = 0
    """Bytes of a `fixed`, and of a decimal or uuid that Avro holds in one."""
    symbols: tuple[str, ...] = ()
    children: tuple[Type, ...] = ()
    """The item of a list, the value of a map, or the branches of a union apart from null."""
    fields: tuple[Field, ...] = ()
    epoch: EpochUnit | None = None
    """The unit in which a whole number is a time."""
    avro_name: str | None = None
    null_at: int = field(default=0, compare=False)
    """The index of null in the Avro union; other than 0 only in other writers' schemas."""
    has_fallback: bool = field(default=False, compare=False)
    """Whether another writer's enum has a default for the symbols that it lacks, or its uuid may be spelt freely."""
    is_guessed: bool = field(default=False, compare=False)
    """Whether a publisher took it for a number from a sample. It then refuses a code such as 007."""

    @cached_property
    def arrow(self) -> pa.DataType:
        """The Arrow type. A union is a struct with one child per branch, of which one is set."""
        match self.kind:
            case "decimal":
                return (pa.decimal128 if self.precision <= 38 else pa.decimal256)(self.precision, self.scale)
            case "fixed":
                return pa.binary(self.size)
            case "enum":
                return pa.string()
            case "list":
                return pa.list_(self.children[0].arrow)
            case "map":
                return pa.map_(pa.string(), self.children[0].arrow)
            case "record":
                return pa.struct([(member.name, member.type.arrow) for member in self.fields])
            case "union":
                return pa.struct([(f"member{at}", branch.arrow) for at, branch in enumerate(self.children)])
        return SIMPLE[self.kind]

    @cached_property
    def has_union(self) -> bool:
        return any(one.kind == "union" for one in walk(self))

    def __str__(self) -> str:
        match self.kind:
            case "decimal":
                text = f"decimal({self.precision},{self.scale})"
            case "fixed":
                text = f"fixed({self.size})"
            case "enum":
                text = f"enum({', '.join(self.symbols)})"
            case "list" | "map" | "union":
                text = f"{self.kind}<{', '.join(map(str, self.children))}>"
            case _:
                text = self.kind
        return f"{text}?" if self.nullable and self.kind != "null" else text


@dataclass(frozen=True)
class Field:
    """A named value of a row or of a nested record."""

    name: str
    type: Type
    default: str | None = None
    """The default as JSON text."""
    aliases: tuple[str, ...] = ()
    """Earlier names, under which old data is still read."""
    description: str | None = field(default=None, compare=False)

    @property
    def required(self) -> bool:
        return self.default is None and not self.type.nullable


def as_guessed(type_: Type) -> Type:
    """With every number in it marked `is_guessed`."""
    fields = tuple(replace(member, type=as_guessed(member.type)) for member in type_.fields)
    children = tuple(map(as_guessed, type_.children))
    return replace(type_, fields=fields, children=children, is_guessed=type_.kind in NUMERIC)


def walk(type_: Type) -> Iterator[Type]:
    """The type and every type inside it."""
    yield type_
    for child in (*type_.children, *(member.type for member in type_.fields)):
        yield from walk(child)


def integer_bounds(type_: Type) -> tuple[int, int]:
    """The lowest and highest integer that an integer or temporal type may hold."""
    if type_.kind == "date":
        return _FIRST_DAY, _LAST_DAY
    if type_.kind in INTEGERS or type_.arrow.unit == "ns":
        limit = 1 << (type_.arrow.bit_width - 1)
        return -limit, limit - 1
    per_day = 86_400 * PER_SECOND[type_.arrow.unit]
    return (0, per_day - 1) if type_.kind in TIMES_OF_DAY else (_FIRST_DAY * per_day, (_LAST_DAY + 1) * per_day - 1)


def as_integers(array: pa.Array) -> pa.Array:
    """The integers behind a temporal or integer array, without a copy."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def nanos_per_tick(type_: Type) -> int:
    """How long one step of a time field is. An integer without `epoch` counts milliseconds."""
    if type_.kind == "date":
        return 86_400 * 10**9
    return 10**9 // PER_SECOND[(type_.epoch or "ms") if type_.kind in INTEGERS else type_.arrow.unit]


def arrow_schema(fields: tuple[Field, ...]) -> pa.Schema:
    return pa.schema([pa.field(member.name, member.type.arrow, member.type.nullable) for member in fields])
