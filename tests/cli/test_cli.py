"""The client commands against a real bridge."""

import csv
import datetime as dt
import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.bridges import KBRIDGE, kbridge
from tests.cli.in_process import command
from tests.support import eventually, shared


@pytest.fixture
def run(bridge):
    return lambda *arguments, **options: command(*arguments, env={"KBRIDGE_URL": bridge.url}, **options)


def source_rows(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    return list(csv.DictReader(path.read_text().splitlines()))


def as_stored(value, like):
    """A value of the file, read without any of the bridge's code, as the kind of value that the bridge gave."""
    if isinstance(like, dt.datetime):
        is_epoch = isinstance(value, int)
        return (
            dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(milliseconds=value)
            if is_epoch
            else dt.datetime.fromisoformat(value)
        )
    if isinstance(like, dt.date):
        return dt.date.fromisoformat(value)
    return None if like is None and value in (None, "NA", "") else type(like)(value)


@pytest.mark.parametrize(
    ("file", "key", "time", "count", "types"),
    [
        ("weather.csv", ["location"], "date", 2922, {"date": "date", "wind": "double"}),
        ("exchange-rates-monthly.csv", ["Country"], "Date", 17237, {"Exchange rate": "double"}),
        ("earthquakes.jsonl", ["net"], "time", 1707, {"time": "timestamp", "felt": "long?", "mag": "double"}),
        (
            "flights-2013-01-01_05.csv",
            ["origin", "carrier"],
            "time_hour",
            4334,
            {"dep_time": "long?", "tailnum": "string"},
        ),
    ],
)
def test_a_demo_file_loads_with_every_row_and_value_intact(bridge, run, name, file, key, time, count, types):
    path = shared(f"demo/{file}")
    loaded = run("publish", path, "--stream", name, "--time", time, *(f"--key={field}" for field in key))
    assert (loaded.returncode, loaded.stdout) == (0, "")
    definition, by_key = bridge.client.stream(name), {}
    assert {field: str(definition.field(field).type) for field in types} == types
    for row in source_rows(path):
        by_key.setdefault(tuple(row[field] for field in key), []).append(row)
    assert sum(map(len, by_key.values())) == count
    assert len(bridge.client.examine(name)) == len(by_key)
    for values, rows in by_key.items():
        stored = bridge.client.history(name, values if len(key) > 1 else values[0]).to_dicts()
        in_order = sorted(rows, key=lambda row: row[time])
        pairs = zip(in_order, stored, strict=True)
        assert stored == [{field: as_stored(value, ours[field]) for field, value in row.items()} for row, ours in pairs]


def test_b2_a_bad_row_is_refused_by_line_and_the_others_land(bridge, kafka, run, name, tmp_path):
    bridge.define(name)
    (tmp_path / "rows.csv").write_text('k,v\n"two\nlines",1\nB,abc\nC,3\n')
    loaded = run("publish", tmp_path / "rows.csv", "--stream", name)
    assert loaded.returncode == 1
    assert "rows.csv, line 4, field 'v': 'abc' is not a whole number" in loaded.stderr
    assert [message.key() for message in kafka.read(name)] == [b"two\nlines", b"C"]
    assert "B,abc" in run("dead-letters", name).stdout


def test_a5_a_time_without_a_zone_is_the_same_instant_on_any_machine(serve, kafka, name, tmp_path):
    (tmp_path / "bridge.yaml").write_text(f"namespace: {name}")
    server = serve("bridge.yaml", "--kafka", kafka.address, env={"TZ": "America/New_York"})
    server.define(name, fields={"at": "timestamp"})
    server.post(name, {"at": "2024-01-01T12:00"})
    publish, rows = ("publish", "-", "--stream", name), "at\n2024-01-01T12:00\n"
    server.run(*publish, input=rows, env={"TZ": "Asia/Tokyo"})
    command(*publish, "--url", server.url, input=rows)
    shown = command("examine", name, "--format", "jsonl", "--url", server.url)
    assert shown.stdout == '{"at":"2024-01-01T12:00:00.000000Z"}\n' * 3
    assert "Starting Apache Kafka" not in server.log()


def test_users_text_stays_text_in_a_table_and_a_spreadsheet_and_raw_csv_reads_back(bridge, run, name):
    fields = {"k": "string", "text": "string?", "n": "decimal(4,2)"}
    texts = ["=1+1", "\x1b[2J[red]x[/red]", "", None, 'a,"b"\nc', "x" * 300, "NA"]
    for stream in (name, f"{name}-copy"):
        bridge.define(stream, key="k", fields=fields)
    bridge.post(name, [{"k": f"k{at}", "text": text, "n": "-1.50"} for at, text in enumerate(texts)])
    table = run("examine", name).stdout
    assert (len(table.splitlines()), "\x1b" in table) == (2 + len(texts), False)
    assert all(text in table for text in ("\\x1b[2J[red]x[/red]", "x" * 300))
    assert run("examine", name, "--format", "csv", "--key", "k0").stdout == "k,text,n\nk0,'=1+1,-1.50\n"
    run("publish", "-", "--stream", f"{name}-copy", input=run("examine", name, "--format", "csv", "--raw").stdout)
    assert bridge.rows(f"{name}-copy") == bridge.rows(name)


def test_every_command_that_advises_raw_takes_it(bridge, run, name):
    bridge.define(name, key=f"={name}", fields={f"={name}": "int"})
    run("publish", "-", "--stream", name, input=f"={name}\n=1+1\n")
    for arguments, cell in ((["dead-letters", name], "=1+1"), (["streams"], f"={name}")):
        guarded, raw = (run(*arguments, "--format", "csv", *more) for more in ([], ["--raw"]))
        assert (f",'{cell}" in guarded.stdout, "--raw" in guarded.stderr) == (True, True)
        assert (f",{cell}" in raw.stdout, raw.stderr) == (True, "")


def test_define_takes_what_validate_prints(bridge, run, name, tmp_path):
    (tmp_path / f"{name}.json").write_text('[{"id": 1, "at": 1700000000, "tags": ["a"]}]')
    printed = run("validate", tmp_path / f"{name}.json", "--key", "id", "--time", "at").stdout
    assert run("define", "-", input=printed).stdout == f"{name}:1.0.0\n"
    assert [name + ":1.0.0", "history", "id", "at", "3", name] in [
        line.split() for line in run("streams").stdout.splitlines()
    ]
    assert run("publish", tmp_path / f"{name}.json", "--stream", name).returncode == 0
    assert bridge.rows(name) == [{"id": 1, "at": "2023-11-14T22:13:20.000000Z", "tags": ["a"]}]
    assert [name, "history", "1", "1"] in [line.split()[:4] for line in run("status").stdout.splitlines()]


@pytest.mark.parametrize(
    ("file", "text", "fields"),
    [
        ("rows.csv", "note\nrequired fields: a: b\n", ["note"]),
        ("wso2.json", '{"NAME": "s", "PAYLOADDATA": [{"NAME": "n", "TYPE": "INT"}]}', ["n", "arbitraryDataMap"]),
    ],
)
def test_definitions_and_rows_are_told_apart(run, tmp_path, file, text, fields):
    (tmp_path / file).write_text(text)
    assert [
        one["name"] for one in json.loads(run("validate", tmp_path / file, "--as", "avsc").stdout)["fields"]
    ] == fields


def test_a_definition_in_neither_form_is_not_taken_for_rows(run):
    failed = run("validate", "-", input='{"name": "s", "fields": [{"name": "n", "type": "long"}]}')
    assert (failed.returncode, "`fields` is a list" in failed.stderr) == (1, True)


def test_what_was_worked_out_comes_before_an_error(run, name):
    failed = run("publish", "-", "--stream", name, "--key", "id", input="Sales\n\nk;v\nA;1\n")
    assert [line[:17] for line in failed.stderr.splitlines()] == [
        "Note: semicolons ",
        "Note: the header ",
        "Error: --key 'id'",
    ]


def test_a_dry_run_changes_nothing(bridge, run, name):
    tried = run("publish", "-", "--stream", name, "--key", "k", "--dry-run", input="k,v\nA,1\n")
    assert (tried.returncode, "Would publish 1 row" in tried.stderr) == (0, True)
    assert bridge.http.get(f"/v1/streams/{name}").status_code == 404


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("examine {s}x", "did you mean"),
        ("history {s} A", "keeps no history"),
        ("publish absent.csv --stream {s}", "absent.csv"),
        ("publish - --stream {s} --key v", "its key is k"),
        ("publish - --stream new --date-order ydm", "--date-order"),
        ("validate absent.yaml", "cannot read absent.yaml"),
    ],
)
def test_a_mistake_gets_one_clear_line(bridge, run, name, arguments, message):
    bridge.define(name)
    failed = run(*arguments.format(s=name).split(), input="k,v\nA,1\n")
    (line,) = failed.stderr.splitlines()
    assert (failed.returncode, failed.stdout, line[:7], message in line) == (1, "", "Error: ", True)


