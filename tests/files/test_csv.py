import csv
import io
import json

import pytest

from bridge.errors import BadRequest, TooLarge, UnreadableInput
from bridge.files import DataFile, csv_lines
from bridge.streams.json_text import parse_json
from bridge.streams.values.render import json_rows
from bridge.streams.values.rows import check_rows
from tests.files.reading import read, stream

CLEAN = 'name,day,price,units\nZoë,2024-01-31,1234.5,12000\n"Bob, jr",2024-02-01,-0.25,3\n'
ROWS = [
    {"name": "Zoë", "day": "2024-01-31", "price": 1234.5, "units": 12000},
    {"name": "Bob, jr", "day": "2024-02-01", "price": -0.25, "units": 3},
]
SALES = stream({"name": "string", "day": "date", "price": "double", "units": "long"})
SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Sales report\n\n" + CLEAN,
    "padded titles": "Sales,,,\nExported,2024-03-01,,\n,,,\n" + CLEAN,
    "group names": "Who,When,Sold,\n" + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("0\n", "0,\n").replace("3\n", "3,\n"),
    "spaces after commas": 'name, day, price, units\nZoë, 2024-01-31, 1234.5, 12000\n"Bob, jr", 2024-02-01, -0.25, 3',
    "tabs": "name\tday\tprice\tunits\nZoë\t2024/1/31\t1234.5\t12000\nBob, jr\t2024/2/1\t-0.25\t3",
    "german": "name;day;price;units\nZoë;31.01.2024;1.234,5;12.000\nBob, jr;01.02.2024;-0,25;3",
    "french": "name;day;price;units\nZoë;31/01/2024;1\u202f234,5;12 000\nBob, jr;01/02/2024;\u22120,25;3",
    "american": 'name,day,price,units\nZoë,1/31/24,"1,234.5","12,000"\n"Bob, jr",2/1/24,-.25,3',
    "month names": 'name,day,price,units\nZoë,31-Jan-2024,1.2345e3, 12000 \n"Bob, jr","February 1st, 2024",-0.25,+3',
}


@pytest.mark.parametrize("definition", [None, SALES], ids=["inferred", "defined"])
@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form, definition):
    got = read(SAVED[form], definition)
    assert (got.definition, got.rows, got.bad) == (SALES, ROWS, [])


