"""A file that is published again: mended, unchanged, or as a new export under its old name."""

import base64
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from bridge.server.routes import uploads
from tests.cli.in_process import command
from tests.client.publishing.outside import Relay, values
from tests.support import eventually

FIELDS = {"k": "string", "v": "int"}


def table(*cells):
    return "k,v\n" + "".join(f"t{at},{cell}\n" for at, cell in enumerate(cells, 1))


@pytest.fixture
def publish(bridge, name, tmp_path):
    """Through the command. Gives its exit status and what it said."""
    bridge.define(name, fields=FIELDS)

    def run(text, *flags, filename="tills.csv", url=bridge.url):
        (tmp_path / filename).write_text(text)
        done = command("publish", tmp_path / filename, "--stream", name, "--url", url, *flags)
        return done.returncode, " ".join(done.stderr.split())

    return run


@pytest.fixture
def upload(bridge, name, publish):
    """Through the route. Gives the accepted, duplicate and rejected rows, or the refusal."""

    def run(text, **params):
        answer = bridge.http.post(f"/v1/streams/{name}/files", content=text, params=params).json()
        return answer.get("detail") or [answer[count] for count in ("accepted", "duplicates", "rejected_count")]

    return run


def originals(bridge, name):
    return [base64.b64decode(one["original"]).decode() for one in bridge.letters(name)]


def test_a_mended_file_stops_the_command_and_then_only_its_mended_rows_go_in(bridge, kafka, name, publish):
    assert publish(table(10, "2O", 30))[0] == 1
    status, said = publish(table(10, 20, 30))
    assert status == 1 and all(words in said for words in ("before", "--mended", "--again")), said
    assert "Would publish 1 row" in publish(table(10, 20, 30), "--mended", "--dry-run")[1]
    assert values(kafka, name) == [10, 30]

    status, said = publish(table(10, 20, 30), "--mended")
    assert status == 0 and "Published 1 row" in said and "2 rows of tills.csv are in" in said, said
    for text in (table(10, 20, 30), table(10, "2O", 30)):
        assert "nothing was added" in publish(text)[1]
    assert (values(kafka, name), bridge.letters(name)) == ([10, 30, 20], [])
    assert "Published 3 rows" in publish(table(10, 20, 30), "--again")[1]


def test_rows_are_mended_in_steps_under_any_name_and_spelling(bridge, kafka, name, upload):
    assert upload(table("a", 2, "c", 4, "e")) == [2, 0, 3]
    saved_otherwise = table(1, '"2"', "cc", 4, "e").replace(",", ";").replace("\n", "\r\n")
    assert "--mended" in upload(saved_otherwise, filename="fixed.csv")
    assert upload(saved_otherwise, mended=True) == [1, 2, 2]
    assert sorted(originals(bridge, name)) == ["t3;cc", "t5;e"]
    assert upload(table(1, 2, 3, 4, 5, 6), mended=True) == [3, 3, 0]
    assert (values(kafka, name), bridge.letters(name)) == ([2, 4, 1, 3, 5, 6], [])


@pytest.mark.parametrize("edited", ["k,v\nt1,1\nt3,3\nt4,4\n", table(1, 2, 3, 44)], ids=["deleted", "changed"])
def test_a_file_whose_good_rows_moved_or_changed_cannot_be_sent_as_mended(kafka, name, upload, edited):
    upload(table(1, "b", 3, 4))
    assert all("a file of their own" in upload(edited, mended=mended) for mended in (False, True))
    assert upload("k,v\nt2,2\n") == [1, 0, 0]
    assert values(kafka, name) == [1, 3, 4, 2]


def test_a_change_to_any_good_row_is_noticed(kafka, name, upload):
    lines = table(*range(200)).splitlines(True)
    assert upload("".join([*lines[:100], "t100,x\n", *lines[101:]])) == [199, 0, 1]
    moved = [*lines[:100], *lines[101:151], lines[100], *lines[151:]]
    swapped = [*lines[:60], lines[61], lines[60], *lines[62:]]
    for edited in (moved, swapped, [*lines[:70], "t70,0\n", *lines[71:]]):
        assert "a file of their own" in upload("".join(edited), mended=True)
    assert upload("".join(lines), mended=True) == [1, 199, 0]
    assert "a file of their own" in upload("".join([*lines[:100], "t100,0\n", *lines[101:]]), mended=True)
    assert sorted(values(kafka, name)) == list(range(200))


