"""What a user can say about a file."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from bridge.documents import StrictModel

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "arrow", "avro", "xlsx"]


class FileOptions(StrictModel):
    """How to read a file. Whatever is left out is worked out from the file."""

    format: Format | None = None
    """The file's format, where its content and name do not tell."""
    delimiter: str | None = None
    """The character between cells, such as `;` or `tab`."""
    quotes: Literal["enclose", "text"] | None = None
    """Whether double quotes enclose cells, as they usually do, or are `text` like any other character."""
    encoding: str | None = None
    """The text encoding, such as `utf-8`, `cp1250` or `shift_jis`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other of the two separates thousands."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in a date such as 01/02/2024."""
    epoch: Literal["s", "ms", "us", "ns"] | None = None
    """The unit in which numbers in the time field count from 1970."""
    header_line: Annotated[int, Field(ge=1)] | None = None
    """The line, from 1, that names the columns. Lines above it are left out."""
    sheet: str | None = None
    """The name of the worksheet. By default the first that is not hidden."""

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
