"""Running a job over many scenes. One that cannot be done does not stop the others."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from satseg.core.errors import InputError, OutputError, SatsegError, listing
from satseg.core.geotiff import bounded_cache
from satseg.core.progress import progress_bar
from satseg.core.raster import WORK_FOLDER
from satseg.core.rules import Role
from satseg.core.threads import WORKERS
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.imagery.scene import Scene
from satseg.model.model import Model, combine, load_model
from satseg.nets.hardware import choose_device
from satseg.nets.pretrained import DEFAULT_ENCODER
from satseg.workflows.cluster import Advance, Cluster, Results, run_on_cluster
from satseg.workflows.jobs import Job

log = logging.getLogger(__name__)

Models = Model | PathLike | Sequence[Model | PathLike]
_MOST_CAUSES = 10
_SMALL_SCENE_PX, _SCENES_A_LANE = 4_200_000, 3


def open_models(models: Models) -> Model:
    items = [models] if isinstance(models, Model | str | os.PathLike) else models
    return combine([item if isinstance(item, Model) else load_model(item) for item in items])


@dataclass
class Scenes:
    """The chosen scenes that the model can take, and why it cannot take the others."""

    good: dict[str, Scene] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)

    @classmethod
    def chosen(cls, model: Model, data: Dataset, selection: Selection) -> "Scenes":
        scenes = cls()
        for scene_id in data.select(selection, _roles(model, data)):
            with scenes._trying(scene_id):
                model.require_inputs(data[scene_id])
                scenes.good[scene_id] = data[scene_id]
        if not scenes.good:
            scenes.raise_failures()
            raise InputError(
                f"{data.root} holds no imagery. Unzip three_band and sixteen_band there."
            )
        _announce_inherited(list(scenes.good.values()))
        return scenes

    def run(self, job: Job, cluster: Cluster) -> None:
        todo, skipped = list(self.good.values()), 0
        for scene in todo if job.overwrite else ():
            job.forget_blocks(scene)
        total_px = sum(scene.grid.window.size for scene in todo)
        with progress_bar(total=total_px, desc="predicting", unit="px", unit_scale=True) as bar:
            spread = partial(run_on_cluster, cluster) if cluster.is_wanted else _run_here
            with closing(spread(job, todo, bar.update)) as results:
                for scene, result in results:
                    with self._trying(scene.id):
                        skipped += not result()
        with suppress(OSError):  # it stays while a scene is unfinished
            (job.folder / WORK_FOLDER).rmdir()
        if skipped:
            log.info("skipped %d of %d scenes, which were already done", skipped, len(todo))

    def fail(self, scene_id: str, error: Exception) -> None:
        self.failures[scene_id] = error
        self.good.pop(scene_id, None)

    def raise_failures(self) -> None:
        if len(self.failures) == 1 and not self.good:
            raise next(iter(self.failures.values()))
        if self.failures:
            causes = [
                f"\n  {scene_id}: {str(error) or repr(error)}"
                for scene_id, error in self.failures.items()
            ]
            others = list(self.failures)[_MOST_CAUSES:]
            raise InputError(
                f"{len(self.failures)} of {len(self.failures) + len(self.good)} scenes failed:"
                + "".join(causes[:_MOST_CAUSES])
                + f"\n  also: {listing(others, len(others))}" * bool(others)
            )

    @contextmanager
    def _trying(self, scene_id: str) -> Iterator[None]:
        """A full disk is no fault of a scene, so it stops everything."""
        try:
            yield
        except OutputError:
            raise
        except Exception as error:  # among many scenes, one will trouble some library
            log.debug("scene %s failed", scene_id, exc_info=True)
            self.fail(scene_id, error)


def _run_here(job: Job, scenes: Sequence[Scene], advance: Advance) -> Results:
    is_stopped = threading.Event()

    def run(scene: Scene) -> bool:
        def on_block(share: float) -> None:
            if is_stopped.is_set():
                raise CancelledError
            advance(int(share * scene.grid.window.size))

        if not (was_open := job.run(scene, on_block)):
            on_block(1)
        return was_open

    _ = job.engine  # a wrong device is no fault of a scene either
    threads, lanes = torch.get_num_threads(), _lanes(job, scenes)
    if lanes == 1:
        yield from ((scene, partial(run, scene)) for scene in scenes)
        return
    pool = ThreadPoolExecutor(lanes, "lane", torch.set_num_threads, (-(-threads // lanes),))
    try:
        with bounded_cache():
            largest_first = sorted(scenes, key=lambda scene: -scene.grid.window.size)
            futures = {scene: pool.submit(run, scene) for scene in largest_first}
            yield from ((scene, own.result) for scene, own in futures.items())
    finally:
        is_stopped.set()
        torch.set_num_threads(threads)
        pool.shutdown(cancel_futures=True)


def _lanes(job: Job, scenes: Sequence[Scene]) -> int:
    """Much of a small scene's work is for one core, so on a CPU several go side by side."""
    lanes = min(torch.get_num_threads(), WORKERS)
    are_small = all(scene.grid.window.size <= _SMALL_SCENE_PX for scene in scenes)
    # Some encoders keep their maps on the module, where two threads would mix them up.
    is_shareable = all(m.encoder in (None, DEFAULT_ENCODER) for m in job.model.spec.members)
    on_cpu = choose_device(job.options.device).type == "cpu"
    return (
        lanes
        if are_small and is_shareable and on_cpu and len(scenes) >= _SCENES_A_LANE * lanes
        else 1
    )


def _roles(model: Model, data: Dataset) -> dict[str, Role]:
    roles = {}
    for scene_id in (key.rpartition("@")[0] for key in model.spec.roles):
        with suppress(SatsegError):  # it is absent, or will be reported if it is chosen
            roles[scene_id] = model.role(data[scene_id]) if scene_id in data else "new"
    return roles


def _announce_inherited(scenes: Sequence[Scene]) -> None:
    notes = (
        "; ".join(f"{k} {listing(v) if k == 'bands' else v}" for k, v in file.inherited.items())
        for scene in scenes
        for file in scene.files
    )
    for note in filter(None, dict.fromkeys(notes)):
        log.info("taken to be as in training: %s", note)