@pytest.mark.parametrize(
    ("form", "later", "is_stored"),
    [
        ({}, "t1,1,99,", False),
        ({}, "t1,1,,true", False),
        ({"time": "at", "same_time": "replace"}, "t1,1,99,", False),
        ({"time": "at", "same_time": "replace"}, "t1,2,99,", True),
        ({"time": "at"}, "t1,,,true", False),
    ],
)
def test_a_mended_row_undoes_no_later_row(bridge, name, form, later, is_stored):
    def upload(cell, **params):
        text = f"k,at,v,_delete\nt1,1,{cell},\nt2,1,20,\n{later}\n"
        return bridge.http.post(f"/v1/streams/{name}/files", content=text, params=params).json()

    bridge.define(name, key="k", fields={"k": "string", "at": "long", "v": "int"}, **form)
    upload("1O")
    answer = upload("10", mended=True)
    assert (answer["accepted"], answer["duplicates"]) == (is_stored, 2)
    assert bridge.http.post(f"/v1/streams/{name}/dead-letters/replay").json()["replayed"] == 0
    assert ["would undo a later row" in one["reason"] for one in bridge.letters(name)] == [True] * (not is_stored)


def test_rows_that_an_option_left_out_are_not_counted_as_stored(kafka, name, upload):
    text = table(1, 2, 3) + "Total,6\n"
    assert upload(text, data_line=3, totals="skip") == [2, 0, 0]
    assert upload(text, data_line=3, totals="skip") == [0, 2, 0]
    assert "other options" in upload(text, totals="skip")
    assert upload(text, data_line=3, totals="keep") == [1, 2, 0]
    assert values(kafka, name) == [2, 3, 6]


@pytest.mark.parametrize("cells", [(10, "2O", 30), (10, "2O")])
def test_a_corrected_file_doubles_nothing_though_no_row_was_refused(bridge, name, cells):
    def upload(text):
        return bridge.http.post(f"/v1/streams/{name}/files", content=text).json()

    assert upload(table(*cells))["accepted"] == len(cells)
    assert upload("k,v\nother,1\n")["accepted"] == 1
    assert "--again" in upload(table(*cells).replace("2O", "20"))["detail"]


def test_a_file_that_has_grown_adds_its_new_rows_and_a_pipe_is_new_each_time(bridge, kafka, name, upload):
    upload(table(1, 2))
    assert "Give --mended" in upload(table(1, 2, 3))
    assert upload(table(1, 2, 3), mended=True) == [1, 2, 0]
    assert upload(table(1, 2)) == [0, 2, 0]
    assert command("publish", "-", "--stream", name, "--url", bridge.url, input=table(1, 2)).returncode == 0
    assert values(kafka, name) == [1, 2, 3, 1, 2]


def test_an_option_that_moves_the_rows_doubles_none(kafka, name, upload):
    text = 'k,v\n"t\n0",0\nt1,x\nt2,2\n'
    assert upload(text) == [2, 0, 1]
    assert "a file of their own" in upload(text, quotes="text")
    assert values(kafka, name) == [0, 2]


def test_a_daily_file_loads_and_its_bad_line_is_another_letter(bridge, name, upload):
    assert upload(table(1, "b", 3)) == upload(table(4, "b", 5)) == [2, 0, 1]
    assert [one["origin"] for one in bridge.letters(name)] == ["file upload, line 3"] * 2
    assert "leave out --mended" in upload(table(7, 8, 9), mended=True)
    assert upload(table(1, 2, 3), mended=True) == [1, 2, 0]
    assert originals(bridge, name) == ["t2,b"]


def test_a_ticker_takes_its_next_snapshot_unasked(bridge, name):
    bridge.define(name)
    for text in (table(1, "b", 3), table(1, 2, 3)):
        assert bridge.http.post(f"/v1/streams/{name}/files", content=text).status_code == 200
    assert [row["v"] for row in bridge.rows(name)] == [1, 2, 3]


def test_counts_follow_what_became_of_the_letters(bridge, kafka, name, upload):
    text, letters = table(1, 2**40, "c", "d"), f"/v1/streams/{name}/dead-letters"
    assert upload(text) == [1, 0, 3]
    assert upload(text) == upload(text, dry_run=True) == [0, 1, 3]
    bridge.http.delete(letters, params={"id": bridge.letters(name)[1]["id"]}).raise_for_status()
    assert upload(text) == [0, 1, 2]
    bridge.define(name, version="1.1.0", fields={"k": "string", "v": "long"})
    assert upload(text, dry_run=True) == upload(text) == [1, 1, 1]
    assert bridge.http.post(f"{letters}/replay").json()["replayed"] == 0
    bridge.http.delete(letters, params={"all": True}).raise_for_status()
    assert upload(table(1, 2**40, 3, 4), mended=True) == [2, 2, 0]
    assert (values(kafka, name), bridge.letters(name)) == ([1, 2**40, 3, 4], [])


