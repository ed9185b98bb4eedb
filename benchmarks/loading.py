"""`kbridge publish` on the same rows in several formats: its rate and its memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Settings, Timing, compare, expect, fresh_name
from benchmarks.workloads import KEYS, trades, trades_definition
from bridge.streams.json_text import dump_json
from bridge.streams.values.render import json_rows
from bridge.testing import LocalBridge

_MAX_RESIDENT = 500e6
_MAX_JSON_ROWS = 2_000_000
_BOUNDED = {"*": {"max_points": 10}}
_FIELDS = trades_definition("trades").fields
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURED = """
import json, os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([status, usage.ru_utime + usage.ru_stime, peak]))
"""


def run(settings: Settings) -> None:
    bridge = LocalBridge(settings.kafka, {"cache": _BOUNDED}, namespace=fresh_name())
    with tempfile.TemporaryDirectory() as directory, bridge:
        url, client = bridge.url, bridge.client
        files, latest = _written(Path(directory), settings.records)
        timings = {name: Timing(name, settings.records) for name in files}
        own_cpu, resident = {name: list[float]() for name in files}, dict.fromkeys(files, 0)
        for _ in range(settings.runs):
            for name, path in files.items():
                stream = fresh_name()
                with timings[name]():
                    cpu, peak = _publish(path, stream, url, settings.records)
                    rows = client._run(
                        client._calls.get(f"/v1/streams/{stream}/rows", write_token="latest", limit=KEYS)
                    )
                expect(rows["rows"], latest)
                timings[name].cpu[-1] += cpu
                own_cpu[name].append(cpu)
                resident[name] = max(resident[name], peak)
        print("\nA file into a new stream, until a query sees it: the command and the server together")
        for name, timing in timings.items():
            alone = f"{settings.records / np.median(own_cpu[name]):,.0f} per CPU-second"
            size = f"{files[name].stat().st_size / 1e6:,.0f} MB"
            print(f"{timing}\n    {size}; the command alone: {alone}, {resident[name] / 1e6:,.0f} MB resident at most")
    compare(timings["CSV"], timings["Arrow"], target=0.333)
    print(f"  CSV under 500 MB resident: {'met' if resident['CSV'] < _MAX_RESIDENT else 'MISSED'}", flush=True)


def _written(directory: Path, count: int) -> tuple[dict[str, Path], list[dict[str, object]]]:
    """The files by format, and the last row of each key."""
    table = pa.Table.from_batches(trades(count))
    files = {"Arrow": directory / "trades.arrow", "CSV": directory / "trades.csv"}
    with pa.ipc.new_file(files["Arrow"], table.schema) as writer:
        writer.write(table)
    pyarrow.csv.write_csv(table, files["CSV"])
    if count <= _MAX_JSON_ROWS:
        files["JSON Lines"] = directory / "trades.jsonl"
        with files["JSON Lines"].open("wb") as file:
            for batch in table.to_batches():
                file.writelines(dump_json(row) + b"\n" for row in json_rows(_FIELDS, batch))
    places = pa.table({"symbol": table["symbol"], "place": np.arange(count)})
    last = table.take(places.group_by("symbol").aggregate([("place", "max")])["place_max"]).sort_by("symbol")
    return files, [row for batch in last.to_batches() for row in json_rows(_FIELDS, batch)]


def _publish(path: Path, stream: str, url: str, count: int) -> tuple[float, int]:
    """The command's CPU seconds and peak resident bytes."""
    command = [
        "-m",
        "bridge",
        "publish",
        str(path),
        "--stream",
        stream,
        "--key",
        "symbol",
        "--time",
        "at",
        "--url",
        url,
    ]
    ran = subprocess.run([sys.executable, "-S", "-c", _MEASURED, *command], capture_output=True, text=True, check=True)
    status, cpu, peak = json.loads(ran.stdout)
    expect((status, ran.stderr.splitlines()[-1]), (0, f"Published {count:,} rows to {stream}:1.0.0"))
    return cpu, peak
