"""The routes behind the console: its files, and uploads."""

import gzip
import io
import socket
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bridge.server.routes import uploads
from tests.bridges import kbridge
from tests.support import eventually


def upload(bridge, name, content, **params):
    return bridge.http.post(f"/v1/streams/{name}/files", content=content, params=params)


def counts(response):
    assert response.status_code == 200, response.text
    return [response.json()[count] for count in ("accepted", "duplicates", "rejected_count")]


def test_files_are_served_under_a_strict_policy_and_revalidated(bridge):
    page = bridge.http.get("/")
    assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert bridge.http.get("/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304
    assert bridge.http.get("/console/main.js", headers={"If-None-Match": page.headers["etag"]}).status_code == 200
    assert bridge.http.get("/console/absent.js").status_code == 404


def test_folders_serve_only_the_consoles_own_files(bridge):
    assert bridge.http.get("/console/styles/base.css").headers["content-type"].startswith("text/css")
    for path in ("routes.py", "shared", "shared/absent.js", "%2E%2E/app.py", "%2E/main.js", "shared/..%2Fmain.js"):
        assert bridge.http.get(f"/console/{path}").status_code == 404, path


def test_the_route_and_the_command_know_each_others_loads(bridge, name, tmp_path):
    bridge.define(name, fields={"n": "int"})
    content = gzip.compress(b"n\n1\n2\n9999999999\n")
    assert counts(upload(bridge, name, content, dry_run=True)) == [2, 0, 1]
    assert (bridge.rows(name), bridge.letters(name)) == ([], [])
    assert counts(upload(bridge, name, content, filename="n.csv.gz")) == [2, 0, 1]

    bridge.define(name, version="1.1.0", fields={"n": "long"})
    assert bridge.http.post(f"/v1/streams/{name}/dead-letters/replay").json()["replayed"] == 1
    assert counts(upload(bridge, name, content, dry_run=True)) == counts(upload(bridge, name, content)) == [0, 3, 0]
    (path := tmp_path / "n.csv.gz").write_bytes(content)
    assert "nothing was added" in kbridge("publish", path, "--stream", name, "--url", bridge.url).stderr
    assert [row["n"] for row in bridge.rows(name)] == [1, 2, 9999999999]
    assert counts(upload(bridge, name, content, again=True)) == [3, 0, 0]


def test_a_binary_file_defines_its_stream(bridge, name):
    pq.write_table(pa.table({"id": [2**53 + 1], "tags": [["a"]]}), file := io.BytesIO())
    answer = upload(bridge, name, file.getvalue(), key="id", int64="string").json()
    assert (answer["is_new"], answer["stream"]["contract"]) == (True, "ticker")
    assert answer["sample"] == bridge.rows(name, int64="string") == [{"id": "9007199254740993", "tags": ["a"]}]
    assert "its key is id" in upload(bridge, name, file.getvalue(), key="tags").json()["detail"]


@pytest.mark.parametrize(
    ("content", "params", "status", "words"),
    [
        (b"", {}, 422, "empty"),
        (b"a\n1\n", {"key": "b"}, 422, "not a column"),
        (b"a\n1\n", {"dryrun": "true"}, 422, "dryrun"),
        (b"a\n1\n", {"delimiter": "ab"}, 422, "delimiter"),
        (b"a\n" * 600, {}, 413, "larger than"),
        ([b"a\n" * 300] * 2, {}, 413, "larger than"),
        (gzip.compress(b"a\n" * 6000), {}, 413, "unpacks"),
    ],
    ids=["empty", "key", "parameter", "option", "size", "size in chunks", "unpacked size"],
)
def test_a_refused_file_defines_nothing(bridge, name, monkeypatch, content, params, status, words):
    monkeypatch.setattr(uploads, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(uploads, "_MAX_UNPACKED_BYTES", 10_000)
    answer = upload(bridge, name, content, **params)
    assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text
    assert bridge.http.get(f"/v1/streams/{name}").status_code == 404


def test_uploads_that_break_off_publish_nothing_and_free_their_room(bridge, name, monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_SPOOLED_BYTES", 8)
    monkeypatch.setattr(uploads, "_SILENCE_WHEN_FULL", 60)

    def status():
        return upload(bridge, name, b"a\n1\n", dry_run=True).status_code

    def begin_another():
        connection = connections.enter_context(socket.create_connection(("127.0.0.1", bridge.port)))
        head = f"POST /v1/streams/{name}/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n"
        connection.sendall(f"{head}a\n1\n".encode())
        return status()

    with ExitStack() as connections:
        eventually(lambda: begin_another() == 503)
    eventually(lambda: status() == 200)
    assert bridge.http.get(f"/v1/streams/{name}").status_code == 404
