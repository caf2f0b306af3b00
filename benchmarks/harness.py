"""Timing contenders in turn, and the rows of the table."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".benchmark_cache"
DSTL_SHAPE = 3348, 3396
REPEATS = 3


class Skipped(Exception):
    """A case that cannot run on this machine."""


@dataclass
class Row:
    work: str
    ours: str
    peer: str = ""
    theirs: str = ""
    ratio: str = ""
    agreement: str = ""

    def __str__(self):
        return "| " + " | ".join(vars(self).values()) + " |"


HEADER = f"{Row('work', 'satseg', 'beside', 'theirs', 'ratio', 'agreement')}\n{Row(*['---'] * 6)}"


def race(*contenders, repeats=REPEATS, summary=statistics.median):
    """Each one's median seconds and last result. They take turns, so drift hits all alike."""
    times, results = [[] for _ in contenders], [None] * len(contenders)
    for _ in range(repeats):
        for index, contender in enumerate(contenders):
            results[index] = None  # frees the last one
            start = time.perf_counter()
            results[index] = contender()
            times[index].append(time.perf_counter() - start)
    return [summary(own) for own in times], results


def untouched_process():
    """satseg tunes its process's allocator, which also speeds up any peer that runs there."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def require(agrees, finding):
    """A time counts only if the results agree."""
    if not agrees:
        raise SystemExit(f"the results disagree: {finding}")
    return finding


def real_data(name):
    folder = Path(os.environ.get("SATSEG_TEST_DATA", ROOT.parent / "shared/data"), name)
    if not folder.is_dir():
        raise Skipped(f"it needs {name} in the folder that SATSEG_TEST_DATA names")
    return folder
