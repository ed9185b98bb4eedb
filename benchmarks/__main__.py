"""Benchmarks on a real broker. docs/performance.md has the method and the current figures."""

import argparse
import importlib
import os
import platform

from benchmarks.harness import Settings
from bridge.testing._kafka import running_kafka

SECTIONS = ["codec", "pipeline", "collectors", "publishing"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    machine = f"Python {platform.python_version()}, {os.cpu_count()} cores"
    print(f"{arguments.records:,} records, median and range of {arguments.runs} runs, {machine}")
    with running_kafka() as address:
        for section in arguments.sections or SECTIONS:
            importlib.import_module(f"benchmarks.{section}").run(Settings(address, arguments.records, arguments.runs))


if __name__ == "__main__":
    main()