def test_without_a_bridge_the_message_says_how_to_start_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failed = command("streams", "--url", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (failed.returncode, "kbridge serve" in failed.stderr) == (1, True)


@pytest.mark.parametrize(("options", "current"), [([], [3]), (["--key", "A", "--from", "2"], [2, 3])])
def test_tail_prints_the_current_rows_and_then_every_change(bridge, name, options, current):
    bridge.define(name, key="k", time="v")
    bridge.post(name, [{"k": "A", "v": value} for value in (1, 2, 3)])
    arguments = [*KBRIDGE, "tail", name, "--format", "jsonl", "--url", bridge.url, *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tail:
        try:
            assert [json.loads(tail.stdout.readline())["v"] for _ in current] == current
            changes = [{"k": "A", "v": 4}, {"k": "A", "v": 5}, {"k": "A", "v": 3, "_delete": True}]
            bridge.post(name, changes)
            assert [json.loads(tail.stdout.readline()) for _ in changes] == changes
        finally:
            tail.terminate()
        assert (tail.wait(60), tail.stdout.read()) == (-signal.SIGTERM, "")


def test_the_command_starts_without_the_server_or_kafkas_client():
    program = "import sys, bridge.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"confluent_kafka", "fastapi", "bridge.server", "bridge.host"} & set(loaded)


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["streams"], ["examine"]])
def test_a_command_imports_only_what_it_needs(bridge, name, arguments):
    if arguments == ["examine"]:
        bridge.define(name)
        bridge.post(name, [{"k": "a", "v": 1}])
        arguments = [*arguments, name]
    eventually(bridge.is_ready)
    done = kbridge(*arguments, env={"KBRIDGE_URL": bridge.url, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported) == (0, True)
    assert not imported & {"pyarrow", "numpy", "pandas", "fastapi", "confluent_kafka"}


@pytest.mark.parametrize("form", ["table", "jsonl"])
def test_a_short_answer_is_printed_as_a_long_one_is(bridge, name, run, form, monkeypatch):
    fields = {"k": "string", "t": "timestamp", "n": "long?", "d": "decimal(9,2)", "f": "float", "l": "list<double>"}
    bridge.define(name, key="k", time="t", fields=fields)
    row = {"k": "é", "t": "2020-01-01T00:00:00.000001Z", "n": 2**62 + 1, "d": "-1.50", "f": 0.1, "l": [1e22, "NaN"]}
    bridge.client.publish(name, [row, row | {"k": "a", "n": None, "d": "1000", "f": -0.0, "l": []}])
    queries = [["examine", name], ["examine", name, "--key", "none"], ["history", name, "é", "--from", "2020-01-01"]]
    short = [run(*query, "--format", form) for query in queries]
    monkeypatch.setattr("bridge.cli.queries._print_if_short", lambda *given, **named: False)
    assert [vars(one) for one in short] == [vars(run(*query, "--format", form)) for query in queries]
    assert str(2**62 + 1) in short[2].stdout
