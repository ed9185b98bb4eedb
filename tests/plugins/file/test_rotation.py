"""The file publisher alone, with a writer and logrotate acting between any two of its batches."""

import gzip
import json
import random
import shutil
import threading

import pytest

from bridge.plugin.roles import Context
from bridge.streams import parse_definition
from kbridge_plugins.file.publisher import FilePublisher
from tests.plugins.landed import log_stream
from tests.support import eventually


class Reading:
    """Keeps rows and position together, as Kafka does."""

    def __init__(self, pattern):
        self._config = FilePublisher.Config(path=pattern, interval="1ms", finished_after="1h")
        self.values, self._position = [], None
        self.restart()

    def restart(self):
        plugin = FilePublisher(self._config, Context("feed", threading.Event()))
        plugin.stream = parse_definition(log_stream("log"))
        self._batches = plugin.read(self._position)

    def step(self):
        batch = next(self._batches)
        assert not batch.bad_rows
        self.values += batch.rows.rows.column("v").to_pylist() if len(batch.rows) else []
        self._position = json.loads(json.dumps(batch.position))


class Writing:
    def __init__(self, path, is_csv):
        self.count, self._path, self._is_csv, self._kept = 0, path, is_csv, 0
        self._start()

    def _start(self):
        self._path.write_text("")
        self._unwritten = "k,v\n" if self._is_csv else ""

    def write(self, lines, share):
        for _ in range(lines):
            self.count += 1
            self._unwritten += f"a,{self.count}\n" if self._is_csv else f'{{"k":"a","v":{self.count}}}\n'
        cut = round(len(self._unwritten) * share)
        with self._path.open("a") as file:
            file.write(self._unwritten[:cut])
        self._unwritten = self._unwritten[cut:]

    def rotate(self, how):
        self.write(1, 1)
        for number in range(self._kept, 0, -1):
            (older,) = (one for end in ("", ".gz") if (one := self._named(f"{number}{end}")).exists())
            older.rename(self._named(f"{number + 1}{'.gz' * (older.suffix == '.gz')}"))
        self._kept += 1
        if how == "gzip":
            self._named("1.gz").write_bytes(gzip.compress(self._path.read_bytes()))
            self._path.unlink()
        else:
            (shutil.copy if how == "copy" else shutil.move)(self._path, self._named(1))
        self._start()

    def _named(self, suffix):
        return self._path.with_name(f"{self._path.name}.{suffix}")


@pytest.mark.parametrize("seed", range(12))
def test_each_line_is_read_once(tmp_path, seed):
    chance, writing, reading = (
        random.Random(seed),
        Writing(tmp_path / "app.log", seed % 2),
        Reading(tmp_path / "app.log*"),
    )
    for _ in range(150):
        action = chance.choices(["write", "step", "rotate", "restart"], [10, 15, 2, 1])[0]
        if action == "write":
            writing.write(chance.randrange(4), chance.choice([1, chance.random()]))
        elif action == "rotate":
            writing.rotate(chance.choice(["rename", "copy", "gzip"]))
        else:
            getattr(reading, action)()
    writing.write(1, 1)
    eventually(lambda: [reading.step() for _ in range(20)] and len(set(reading.values)) == writing.count, timeout=20)
    assert sorted(reading.values) == list(range(1, writing.count + 1))
