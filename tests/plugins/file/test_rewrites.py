"""Files that are rewritten, truncated, damaged or replaced. The publisher starts anew at each look."""

import gzip
import json
import os
import shutil
import threading
from contextlib import suppress

import pytest

from bridge.plugin.roles import Context, Retry
from bridge.streams import dump_json, parse_definition
from kbridge_plugins.file import ledger
from kbridge_plugins.file.publisher import FilePublisher

ORDERS = "k,v\no1,10\no2,20\no3,30\n"
NULS = "\0" * 48


class Followed:
    def __init__(self, directory):
        self.directory, self.rows, self.letters, self.position = directory, [], {}, None
        self.settings = {"path": directory / "*.csv", "interval": "1ms", "finished_after": "1h"}
        self.stream = {"name": "s", "fields": {"k": "string", "v": "double"}}

    def write(self, text, name="a.csv", mode="w", age=1):
        """Returns the values that then load. The file has been left alone for `age` seconds."""
        with (path := self.directory / name).open(f"{mode}b") as file:
            file.write(text if isinstance(text, bytes) else text.encode())
        os.utime(path, (path.stat().st_mtime - age,) * 2)
        return self.look()

    def append(self, text, **options):
        return self.write(text, mode="a", **options)

    def plugin(self):
        (stopping := threading.Event()).set()
        plugin = FilePublisher(FilePublisher.Config(**self.settings), Context("feed", stopping))
        plugin.stream = parse_definition(self.stream)
        return plugin

    def look(self):
        before = len(self.rows)
        for batch in self.plugin().read(self.position):
            self.rows += batch.rows.rows.to_pylist() if len(batch.rows) else []
            self.letters |= {(one.refusal, one.original): one for one in batch.bad_rows}
            self.position = self.position if batch.position is None else json.loads(dump_json(batch.position))
        return [row["v"] for row in self.rows[before:]]

    @property
    def reasons(self):
        return [refusal.reason for refusal, _ in self.letters]


@pytest.fixture
def followed(tmp_path):
    return Followed(tmp_path)


def as_json(*values):
    return "".join(f'{{"k":"o{value}","v":{value}}}\n' for value in values)


@pytest.mark.parametrize(
    ("before", "steps"),
    [
        (ORDERS, ["k,v\no1,10\n", "o2,20\no3,30\no4,40\n"]),
        (ORDERS, ["", "k,v\n", "o1,1", "0\no2,20\n", "o3,30\n", "o4,40\n"]),
        (as_json(*range(20)), [as_json(0), as_json(*range(1, 12)), as_json(*range(12, 20), 40)]),
    ],
)
def test_a_file_that_is_slowly_written_again_loads_only_what_is_new(followed, before, steps):
    followed.write(before)
    loaded = followed.write(steps[0]) + [value for step in steps[1:] for value in followed.append(step)]
    assert (loaded, followed.reasons) == ([40], [])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ORDERS, "k,v\no1,10\no2,25\no3,30\no4,40\n"),
        (ORDERS, "k,v\no1,15\no2,20\no3,30\n"),
        (ORDERS, "v;k\r\n40;o4\r\n30;o3\r\n20;o2\r\n10;o1\r\n"),
        (ORDERS, "k,v\no1,10\n"),
        (as_json(*range(900)), as_json(*range(400), 999, *range(401, 901))),
        ('[{"k":"a","v":1}]', '[{"k":"a","v":1},{"k":"b","v":2}]'),
        (as_json(*range(12)), as_json(*range(6, 18))),
        (as_json(*range(12)), as_json(*range(11, 23))),
        (as_json(*range(4000)), as_json(*range(2000, 6000))),
        (as_json(*range(4000, 0, -1)), as_json(*range(6000, 2000, -1))),
    ],
    ids=[
        "corrected",
        "first row",
        "saved otherwise",
        "shortened",
        "deep inside",
        "array",
        "rolling",
        "one row again",
        "long and rolling",
        "newest first",
    ],
)
def test_another_edition_is_refused_until_a_setting_allows_it(followed, monkeypatch, before, after):
    followed.write(before)
    monkeypatch.setattr(ledger, "_REMEMBERED_SECONDS", -1)
    assert followed.write(after, age=4000) + followed.look() == []
    (reason,) = followed.reasons
    assert "`rewritten: load`" in reason
    followed.settings["rewritten"] = "load"
    assert followed.look()
    assert not followed.look()


