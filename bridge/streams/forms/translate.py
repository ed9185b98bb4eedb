"""Definitions in other forms. Each is translated into the native form, which alone is checked."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import bridge.streams.forms.wso2 as _wso2
from bridge.documents import check_size, load_document
from bridge.errors import MalformedDefinition
from bridge.streams.classes import form_of_class
from bridge.streams.definition import StreamDefinition
from bridge.streams.forms.avro_names import outermost_records
from bridge.streams.forms.from_avro import definable, type_of_avro
from bridge.streams.forms.native import field_form, parse_definition
from bridge.streams.names import from_avro_name

_STRING_OR_COMMENT = re.compile(
    r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|(//[^\n]*|/\*.*?(?:\*/|\Z))|["'].*""", re.DOTALL
)


def read_definitions(
    source: Any, *, name: str | None = None, key: Sequence[str] | str = (), time: str | None = None
) -> list[StreamDefinition]:
    """The definitions in the native form, WSO2's, an Avro schema, a dataclass or a pydantic model.

    The source may be text, or a list of definitions. `name`, `key` and `time` replace what it says, since most
    forms cannot say them. Raises MalformedDefinition.
    """
    try:
        document = load_form(source) if isinstance(source, str | bytes) else source
        check_size(document)
    except ValueError as error:
        raise MalformedDefinition(f"not a stream definition: {error}") from None
    documents = document if isinstance(document, list) and document else [document]
    if len(documents) > 1 and all(map(_is_named_type, documents)):
        documents = outermost_records(documents) or documents
    if name and len(documents) > 1:
        raise MalformedDefinition(f"there are {len(documents)} definitions, which cannot share the name {name!r}")
    given = {
        setting: value
        for setting, value in (("name", name), ("key", key if isinstance(key, str) else list(key)), ("time", time))
        if value
    }
    return [parse_definition({**_as_native(one), **given}) for one in documents]


def load_form(text: str | bytes) -> Any:
    """As `load_document`, and also JSON with comments, single quotes or tabs. Raises ValueError."""
    try:
        document = load_document(text)
        if is_definition(document):
            return document
        fault = None
    except ValueError as error:
        fault = error
    spelt = text.decode("utf-8-sig", errors="replace") if isinstance(text, bytes) else text
    if re.match(r"\s*(//|/\*|[{\[])", spelt) and "\ufffd" not in spelt:
        # Line breaks stay, so that a fault is still reported on its own line.
        bare = _STRING_OR_COMMENT.sub(lambda one: "\n" * one[0].count("\n") if one[1] else one[0], spelt)
        return load_document(bare.replace("\t", " "))
    if fault:
        raise fault
    return document


def is_definition(document: Any) -> bool:
    """Whether it is meant as a definition, and not as rows."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, Mapping) or "name" not in (str(key).lower() for key in first):
        return False
    has_fields = isinstance(first.get("fields"), Mapping) or _lists_fields(first)
    return has_fields or _is_named_type(first) or _wso2.is_definition(first)


def _lists_fields(document: Mapping[str, Any]) -> bool:
    listed = document.get("fields")
    return isinstance(listed, list) and any(
        isinstance(one, Mapping) and {"name", "type"} <= one.keys() for one in listed
    )


def _is_named_type(document: Any) -> bool:
    parts = (("record", "fields"), ("enum", "symbols"), ("fixed", "size"))
    return isinstance(document, Mapping) and any(
        document.get("type") == kind and part in document for kind, part in parts
    )


def _is_avro(document: Mapping[str, Any]) -> bool:
    return document.get("type") == "record" and isinstance(document.get("fields"), list)


def _as_native(document: Any) -> Mapping[str, Any]:
    if isinstance(document, type):
        return form_of_class(document)
    if not isinstance(document, Mapping):
        raise MalformedDefinition("not a stream definition: expected a mapping with `name` and `fields`")
    if _wso2.is_definition(document):
        return _wso2.as_native(document)
    if not _is_avro(document):
        if document.get("type") in ("enum", "fixed", "array", "map"):
            raise MalformedDefinition(f"the Avro schema is of type {document['type']}; a stream needs a record")
        if _lists_fields(document):
            raise MalformedDefinition(
                '`fields` is a list: write it as a mapping of names to types, or add "type": "record" if this is Avro'
            )
        return document
    fields = {member.name: field_form(member) for member in definable(type_of_avro(document)).fields}
    name = from_avro_name(document["name"].rpartition(".")[2])
    return {"name": name, "description": document.get("doc"), "fields": fields}
