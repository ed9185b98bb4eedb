"""Another program's messages as events: rows, tombstones and Debezium's changes, checked against a stream."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from bridge.formats.debezium import changed_row, is_envelope, row_schema
from bridge.formats.messages import Decoded, Messages
from bridge.formats.payloads import PayloadReader
from bridge.streams import StreamDefinition, check_rows, from_avro_name


class ExternalFormat:
    def __init__(self, definition: StreamDefinition, reader: PayloadReader, has_envelopes: bool) -> None:
        self._definition, self._reader = definition, reader
        names = definition.arrow_schema.names
        self._escaped = {plain: name for name in names if (plain := from_avro_name(name)) not in names}
        """Avro's decoder gives `a b` for `a_x0020_b`, which a user's definition may spell either way."""
        self.has_envelopes = has_envelopes
        """Once one has come, tombstones are skipped: Debezium sends each after a delete."""

    def decode(self, messages: Messages) -> Decoded:
        rows, deletes, faults = dict[int, Any](), dict[int, Any](), dict[int, str]()
        for at, (value, _, fault) in self._reader.read(messages, "value", range(len(messages))).items():
            if messages.values[at] is None:
                deletes |= {} if self.has_envelopes else {at: {}}
            elif value is None:
                faults[at] = fault or "its value is null, though it is no tombstone"
            elif not is_envelope(value):
                rows[at] = value
            else:
                self.has_envelopes = True
                try:
                    if (row := changed_row(value)) is None:
                        deletes[at] = value["before"] if isinstance(value.get("before"), dict) else {}
                    else:
                        rows[at] = row
                except ValueError as error:
                    faults[at] = str(error)
        return self._checked(rows | self._deletes(messages, deletes, faults), faults)

    def _deletes(self, messages: Messages, before: dict[int, Any], faults: dict[int, str]) -> dict[int, Any]:
        """The key comes from the row as it was before, or else from the message's key."""
        key, time = self._definition.key, self._definition.time
        keyless = [at for at, row in before.items() if any(row.get(name) is None for name in key)]
        for at, (value, _, fault) in self._reader.read(messages, "key", keyless).items():
            before[at] = value if isinstance(value, dict) else {key[0]: value}
            faults |= {} if fault is None else {at: fault}
        return {
            at: {name: row[name] for name in (*key, time) if row.get(name) is not None} | {"_delete": True}
            for at, row in before.items()
            if at not in faults
        }

    def _checked(self, rows: dict[int, Any], faults: dict[int, str]) -> Decoded:
        for at, row in rows.items() if self._escaped else ():
            rows[at] = {self._escaped.get(k, k): v for k, v in row.items()} if isinstance(row, dict) else row
        # Another sender's numbers would make later rows look like duplicates.
        numbered = [at for at, row in rows.items() if isinstance(row, dict) and "_sequence" in row]
        faults |= dict.fromkeys(numbered, "field '_sequence': only a named publisher can give one")
        positions = sorted(rows.keys() - numbered)
        checked = check_rows(self._definition, [rows[at] for at in positions])
        faults |= {positions[refusal.row]: refusal.cause for refusal in checked.refusals}
        refused = {at: rows[at] for at in faults if at in rows}
        return Decoded(checked.events, np.array(positions, np.int64)[checked.positions], faults, refused)


def sample_rows(reader: PayloadReader, messages: Messages) -> Iterator[tuple[int, dict[str, Any], Any]]:
    """For defining a stream: each readable row with its position, and its Avro record schema if it has one."""
    for at, (row, schema, _) in reader.read(messages, "value", range(len(messages))).items():
        with suppress(ValueError):
            if is_envelope(row):
                row, schema = changed_row(row), schema and row_schema(schema)
            if isinstance(row, dict):
                yield at, row, next(one for one in schema if one != "null") if isinstance(schema, list) else schema