def test_a_refused_edition_loads_once_only_its_new_rows_are_left(followed):
    followed.write(ORDERS)
    followed.write(ORDERS, "a.csv~")
    assert followed.write("k,v\no1,10\no2,25\no3,30\n") == []
    assert followed.write("k,v\no2,25\n") == [25]


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, shutil.copy2])
def test_a_backup_beside_the_file_hides_no_edition(followed, keep):
    followed.write(ORDERS)
    for edition in ("k,v\no1,10\no2,25\no3,30\n", "k,v\no1,10\no2,26\no3,30\n"):
        keep(followed.directory / "a.csv", followed.directory / "a.csv.bak")
        assert followed.write(edition) + followed.look() == []
    assert "`rewritten: load`" in followed.reasons[0]
    assert followed.write("k,v\no2,26\n") == [26]


def test_a_ticker_takes_each_edition(followed):
    followed.stream["key"] = "k"
    followed.write(ORDERS)
    assert followed.write("k,v\no1,10\no2,25\no3,30\n") == [10, 25, 30]


def test_a_log_that_starts_again_with_its_usual_first_line_is_new(followed):
    followed.write(as_json(0, 1, 2, 3, 4))
    assert followed.write(as_json(0)) + followed.append(as_json(7)) == [0, 7]


@pytest.mark.parametrize("mode", ["a", "w"])
@pytest.mark.parametrize(
    ("before", "after", "later"),
    [
        (as_json(1, 2), as_json(3, 4), as_json(5)),
        ("k,v\na,1\nb,2\n", "c,3\nd,4\n", "e,5\n"),
        ("k,v\na,1\nb,2\n", "v;k\n3;c\n4;d\n", "5;e\n"),
    ],
    ids=["json", "csv", "new header"],
)
def test_a_run_of_nuls_is_skipped_and_reported_once(followed, mode, before, after, later):
    followed.write(before)
    assert followed.write(NULS, mode=mode) == []
    assert followed.append(after) + followed.append(later) == [3, 4, 5]
    assert ["NUL bytes" in reason for reason in followed.reasons] == [True]


def test_a_line_that_nuls_cut_short_is_no_row(followed):
    text = f"k,v\na,1\nb,2{NULS}c,3\nk,v\nd,4\n{NULS}e,5\nf,6{NULS}"
    assert followed.write(text, age=4000) == [1, 3, 4, 5]
    assert [original for _, original in followed.letters] == [b"b,2", b"k,v", b"", b"f,6"]
    assert followed.plugin().define("new").arrow_schema.names == ["k", "v"]
    (followed.directory / "a.csv").unlink()
    assert followed.write(gzip.compress(f"{text}g,7\n".encode()), "a.1.csv") == [7]


def test_a_hole_may_be_longer_than_any_line_and_room_at_the_end_may_be_filled(followed):
    followed.write(as_json(1))
    followed.write("")
    os.truncate(followed.directory / "a.csv", 40 << 20)
    assert followed.append(as_json(2) + NULS) == [2]
    with (followed.directory / "a.csv").open("r+") as file:
        file.seek((40 << 20) + len(as_json(2)))
        file.write(as_json(3))
    assert followed.look() == [3]


