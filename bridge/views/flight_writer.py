"""Updates as Flight messages. A column of an update is serialized once, whatever else a subscriber takes with it,
and subscribers who take the same get the very same messages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import pyarrow as pa

from bridge.errors import BadRequest, TooLarge
from bridge.streams import TEXT, StreamDefinition
from bridge.views.barrage import BarrageOptions, update_metadata
from bridge.views.deephaven import converter, deephaven_type, unchanged
from bridge.views.dictionaries import Dictionaries, Dictionary
from bridge.views.ipc import SerializedColumn, batch_message, schema_message, serialized
from bridge.views.update import Convert, TableState, UpdatePart, ViewUpdate
from bridge.views.viewport import Ranges

_BATCH_ROWS = 65_536
_MESSAGE_BYTES = (4 << 20) - 1024
"""Within what gRPC's clients take by default."""
_BYTES_OF_A_VALUE = 4
"""The least that a dictionary's value takes: its offset."""


@dataclass(frozen=True)
class FlightLayout:
    """Which columns the schema has, and how they travel."""

    definition: StreamDefinition
    columns: tuple[int, ...]
    dictionary_columns: tuple[int, ...] = ()
    barrage: BarrageOptions | None = None
    """None for a plain Arrow stream, in the columns' own types."""

    def __post_init__(self) -> None:
        for at in self.dictionary_columns:
            if (member := self.definition.fields[at]).type.kind not in TEXT:
                raise BadRequest(f"only text can be a dictionary column, and {member.name!r} is a {member.type}")

    @cached_property
    def options(self) -> BarrageOptions:
        return self.barrage or BarrageOptions()

    def value_type(self, at: int) -> pa.DataType:
        type_ = self.definition.fields[at].type
        return deephaven_type(type_) if self.barrage else type_.arrow

    @cached_property
    def schema(self) -> pa.Schema:
        fields = []
        for at in self.columns:
            member, type_ = self.definition.fields[at], self.value_type(at)
            type_ = pa.dictionary(pa.int32(), type_) if at in self.dictionary_columns else type_
            type_ = pa.list_(type_) if self.options.columns_as_list else type_
            fields.append(pa.field(member.name, type_, member.type.nullable or self.barrage is not None))
        return pa.schema(fields)


class _DictionaryPrefix(NamedTuple):
    """The first values of a dictionary, which a subscriber must have before it can read a message."""

    dictionary: Dictionary
    length: int


_Messages = list[tuple[bytes, dict[int, _DictionaryPrefix]]]


def _wrapped(column: pa.Array, as_list: bool) -> pa.Array:
    return pa.ListArray.from_arrays([0, len(column)], column) if as_list else column


@lru_cache(maxsize=256)
def _empty(type_: pa.DataType, as_list: bool) -> SerializedColumn:
    return serialized(_wrapped(pa.array([], type_), as_list))


