"""The types and the patterns of times that a user gives for a file's columns."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from bridge.errors import BadRequest
from bridge.files.header import column_for
from bridge.files.inference import NAN_WORDS, NULL_WORDS
from bridge.files.options import EXCEL, FileOptions, named_pattern, named_type
from bridge.streams import TIMESTAMPS, Field, StreamDefinition, Type

DATED = TIMESTAMPS | {"date"}
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_SERIAL = 61  # spreadsheets disagree about the days before 1 March 1900


def given_types(options: FileOptions, names: Iterable[str]) -> dict[str, Type]:
    return {column_for("--type", name, list(names)): type_ for name, type_ in map(named_type, options.type)}


def check_types(options: FileOptions, definition: StreamDefinition) -> dict[str, Type]:
    """The given types. Raises BadRequest if the stream has others."""
    types = given_types(options, [member.name for member in definition.fields])
    for name, given in types.items():
        actual = definition.field(name).type
        if str(replace(given, nullable=actual.nullable)) != str(actual):
            raise BadRequest(
                f"{definition.id} exists, and its {name!r} is {actual}. Leave out --type, or choose another stream"
            )
    return types


def given_patterns(options: FileOptions, fields: Iterable[Field], time: str | None) -> dict[str, str]:
    """By field. A pattern without a name is for the time and for every date or timestamp that has no `epoch`."""
    if not options.time_format:
        return {}
    types, named = {member.name: member.type for member in fields}, dict(map(named_pattern, options.time_format))
    patterns = {}
    if pattern := named.pop("", None):
        dated = [name for name, type_ in types.items() if name == time or (type_.kind in DATED and not type_.epoch)]
        if not (patterns := dict.fromkeys(dated, pattern)):
            raise BadRequest(f"no field is known to hold times; name one, as in --time-format 'FIELD={pattern}'")
    return patterns | {column_for("--time-format", name, list(types)): one for name, one in named.items()}


def given_fields(options: FileOptions, definition: StreamDefinition) -> set[str]:
    """The fields whose type or pattern is given, and which must therefore keep their types."""
    with suppress(BadRequest):  # reading the file reports it
        return {*check_types(options, definition), *given_patterns(options, definition.fields, definition.time)}
    return set()


def has_clock(pattern: str) -> bool:
    return bool(re.search("%[HIX]", pattern))


def as_written(value: Any) -> Any:
    """A number as text. Every other value is left as it is."""
    return str(value) if type(value) in (int, float, Decimal) else value


def read_time(pattern: str, value: Any) -> Any:
    """In ISO form. What does not fit the pattern is left for the value check, which takes only ISO forms."""
    if not isinstance(cell := as_written(value), str):
        return value
    if (cell := cell.strip()) in NULL_WORDS or cell in NAN_WORDS:
        return None
    with suppress(ValueError, OverflowError):
        moment = _from_serial(cell) if pattern == EXCEL else datetime.strptime(cell, pattern)
        # strptime takes one digit for two, which among digits that run together is a guess.
        in_full = moment.strftime(re.split("%[fz]", pattern)[0])
        if not re.search("%[YymdjHIM]%[YymdjHIMS]", pattern) or cell.lower().startswith(in_full.lower()):
            return moment.isoformat()
    return cell


def _from_serial(cell: str) -> datetime:
    """To the second if the digits allow that, and otherwise to the millisecond, as a spreadsheet keeps it."""
    match = re.fullmatch(r"(\d{2,7})(?:[.,](\d{1,30}))?", cell, re.ASCII)
    if match is None or int(match[1]) < _FIRST_SERIAL:
        raise ValueError(cell)
    digits = match[2] or "0"
    seconds, leeway = Decimal(f"0.{digits}") * 86400, Decimal(43200).scaleb(-len(digits))
    seconds = round(seconds, 0 if abs(seconds - round(seconds)) <= leeway else 3)
    return _DAY_ZERO + timedelta(days=int(match[1]), milliseconds=int(seconds * 1000))