def test_a_binary_file_is_one_dead_letter(followed):
    assert followed.write(b"\x7fELF\2\1\1" + (b"\0\0\0x\n" * 100)) == []
    assert len(followed.reasons) == 1


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "settings"),
    [
        ("k,v\np1,1.5\np2,2.5\n", "p3,3.5\np4,4\n", {}),
        ("v;k\r\n1,5;p1\r\n", "3,5;p3\r\n4;p4\r\n", {}),
        ("Pumps\n\nk,v\np1,1.5\n", "p3,3.5\np4,4\n", {"header_line": 3}),
        ("k,v\np1,1.5\n", "v,k\n3.5,p3\n4,p4\n", {}),
        ("Pumps,\nk,v\np1,1.5\n", "Pumps,\nk,v\np3,3.5\np4,4\n", {}),
    ],
)
def test_a_truncated_csv_goes_on_under_its_last_header(followed, monkeypatch, is_copied, before, after, settings):
    followed.settings |= settings
    followed.write(before)
    if is_copied:
        followed.write(before, "a.csv.1")
    monkeypatch.setattr(ledger, "_REMEMBERED_SECONDS", -1)
    followed.write("")
    *first, last = after.splitlines(True)
    assert followed.append("".join(first)) + followed.append(last) == [3.5, 4]
    assert [row["k"] for row in followed.rows[-2:]] == ["p3", "p4"]
    assert not followed.reasons


def test_rows_of_text_or_after_half_a_line_go_on_too_but_another_table_does_not(followed):
    followed.write("k,v\na,1\n")
    assert followed.write("7\nb,2\nk,v\nc,3\n") + followed.append("d,4\n") == [2, 3, 4]
    assert followed.write("town,people\nOslo,7\n") == []
    assert "'town' is not a field" in followed.reasons[-1]
    followed.stream["fields"]["v"] = "string"
    followed.write("k,v\nx,one\n", "b.csv")
    assert followed.write("y,two\nz,three\n", "b.csv") == ["two", "three"]


@pytest.mark.parametrize(
    ("old", "new", "settings", "loaded"),
    [
        ("a.csv", "b.csv", {}, [10, 20, 30, 40]),
        ("day1.csv", "day10.csv", {}, [10, 20, 30, 40]),
        ("sales.north.csv", "sales.south.csv", {}, [10, 20, 30, 40]),
        ("a.csv", "other/a.csv", {}, [10, 20, 30, 40]),
        ("a.csv", "another.txt", {}, []),
        ("a.csv", "a-2024-01-31.csv", {}, [40]),
        ("a.csv", "b.csv", {"rotated_names": "any"}, [40]),
    ],
)
def test_a_file_with_a_deleted_ones_first_rows_is_its_rotation_only_by_name(followed, old, new, settings, loaded):
    """The new file is likely to get the inode of the deleted one."""
    (followed.directory / "other").mkdir()
    followed.settings |= {"path": followed.directory / "**/*.csv", **settings}
    followed.write(ORDERS, old)
    (followed.directory / old).unlink()
    assert followed.write(ORDERS + "o4,40\n", new) == loaded


def test_a_file_that_is_renamed_in_any_way_is_still_itself(followed):
    followed.write(ORDERS)
    (followed.directory / "a.csv").rename(followed.directory / "2024.csv")
    assert followed.append("o4,40\n", name="2024.csv") == [40]


def test_a_position_without_details_is_read_on(followed):
    followed.write(ORDERS)
    followed.position = [entry[:5] for entry in followed.position]
    assert followed.look() + followed.write("k,v\no1,10\n") + followed.append("o2,20\no3,30\no4,40\n") == [40]
    followed.position = [entry[:5] for entry in followed.position]
    assert followed.look() + followed.write("o5,50\n") == [50]


@pytest.mark.parametrize("top", ["# Exported: today\n# By: me\nk,v\n", "Pumps\n\nk,v\n", "k,v\n---,---\n"])
def test_no_stream_is_defined_from_what_stands_above_the_rows(followed, top):
    for line in top.splitlines(True):
        followed.append(line)
        with suppress(Retry):
            assert followed.plugin().define("new") is None
    followed.append("a,1\nb,2\n")
    assert [str(member.type) for member in followed.plugin().define("new").fields] == ["string", "long"]


def test_one_row_of_text_defines_a_stream_once_it_is_left_alone_and_units_do_not(followed):
    followed.write("k,v\n,bar\n")
    assert followed.plugin().define("new") is None
    followed.append("a,1\n")
    with pytest.raises(Retry, match="looks like units"):
        followed.plugin().define("new")
    followed.write("k,v\na,one\n", age=4000)
    assert followed.plugin().define("new").arrow_schema.names == ["k", "v"]
