"""Run the named cases, or all of them, and print one Markdown table."""

import logging
import subprocess
import sys
from importlib import import_module

from benchmarks.harness import HEADER, Skipped

CASES = {
    "predict": "prediction",
    "predict_files": "prediction",
    "train_step": "training",
    "patches": "training",
    "open_tile": "imagery",
    "to_wkt": "geometry",
    "score": "geometry",
    "matching": "detection",
    "workers": "cluster",
    "start_up": "start_up",
}


def main(names):
    if unknown := set(names) - CASES.keys():
        raise SystemExit(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    if len(names) != 1:
        print(HEADER, flush=True)
        # A process each, so that no case inherits another's heap or threads.
        for name in names or CASES:
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
        return
    logging.getLogger("satseg").setLevel(logging.ERROR)
    try:
        for row in getattr(import_module(f"benchmarks.{CASES[names[0]]}"), names[0])():
            print(row, flush=True)
    except Skipped as reason:
        print(f"{names[0]} was skipped: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
