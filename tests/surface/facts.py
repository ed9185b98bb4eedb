"""What users' programs can rely on, one fact to a line. Nothing here names a private module, so code can move freely.

Whatever would break a caller changes or removes a line, and whatever would not only adds lines. That is why a
callable's required parameters share one line, and each optional one has its own. Annotations are left out.
"""

import ast
import dataclasses
import enum
import inspect
import json
import pkgutil
import re
import sys
import textwrap
import typing
from abc import ABC
from importlib import import_module
from importlib.metadata import entry_points

import typer.main
from fastapi import APIRouter
from fastapi.routing import APIWebSocketRoute
from pydantic import BaseModel

import bridge
import kbridge_plugins
from tests.support import ROOT

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_PROTOCOLS = re.compile(r"__(a?enter|a?exit|a?iter|a?next|len|getitem|contains|call|bool|arrow_c_stream)__")


def modules():
    found = pkgutil.walk_packages(bridge.__path__, "bridge.")
    return [import_module(one.name) for one in found if not one.name.endswith("__main__")]


def python_names():
    for module in modules():
        for name in vars(module).get("__all__", ()):
            yield from _described(f"python {module.__name__}.{name}", getattr(module, name))


def _described(path, thing):
    yield path
    if isinstance(thing, type):
        yield from _class(path, thing)
    elif inspect.isroutine(thing) or hasattr(thing, "__wrapped__"):
        yield from _signature(path, inspect.unwrap(thing))


def _class(path, class_):
    for base in {base for ours in filter(_is_ours, class_.__mro__) for base in ours.__bases__}:
        if _is_public(base):
            yield f"{path} is a {base.__name__}"
    if issubclass(class_, enum.Enum):
        yield from (f"{path}.{name} = {member.value!r}" for name, member in class_.__members__.items())
        return
    if issubclass(class_, tuple):
        yield f"{path} unpacks as {', '.join(class_._fields)}"
        yield from _signature(path, class_.__new__)
    elif inspect.isfunction(class_.__init__) and not issubclass(class_, BaseModel):
        yield from _signature(path, class_.__init__)
    for name in {name for base in filter(_is_ours, class_.__mro__) for name in _members(base)}:
        if not name.startswith(("_", "model_")) or _PROTOCOLS.fullmatch(name):
            member = inspect.getattr_static(class_, name, None)
            yield f"{path}.{name}"
            if inspect.isfunction(function := getattr(member, "__func__", member)):
                yield from _signature(f"{path}.{name}", function)
            elif name in ("status", "code") and issubclass(class_, Exception):
                yield f"{path}.{name} = {member!r}"


def _is_ours(class_):
    return class_.__module__.startswith("bridge.")


def _is_public(class_):
    if not _is_ours(class_):
        return class_ not in (object, ABC, typing.Generic)
    name, loaded = class_.__name__, [vars(one) for path, one in sys.modules.items() if path.startswith("bridge.")]
    return any(names.get(name) is class_ and name in names.get("__all__", ()) for names in loaded)


def _members(class_):
    """Those that the class declares, and those that its methods set."""
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(class_))))
    stored = [one for one in nodes if isinstance(one, ast.Attribute) and isinstance(one.ctx, ast.Store)]
    of_self = [one.attr for one in stored if getattr(one.value, "id", None) == "self"]
    return {*vars(class_), *inspect.get_annotations(class_), *of_self}


def _signature(path, function):
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    parameters = [one for one in parameters if not one.name.startswith("_")]
    required = [
        one.name if one.kind in _POSITIONAL else f"{one.name}="
        for one in parameters
        if one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    yield f"{path}({', '.join(required)}){' async' if is_async else ''}"
    for place, one in enumerate(parameters, 1):
        if one.kind == one.VAR_POSITIONAL:
            yield f"{path} takes *{one.name}"
        elif one.kind == one.VAR_KEYWORD:
            yield from (f"{path} takes {name}=" for name in _keywords(function, one))
        elif one.default is not one.empty:
            yield f"{path} takes {one.name}={_spelt(one.default)}"
            yield from [f"{path} takes {one.name} at {place}"] if one.kind in _POSITIONAL else []


def _keywords(function, parameter):
    hint = parameter.annotation
    hint = eval(hint, function.__globals__) if isinstance(hint, str) else hint
    return typing.get_args(hint)[0].__annotations__ if typing.get_origin(hint) is typing.Unpack else ["**"]


def _spelt(value):
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel) or " at 0x" in repr(value):
        return "..."
    return repr(value.value if isinstance(value, enum.Enum) else value)


