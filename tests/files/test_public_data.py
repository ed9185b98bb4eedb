import csv
import json
import struct
import uuid
from datetime import UTC, datetime, timedelta

import fastavro
import pytest

from bridge.streams.values.render import python_rows
from tests.files.reading import read
from tests.support import shared


@pytest.mark.parametrize(
    ("name", "key", "time", "kind"),
    [
        ("weather.csv", ["location"], "date", "date"),
        ("exchange-rates-monthly.csv", ["Country"], "Date", "date"),
        ("flights-2013-01-01_05.csv", ["carrier", "flight"], "time_hour", "timestamp"),
    ],
)
def test_csv_files_keep_every_value(name, key, time, kind):
    path = shared(f"demo/{name}")
    got = read(path, key=key, time=time)
    plain = {"string": str, "long": int, "double": float, "date": str}
    plain |= {
        "long?": lambda cell: None if cell == "NA" else int(cell),
        "timestamp": lambda cell: cell[:-1] + ".000000Z",
    }
    rows = csv.DictReader(path.read_text().splitlines())
    assert got.rows == [{column: plain[got.types[column]](cell) for column, cell in row.items()} for row in rows]
    assert got.types[time] == kind


def test_earthquakes_keep_every_value():
    path = shared("demo/earthquakes.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows:
        row["time"] = f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=row['time']):%Y-%m-%dT%H:%M:%S.%fZ}"
    assert read(path, key=["id"], time="time").rows == rows


def as_fastavro_gives(value, type_):
    if type_.kind == "duration":
        months, days, milliseconds = struct.unpack("<III", value)
        return timedelta(days=30 * months + days, milliseconds=milliseconds)
    if type_.kind == "uuid":
        return uuid.UUID(value).bytes if type_.size else uuid.UUID(value)
    if type_.kind.endswith("nanos"):
        whole = datetime.fromisoformat(value[:19]) - datetime(1970, 1, 1)
        return whole // timedelta(seconds=1) * 10**9 + int(value[20:29])
    return value


def test_avro_files_hold_what_fastavro_reads():
    paths = sorted(shared("").rglob("*.avro"))
    assert paths
    for path in paths:
        got = read(path)
        fields = got.definition.fields
        rows = [row for chunk in got.chunks for row in python_rows(fields, chunk.events.rows)]
        with path.open("rb") as file:
            expected = list(fastavro.reader(file))
        assert [{one.name: as_fastavro_gives(row[one.name], one.type) for one in fields} for row in rows] == expected
