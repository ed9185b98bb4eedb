"""A quick test for CSV that is already spelt as the value check takes it, so that its columns need no tally."""

from collections.abc import Sequence

from bridge.files.content import Content
from bridge.files.inference import ISO_DATE, matches, null_words
from bridge.files.text.layout import CsvLayout
from bridge.files.text.records import read_records
from bridge.streams import NUMERIC, TIMESTAMPS, Type

_MAX_COLUMNS = 100  # past this, one pattern for the row is no longer quick
_CELLS = {
    **dict.fromkeys(NUMERIC, r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"),
    **dict.fromkeys(TIMESTAMPS | {"date"}, rf"{ISO_DATE}([T ]\d\d:[-+:.\dZ]+)?"),
    "boolean": "true|false",
}
_TEXT = r'"([^"]|"")*"|[^,"]*'


def is_plain(content: Content, layout: CsvLayout, types: Sequence[Type]) -> bool:
    cells = [_CELLS.get(type_.kind, "") if null_words(type_) else _TEXT for type_ in types]
    if (
        layout.dialect.delimiter != ","
        or layout.dialect.padded
        or not layout.dialect.quoted
        or len(cells) > _MAX_COLUMNS
    ):
        return False
    row = ",".join(f"({cell})?" for cell in cells)
    return all(
        matches(records.texts[at == 0 :], rf"^({row})?\r?\n?$").all()
        for at, records in enumerate(read_records(content, layout.dialect, layout.start, layout.header_line))
    )