class FlightWriter:
    """For one subscriber, whose dictionaries it remembers."""

    def __init__(self, layout: FlightLayout) -> None:
        self._layout, options = layout, layout.options
        self._batch_rows = 2**31 if options.batch_size < 0 else options.batch_size or _BATCH_ROWS
        self._message_bytes = options.max_message_size or _MESSAGE_BYTES
        self._dictionary_ids = {
            at: number for number, at in enumerate(at for at in layout.columns if at in layout.dictionary_columns)
        }
        self._own_dictionaries = Dictionaries()
        self._sent: dict[int, _DictionaryPrefix] = {}
        self._sharing_key = (layout.columns, tuple(self._dictionary_ids), layout.barrage)

    def schema(self, metadata: dict[str, bytes] | None = None) -> bytes:
        return schema_message(self._layout.schema.with_metadata(metadata) if metadata else self._layout.schema)

    def messages(
        self,
        update: ViewUpdate,
        state: TableState,
        columns: tuple[int, ...],
        viewport: Ranges | None = None,
        *,
        reverse: bool = False,
        is_once: bool = False,
    ) -> Iterator[bytes]:
        """The adds, then the modifies. Columns that are not among `columns` come empty."""
        metadata = b""
        if self._layout.barrage:

            def describe() -> bytes:
                chosen = tuple(map(set(columns).__contains__, self._layout.columns))
                return update_metadata(update, state.number, chosen, viewport, reverse=reverse, is_once=is_once)

            metadata = state.once((update, self._layout.columns, columns, viewport, reverse), describe)
        for ids in (update.added_ids, update.modified_ids):
            for part in state.parts(ids, self._batch_rows, self._message_bytes, are_in_view=update.is_in_view):
                yield from self._of_part(update, part, columns, metadata)
                metadata = b""
        if metadata:
            yield from self._of_part(update, state.no_rows(), columns, metadata)

    def _of_part(
        self, update: ViewUpdate, part: UpdatePart, columns: tuple[int, ...], metadata: bytes
    ) -> Iterator[bytes]:
        dictionaries = (update.dictionaries or self._own_dictionaries) if self._dictionary_ids else None
        split = partial(self._split, update, part, frozenset(columns), dictionaries, metadata, 0, part.length)
        for message, needs in part.once((self._sharing_key, columns, dictionaries, metadata), split):
            for at in self._dictionary_ids:
                yield from self._missing_values(part, at, needs.get(at))
            yield message

    def _split(
        self,
        update: ViewUpdate,
        part: UpdatePart,
        columns: frozenset[int],
        dictionaries: Dictionaries | None,
        metadata: bytes,
        start: int,
        stop: int,
    ) -> _Messages:
        layout, as_list, encoded, needs = self._layout, self._layout.options.columns_as_list, [], {}
        for at in layout.columns:
            if at not in columns or start == stop:
                encoded.append(_empty(pa.int32() if at in self._dictionary_ids else layout.value_type(at), as_list))
                continue
            encoding: Convert | Dictionaries
            if dictionaries is not None and at in self._dictionary_ids:
                encoding = dictionaries
                rows = len(update.added) + len(update.modified) if update.is_in_view else update.size
                column, needs[at] = part.once((at, encoding), partial(_encoded, part, at, dictionaries, rows))
            else:
                type_ = layout.definition.fields[at].type
                encoding = converter(type_, layout.options.deephaven_nulls) if layout.barrage else unchanged
                column = part.column(at, encoding)
            make = partial(_serialized_slice, column, start, stop, as_list)
            encoded.append(part.once((at, encoding, as_list, start, stop), make))
        message = batch_message(1 if as_list else stop - start, encoded, metadata)
        if self._fits(message, stop - start):
            return [(message, needs)]
        half, middle = partial(self._split, update, part, columns, dictionaries), (start + stop) // 2
        return half(metadata, start, middle) + half(b"", middle, stop)

    def _fits(self, message: bytes, values: int) -> bool:
        """One value that is too large is sent all the same, unless the subscriber has named its limit."""
        if len(message) > self._message_bytes and values <= 1 and self._layout.options.max_message_size:
            raise TooLarge(
                f"a message of {len(message):,} bytes cannot be split further; "
                f"raise max_message_size from {self._message_bytes:,}"
            )
        return len(message) <= self._message_bytes or values <= 1

    def _missing_values(self, part: UpdatePart, at: int, need: _DictionaryPrefix | None) -> Iterator[bytes]:
        """The first batch of a dictionary replaces what the subscriber has, even if empty. The rest append."""
        sent = self._sent.get(at)
        need = need or sent or _DictionaryPrefix(Dictionary(), 0)
        appends = sent is not None and sent.dictionary is need.dictionary
        start = sent.length if sent and appends else 0
        step = min(self._batch_rows, max(1, self._message_bytes // _BYTES_OF_A_VALUE))
        # A late subscriber may lack the values of the whole table, which no part should keep.
        is_shared = need.length - start <= part.length
        while start < need.length or not appends:
            stop = min(need.length, start + step)
            make = partial(self._of_values, self._dictionary_ids[at], need.dictionary, start, stop, appends)
            key = (self._sharing_key, at, need.dictionary, start, stop, appends)
            yield from part.once(key, make) if is_shared else make()
            start, appends = stop, True
        self._sent[at] = _DictionaryPrefix(need.dictionary, start)

    def _of_values(self, number: int, dictionary: Dictionary, start: int, stop: int, appends: bool) -> list[bytes]:
        values = serialized(pa.array(dictionary.values[start:stop], pa.string()))
        message = batch_message(stop - start, [values], dictionary=(number, appends))
        if self._fits(message, stop - start):
            return [message]
        half, middle = partial(self._of_values, number, dictionary), (start + stop) // 2
        return half(start, middle, appends) + half(middle, stop, True)


def _encoded(part: UpdatePart, at: int, dictionaries: Dictionaries, rows: int) -> tuple[pa.Array, _DictionaryPrefix]:
    dictionary = dictionaries.current(at, rows)
    return dictionary.indexes(part.column(at, unchanged)), _DictionaryPrefix(dictionary, len(dictionary.values))


def _serialized_slice(column: pa.Array, start: int, stop: int, as_list: bool) -> SerializedColumn:
    return serialized(_wrapped(column[start:stop], as_list))
