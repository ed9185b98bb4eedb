"""A plugin's settings as people read them, all taken from its Config model."""

import inspect
import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ByteSize, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from bridge.config.emitters import Batching
from bridge.documents import spell_duration
from bridge.plugin import Emitter, FoundPlugin

SETTING_COLUMNS = ["setting", "type", "default", "meaning"]
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}
_FORMATS = {"password": "secret", "path": "path", "uri": "URL"}


def plugin_summary(found: FoundPlugin) -> str:
    return plugin_description(found).partition("\n")[0]


def plugin_description(found: FoundPlugin) -> str:
    return inspect.cleandoc(found.plugin.__doc__ or "")


def plugin_settings(found: FoundPlugin) -> list[dict[str, str]]:
    """A row for each, with those of nested models under dotted names."""
    rows = list(settings_of(found.plugin.Config))
    if issubclass(found.plugin, Emitter) and found.plugin.default_batch:
        batch = Batching.model_validate(found.plugin.default_batch)
        default = ", ".join(f"{name}: {_spelt(value)}" for name, value in batch)
        rows.append(
            dict(zip(SETTING_COLUMNS, ["batch", "mapping", f"{{{default}}}", "As for any emitter."], strict=True))
        )
    return rows


def settings_of(model: type[BaseModel], prefix: str = "", within: tuple[type, ...] = ()) -> Iterator[dict[str, str]]:
    schema, within = model.model_json_schema(), (*within, model)
    named = schema.get("$defs", {})
    properties = (named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema)["properties"]
    for name, field in model.model_fields.items():
        name = field.alias or name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from settings_of(field.annotation, f"{prefix}{name}.", within)
            continue
        section = _optional_section(field)
        section = None if section in within else section
        type_ = "mapping" if section else _type(properties.get(name, {}), named)
        meaning = " ".join((field.description or "").split())
        yield dict(zip(SETTING_COLUMNS, [prefix + name, type_, _default(field), meaning], strict=True))
        if section:
            yield from settings_of(section, f"{prefix}{name}.", within)


def _optional_section(field: FieldInfo) -> type[BaseModel] | None:
    """The model of `Model | None`."""
    match [one for one in get_args(field.annotation) if one is not NoneType]:
        case [type() as model] if issubclass(model, BaseModel) and NoneType in get_args(field.annotation):
            return model
    return None


def _type(node: Any, named: Mapping[str, Any]) -> str:
    if not isinstance(node, Mapping):
        return "any"
    if "$ref" in node:
        target = named[node["$ref"].rpartition("/")[2]]
        return f"{{{', '.join(target['properties'])}}}" if "properties" in target else _type(target, named)
    if "anyOf" in node:
        words = list(dict.fromkeys(_type(one, named) for one in node["anyOf"] if one.get("type") != "null"))
        return "size" if "size" in words else " or ".join(words)
    if "enum" in node or "const" in node:
        return " or ".join(map(repr, node.get("enum") or [node["const"]]))
    if node.get("type") == "array":
        return f"list of {_type(node.get('items'), named)}"
    if "ms|s|m" in (pattern := node.get("pattern", "")):
        return "duration"
    if pattern == ByteSize.byte_string_pattern:
        return "size"
    return _FORMATS.get(node.get("format", "")) or _WORDS.get(type_ := str(node.get("type", "any")), type_)


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else _spelt(field.get_default(call_default_factory=True))


def _spelt(value: Any) -> str:
    if value is None or value in ({}, [], ()):
        return ""
    if isinstance(value, SecretStr):
        return "hidden"
    if isinstance(value, ByteSize):
        return value.human_readable(decimal=value % 1000 == 0).replace(".0", "")
    if isinstance(value, timedelta):
        return spell_duration(value)
    plain = to_jsonable_python(value, fallback=str)
    return plain if isinstance(plain, str) else json.dumps(plain)
