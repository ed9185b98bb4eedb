"""Dates and times that can be read in two ways, or that other programs spell in their own."""

import io
import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from bridge.errors import BadRequest, UnreadableInput
from bridge.files import FileOptions
from tests.files.reading import read, stream


def column(*cells):
    return "id;at\n" + "".join(f"a;{cell}\n" for cell in cells)


def parquet(columns, **how):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO(), **how)
    return file.getvalue()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-05 09:30:00 +0100 CET",
        "2024-03-05 05:30:00 -0300 -03 m=+0.000123",
        "2024-03-05T09:30:00+01:00[Europe/Paris]",
        "2024-03-05T08:30Z[America/New_York]",
        "05-MAR-24 08.30.00.000000 AM",
        "05-MAR-24 09.30.00.000000000 AM +01:00",
        "2024-03-05-08.30.00.000000",
        "2024-03-05 8:30",
        "Mar  5 2024  8:30AM",
        "Tue Mar 05 2024 09:30:00 GMT+0100 (Central European Standard Time)",
        "2024-03-04 24:00:00-08:30",
        "4 Mar 2024 24:00 -0830",
    ],
)
def test_times_as_other_programs_spell_them(cell):
    got = read(column(cell))
    assert got.columns["at"] == ["2024-03-05T08:30:00.000000Z"]
    assert read(f"id,at\na,{cell}\n", got.definition).rows == got.rows


@pytest.mark.parametrize(
    "cell", ["2024-03-05 24:00:01", "2024-03-05 09:30:00 CST", "2024-03-05 8.30", "9999-12-31 24:00"]
)
def test_a_time_that_is_not_certain_is_a_bad_row(cell):
    assert len(read(column(cell), stream({"id": "string", "at": "timestamp"})).bad) == 1


@pytest.mark.parametrize(
    ("cell", "pattern", "stored"),
    [
        ("2024030508", "%Y%m%d%H", "08:00:00.000"),
        ("202403050830", "%Y%m%d%H%M", "08:30:00.000"),
        ("240305083007", "%y%m%d%H%M%S", "08:30:07.000"),
        ("20240305083007250", "%Y%m%d%H%M%S%f", "08:30:07.250"),
    ],
)
@pytest.mark.parametrize("form", [column, lambda n: json.dumps({"at": int(n)}), lambda n: parquet({"at": [int(n)]})])
def test_digits_that_run_together_are_not_taken_for_an_epoch(form, cell, pattern, stored):
    with pytest.raises(UnreadableInput, match=r"--epoch .* --time-format"):
        read(form(cell), time="at")
    assert read(form(cell), time="at", time_format=pattern).columns["at"] == [f"2024-03-05T{stored}000Z"]
    assert read(form(cell), time="at", epoch="us").columns["at"][0] < "2612"


def test_what_does_not_fit_the_pattern_is_a_bad_row_and_never_an_epoch():
    definition = stream({"id": "string", "at": {"type": "timestamp", "epoch": "s"}}, time="at")
    got = read(column("2024030508", "2024030599", "202403058", "2024-03-05T09:00Z"), definition, time_format="%Y%m%d%H")
    assert ([at[11:13] for at in got.columns["at"]], [bad.refusal.line for bad in got.bad]) == (["08", "09"], [3, 4])


def test_each_field_may_have_its_own_pattern():
    text = "a,b,c\n01/02/2024,2024-061 1pm,2024-01-31\nNA,2024-001 12am,2024-01-31\n"
    got = read(text, time_format=["A=%m/%d/%Y", "b=%Y-%j %I%p"])
    assert got.types == {"a": "date?", "b": "timestamp", "c": "date"}
    assert got.rows[0] == {"a": "2024-01-02", "b": "2024-03-01T13:00:00.000000Z", "c": "2024-01-31"}
    with pytest.raises(BadRequest, match="FIELD=excel"):
        read(column(45365), time_format="excel")


@pytest.mark.parametrize("pattern", ["yyyyMMdd", "%d.%m.", "%Y %Q", "%Y %I:%M", "%Y %H %Z", "%Y%Y"])
def test_a_pattern_that_would_make_up_or_ignore_a_part_is_refused(pattern):
    with pytest.raises(ValueError, match="time_format"):
        FileOptions(time_format=pattern)


def test_a_spreadsheets_serial_days():
    assert read(column(45365), time="at", time_format="excel").columns["at"] == ["2024-03-14"]
    got = read(column("45365,35417", "45365.354169560185", 45365, 60), time_format="at=excel")
    assert [at[:23] for at in got.columns["at"]] == [
        f"2024-03-14T{at}" for at in ("08:30:00.000", "08:30:00.250", "00:00:00.000")
    ]
    assert len(got.bad) == 1
    assert "--time-format 'at=excel'" in read(column(45365), stream({"id": "string", "at": "date"})).notes


@pytest.mark.parametrize(
    "days",
    [
        ["2024-03-05", "2024-03-06", "2024-03-17"],
        ["2024-12-30", "2025-01-02"],
        ["2024-03-05"],
        ["1999-12-31", "2000-01-01"],
        ["2023-12-01", "2024-01-01", "2024-02-01"],
        ["2022-11-15", "2023-05-15", "2024-02-15"],
        ["2005-12-31", "2015-12-31", "2024-12-31"],
    ],
)
def test_a_short_year_may_come_first(days):
    text = column(*(day[2:].replace("-", "/") for day in days))
    with pytest.raises(UnreadableInput, match="--date-order ymd"):
        read(text)
    assert read(text, date_order="ymd").columns["at"] == days


def test_days_that_vary_more_than_the_years_come_first():
    assert read(column("05/03/24", "17/03/24")).columns["at"] == ["2024-03-05", "2024-03-17"]
    assert read(column("28/02/24", "03/03/24")).columns["at"] == ["2024-02-28", "2024-03-03"]


def test_int96_times_of_any_year():
    times = [datetime(1, 1, 1), datetime(2024, 3, 5, 8, 30), None, datetime(9999, 12, 31, 23, 59, 59)]
    columns = {"at": times, "all": [[{"at": at}] for at in times]}
    got = read(parquet(columns, use_deprecated_int96_timestamps=True, row_group_size=3))
    spelt = [at and f"{at.isoformat()}.000000Z" for at in times]
    assert got.columns == {"at": spelt, "all": [[{"at": at}] for at in spelt]}


def test_int96_keeps_nanoseconds_and_refuses_the_rows_that_then_do_not_fit():
    times = pa.array([1_709_627_400_000_000_001, 0], pa.timestamp("ns"))
    how = {"compression": "none", "use_dictionary": False, "store_schema": False}
    file = parquet({"at": times}, use_deprecated_int96_timestamps=True, **how)
    assert read(file).columns["at"] == ["2024-03-05T08:30:00.000000001Z", "1970-01-01T00:00:00.000000000Z"]
    # The Julian days of 1970-01-01 and of 9999-12-31.
    got = read(file.replace((2440588).to_bytes(4, "little"), (5373484).to_bytes(4, "little")))
    assert got.columns["at"] == ["2024-03-05T08:30:00.000000001Z"]
    assert str(got.bad[0].refusal).startswith("row 1, field 'at': '9999-12-31T00:00:00.000000000' is out of range")
