"""The embedded Kafka, as `kbridge serve` runs it."""

import functools
import http.server
import os
import shutil
import socket
import threading

import psutil
import pytest

from bridge.broker.embedded import EmbeddedKafka
from bridge.broker.jars import cache_directory, ensure_jars, locked_jars
from bridge.errors import StartError
from tests.bridges import kbridge
from tests.cli.in_process import command
from tests.support import eventually, shared


def brokers_of(server):
    return [one for one in psutil.Process(server.process.pid).children(recursive=True) if is_java(one)]


def is_java(process):
    try:
        return process.name() == "java"
    except psutil.NoSuchProcess:
        return False


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_main_job_gives_the_same_answers_after_kill_9(serve, tmp_path):
    def answers(server):
        latest = command("examine", "weather", "--format", "csv", "--url", server.url).stdout.splitlines()
        year = command(
            "history",
            "weather",
            "Seattle",
            "--from",
            "2014-01-01",
            "--to",
            "2014-12-31",
            "--format",
            "csv",
            "--url",
            server.url,
        )
        return latest[1:], year.stdout.splitlines()[1:]

    weather, server = shared("demo/weather.csv"), serve()
    assert server.run("publish", weather, "--stream", "weather", "--key", "location", "--time", "date").returncode == 0
    lines = weather.read_text().splitlines()
    expected = (
        sorted(line for line in lines if ",2015-12-31," in line),
        [line for line in lines if "Seattle,2014-" in line],
    )
    assert list(map(len, expected)) == [2, 365]
    assert answers(server) == expected

    second = kbridge("serve", "--port", server.port, cwd=tmp_path)
    assert (second.returncode, f"another kbridge (process {server.process.pid}) is using" in second.stderr) == (1, True)

    (java,) = brokers_of(server)
    server.kill()
    restarted = serve()
    assert is_gone(java)
    assert answers(restarted) == expected
    assert restarted.http.get("/v1/info").json()["kafka"] == restarted.kafka_address

    (java,) = brokers_of(restarted)
    java.kill()
    eventually(lambda: any(one.pid != java.pid for one in brokers_of(restarted)))
    eventually(lambda: restarted.http.post("/v1/streams", content="{name: after, fields: {n: long}}").is_success, 240)
    assert answers(restarted) == expected

    (java,) = brokers_of(restarted)
    restarted.kill()
    eventually(lambda: is_gone(java))


def test_the_demo_says_what_to_try_and_all_of_it_works(serve):
    demo = serve(command="demo")
    eventually(lambda: "Ctrl-C" in demo.log() and len(demo.client.examine("quotes_1m")) == 8)
    for step in ("examine quotes", "history quotes_1m ELM"):
        assert f"kbridge {step} --url {demo.url}" in demo.log()
        assert "ELM" in command(*step.split(), "--url", demo.url).stdout
    (java,) = brokers_of(demo)
    demo.process.terminate()
    assert (demo.process.wait(90), is_gone(java)) == (0, True)
    assert "Traceback" not in demo.log()


@pytest.mark.parametrize("flag", ["--port", "--kafka-port"])
def test_a_busy_port_is_named_with_its_flag(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        refused = kbridge("serve", "--port", 0, flag, port, cwd=tmp_path)
    assert refused.returncode == 1
    assert f"Error: port {port} is in use" in refused.stderr
    assert f"another {flag}" in refused.stderr


def test_a_failed_start_gives_kafkas_own_reason_and_frees_the_directory(tmp_path):
    for _ in range(2):
        with pytest.raises(StartError, match=r"Invalid value many for configuration num\.io\.threads.*kafka\.log"):
            EmbeddedKafka(tmp_path, settings={"num.io.threads": "many"}).start()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository on loopback that has one jar, and a cache in which that one is damaged."""
    ensure_jars()
    jar = min(locked_jars(), key=lambda one: one.size)
    group, artifact, version = jar.coordinates.split(":")
    served = tmp_path.joinpath("mirror", *group.split("."), artifact, version, jar.filename)
    served.parent.mkdir(parents=True)
    shutil.copy(cache_directory() / jar.filename, served)
    shutil.copytree(cache_directory(), tmp_path / "jars", copy_function=os.symlink, ignore=lambda *_: [jar.filename])
    (tmp_path / "jars" / jar.filename).write_bytes(b"half a download")
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("KBRIDGE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("M2_REPO", str(tmp_path / "m2"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("KBRIDGE_MAVEN_MIRROR", f"http://user:hunter2@127.0.0.1:{server.server_port}")
    yield jar, served, server
    server.shutdown()
    server.server_close()


def test_a_damaged_jar_is_fetched_again_but_only_if_it_matches_the_lock(mirror):
    jar, served, _ = mirror
    sound = served.read_bytes()
    served.write_bytes(sound + b"tampered")
    with pytest.raises(StartError, match="does not match its locked SHA-256"):
        ensure_jars()
    served.write_bytes(sound)
    assert cache_directory() / jar.filename in ensure_jars()
    assert (cache_directory() / jar.filename).read_bytes() == sound
    served.unlink()
    assert len(ensure_jars()) == len(locked_jars())


def test_without_a_network_the_message_names_the_ways_out(mirror, tmp_path):
    jar, _, server = mirror
    server.shutdown()
    server.server_close()
    refused = kbridge("serve", "--port", 0, cwd=tmp_path)
    assert refused.returncode == 1
    assert all(words in refused.stderr for words in (f"cannot get {jar.filename}", "needs the network once", "--kafka"))
    assert not any(words in refused.stderr for words in ("Traceback", "hunter2"))
