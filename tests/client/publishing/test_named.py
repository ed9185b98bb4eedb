"""Named publishers, as the server keeps them."""

import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.bridges import KBRIDGE
from tests.cli.in_process import command
from tests.client.publishing.outside import FIELDS, committed, numbered, sequenced, values
from tests.support import eventually


def outcome(response):
    assert response.status_code == 200, response.text
    return tuple(response.json()[one] for one in ("accepted", "duplicates", "last_sequence"))


def test_rows_at_or_below_the_last_sequence_are_duplicates(bridge, kafka, name):
    bridge.define(name)
    assert bridge.get(name, "publishers/p") == {"last_sequence": None}
    assert outcome(bridge.post(name, sequenced(0, 5), publisher="p")) == (5, 0, 4)
    assert outcome(bridge.post(name, sequenced(3, 8), publisher="p")) == (3, 2, 7)
    assert outcome(bridge.post(name, sequenced(1, 3), publisher="p")) == (0, 2, 7)
    assert outcome(bridge.post(name, sequenced(1, 2), publisher="other")) == (1, 0, 1)
    assert outcome(bridge.post(name, numbered(9, 10), publisher="p")) == (1, 0, 7)
    assert outcome(bridge.post(name, {"k": "k1", "_delete": True, "_sequence": 20}, publisher="p")) == (1, 0, 20)
    assert values(kafka, name) == [*range(8), 1, 9, None]


@pytest.mark.parametrize("numbers", [[1, 3, 2], [1, 2, 2], [1, 2, None]])
def test_numbers_that_do_not_rise_refuse_the_request(bridge, kafka, name, numbers):
    bridge.define(name)
    response = bridge.post(name, [{"k": "a", "v": 1, "_sequence": number} for number in numbers], publisher="p")
    assert response.status_code == 422
    assert [(one["row"], one["field"]) for one in response.json()["rejected"]] == [(2, "_sequence")]
    assert (values(kafka, name), bridge.client.last_sequence(name, "p")) == ([], None)


def test_stamps_stand_beside_other_headers(bridge, kafka, name):
    bridge.define(name)
    bridge.post(name, sequenced(1, 2), publisher="p")
    delete = {"k": "k1", "_delete": True, "_sequence": 3}
    bridge.post(
        name, [*sequenced(1, 2), {**sequenced(2, 3)[0], "_flags": ["TX_PENDING"]}, delete], publisher="p", stamp=1
    )
    bridge.post(name, numbered(2, 3), publisher="p", stamp="true")
    assert [dict(message.headers() or []) for message in committed(kafka, name)] == [
        {},
        {"kbridge.flags": b"TX_PENDING", "kbridge.publisher": b"p", "kbridge.sequence": b"2"},
        {"kbridge.publisher": b"p", "kbridge.sequence": b"3"},
        {"kbridge.publisher": b"p"},
    ]
    assert bridge.rows(name) == [{"k": "k2", "v": 2}]
    assert bridge.post(name, numbered(1, 2), stamp="true").status_code == 422


def test_stamps_count_towards_the_size_of_a_message(bridge, name):
    bridge.define(name, fields={"note": "string"})
    rows = [{"note": "x" * size, "_sequence": size} for size in range(999_400, 1_000_000, 40)]
    response = bridge.post(name, rows, publisher="p" * 200, stamp="true", on_error="dead-letter")
    assert 0 < outcome(response)[0] == len(rows) - response.json()["rejected_count"]


def test_being_fenced_by_another_replica_is_a_retryable_503(start_bridge, kafka, name):
    first, second = start_bridge(), start_bridge()
    first.define(name)
    assert outcome(first.post(name, sequenced(1, 3), publisher="p")) == (2, 0, 2)
    assert outcome(second.post(name, sequenced(1, 5), publisher="p")) == (2, 2, 4)
    assert outcome(first.post(name, sequenced(1, 3), publisher="p")) == (0, 2, 4)
    fenced = first.post(name, sequenced(3, 7), publisher="p")
    assert (fenced.status_code, fenced.headers["Retry-After"]) == (503, "1")
    assert "another bridge has taken over" in fenced.json()["detail"]
    assert outcome(first.post(name, sequenced(3, 7), publisher="p")) == (2, 2, 6)
    assert values(kafka, name) == list(range(1, 7))


