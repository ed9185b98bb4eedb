import gzip
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.errors import UnreadableInput
from bridge.files import FileOptions, GrowingFile, Mark
from bridge.streams import parse_definition

NOTES = parse_definition({"name": "notes", "fields": {"k": "string", "v": "long"}})


def read_on(path, mark, finished=False, definition=NOTES, **options):
    file = GrowingFile(path, FileOptions(**options))
    assert file.holds(mark)
    parts = list(file.parts(definition, mark, finished=finished))
    rows = [row for part in parts if part.events for row in part.events.rows.to_pylist()]
    return rows, [bad for part in parts for bad in part.bad], parts[-1].mark if parts else mark


TEXTS = {
    "a.csv": b'k,v\na,1\n"two\nlines",22\n\nbad,x\n"q""\xc3\xa9",333\n',
    "b.csv": b'\xef\xbb\xbfk;v\r\na;1\r\n"two\nlines";22\r\n\r\nbad;x\r\n"q""\xc3\xa9";333\r\n',
    "c.jsonl": b'\n{"k":"a","v":1}\n{"k":"two\\nlines","v":22}\r\n\n\n{"k":"bad","v":"x"}\n'
    b'{"k":"q\\"\xc3\xa9","v":333}\n',
}


@pytest.mark.parametrize("filename", TEXTS)
@settings(max_examples=25)
@given(data=st.data())
def test_rows_are_the_same_wherever_the_writer_pauses(tmp_path, filename, data):
    text, path, mark, rows, bad = TEXTS[filename], tmp_path / filename, Mark(), [], []
    for size in [*sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=12))), len(text)]:
        path.write_bytes(text[:size])
        more, refused, mark = read_on(path, mark)
        rows, bad = rows + more, bad + refused
    assert rows == [{"k": "a", "v": 1}, {"k": "two\nlines", "v": 22}, {"k": 'q"é', "v": 333}]
    assert [one.refusal.line for one in bad] == [6]
    assert mark.offset == len(text)


def test_every_mark_of_a_large_file_resumes_exactly(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text("k,v\n" + "".join(f"{'k' * 50},{at}\n" for at in range(100_000)))
    parts = list(GrowingFile(path).parts(NOTES, Mark(), finished=False))
    assert len(parts) > 2
    for part in parts:
        assert [row["v"] for row in read_on(path, part.mark)[0]] == list(range(part.mark.records, 100_000))
    assert parts[-1].mark.line == 100_002


def test_following_reads_little_of_what_was_read_before(tmp_path, monkeypatch):
    path = tmp_path / "large.csv"
    path.write_text("k,v\n" + f"{'k' * 50},1\n" * 100_000)
    mark = read_on(path, Mark())[2]
    with path.open("a") as file:
        file.write("new,2\n")
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, count, at: sizes.append(count) or pread(fd, count, at))
    file = GrowingFile(path)
    assert file.holds(mark, thorough=False)
    (part,) = file.parts(NOTES, mark, finished=False)
    assert part.events.rows.to_pylist() == [{"k": "new", "v": 2}]
    assert sum(sizes) < mark.offset / 10


def test_the_top_of_the_file_settles_how_later_lines_are_spelt(tmp_path):
    definition = parse_definition({"name": "days", "fields": {"day": "date", "price": "double"}})
    path = tmp_path / "days.csv"
    path.write_text("day;price\n25/01/2024;1,5\n")
    mark = read_on(path, Mark(), definition=definition)[2]
    path.write_text("day;price\n25/01/2024;1,5\n01/02/2024;2,250\n")
    ((row,), _, _) = read_on(path, mark, definition=definition)
    assert (str(row["day"]), row["price"]) == ("2024-02-01", 2.25)


def test_the_rest_of_a_line_that_was_taken_as_finished_is_a_bad_row(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("k,v\na,1")
    rows, _, mark = read_on(path, Mark(), finished=True)
    assert rows == [{"k": "a", "v": 1}]
    path.write_text("k,v\na,12\nb,2\n")
    rows, (bad,), _ = read_on(path, mark)
    assert (rows, bad.original, bad.refusal.line) == ([{"k": "b", "v": 2}], b"2", 2)


def test_a_mark_knows_its_file_compressed_and_notices_a_change_in_the_middle(tmp_path):
    text = b"k,v\n" + b"a,1\n" * 10_000
    (tmp_path / "a.csv").write_bytes(text)
    mark = read_on(tmp_path / "a.csv", Mark())[2]
    (tmp_path / "a.gz").write_bytes(gzip.compress(text + b"b,2"))
    assert read_on(tmp_path / "a.gz", mark, finished=True)[0] == [{"k": "b", "v": 2}]
    (tmp_path / "a.csv").write_bytes(text[:20_000] + b"b" + text[20_001:])
    assert not GrowingFile(tmp_path / "a.csv").holds(mark)


def test_utf_16_is_read_from_the_top_and_gives_only_new_rows(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("k,v\na,1\n", "utf-16")
    assert not GrowingFile(path).can_be_followed
    mark = read_on(path, Mark())[2]
    path.write_text("k,v\na,1\nb,2\n", "utf-16")
    assert read_on(path, mark)[0] == [{"k": "b", "v": 2}]


def test_a_file_that_is_truncated_and_refilled_during_a_reading_moves_no_mark(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("k,v\na,1\n")
    file = GrowingFile(path)
    path.write_text("k,v\nb,23456\n")
    with pytest.raises(UnreadableInput, match="rewritten"):
        next(file.parts(NOTES, Mark(), finished=False))


def test_a_followed_file_takes_the_options_and_refuses_its_totals(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("zip,day,n\n,days,kg\n10115,45365,1\n")
    options = FileOptions(type={"zip": "string"}, time_format={"day": "excel"}, data_line=3)
    definition = GrowingFile(path, options).infer("s", (), None, finished=False)
    (first,) = GrowingFile(path, options).parts(definition, Mark(), finished=False)
    path.write_text(path.read_text() + "10117,45366,2\nTotal,,3\n")
    (second,) = GrowingFile(path, options).parts(definition, first.mark, finished=False)
    rows = [row for part in (first, second) for row in part.events.rows.to_pylist()]
    assert [(row["zip"], str(row["day"])) for row in rows] == [("10115", "2024-03-14"), ("10117", "2024-03-15")]
    assert (first.bad, [bad.refusal.line for bad in second.bad]) == ([], [5])
    assert "row of totals" in second.bad[0].refusal.reason
