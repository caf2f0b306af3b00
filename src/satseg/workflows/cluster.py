"""Spreading a job over Dask workers, which share a file system with the caller."""

import logging
import math
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from satseg.core.atomic import workspace
from satseg.core.digests import digest
from satseg.core.errors import InputError, OutputError, SatsegError, missing_extra
from satseg.core.raster import WORK_FOLDER
from satseg.core.schema import Schema
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.model.model import load_model
from satseg.workflows.jobs import Job

Advance = Callable[[int], object]
"""Is told of finished pixels."""
Results = Generator[tuple[Scene, Callable[[], bool]], None, None]
"""Each scene, with a call that gives the result of `Job.run` or raises its error."""

# With no dashboard nobody reads these, and each process spends 3% of a core on them.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
_MOST_BLOCKS_A_PART = 1024
_PARTS_A_WORKER = 8
_loading = threading.Lock()


class Cluster(Schema):
    """Local workers to start, or the address of a scheduler. With neither, there is no cluster."""

    dask_workers: int | None = Field(default=None, gt=0, le=512)
    scheduler: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.dask_workers and self.scheduler:
            raise ValueError("give --dask-workers or --scheduler, not both")
        return self

    @property
    def is_wanted(self) -> bool:
        return bool(self.dask_workers or self.scheduler)


@dataclass(frozen=True)
class _Order:
    """A job as it travels: the model goes by file, and is loaded once a worker."""

    kind: type[Job]
    model_file: Path
    settings: tuple[tuple[str, Any], ...]
    threads: int | None

    def fill(self, scene: Scene, part: Window) -> None:
        self._job().fill(scene, part)

    def run(self, scene: Scene, *filled: None) -> bool:
        return self._job().run(scene)

    def _job(self) -> Job:
        with _loading:
            job = _loaded(self)
        if self.threads:
            torch.set_num_threads(self.threads)
        return job


@lru_cache(maxsize=1)
def _loaded(order: _Order) -> Job:
    if not order.model_file.exists():
        raise OutputError(f"a worker cannot see {order.model_file}. Put --out on a shared disk.")
    job = order.kind(load_model(order.model_file), **dict(order.settings))
    _ = job.engine
    return job


def run_on_cluster(
    cluster: Cluster, job: Job, scenes: Sequence[Scene], advance: Advance
) -> Results:
    """A task for each scene. A large one is first filled in by a task for each part of it."""
    with _client(cluster) as client, _order(job, scenes, cluster) as order:
        import distributed

        workers = max(len(client.nthreads()), 1)
        fair_px = sum(scene.grid.window.size for scene in scenes) / workers
        submit = partial(client.submit, pure=False)
        pending: Any = distributed.as_completed(loop=client.loop, raise_errors=False)  # type: ignore[no-untyped-call]
        finals: dict[str, Scene] = {}
        sizes: dict[str, int] = {}

        def add(scene: Scene) -> None:
            parts = _parts(job, scene, fair_px if workers > 1 else math.inf)
            # Large parts go first, so that the small ones even out the end.
            filled = [submit(order.fill, scene, part, priority=part.size) for part in parts]
            final = submit(order.run, scene, *filled, priority=scene.grid.window.size)
            finals[final.key], tasks = scene, filled or [final]
            sizes.update({task.key: scene.grid.window.size // len(tasks) for task in tasks})
            pending.update([*filled, final])

        for scene in scenes:
            add(scene)
        # No future is held once it is done, or Dask would do it again if its worker were lost.
        for future in pending:
            advance(sizes.pop(future.key, 0))
            if future.key in finals:
                yield finals.pop(future.key), partial(_result, future)


def _result(future: Any) -> bool:
    import distributed

    try:
        return bool(future.result())
    except distributed.KilledWorker:
        raise InputError("it killed every worker that tried it. Give them more memory.") from None
    except CancelledError:
        raise OutputError("the cluster is gone. The same command goes on from here.") from None


def _parts(job: Job, scene: Scene, fair_px: float) -> list[Window]:
    """Near-square rectangles of whole blocks, or none if the scene is best done in one piece.

    `fair_px` is one worker's share of all scenes.
    """
    whole, side = job.model.grid(scene).window, job.model.block_px
    rows, columns = (math.ceil(length / side) for length in whole.shape)
    # Where maps are resampled or searched for peaks, the tiles round a part are predicted again.
    model = job.model
    has_rim = model.task == "detection" or any(m.grid(scene) != scene.grid for m in model.members)
    shares = scene.grid.window.size / fair_px * (1 if has_rim else _PARTS_A_WORKER)
    count = max(round(shares), math.ceil(rows * columns / _MOST_BLOCKS_A_PART))
    try:
        if count < 2 or not job.is_open(scene):
            return []
        # The scene takes its digest and its registration along, so that no part repeats them.
        job.key(scene)
        scene.validity(job.model.inputs, Window(0, 0, 1, 1))
    except SatsegError:
        return []  # its own task will meet the same error
    down = int(np.clip(math.ceil(math.sqrt(count * rows / columns)), 1, min(rows, count)))
    across = min(math.ceil(count / down), columns)
    tops, lefts = (
        [side * (n * k // parts) for k in range(parts + 1)]
        for n, parts in ((rows, down), (columns, across))
    )
    return [
        Window(top, left, bottom, right).overlap(whole)
        for top, bottom in pairwise(tops)
        for left, right in pairwise(lefts)
    ]


@contextmanager
def _order(job: Job, scenes: Sequence[Scene], cluster: Cluster) -> Iterator[_Order]:
    folder = job.folder.absolute()
    settings = {own.name: getattr(job, own.name) for own in fields(job) if own.name != "model"}
    threads = cluster.dask_workers and max(torch.get_num_threads() // cluster.dask_workers, 1)
    # The same command takes the same folder, and so clears what a killed one left.
    with workspace(folder / WORK_FOLDER / digest([s.id for s in scenes]), folder) as shared:
        job.model.save(model_file := shared / f"{uuid.uuid4().hex}.safetensors")
        yield _Order(type(job), model_file, tuple((settings | {"folder": folder}).items()), threads)


@contextmanager
def _client(cluster: Cluster) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("a cluster", "dask") from None
    with ExitStack() as stack:
        address = cluster.scheduler or stack.enter_context(local_cluster(cluster.dask_workers))
        try:
            client = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the scheduler at {address}: {error}.") from None
        yield stack.enter_context(client)


def local_cluster(workers: int | None) -> Any:
    import dask.config
    import distributed

    with dask.config.set(_UNWATCHED):
        return distributed.LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=workers,
            threads_per_worker=1,  # torch has its own threads
            host="127.0.0.1",
            # Dask serves HTTP even with no dashboard, and by default on every interface.
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.ERROR,
        )
