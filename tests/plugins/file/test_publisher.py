import gzip
import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest

from bridge.plugin import Retry
from kbridge_plugins.file.publisher import FilePublisher
from tests.plugins.landed import check, landed, letters_of, log_stream, values


def lines(*numbers):
    return "".join(f"k{number},{number}\n" for number in numbers)


def table(*numbers):
    return "k,v\n" + lines(*numbers)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def configure(name, tmp_path):
    def config(path, **settings):
        feed = {"plugin": "file", "stream": name, "path": str(tmp_path / path), "interval": "100ms"}
        return {"streams": [log_stream(name)], "publishers": {"feed": feed | {"finished_after": "1h"} | settings}}

    return config


def test_a10_a_replaced_file_loads_and_an_unchanged_one_adds_nothing(start_bridge, configure, name, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(table(1, 2))
    bridge = start_bridge(configure("*.csv"))
    assert values(bridge, name, 2) == [1, 2]
    path.write_text(table(3, 4))
    assert values(bridge, name, 4) == [1, 2, 3, 4]
    path.write_text(table(1, 2))
    landed(bridge, name, 6)
    bridge.stop()
    (tmp_path / "copy").write_text(table(1, 2))
    (tmp_path / "copy").replace(path)
    (tmp_path / "b.csv").write_text(table(5))
    assert values(start_bridge(configure("*.csv")), name, 7) == [1, 2, 3, 4, 1, 2, 5]


def test_a_glob_takes_every_format_and_a_bad_file_holds_up_no_other(start_bridge, configure, name, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "bad.data").write_text("k,other\na,1\n")
    (tmp_path / "cut.data").write_bytes(gzip.compress(table(9).encode())[:-6])
    (tmp_path / "deep" / "zipped.data").write_bytes(gzip.compress(table(1, 2).rstrip().encode()))
    (tmp_path / "array.data").write_text('[{"k": "a", "v": 3}]')
    (tmp_path / "same.data").write_text('{"k": "a", "v": 4}')
    (tmp_path / "same-again.data").write_text('{"k": "a", "v": 4}')
    (tmp_path / "link.data").symlink_to(tmp_path / "same.data")
    pyarrow.parquet.write_table(pa.table({"k": ["a"], "v": [5]}), tmp_path / "columns.data")
    (tmp_path / "other.csv").write_text(table(9))
    bridge = start_bridge(configure("**/*.data"))
    assert sorted(values(bridge, name, 6)) == [1, 2, 3, 4, 4, 5]
    reasons = {letter["origin"]: letter["reason"] for letter in letters_of(bridge, name, 2)}
    assert "'other' is not a field" in reasons["file bad.data"]
    assert "cut short" in reasons["file cut.data"]


def test_check_needs_the_directory_but_no_file_yet(tmp_path):
    check(FilePublisher, path=tmp_path / "**/*.csv")
    with pytest.raises(Retry, match=r"there is no directory .*incomming"):
        check(FilePublisher, path=tmp_path / "incomming/*.csv")
    with pytest.raises(Retry, match="is a directory; name its files"):
        check(FilePublisher, path=tmp_path)


def test_a_growing_file_is_followed_and_half_a_line_waits(start_bridge, configure, name, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(table(1) + "k,2")
    bridge = start_bridge(configure("a.csv"))
    assert values(bridge, name, 1) == [1]
    append(path, "3\nk,abc\nk,4\nk,")
    assert values(bridge, name, 3) == [1, 23, 4]
    assert [letter["origin"] for letter in bridge.letters(name)] == ["file a.csv, line 4"]


def test_a_last_line_without_an_end_loads_once_the_file_is_left_alone(start_bridge, configure, name, tmp_path):
    (tmp_path / "a.csv").write_text(table(1) + "k,2")
    assert values(start_bridge(configure("a.csv", finished_after="300ms")), name, 2) == [1, 2]


@pytest.mark.parametrize("glob", ["app.log", "app.log*"])
def test_rotation_loses_and_doubles_nothing(start_bridge, configure, name, tmp_path, glob):
    path, rotated = tmp_path / "app.log", tmp_path / "app.log.1"
    path.write_text(table(1))
    bridge = start_bridge(configure(glob))
    landed(bridge, name, 1)
    with path.open("a", buffering=1) as writer:
        path.rename(rotated)
        path.write_text(table(2))
        landed(bridge, name, 2)
        writer.write(lines(3))
    landed(bridge, name, 3)

    bridge.stop()
    (tmp_path / "app.log.2.gz").write_bytes(gzip.compress((rotated.read_text() + lines(4)).encode()))
    append(path, lines(5))
    path.replace(rotated)
    path.write_text(table(6))
    bridge = start_bridge(configure(glob))
    landed(bridge, name, 6)
    append(path, lines(7))
    assert values(bridge, name, 7) == [1, 2, 3, 4, 5, 6, 7]


def test_a_truncated_file_starts_again_and_its_copy_is_finished(start_bridge, configure, name, tmp_path):
    path = tmp_path / "app.log"
    path.write_text(table(1, 2, 3))
    bridge = start_bridge(configure("app.log"))
    landed(bridge, name, 3)
    path.write_text(table(4))
    assert values(bridge, name, 4) == [1, 2, 3, 4]
    bridge.stop()
    append(path, lines(5))
    shutil.copy(path, tmp_path / "app.log.1")
    path.write_text(table(6, 7, 8, 9))
    assert values(start_bridge(configure("app.log")), name, 9) == list(range(1, 10))


def test_the_first_file_defines_a_new_stream_and_a_new_version_lets_a_wider_file_in(
    start_bridge, configure, name, tmp_path
):
    bridge = start_bridge({"publishers": configure("*.csv", key="k", widen=False)["publishers"]})
    (tmp_path / "a.csv").write_text(table(1))
    assert landed(bridge, name, 1) == [{"k": "k1", "v": 1}]
    (tmp_path / "b.csv").write_text("k,v,note\nk2,2,wide\n")
    letters_of(bridge, name, 1)
    bridge.define(name, version="1.1.0", key="k", fields={"k": "string", "v": "long", "note": "string?"})
    assert {"k": "k2", "v": 2, "note": "wide"} in landed(bridge, name, 2)
