import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import cramjam
import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from bridge.errors import TooLarge, UnreadableInput
from bridge.files import DataFile, content
from tests.files.reading import read, stream

TEXT = b"a,b\n" + b"".join(b"%d,x\n" % n for n in range(500))
AVRO = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "long"}, {"name": "b", "type": "string"}]}
ROWS = [{"a": n, "b": "x"} for n in range(500)]


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(*members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for at, member in enumerate(members):
                archive.writestr(f"folder/{at}", member)

    return written(write)


def parquet(table):
    return written(lambda buffer: pyarrow.parquet.write_table(table, buffer, row_group_size=200))


def arrow(table, new=pa.ipc.new_file):
    def write(buffer):
        with new(buffer, table.schema) as writer:
            writer.write_table(table)

    return written(write)


def avro(rows, schema=AVRO, codec="null"):
    return written(lambda buffer: fastavro.writer(buffer, schema, rows, codec=codec))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


FORMS = {
    "gzip": gzip.compress(TEXT),
    "bz2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zstd": bytes(cramjam.zstd.compress(TEXT)),
    "zip": zipped(TEXT),
    "json gzip": gzip.compress(json.dumps(ROWS).encode()),
    "parquet": parquet(pa.Table.from_pylist(ROWS)),
    "parquet gzip": gzip.compress(parquet(pa.Table.from_pylist(ROWS))),
    "arrow file": arrow(pa.Table.from_pylist(ROWS)),
    "arrow stream": arrow(pa.Table.from_pylist(ROWS), pa.ipc.new_stream),
    "xlsx": workbook(one=[["a", "b"], *([*row.values()] for row in ROWS)]),
    **{f"avro {codec}": avro(ROWS, codec=codec) for codec in ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_is_told_from_the_content(form, tmp_path):
    (tmp_path / "data").write_bytes(FORMS[form])
    got = read(tmp_path / "data")
    assert (got.rows, got.chunks[-1].end, got.chunks[-1].progress) == (ROWS, 500, 1)
    rest = read(FORMS[form], got.definition, skip=498)
    assert (rest.rows, rest.records) == (ROWS[498:], [498, 499])


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_file_is_refused_before_any_row(form):
    with pytest.raises(UnreadableInput, match="cut short"):
        next(DataFile(FORMS[form][:-30]).chunks(stream({"a": "long", "b": "string"})))


def test_files_that_cannot_be_opened(tmp_path):
    for source, message in (
        (tmp_path / "no", "No such file"),
        (tmp_path, "directory"),
        (zipped(TEXT, TEXT), "2 files"),
    ):
        with pytest.raises(UnreadableInput, match=message):
            read(source)


def test_the_limit_holds_after_decompression(monkeypatch):
    monkeypatch.setattr(content, "MAX_UNPACKED_BODY", 1 << 20)
    for pack in (gzip.compress, zipped):
        with pytest.raises(TooLarge, match="1 MiB"):
            read(pack(b"a\n" * (1 << 20)))


@pytest.mark.parametrize("write", [parquet, arrow])
def test_columnar_files_keep_their_types(write):
    moment = datetime(2024, 1, 31, 13, 5, tzinfo=UTC)
    columns = {
        "small": (pa.array([1], pa.int8()), "int?", 1),
        "huge": (pa.array([2**64 - 1], pa.uint64()), "decimal(20,0)?", str(2**64 - 1)),
        "single": (pa.array([0.1], pa.float32()), "float?", 0.1),
        "money": (pa.array([Decimal("1.50")]), "decimal(3,2)?", "1.50"),
        "label": (pa.array(["007"]).dictionary_encode(), "string?", "007"),
        "at": (pa.array([moment], pa.timestamp("ms", "Asia/Tokyo")), "timestamp?", "2024-01-31T13:05:00.000000Z"),
        "fine": (pa.array([1], pa.timestamp("ns")), "timestamp-nanos?", "1970-01-01T00:00:00.000000001Z"),
        "items": (pa.array([[{"n": 1}]]), "list<record?>?", [{"n": 1}]),
        "pairs": (pa.array([{"k": 1.5}], pa.map_(pa.string(), pa.float64())), "map<double?>?", {"k": 1.5}),
    }
    got = read(write(pa.table({name: column[0] for name, column in columns.items()})))
    assert got.types == {name: column[1] for name, column in columns.items()}
    assert got.rows == [{name: column[2] for name, column in columns.items()}]


def test_a_bad_row_of_a_binary_file_is_json():
    got = read(parquet(pa.table({"k": ["a", None], "at": [1_700_000_000] * 2})), key=["k"], time="at")
    assert got.rows == [{"k": "a", "at": "2023-11-14T22:13:20.000000Z"}]
    (bad,) = got.bad
    assert (bad.refusal.row, bad.refusal.line) == (1, None)
    assert bad.original == bad.as_json == b'{"k":null,"at":"2023-11-14T22:13:20.000000Z"}'


def test_a_duration_keeps_its_months():
    fixed = {"type": "fixed", "name": "d", "size": 12, "logicalType": "duration"}
    month = (1).to_bytes(12, "little")
    got = read(avro([{"d": month}], {"type": "record", "name": "r", "fields": [{"name": "d", "type": fixed}]}))
    assert got.chunks[0].events.rows.to_pylist() == [{"d": month}]


def test_a_worksheet():
    rows = [
        ["Sales"],
        [],
        ["code", "day", "at", "x", "ok"],
        ['0"7\n', date(2024, 1, 31), datetime(2024, 1, 31), 1.234, True],
        [],
        ["008", date(2024, 2, 1), datetime(2024, 2, 1, 13, 5), "NA", False],
    ]
    data = workbook(notes=[["about"], ["nothing"]], sales=rows)
    got = read(data, sheet="Sales", decimal=",")
    assert got.rows == [
        {"code": '0"7\n', "day": "2024-01-31", "at": "2024-01-31T00:00:00.000000Z", "x": 1.234, "ok": True},
        {"code": "008", "day": "2024-02-01", "at": "2024-02-01T13:05:00.000000Z", "x": None, "ok": False},
    ]
    assert got.lines == [4, 6]
    assert read(data, sheet="sales", header_line=3).rows == got.rows
    assert "--sheet picks one of 'sales'" in read(workbook(costs=rows, sales=rows)).notes
    with pytest.raises(UnreadableInput, match=r"'notes' looks like a cover.*'sales' as --sheet"):
        read(data)
    with pytest.raises(UnreadableInput, match="did you mean 'sales'"):
        read(data, sheet="sale")


def test_numbers_typed_as_text_set_a_worksheets_decimal_mark():
    got = read(workbook(one=[["x", "n"], ["0,25", "12.000"], ["-7,125", 3], [1.234, 4]]))
    assert got.columns == {"x": [0.25, -7.125, 1.234], "n": [12000, 3, 4]}


def test_avro_unions_and_blocks_of_any_size():
    fields = [{"name": "one", "type": ["long"]}, {"name": "either", "type": ["string", "long", "null"]}]
    rows = [{"one": at, "either": [None, "x", at][at % 3]} for at in range(200)]
    schema = {"type": "record", "name": "r", "fields": fields}
    for size in (1, 100, 10**6):
        data = written(partial(fastavro.writer, schema=schema, records=rows, sync_interval=size))
        assert read(data).rows == rows


def test_an_avro_block_with_fewer_records_than_it_says_is_damage():
    data = avro([{"a": 1, "b": "x"}])
    with pytest.raises(UnreadableInput, match="damaged"):
        read(data.replace(b"\2\6\2\2x", b"\4\6\2\2x"))


def test_an_odd_avro_value_costs_at_most_its_own_row():
    def fields(*types):
        return {
            "type": "record",
            "name": "r",
            "fields": [{"name": n, "type": t} for n, t in zip("unm", types, strict=True)],
        }

    uuid_, money = (
        {"type": "string", "logicalType": "uuid"},
        {"type": "bytes", "logicalType": "decimal", "precision": 2},
    )
    good = {"u": "0" * 31 + "7", "n": 1, "m": b"\5"}
    blocks = fastavro.block_reader(
        io.BytesIO(avro([good, good | {"n": 2**40}, good | {"m": b"\x7f"}], fields("string", "long", "bytes")))
    )
    writer = fastavro.write.Writer(buffer := io.BytesIO(), fields(uuid_, "int", money))
    for block in blocks:
        writer.write_block(block)
    result = read(buffer.getvalue())
    assert result.rows == [{"u": "00000000-0000-0000-0000-000000000007", "n": 1, "m": "5"}]
    assert [(one.refusal.row, one.refusal.field) for one in result.bad] == [(1, "n"), (2, "m")]
