"""What a user can say about a file."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from bridge.documents import StrictModel, listed
from bridge.errors import MalformedDefinition
from bridge.streams import Type, parse_definition

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "arrow", "avro", "xlsx"]
EXCEL = "excel"
REPEATABLE = ("type", "time_format")


def _as_pairs(given: Any) -> Any:
    return [f"{name}={value}" for name, value in given.items()] if isinstance(given, Mapping) else listed(given)


_Pairs = Annotated[list[str], BeforeValidator(_as_pairs, json_schema_input_type=str | list[str] | dict[str, str])]


def named_type(pair: str) -> tuple[str, Type]:
    """From `zip=string`. Raises ValueError."""
    name, _, spelt = pair.rpartition("=")
    if not name.strip():
        raise ValueError("expected a field and its type, such as zip=string")
    try:
        return name, parse_definition({"name": "s", "fields": {"f": spelt}}).fields[0].type
    except MalformedDefinition as error:
        raise ValueError(str(error).partition("field 'f': ")[2] or str(error)) from None


def named_pattern(pair: str) -> tuple[str, str]:
    """From `day=%d.%m.%Y`. The name is empty if the pattern stands alone."""
    name, _, pattern = pair.partition("=")
    return (name, pattern) if pattern and not re.search("%[A-Za-z]", name) else ("", pair)


class FileOptions(StrictModel):
    """How to read a file. Whatever is left out is worked out from the file."""

    format: Format | None = None
    """The file's format, where its content and name do not tell."""
    delimiter: str | None = None
    """The character between cells, such as `;` or `tab`."""
    quotes: Literal["enclose", "backslash", "text"] | None = None
    """Whether double quotes `enclose` cells, do so with `backslash` escapes, or are `text` like any other character."""
    encoding: str | None = None
    """The text encoding, such as `utf-8`, `cp1250` or `shift_jis`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other of the two separates thousands."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """Whether the day, the month or the year comes first in a date such as 01/02/24."""
    time_format: _Pairs = []
    """A pattern for times, such as `%Y%m%d%H`, or `excel` for serial days. `FIELD=PATTERN` is for one field."""
    epoch: Literal["s", "ms", "us", "ns"] | None = None
    """The unit in which numbers in the time field count from 1970."""
    header_line: Annotated[int, Field(ge=1)] | None = None
    """The line, from 1, that names the columns. Lines above it are left out."""
    data_line: Annotated[int, Field(ge=2)] | None = None
    """The line on which the rows start. Lines between the header and it, such as units, are left out."""
    totals: Literal["skip", "keep", "refuse"] | None = None
    """Whether to `skip` a last row of totals, `keep` it as a row, or `refuse` it as a bad row."""
    sheet: str | None = None
    """The name of the worksheet. By default the first that is not hidden."""
    type: _Pairs = []
    """A field's type in place of the one that would be inferred, such as `zip=string`. There may be several."""

    @field_validator("type")
    @classmethod
    def _known_types(cls, given: list[str]) -> list[str]:
        for pair in given:
            named_type(pair)
        return given

    @field_validator("time_format")
    @classmethod
    def _whole_patterns(cls, given: list[str]) -> list[str]:
        """strptime makes up a missing year, and ignores a zone's name and a %p without %I."""
        for pattern in {named_pattern(pair)[1] for pair in given} - {EXCEL}:
            try:
                datetime.strptime(datetime(2024, 1, 31, tzinfo=UTC).strftime(pattern), pattern)
            except (ValueError, re.error):
                raise ValueError("expected a pattern that Python's strptime takes, such as %Y%m%d%H") from None
            if not re.search("%[YyG]", pattern):
                raise ValueError(f"expected a pattern with a year, such as %Y%m%d%H, or the word {EXCEL}")
            if ("%I" in pattern) != ("%p" in pattern):
                raise ValueError("%I and %p go together; %H is the hour from 0 to 23")
            if "%Z" in pattern:
                raise ValueError("a zone's name (%Z) does not tell its offset; use %z, or give the stream a `zone`")
        return given

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        given = "\t" if given in ("tab", r"\t") else given
        if given is not None and (len(given) != 1 or not given.isascii() or given.isalnum() or given in '"\r\n\0'):
            raise ValueError("expected one punctuation character such as ; or |, or the word tab")
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            "a".encode("utf-8" if given is None else given)
        except (LookupError, ValueError):
            raise ValueError("expected a text encoding such as utf-8, utf-16, cp1252 or shift_jis") from None
        return given
