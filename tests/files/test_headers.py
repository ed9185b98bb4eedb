"""Which line holds the column names."""

import pytest

from bridge.errors import UnreadableInput
from tests.files.reading import read, stream

ROWS = [{"k": "A", "v": 1}, {"k": "B", "v": 2}]
TABLE = "k,v\nA,1\nB,2\n"


@pytest.mark.parametrize("above", ["# made by, hand\n# on Monday\n", "# one\n", "Sales report\n\n"])
def test_comments_and_titles_are_left_out(above):
    got = read(above + TABLE)
    assert (got.rows, got.bad, "the header is on line" in got.notes) == (ROWS, [], True)


def test_a_narrower_block_of_facts_is_left_out():
    assert read("Account,Main\nOwner,Bob\n\nk,v,w\nA,1,2\n").rows == [{"k": "A", "v": 1, "w": 2}]


@pytest.mark.parametrize("above", ["Report,Sales\n", "Exported,2024-03-01\n\n", "a;b;c\nd;e;f\n"])
def test_a_known_stream_finds_its_header_below_anything(above):
    got = read(above + TABLE, stream({"k": "string", "v": "long"}))
    assert (got.rows, got.bad) == (ROWS, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,1\nB,2\n", "line 1 looks like data"),
        ("Bob,Paris,FR,x,42\nAl,Rome,IT,y,7\n", "line 1 looks like data"),
        ("A,+1,-1\nB,+2,-3\n", "line 1 looks like data"),
        ("A,+1\nB,-2\n", "line 1 looks like data"),
        ("A,10:15\nB,11:00\n", "line 1 looks like data"),
        ("Report,Sales\n\n" + TABLE, "on line 1 or on line 3"),
        ("Sales report\n\nv\n1\n2\n", "on line 1 or on line 3"),
    ],
)
def test_a_doubt_about_the_header_is_never_settled_by_losing_a_row(text, message):
    with pytest.raises(UnreadableInput, match=f"{message}.*--header-line"):
        read(text)


@pytest.mark.parametrize(
    "header", ["k,2023,2024", "k,1,2", ",0,1", "k,2024-01,2024-02", "#k,v,w", "k,+1,-1", "k,-5,+5"]
)
def test_years_and_runs_of_numbers_are_names(header):
    assert len(read(f"{header}\nA,5,7\nB,6,9\n").rows) == 2


def test_numbers_are_names_beside_a_word_that_heads_numbers():
    assert read("depth,0.5,20\n1,5,7\n2,6,9\n").columns == {"depth": [1, 2], "0.5": [5, 6], "20": [7, 9]}


@pytest.mark.parametrize(
    "text", ["k,v\n\nA,NA\nB,2\nC,3\n", "k,v\nA,1\n\nB,unknown\nC,3\n", "k,v\n\nA,x\n\nB,2\n\nC,3\n"]
)
def test_an_empty_line_among_the_rows_starts_no_new_table(text):
    assert read(text).columns["k"] == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("above", "line"), [("Report,Sales\n", 2), ("Account,Harbour Cafe\nCurrency,EUR\n", 3), ("Shop,Mill\nOwner,\n", 3)]
)
def test_a_title_as_wide_as_the_table_is_refused(above, line):
    with pytest.raises(UnreadableInput, match=f"--header-line {line} "):
        read(above + TABLE)
    assert read(above + TABLE, header_line=line).rows == ROWS


@pytest.mark.parametrize("units", [",m/s,hPa", "-,[m/s],-", "name,°C,%", ",-,-"])
def test_units_below_the_header_are_refused_until_they_are_skipped(units):
    text = f"mast,wind,pressure\n{units}\nm1,3.5,1012\nm2,4.5,1009\n"
    with pytest.raises(UnreadableInput, match=r"line 2 .* looks like units.* --data-line 3 to skip"):
        read(text)
    got = read(text, data_line=3)
    assert (got.types, got.records) == ({"mast": "string", "wind": "double", "pressure": "long"}, [1, 2])
    assert len(read(text, data_line=2).rows) == 3


@pytest.mark.parametrize("first", ["A,<0.5,x", "A,NA,x", "A,inf,x", "A,#DIV/0!,x", "A,-,x", "A,low,7"])
def test_an_odd_first_row_is_no_units(first):
    assert len(read(f"k,v,w\n{first}\nB,2,{first[-1]}\n").rows) == 2


@pytest.mark.parametrize("dashes", ["--,------,------", "==,======,======", "-- ------ ------"])
def test_a_line_of_dashes_is_left_out_and_keeps_its_record_number(dashes):
    text = f"id,weight,packed\n{dashes}\n1,2.5,2024-03-05\n2,3.5,2024-03-06\n"
    got = read(text)
    assert (list(got.types.values()), got.records, got.bad) == (["long", "double", "date"], [1, 2], [])
    assert "line 2 only underlines" in got.notes
    assert read(text, got.definition).rows == got.rows
    assert read("k\n---\nA\n", data_line=2).columns["k"] == ["---", "A"]


@pytest.mark.parametrize("text", ["k;v;\nA;1\nB;2\n", "k,v,,\nA,1\nB,2\n", "k\tv\t\r\nA\t1\r\nB\t2\r\n"])
def test_a_header_may_end_in_delimiters(text):
    got = read(text)
    assert (got.rows, got.bad, read(text, got.definition).rows) == (ROWS, [], ROWS)


@pytest.mark.parametrize(
    "last",
    [
        "Total,3",
        "Total (2 items),3",
        "Total: 2 shops,3",
        "TOTAL:,3.0",
        "Summe,3\n\nMade on Monday",
        '"Grand total",3\n,\n',
    ],
)
def test_totals_that_add_up_are_left_out(last):
    got = read(TABLE + last)
    assert (got.rows, got.types["v"], "line 4 is a row of totals" in got.notes) == (ROWS, "long", True)
    assert len(read(TABLE + last, totals="keep").rows) == 3
    refused = read(TABLE + last, totals="refuse")
    assert (refused.rows, refused.bad[0].refusal.line) == (ROWS, 4)


@pytest.mark.parametrize("last", ["Total,7", ",3", "Total (2 items),7", "Total sales,3", "Year total,3"])
def test_totals_that_may_be_a_row_are_refused(last):
    with pytest.raises(UnreadableInput, match=r"line 4 looks like a row of totals.*--totals"):
        read(TABLE + last)
    assert read(TABLE + last, totals="skip").rows == ROWS


@pytest.mark.parametrize(
    "rows",
    [
        "Total,3",
        "total,1\nB,2\ntotal,3",
        "A,1\nTotal,1\nB,2",
        "A,1\nB,2\n,9",
        "A,1\nTotal Oil,1",
        "A,1\nB,2\nTotal Oil,9",
    ],
)
def test_a_row_that_only_resembles_totals_stays(rows):
    assert len(read(f"k,v\n{rows}\n").rows) == len(rows.splitlines())


def test_rows_wider_than_the_header_are_no_header_themselves():
    with pytest.raises(UnreadableInput, match="line 2: it has 3 cells, where the header has 2"):
        read("k,v\nA,1,5\nB,2,7\n")


@pytest.mark.parametrize("again", ["k,v\n", "\ufeffk,v\r\n"])
def test_the_header_of_a_joined_file_is_not_a_row(again):
    got = read(f"k,v\nA,1\n{again}B,2\n")
    assert (got.rows, [bad.refusal.line for bad in got.bad]) == (ROWS, [3])
