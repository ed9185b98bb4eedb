import argparse
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

from faults.run import run


def main() -> int:
    parser = argparse.ArgumentParser("python -m faults", description="See docs/explanation/faults.md.")
    parser.add_argument("--faults", type=int, default=100, help="how many (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="decides kinds, victims and lengths (default: %(default)s)")
    parser.add_argument("--keep", action="store_true", help="keep data and logs, which is done anyway after a finding")
    options = parser.parse_args()
    if options.faults < 0:
        parser.error("--faults cannot be negative")

    def say(text: str) -> None:
        sys.stderr.write(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}\n")

    logging.getLogger("bridge").setLevel(logging.ERROR)  # the client warns of each fault
    directory = Path(tempfile.mkdtemp(prefix="kbridge-faults-"))
    say(f"data and logs are in {directory}")
    outcome = run(directory, options.seed, options.faults, say)
    for name, figure in outcome.figures.items():
        print(f"{figure:>10,}  {name}")
    print(
        "\n".join(outcome.findings) or "Nothing was lost, doubled or out of order. Caches and emitters match the log."
    )
    if not (outcome.findings or options.keep):
        shutil.rmtree(directory)
    return 1 if outcome.findings else 0


sys.exit(main())
