"""Avro schemas that use named types from other schemas, made to stand alone."""

from collections.abc import Callable, Iterable
from typing import Any

from bridge.documents import check_size
from bridge.errors import MalformedDefinition

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
NAMED = ("record", "error", "enum", "fixed")


def standing_alone(schemas: Iterable[Any], others: Iterable[Any] = ()) -> list[Any]:
    """Each schema with every named type spelt out where it is first used. Raises MalformedDefinition."""
    library = _Library()
    try:
        for other in others:
            library.add(other)
        return [library.spelt_out(one, set()) for one in [library.add(schema) for schema in schemas]]
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise MalformedDefinition(f"not a valid Avro schema: {cause}") from None


def outermost_records(schemas: list[Any]) -> list[Any]:
    """Of a list of named types, the records that no other uses, each standing alone."""
    whole, inner = standing_alone(schemas), set[str]()

    def collect(schema: Any) -> Any:
        if isinstance(schema, dict) and schema["type"] in NAMED:
            inner.add(schema["name"])
        return _mapped(schema, collect)

    for schema in whole:
        _mapped(schema, collect)
    return [one for one in whole if isinstance(one, dict) and one["type"] == "record" and one["name"] not in inner]


def _mapped(schema: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to each type directly inside it."""
    if isinstance(schema, list):
        return list(map(change, schema))
    if isinstance(schema, str):
        return schema
    if schema["type"] in ("record", "error"):
        return {**schema, "fields": [{**member, "type": change(member["type"])} for member in schema["fields"]]}
    part = {"array": "items", "map": "values"}.get(schema["type"])
    return {**schema, part: change(schema[part])} if part else schema


class _Library:
    def __init__(self) -> None:
        self._types: dict[str, Any] = {}
        """By full name, each with the named types inside it reduced to their full names."""

    def add(self, schema: Any) -> Any:
        check_size(schema)
        return self._reduced(schema, "")

    def _reduced(self, schema: Any, namespace: str) -> Any:
        if isinstance(schema, str):
            return schema if schema in PRIMITIVES else full_name(schema, namespace)
        if isinstance(schema, list) or schema["type"] not in NAMED:
            return _mapped(schema, lambda inner: self._reduced(inner, namespace))
        name = full_name(schema["name"], schema.get("namespace", namespace))
        reduced = _mapped(schema, lambda inner: self._reduced(inner, name.rpartition(".")[0]))
        reduced = {key: value for key, value in reduced.items() if key != "namespace"} | {"name": name}
        if self._types.setdefault(name, reduced) != reduced:
            raise ValueError(f"{name} is defined in two different ways")
        return name

    def spelt_out(self, schema: Any, seen: set[str]) -> Any:
        if isinstance(schema, str) and schema in self._types and schema not in seen:
            # Without a namespace of its own, it would take that of the record around it.
            apart = {"namespace": ""} if seen and "." not in schema else {}
            seen.add(schema)
            schema = self._types[schema] | apart
        return _mapped(schema, lambda inner: self.spelt_out(inner, seen))


def full_name(name: str, namespace: str | None) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"
