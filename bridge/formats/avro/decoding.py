"""Avro to Arrow. One read position per message moves forward field by field."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.formats.avro.buffers import from_values, offsets_from, with_nulls
from bridge.formats.avro.cursor import Cursor, Source
from bridge.formats.avro.encoding import encode
from bridge.formats.avro.scan import find_items
from bridge.streams import INTEGERS, MAX_PRECISION, TEMPORAL, Field, Type, integer_bounds, is_valid

LEFT_OVER = "bytes are left over after the last field"
_STRING = Type("string")
_MAX_DECIMAL_BYTES = 64
_ANY_UUID = r"^(?:urn:uuid:)?\{?(\w{8})-?(\w{4})-?(\w{4})-?(\w{4})-?(\w{12})\}?$"
_VALID_AS_ZEROS = INTEGERS | TEMPORAL | {"float", "double", "boolean", "enum", "string", "bytes"}


def decode(type_: Type, messages: pa.Array, skip: int = 0) -> tuple[pa.Array, dict[int, str]]:
    """One value for each valid message, read from byte `skip` on, and by position why each other was set aside."""
    source = Source(messages)
    cursor = Cursor(source, source.offsets[:-1] + skip, np.arange(len(messages)))
    values = _read(cursor, type_)
    cursor.fail(cursor.at != cursor.end, LEFT_OVER)
    if source.faults:
        values = values.take(np.delete(cursor.owner, list(source.faults)))
    return values, source.faults


def widest(type_: Type) -> Type:
    """For values that are checked after they are decoded: numbers of any size, and a uuid in any spelling."""
    if type_.kind == "decimal":
        return replace(type_, precision=MAX_PRECISION)
    if type_.kind in ("int", "uuid"):
        return replace(type_, kind="long") if type_.kind == "int" else replace(type_, has_fallback=True)
    fields = tuple(replace(member, type=widest(member.type)) for member in type_.fields)
    return replace(type_, fields=fields, children=tuple(map(widest, type_.children)))


def decode_blocks(record: Type, counts: Sequence[int], blocks: Sequence[bytes]) -> pa.Array:
    """The records in blocks of a container file, none of them empty. Raises ValueError if any is damaged."""
    # Behind its count and before a zero, a block is an Avro array.
    heads = encode([Field("count", Type("long"))], [pa.array(counts, pa.int64())])
    arrays = pc.binary_join_element_wise(heads, pa.array(blocks, pa.binary()), b"\0", b"")
    lists, faults = decode(Type("list", children=(record,)), arrays)
    if faults or len(lists.flatten()) != sum(counts):
        raise ValueError(next(iter(faults.values()), LEFT_OVER))
    return lists.flatten()


def _read(cursor: Cursor, type_: Type) -> pa.Array:
    if len(cursor) == 0 or type_.kind == "null":
        return pa.nulls(len(cursor), type_.arrow)
    if type_.kind != "union" and not type_.nullable:
        return _read_value(cursor, type_)
    branches = cursor.branches(type_)
    members = [_read_some(cursor, present, branch) for present, branch in branches]
    if type_.kind != "union":
        return members[0]
    is_null = ~np.logical_or.reduce([present for present, _ in branches])
    return pa.StructArray.from_arrays(members, type=type_.arrow, mask=pa.array(is_null) if type_.nullable else None)


def _read_some(cursor: Cursor, present: NDArray[np.bool_], type_: Type) -> pa.Array:
    """Values at some positions, null at the others."""
    count = np.count_nonzero(present)
    if count == len(cursor):
        return _read_value(cursor, type_)
    if count == 0:
        return pa.nulls(len(cursor), type_.arrow)
    if type_.kind in _VALID_AS_ZEROS:
        # Reading at every position and masking costs less than picking the positions out.
        cursor.present = present
        values = _read_value(cursor, type_)
        cursor.present = None
        return with_nulls(values, present)
    which = np.flatnonzero(present)
    some = cursor.subset(which)
    values = _read_value(some, type_)
    cursor.at[which] = some.at
    places = np.full(len(cursor), -1)
    places[which] = np.arange(len(which))
    return values.take(pa.array(places, mask=places < 0))


def _read_value(cursor: Cursor, type_: Type) -> pa.Array:
    match type_.kind:
        case "bytes":
            return cursor.binaries()
        case "string":
            text = cursor.binaries().view(pa.string())
            is_ascii = np.frombuffer(text.buffers()[2], np.uint8).max(initial=0) < 0x80
            return text if is_ascii else _validated(cursor, text, type_, "text is not UTF-8")
        case "uuid" if type_.size:
            return pa.array([str(uuid.UUID(bytes=raw.tobytes())) for raw in cursor.fixed(16)], pa.string())
        case "uuid":
            text = pc.ascii_lower(cursor.binaries().view(pa.string()))
            text = pc.replace_substring_regex(text, _ANY_UUID, r"\1-\2-\3-\4-\5") if type_.has_fallback else text
            return _validated(cursor, text, type_, "a uuid is malformed")
        case "float" | "double" | "fixed" | "duration":
            return from_values(cursor.fixed(type_.arrow.byte_width), type_.arrow)
        case "boolean":
            octets = cursor.fixed(1).astype(np.int64)
            return pa.array(cursor.within(octets, 0, 1, "a boolean is neither 0 nor 1").astype(bool))
        case "enum":
            index = cursor.within(cursor.varints(), 0, len(type_.symbols) - 1, "an enum has no such symbol")
            return pa.array(type_.symbols).take(index)
        case "decimal":
            return _validated(cursor, _read_decimals(cursor, type_), type_, f"a value does not fit {type_}")
        case "record" if not type_.fields:
            cursor.fail(np.ones(len(cursor), bool), "a record is empty or contains itself, which no stream can hold")
            return pa.nulls(len(cursor), type_.arrow)
        case "record":
            return pa.StructArray.from_arrays([_read(cursor, member.type) for member in type_.fields], type=type_.arrow)
        case "list" | "map":
            items, counts = find_items(cursor, type_)
            offsets = pa.array(offsets_from(counts), pa.int32())
            if type_.kind == "list":
                return pa.ListArray.from_arrays(offsets, _read(items, type_.children[0]))
            keys = _read(items, _STRING).fill_null("")
            return pa.MapArray.from_arrays(offsets, keys, _read(items, type_.children[0]))
    integers = cursor.varints()
    if type_.kind != "long":
        integers = cursor.within(integers, *integer_bounds(type_), f"a value is out of range for {type_.kind}")
    return from_values(integers if type_.arrow.bit_width == 64 else integers.astype(np.int32), type_.arrow)


def _read_decimals(cursor: Cursor, type_: Type) -> pa.Array:
    if type_.size:
        starts, lengths = cursor.at.copy(), np.full(len(cursor), type_.size)
        cursor.at += type_.size
    else:
        starts, lengths = cursor.spans()
    lengths = cursor.within(lengths, 1, _MAX_DECIMAL_BYTES, "a decimal is empty or overlong")
    octets, width = cursor.source.octets, type_.arrow.byte_width
    places = np.arange(max(width, lengths.max()))
    sign = np.where(octets.take(starts, mode="clip") >= 0x80, 0xFF, 0).astype(np.uint8)[:, None]
    lowest_first = octets.take((starts + lengths - 1)[:, None] - places, mode="clip")
    digits = np.where(places < lengths[:, None], lowest_first, sign)
    overflows = (digits[:, width:] != sign).any(axis=1) | ((digits[:, width - 1] ^ sign[:, 0]) >= 0x80)
    cursor.fail(overflows, f"a value does not fit {type_}")
    return from_values(digits[:, :width], type_.arrow)


def _validated(cursor: Cursor, values: pa.Array, type_: Type, reason: str) -> pa.Array:
    """The values, with a fault and a null for each that the type does not allow. They are found by halving."""
    bad = np.zeros(len(values), bool)
    suspects = [(0, len(values))]
    while suspects:
        start, stop = suspects.pop()
        if is_valid(values[start:stop], type_):
            continue
        if stop - start == 1:
            bad[start] = True
        else:
            suspects += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
    if not bad.any():
        return values
    cursor.fail(bad, reason)
    return values.take(pa.array(np.arange(len(values)), mask=bad))