def commands():
    (script,) = entry_points(group="console_scripts", name="kbridge")
    root = typer.main.get_command(sys.modules[script.load().__module__].app)
    for name, command in {"kbridge": root, **{f"kbridge {name}": one for name, one in root.commands.items()}}.items():
        yield f"command {name} needs ({', '.join(one.opts[0] for one in command.params if one.required)})"
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        for one in command.params:
            spellings = [f"argument {arguments.index(one) + 1}"] if one in arguments else one.opts + one.secondary_opts
            choices = type_ if isinstance(type_ := one.type_descriptor.annotation, enum.EnumType) else ()
            for path in (f"command {name} {spelling}" for spelling in spellings):
                yield f"{path} = {_spelt(one.default)}{' flag' if getattr(one, 'is_flag', False) else ''}"
                yield from (f"{path} takes {choice.value}" for choice in choices)
                yield from [f"{path} repeats"] if one.multiple or one.nargs == -1 else []
                yield from [f"{path} reads ${one.envvar}"] if one.envvar else []


def routes(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route, parameters = f"route {method.upper()} {path}", operation.get("parameters", [])
            yield f"{route} needs ({', '.join(sorted(one['name'] for one in parameters if one['required']))})"
            for one in parameters:
                yield from _keys(f"{route} {one['in']} {one['name']}", one["schema"], openapi)
            bodies = {"body": operation.get("requestBody", {})}
            bodies |= {f"answer {status}": one for status, one in operation["responses"].items() if status < "300"}
            for what, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    yield from _keys(f"{route} {what} {media_type} ", content.get("schema", {}), openapi)


def other_routes():
    """Those that OpenAPI leaves out: pages, WebSockets with the keys of their queries and messages, and Flight."""
    for module in modules():
        names = vars(module).values()
        for route in (route for one in names if isinstance(one, APIRouter) for route in one.routes):
            if isinstance(route, APIWebSocketRoute):
                yield f"route WS {route.path}"
                for model in filter(_is_our_model, route.endpoint.__globals__.values()):
                    schema = model.model_json_schema()
                    for name, node in schema.get("properties", {}).items():
                        yield from _keys(f"route WS {route.path} {name}", node, schema)
            elif not getattr(route, "include_in_schema", True):
                yield from (f"route {method} {route.path}" for method in route.methods)
        for table in (one for one in names if isinstance(one, dict)):
            yield from (f"route RPC {key}" for key in table if re.match(r"/(arrow\.flight|io\.deephaven)\.", str(key)))


def _is_our_model(thing):
    return isinstance(thing, type) and issubclass(thing, BaseModel) and _is_ours(thing)


def settings():
    for name in ("config", "definition"):
        schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
        yield from _keys(f"setting {name}", schema, schema)
    for kind in ("publisher", "collector", "emitter"):
        for name, plugin in getattr(kbridge_plugins, f"bridge_{kind}s")().items():
            schema = plugin.Config.model_json_schema()
            yield from _keys(f"setting {name} {kind}", schema, schema)


def _keys(path, node, document, within=()):
    """The keys, defaults and choices that a JSON Schema describes."""
    if not isinstance(node, dict):
        return
    yield path.rstrip()
    yield from [f"{path} = {json.dumps(node['default'])}"] if not isinstance(node.get("default", {}), dict) else []
    yield from (f"{path} takes {choice}" for choice in node.get("enum", ()))
    yield from (
        [f"{path} needs ({', '.join(sorted(node['required']))})"]
        if "answer" not in path and node.get("required")
        else []
    )
    if (reference := node.get("$ref")) and reference not in within:
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from _keys(path, target, document, (*within, reference))
    for option in node.get("anyOf", ()):
        yield from _keys(path, option, document, within)
    for name, child in node.get("properties", {}).items():
        yield from _keys(f"{path}.{name}", child, document, within)
    for child in (node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
        if isinstance(child, dict) and ("$ref" in child or "anyOf" in child or "enum" in child):
            yield from _keys(f"{path}.*", child, document, within)


def metrics(scrape):
    for name, kind in re.findall(r"^# TYPE (kbridge_\w+) (\w+)$", scrape, re.MULTILINE):
        yield f"metric {name} {kind}"
    for name, labels in re.findall(r"^(kbridge_\w+)\{(.*)\}", scrape, re.MULTILINE):
        yield from (f"metric {name} label {label}" for label in re.findall(r'(\w+)="', labels))