def test_deployments_do_not_share_a_name(bridge, start_bridge, name):
    other = start_bridge()
    for one in (bridge, other):
        one.define(name)
    for number in (1, 2):
        for one in (bridge, other):
            assert outcome(one.post(name, sequenced(number, number + 1), publisher="p")) == (1, 0, number)


def test_requests_of_one_name_run_one_at_a_time(bridge, kafka, name):
    bridge.define(name)
    with ThreadPoolExecutor(8) as pool:
        outcomes = pool.map(lambda stop: outcome(bridge.post(name, sequenced(0, stop), publisher="p")), range(1, 25))
    assert sum(accepted for accepted, *_ in outcomes) == 24
    assert values(kafka, name) == list(range(24))


def test_l10_a_resend_to_another_replica_after_a_restart_adds_nothing(start_bridge, kafka, name):
    first = start_bridge()
    first.define(name)
    first.post(name, sequenced(1, 101), publisher="p")
    first.stop()
    restarted, other = start_bridge(), start_bridge()
    assert outcome(other.post(name, sequenced(1, 101), publisher="p")) == (0, 100, 100)
    assert (values(kafka, name), restarted.client.last_sequence(name, "p")) == (list(range(1, 101)), 100)


def test_many_names_cost_bounded_threads(start_bridge, kafka, name):
    bridge, threads = start_bridge(), psutil.Process().num_threads
    bridge.define(name)

    def publish(start, stop):
        with ThreadPoolExecutor(8) as pool:
            sent = pool.map(lambda at: bridge.post(name, sequenced(at, at + 1), publisher=f"p{at}"), range(start, stop))
            return [outcome(response)[0] for response in sent]

    assert publish(0, 40) == [1] * 40
    with_a_full_pool = threads()
    assert publish(40, 80) == [1] * 40
    eventually(lambda: threads() < with_a_full_pool + 40)
    assert publish(0, 8) == [0] * 8
    assert sorted(values(kafka, name)) == list(range(80))


@pytest.mark.parametrize("publisher", [{}, {"publisher": "p"}])
def test_b4_a_dead_letter_just_under_the_limit_wedges_nothing(bridge, kafka, name, publisher):
    bridge.define(name)
    large = {"k": "a", "v": "x" * (1_000_000 - 10 - len('{"k":"a","v":""}'))}
    for rows in ([large, {"k": "a", "v": 1}], [{"k": "a", "v": "small"}]):
        assert bridge.post(name, rows, on_error="dead-letter", **publisher).json()["rejected_count"] == 1
    first, second = bridge.letters(name)
    assert (first["truncated"], second["truncated"], values(kafka, name)) == (True, False, [1])
    assert base64.b64decode(first["original"]).startswith(b'{"k":"a","v":"xxx')


def test_an_interrupted_load_resumes_and_the_same_file_adds_nothing(bridge, kafka, name, relay, tmp_path):
    bridge.define(name, fields={**FIELDS, "note": "string"})
    (file := tmp_path / "rows.csv").write_text("k,v,note\n" + "".join(f"a,{at},{'x' * 2000}\n" for at in range(10_000)))
    relay.target, relay.replies_to_drop = bridge.url, 1
    with subprocess.Popen([*KBRIDGE, "publish", file, "--stream", name, "--url", relay.url]) as interrupted:
        try:
            eventually(lambda: relay.dropped)
        finally:
            interrupted.kill()
    assert 0 < len(committed(kafka, name)) < 10_000
    for remark in ("resuming an earlier load", "nothing was added"):
        done = command("publish", file, "--stream", name, "--url", bridge.url)
        assert (done.returncode, remark in " ".join(done.stderr.split())) == (0, True), done.stderr
        assert values(kafka, name) == list(range(10_000))