@pytest.mark.parametrize(
    ("cells", "type_", "values"),
    [
        (["1", "-2", "NA", "NaN"], "long?", [1, -2, None, None]),
        (["1", "2.5", "NaN", "-inf"], "double", [1.0, 2.5, "NaN", "-Infinity"]),
        (["17", "107", "007"], "string", ["17", "107", "007"]),
        (["-17", "-07"], "string", ["-17", "-07"]),
        (["+4915112345678"], "string", ["+4915112345678"]),
        (["192.168.100.200"], "string", ["192.168.100.200"]),
        (["1.2.10"], "string", ["1.2.10"]),
        (["9223372036854775807"], "long", [2**63 - 1]),
        (["9223372036854775807", "9223372036854775808"], "decimal(38,0)", [str(2**63 - 1), str(2**63)]),
        (["0.30000000000000004", "0.10000000000000001"], "double", [0.1 + 0.2, 0.1]),
        (["12345678901234567.89", "1"], "decimal(38,2)", ["12345678901234567.89", "1.00"]),
        (["9007199254740993", "0.5"], "decimal(38,1)", ["9007199254740993.0", "0.5"]),
        (["9" * 80], "string", ["9" * 80]),
        (["Yes", "no", "TRUE", "n/a"], "boolean?", [True, False, True, None]),
        (["US", "NA", "", '""', " x "], "string?", ["US", "NA", None, "", " x "]),
        (["", ""], "string?", [None, None]),
        (["", '""', "4"], "long?", [None, None, 4]),
        (["2024-01-31 13:05+01:00"], "timestamp", ["2024-01-31T12:05:00.000000Z"]),
        (["2024-01-31T00:00:00.123456789Z"], "timestamp-nanos", ["2024-01-31T00:00:00.123456789Z"]),
        (
            ["1/31/2024 12:05 AM", "2/1/2024 1:05:07 pm"],
            "timestamp",
            ["2024-01-31T00:05:00.000000Z", "2024-02-01T13:05:07.000000Z"],
        ),
    ],
)
def test_inferred_types(cells, type_, values):
    got = read("id,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert (got.types["x"], got.columns["x"], got.bad) == (type_, values, [])


def test_inference_weighs_the_last_row_too():
    got = read("a,b,c\n" + "1000000,1000000,01/02/2024\n" * 90_000 + "0.5,n.b.,13/02/2024\n")
    assert got.types == {"a": "double", "b": "string", "c": "date"}
    assert got.rows[0]["c"] == "2024-02-01"
    assert "'b' is text because of 'n.b.' on line 90002" in got.notes


@pytest.mark.parametrize(
    ("text", "flag", "options", "value"),
    [
        ("id,x\na,01/02/2024\n", "--date-order", {"date_order": "mdy"}, "2024-01-02"),
        ("id,x\na,13/02/2024\nb,02/13/2024\n", "--date-order", {"date_order": "dmy"}, "2024-02-13"),
        ("id\tx\na\t1.500\nb\t2\n", "--decimal", {"decimal": ","}, 1500),
        ("id;x\na;1.234\n", "--decimal", {"decimal": ","}, 1234),
        ("id\tx\na\t1,234\n", "--decimal", {"decimal": ","}, 1.234),
        ("id,x\na,Привет\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "Привет"),
        ("2024-01-01,x\na,5\n", "--header-line", {"header_line": 1}, 5),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(text, flag, options, value):
    with pytest.raises(UnreadableInput, match=flag):
        read(text)
    assert read(text, **options).rows[0]["x"] == value


@pytest.mark.parametrize("start", [b"", b"\0\0\1\0", b"\3\0\x08\0", b"\x7fELF"])
def test_a_binary_file_is_not_taken_for_wide_text(start):
    with pytest.raises(UnreadableInput, match="is not text"):
        read(start + bytes(200))


def test_a_late_doubt_is_raised_before_the_first_chunk():
    file = DataFile(b"day\n" + b"2024-01-01\n" * 300_000 + b"01/02/2024\n")
    with pytest.raises(UnreadableInput, match="line 300002"):
        next(file.chunks(stream({"day": "date"})))


def test_a_list_of_ids_is_no_decimal_comma():
    assert read('ids,x\n"1,2",0.5\n').rows == [{"ids": "1,2", "x": 0.5}]


def test_header_in_another_case_and_order():
    got = read(" UNITS ,Price,Day,NAME\n3,1,2024-01-01,x\n", SALES)
    assert got.rows == [{"name": "x", "day": "2024-01-01", "price": 1.0, "units": 3}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,day,prise,units\n", "'prise' is not a field \\(did you mean 'price'"),
        ("name,day,price\n", "no column 'units'"),
        ("name,day,price,units,Name\n", "more than one column is named 'name'"),
        (" \n", "empty"),
        ("<!DOCTYPE html>\n<html>", "HTML"),
    ],
)
def test_faults_of_the_file(text, message):
    with pytest.raises(UnreadableInput, match=message):
        next(DataFile(text.encode()).chunks(SALES))


def test_key_and_time_names():
    got = read("Sym,At\na,2024-01-01\n,2024-01-02\nb,NA\nc,soon\n", key=[" sym"], time="AT")
    assert (got.definition.key, got.definition.time, got.types) == (("Sym",), "At", {"Sym": "string", "At": "date"})
    assert [(bad.refusal.line, bad.refusal.field) for bad in got.bad] == [(3, "Sym"), (4, "At"), (5, "At")]
    with pytest.raises(BadRequest, match="did you mean 'symbol'"):
        read("symbol\na\n", key=["symbl"])
    with pytest.raises(UnreadableInput, match="--time 'symbol' holds 'a'"):
        read("symbol\na\n", time="symbol")


def test_bad_rows_keep_their_true_lines():
    text = 'Report\n\na,b\n"x\r\nü",1\n\nshort\n"open,2\né,many\nz,3\n'.encode() + b"\xff,4\nlast,5"
    got = read(text, stream({"a": "string", "b": "long"}))
    assert got.rows == [{"a": "x\r\nü", "b": 1}, {"a": "z", "b": 3}, {"a": "last", "b": 5}]
    assert (got.records, got.lines) == ([0, 4, 6], [4, 10, 12])
    assert [(bad.refusal.row, bad.refusal.line, bad.original, bad.as_json) for bad in got.bad] == [
        (1, 7, b"short", None),
        (2, 8, b'"open,2', None),
        (3, 9, "é,many".encode(), '{"a":"é","b":"many"}'.encode()),
        (5, 11, b"\xff,4", None),
    ]


def test_a_bad_row_can_be_replayed_once_the_cause_is_mended():
    fields = {"at": "timestamp", "x": "double", "ok": "boolean", "tags": "list<long>", "note": "string", "n": "int"}
    (bad,) = read("at;x;ok;tags;note;n\n1700000000;1,5;yes;[1];;5000000000\n", stream(fields, time="at")).bad
    mended = stream({**fields, "n": "long"})
    assert json_rows(mended.fields, check_rows(mended, [parse_json(bad.as_json)]).events.rows) == [
        {"at": "2023-11-14T22:13:20.000000Z", "x": 1.5, "ok": True, "tags": [1], "note": "", "n": 5_000_000_000}
    ]


def test_control_columns_pass_through():
    text = "k,v,_delete,_sequence\na,1,,7\nb,2,true,8\n"
    got = read(text, key=["k"])
    assert list(got.types) == ["k", "v"]
    assert (got.chunks[0].events.flags.tolist(), got.chunks[0].numbers.to_pylist()) == ([0, 2], [7, 8])
    assert read("k,_delete\nb,yes\n", got.definition).rows == [{"k": "b", "v": None}]


@pytest.mark.parametrize(("unit", "zeros"), [("s", 0), ("ms", 3), ("us", 6), ("ns", 9)])
@pytest.mark.parametrize("spell", [lambda n: f"at\n{n}\n", lambda n: json.dumps({"at": n})], ids=["csv", "json"])
def test_epoch_times(spell, unit, zeros):
    text = spell(1_699_920_000 * 10**zeros)
    inferred = read(text, time="at")
    assert inferred.definition.field("at").type.epoch == unit
    assert inferred.rows[0]["at"].startswith("2023-11-14T00:00:00.000000")
    for type_, value in (("timestamp", "2023-11-14T00:00:00.000000Z"), ("date", "2023-11-14")):
        got = read(text, stream({"at": type_}, time="at"))
        assert got.rows == [{"at": value}]
        assert "'at' read as epoch" in got.notes


def test_epoch_doubts():
    assert read("at\n20240131\n", time="at").types == {"at": "long"}
    assert read("at\n60\n", time="at", epoch="s").rows == [{"at": "1970-01-01T00:01:00.000000Z"}]
    for text in ("at\n1700000000\n1700000000000\n", "at\n20240131130500\n", "at\n86400000000\n"):
        with pytest.raises(UnreadableInput, match="--epoch"):
            read(text, time="at")
    with pytest.raises(UnreadableInput, match="the stream takes milliseconds"):
        read("at\n1700000000\n", stream({"at": {"type": "timestamp", "epoch": "ms"}}, time="at"))


def test_a_row_past_the_limit():
    with pytest.raises(TooLarge, match="line 3"):
        next(DataFile(b"a\nx\n" + b"y" * (17 << 20)).chunks(stream({"a": "string"})))


def test_compact_dates_in_a_date_field():
    assert read("day\n20240131\n", stream({"day": "date"}, time="day")).rows == [{"day": "2024-01-31"}]


@pytest.mark.parametrize(
    ("cell", "stored"),
    [
        ("31.01.24", "2024-01-31"),
        ("2024年1月31日", "2024-01-31"),
        ("31.01.24 13:05", "2024-01-31T13:05:00.000000Z"),
        ("20240131T130507Z", "2024-01-31T13:05:07.000000Z"),
        ("20240131T1305+01", "2024-01-31T12:05:00.000000Z"),
        ("31/Jan/2024:13:05:07 +0100", "2024-01-31T12:05:07.000000Z"),
        ("Thu Feb  1 13:05:07 2024", "2024-02-01T13:05:07.000000Z"),
        ("Wed Jan 31 13:05:07 +0100 2024", "2024-01-31T12:05:07.000000Z"),
        ("Wed Jan 31 01:05:07 PM UTC 2024", "2024-01-31T13:05:07.000000Z"),
    ],
)
def test_dates_from_spreadsheets_and_logs(cell, stored):
    assert read(f"id,at\na,{cell}\n").columns["at"] == [stored]


def test_a_key_that_looks_like_a_fraction_stays_text():
    assert read("k,v\n1.10,1\n1.1,2\n1E5,3\n", key=["k"]).columns["k"] == ["1.10", "1.1", "1E5"]


def test_quotes_can_be_plain_text():
    text = 'k\tv\nA\t"5" disk\nB\t"open\nC\t3"\n'
    assert "--quotes text" in read(text).bad[0].refusal.reason
    assert read(text, quotes="text").columns["v"] == ['"5" disk', '"open', '3"']


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " =", "\n=", "\uff1d"])
def test_written_text_is_no_formula_unless_it_is_asked_for_raw(start):
    name, definition = f"={start.strip()}n", stream({f"={start.strip()}n": "string", "d": "decimal(4,2)"})
    rows = check_rows(definition, [{name: f"{start}1+1", "d": "-1.5"}]).events.rows
    safe = csv.reader(io.StringIO(csv_lines(definition, rows, header=True).decode(), newline=""))
    assert list(safe) == [[f"'{name}", "d"], [f"'{start}1+1", "-1.50"]]
    assert read(csv_lines(definition, rows, header=True, raw=True), definition).columns[name] == [f"{start}1+1"]


@pytest.mark.parametrize(
    ("cells", "type_", "note"),
    [
        (["12E3", "4071", "7E10"], "string", "'12E3' on line 2 may be a code"),
        (["4071", "98e123"], "string", "--type x=double"),
        (["NO", "NO", "NA"], "string", "'NO' on line 2 may be a code"),
        (["no", "na"], "string", "--type x=boolean"),
        (["1", "NA", "2"], "long?", "'NA' on line 3 is read as null"),
        (["1.5e-3", "2E3"], "double", ""),
        (["0.5", "1e5"], "double", ""),
        (["NO", "YES"], "boolean", ""),
    ],
)
def test_codes_that_only_look_like_numbers_booleans_or_nulls(cells, type_, note):
    got = read("id,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert (got.types["x"], note in got.notes) == (type_, True)
    assert type_ != "string" or got.columns["x"] == cells


def test_given_types_replace_inferred_ones():
    text = "zip;price;n;day\n10115;1.234;1E3;01/02/2024\n;1,5;NA;01/02/2024\n"
    got = read(text, type=["ZIP=string", "price=string", "n=decimal(9,2)", "day=string"])
    assert got.types == {"zip": "string?", "price": "string", "n": "decimal(9,2)?", "day": "string"}
    assert got.rows[0] == {"zip": "10115", "price": "1.234", "n": "1000.00", "day": "01/02/2024"}
    assert read('{"zip": 10115}\n{"zip": "0A"}', type={"zip": "string"}).columns["zip"] == ["10115", "0A"]
    with pytest.raises(BadRequest, match="did you mean 'zip'"):
        read(text, type="zap=string")
    with pytest.raises(BadRequest, match="its 'units' is long"):
        read(CLEAN, SALES, type="units=string")
    with pytest.raises(ValueError, match="did you mean 'string'"):
        read(text, type="zip=text")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([r'"a 12\" ruler"', r'"say \"hi\", then go"', '"plain"'], ['a 12" ruler', 'say "hi", then go', "plain"]),
        ([r'"C:\\dir\\"', '"two\n\\"lines\\""', r"a\,b", r"\N"], ["C:\\dir\\", 'two\n"lines"', "a,b", r"\N"]),
        ([r'"C:\dir\"', r"\\host"], ["C:\\dir\\", r"\\host"]),
        ([r'"{""a"":""x\""y""}"'], [r'{"a":"x\"y"}']),
    ],
)
@pytest.mark.parametrize("gap", [",", ", "])
def test_backslashes_escape_only_where_that_gives_a_regular_table(cells, values, gap):
    got = read(f"x{gap}n\n" + "".join(f"{cell}{gap}1\n" for cell in cells))
    assert (got.columns["x"], got.bad) == (values, [])


def test_a_backslash_that_fits_both_readings_is_refused():
    text = 'x,n\n12\\" ruler,1\n'
    with pytest.raises(UnreadableInput, match="--quotes backslash"):
        read(text)
    assert [read(text, quotes=one).rows[0]["x"] for one in ("backslash", "enclose")] == ['12" ruler', '12\\" ruler']


@pytest.mark.parametrize("text", ["zip\n1\n0123\n", '{"zip": 1}\n{"zip": "0123"}\n'])
def test_a_code_in_a_field_of_numbers_gets_a_note(text):
    got = read(text, stream({"zip": "long"}))
    assert got.columns["zip"] == [1, 123] and "'0123'" in got.notes
