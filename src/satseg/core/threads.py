"""Overlapping work whose heavy parts (numpy, GDAL, GEOS, torch) release the GIL."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_USABLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# Past eight threads the GIL is the limit, and each thread holds a block in memory.
WORKERS = min(_USABLE or 1, 8)


@contextmanager
def _pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """shapely swaps the warning filters as it works, and racing threads can leave all muted."""
    is_main = threading.current_thread() is threading.main_thread()
    with (
        warnings.catch_warnings() if is_main else nullcontext(),
        ThreadPoolExecutor(workers) as pool,
    ):
        yield pool


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = WORKERS
) -> Iterator[Result]:
    """Like `map`, in order, with up to `ahead` results in the making while the caller works."""
    with _pool(min(ahead, WORKERS)) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_all(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results of `function` on all cores. A lone item starts no thread."""
    todo = list(items)
    if len(todo) < 2:
        return [function(item) for item in todo]
    with _pool(WORKERS) as pool:
        return list(pool.map(function, todo))
