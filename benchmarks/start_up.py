"""The wait before anything happens, the interpreter's own start included."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Row, race


def start_up():
    commands = {
        "`satseg --help`": [Path(sys.executable).with_name("satseg"), "--help"],
        "`import satseg`": [sys.executable, "-c", "import satseg"],
    }
    for work, command in commands.items():
        (seconds,), _ = race(
            lambda c=command: subprocess.run(c, check=True, capture_output=True), repeats=9
        )
        yield Row(work, f"{seconds:.2f} s")
