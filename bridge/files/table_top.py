"""The top of a followed CSV file, which is put in front of each later piece so that the piece can be read alone."""

from contextlib import suppress
from typing import NamedTuple

from bridge.errors import UnreadableInput
from bridge.files.content import Content
from bridge.files.data_file import DataFile
from bridge.files.formats import given_dialect
from bridge.files.header import find_name
from bridge.files.options import FileOptions
from bridge.files.text import NULS, CsvLayout, find_layout, read_lines, read_records, whole_lines_length
from bridge.streams import StreamDefinition

CONTEXT = 1 << 14


class TableTop(NamedTuple):
    layout: CsvLayout
    options: FileOptions
    """Under which every piece has this layout."""
    header: bytes
    text: bytes
    """From the start to some rows below the header, which show how values are spelt."""

    @classmethod
    def of(cls, content: Content, options: FileOptions, definition: StreamDefinition) -> "TableTop":
        before, run, _ = content.read(0, 4 * CONTEXT).partition(NULS)
        content = content.head(whole_lines_length(before)) if run else content
        layout = find_layout(content, given_dialect(options), options.header_line, definition, options.quotes)
        first = next(read_records(content, layout.dialect, layout.start, layout.header_line, CONTEXT))
        options = options.model_copy(update={"delimiter": layout.dialect.delimiter, "header_line": layout.header_line})
        return cls(layout, options, first.texts[0].as_py().rstrip(b"\r\n") + b"\n", content.read(0, first.end))

    @classmethod
    def of_header(cls, header: bytes, options: FileOptions, definition: StreamDefinition) -> "TableTop":
        options = options.model_copy(update={"header_line": 1, "data_line": 2})
        return cls.of(Content(header, "", 0), options, definition)

    @classmethod
    def if_any(cls, content: Content, options: FileOptions, definition: StreamDefinition) -> "TableTop | None":
        with suppress(UnreadableInput):
            return cls.of(content, options, definition)
        return None

    def names_any(self, definition: StreamDefinition) -> bool:
        return any(find_name(name, definition.arrow_schema.names) for name in self.layout.names)

    def is_continued_by(self, content: Content, own: "TableTop | None", definition: StreamDefinition) -> bool:
        """Whether `content` starts with rows of this table, rather than with `own`, which may be its header."""
        if own and own.names_any(definition):
            # What stands above a header is a title, unless it is a row.
            content, delimiter = content.head(own.layout.start), self.layout.dialect.delimiter.encode()
            if not own.layout.has_title or content.read(0, content.size).rstrip().endswith(delimiter):
                return False
        text = Content(self.header + read_lines(content, 0, 1, CONTEXT)[0], "", content.limit)
        for chunk in DataFile(text, self.options).chunks(definition):
            # A first line may be the end of one that was cut, so only those with the header's width count.
            refused = [one.refusal.row for one in chunk.bad if one.as_json is not None]
            if own is None and refused:
                return True
            return len(chunk.records) > 0 and all(chunk.records[0] < one for one in refused)
        return False
