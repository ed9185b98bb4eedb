"""Avro a row at a time, for batches too small to repay the fixed cost of working by columns."""

from io import BytesIO
from typing import Any

import pyarrow as pa
from fastavro import parse_schema, schemaless_reader, schemaless_writer

from bridge.streams import TEMPORAL, Type, arrow_schema, as_integers, integer_bounds

MOST_ROWS = 64
_AS_IN_AVRO = {"string", "bytes", "boolean", "int", "long", "double"}


class RowCodec:
    """For a record of plain fields. It refuses nothing itself: what it is not sure of is left to the columns."""

    def __init__(self, record: Type, frame: bytes) -> None:
        self._frame, self._struct = frame, pa.struct(arrow_schema(record.fields))
        types = {member.name: member.type for member in record.fields}
        self._is_temporal = {name: one.kind in TEMPORAL for name, one in types.items()}
        self._bounds = {name: integer_bounds(one) for name, one in types.items() if one.kind in TEMPORAL | {"int"}}
        # An int has the same bytes as a long, and Arrow takes a time as the number that Avro has.
        kinds = {name: "long" if name in self._bounds else one.kind for name, one in types.items()}
        fields = [
            {"name": name, "type": ["null", kind] if types[name].nullable else kind} for name, kind in kinds.items()
        ]
        self._schema = parse_schema({"type": "record", "name": "row", "fields": fields})

    @staticmethod
    def suits(record: Type) -> bool:
        return all(one.type.kind in _AS_IN_AVRO | TEMPORAL and not one.type.null_at for one in record.fields)

    def encode(self, rows: pa.RecordBatch) -> list[bytes | None]:
        pairs = zip(rows.columns, self._is_temporal.values(), strict=True)
        columns = [(as_integers(column) if is_temporal else column).to_pylist() for column, is_temporal in pairs]
        return [self._framed(dict(zip(self._is_temporal, row, strict=True))) for row in zip(*columns, strict=True)]

    def decode(self, values: list[bytes | None]) -> pa.RecordBatch | None:
        """None unless each value has this frame, and is just what `encode` would write."""
        rows = []
        for value in values:
            if value is None or not value.startswith(self._frame):
                return None
            try:
                row: Any = schemaless_reader(BytesIO(value[len(self._frame) :]), self._schema)
            except (EOFError, ValueError, LookupError, OverflowError):
                return None
            # fastavro is lenient, but a row that encodes back to the same bytes was read right.
            if self._framed(row) != value:
                return None
            rows.append(row)
        for name, (low, high) in self._bounds.items():
            if not all(row[name] is None or low <= row[name] <= high for row in rows):
                return None
        return pa.RecordBatch.from_struct_array(pa.array(rows, self._struct))

    def _framed(self, row: dict[str, Any]) -> bytes:
        out = BytesIO()
        schemaless_writer(out, self._schema, row)
        return self._frame + out.getvalue()