def test_a_replayed_row_is_not_mended_too(bridge, kafka, name, upload):
    upload(table(1, 2**40, "c"))
    bridge.define(name, version="1.1.0", fields={"k": "string", "v": "long", "note": "string?"})
    assert bridge.http.post(f"/v1/streams/{name}/dead-letters/replay").json()["replayed"] == 1
    assert upload(table(1, 2**40, 3), mended=True) == [1, 2, 0]
    assert values(kafka, name) == [1, 2**40, 3]


def test_a_file_is_known_after_its_stream_has_widened_and_gained_a_field(bridge, name, upload):
    assert upload(table(1, 2.5, "c")) == [1, 0, 2]
    fields = {"k": "string", "v": "double", "unit": {"type": "string", "default": "kg"}}
    bridge.define(name, version="1.1.0", fields=fields)
    assert upload(table(1, 2.5, "c")) == [1, 1, 1]
    assert "Give --mended" in upload(table(1, 2.5, 3))


def test_a_load_that_broke_off_is_mended_and_finished(bridge, kafka, name, publish):
    cells = ["x", *range(1, 3000)]
    with Relay(bridge.url) as proxy:
        proxy.max_body, pass_on = 20_000, proxy._pass_on

        def until_one_is_stored(handler):
            proxy.refusal = 403 if any(write[3] <= proxy.max_body for write in proxy.writes()) else None
            pass_on(handler)

        proxy._pass_on = until_one_is_stored
        assert "403" in publish(table(*cells), url=proxy.url)[1]
    stored = len(values(kafka, name))
    assert 0 < stored < 2999 and "--mended" in publish(table(*range(3000)))[1]
    said = publish(table(*range(3000)), "--mended")[1]
    assert f"Published {3000 - stored:,} rows" in said and f"{stored:,} rows of tills.csv are in" in said, said
    assert sorted(values(kafka, name)) == list(range(3000))


def test_a_proxys_limit_makes_the_pieces_smaller(bridge, kafka, name, publish):
    text = table(*range(3000), "bad") + f"{'x' * 30_000},3000\nlast,3001\n"
    with Relay(bridge.url) as proxy:
        proxy.max_body = 20_000
        status, said = publish(text, url=proxy.url)
    assert status == 1 and "Published 3,001 rows" in said and "Refused 2 rows" in said, said
    assert "a proxy" in bridge.letters(name)[1]["reason"]
    assert "Published 1 row" in publish(text)[1]
    assert (values(kafka, name), originals(bridge, name)) == ([*range(3000), 3001, 3000], ["t3001,bad"])


@pytest.fixture
def stall(bridge, name):
    """Starts an upload that sends all but the last byte of its text."""
    with ExitStack() as sockets:

        def start(text):
            connection = sockets.enter_context(closing(HTTPConnection("127.0.0.1", bridge.port, timeout=60)))
            connection.request("POST", f"/v1/streams/{name}/files", text[:-1], {"Content-Length": str(len(text))})
            return connection

        yield start


def test_stalled_uploads_hold_up_no_other_and_may_still_finish(bridge, kafka, name, upload, stall):
    stalled = [stall(table(at)) for at in range(8)]
    assert upload(table(100)) == [1, 0, 0]
    for connection in stalled:
        connection.send(b"\n")
    assert [connection.getresponse().status for connection in stalled] == [200] * 8
    assert sorted(values(kafka, name)) == [*range(8), 100]


def test_a_stalled_upload_gives_up_its_room_when_another_needs_it(kafka, name, upload, stall, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_SPOOLED_BYTES", len(table(1)))
    monkeypatch.setattr(uploads, "_SILENCE_WHEN_FULL", 60)
    sizes, grow = [], uploads._Uploads.grow
    monkeypatch.setattr(uploads._Uploads, "grow", lambda *given: [grow(*given), sizes.append(given[2])])
    stalled = stall(table(1))
    eventually(lambda: sum(sizes) == len(table(1)) - 1)
    assert "waiting already" in upload(table(2))
    monkeypatch.setattr(uploads, "_SILENCE_WHEN_FULL", 0)
    eventually(lambda: upload(table(2)) == [1, 0, 0])
    assert b"stopped arriving" in stalled.getresponse().read()
    assert values(kafka, name) == [2]
