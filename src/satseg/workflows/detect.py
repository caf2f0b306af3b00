"""`satseg detect`: the objects of many scenes, streamed into one file."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS

from satseg.core.atomic import atomic_path, refuse_overwriting
from satseg.core.digests import file_digest
from satseg.core.errors import InputError, listing, would_replace
from satseg.core.features import Features
from satseg.core.objects import Objects
from satseg.core.types import PathLike
from satseg.core.vector_files import check_output, output_crs, write_features
from satseg.datasets.dataset import Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.imagery.scene import Scene
from satseg.model.detector import objects_of
from satseg.model.member import PredictOptions
from satseg.vectors.adjoining import mosaics, neighbour_pairs, overlapping_pairs
from satseg.vectors.safe_passage import is_table, write_safe_passage
from satseg.workflows.cluster import Cluster
from satseg.workflows.jobs import DetectionJob
from satseg.workflows.scenes import Models, Scenes, open_models
from satseg.workflows.seams import repeats

log = logging.getLogger(__name__)

_OBJECTS_A_BATCH = 50_000  # shapes take far more memory than peaks


def detect(
    model: Models,
    data: Data,
    out: PathLike,
    *,
    scenes: Selection = None,
    classes: Sequence[str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    crs: Any = None,
    join: bool = True,
    overwrite: bool = False,
    dask_workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> dict[str, int]:
    """Write the objects of each scene to a vector file or a Safe Passage `.csv`, and count them.

    Unless `join` is false, a vector file lists an object once where scenes adjoin or overlap.
    Candidates are kept in a hidden folder beside `out`, so a second call costs little, even with
    other `thresholds`. `overwrite` finds them afresh, and replaces a file that satseg did not
    write. The other arguments are as for `predict`.
    """
    combined, path = open_models(model), Path(out)
    combined.require_task("detection")
    levels = combined.thresholds(thresholds, classes)
    cluster = Cluster.parse({"dask_workers": dask_workers, "scheduler": scheduler}, "detect")
    folder = path.with_name(f".{path.name}.satseg")
    job = DetectionJob(combined, PredictOptions.parse(options, "detect"), folder, overwrite)
    dataset = open_dataset(data, layout=combined.spec.layout)
    refuse_overwriting(path, dataset.input_files)
    _check_output(path, folder, crs, overwrite=overwrite)
    chosen = Scenes.chosen(combined, dataset, scenes)
    target = None if is_table(path) else _common_crs(chosen, crs, path)
    chosen.run(job, cluster)
    if chosen.failures and chosen.good:
        path = _partial_name(path)
        _check_output(path, folder, crs, overwrite=overwrite)
        log.warning("the objects of the scenes that are done go to %s", path)
    done = list(chosen.good.values())
    counts = _write(path, job, done, levels, target, join=join) if done else {}
    chosen.raise_failures()
    return counts


def _common_crs(chosen: Scenes, wanted: Any, path: Path) -> CRS | None:
    """Among scenes that have a CRS, one that has none fails."""
    if any(scene.grid.crs for scene in chosen.good.values()):
        for scene_id in [i for i, scene in chosen.good.items() if scene.grid.crs is None]:
            chosen.fail(scene_id, InputError("it has no CRS, so detect on it with another --out."))
    return output_crs({i: scene.grid for i, scene in chosen.good.items()}, wanted, path)


def _write(
    path: Path,
    job: DetectionJob,
    scenes: Sequence[Scene],
    levels: Mapping[str, float],
    crs: CRS | None,
    *,
    join: bool,
) -> dict[str, int]:
    counts, peaks_of = Counter(dict.fromkeys(levels, 0)), partial(job.peaks, thresholds=levels)
    joins = join and not is_table(path)  # a table's row holds all that its image shows
    repeated = repeats(job.model, scenes, peaks_of) if joins else {}

    def found(scene: Scene) -> Iterator[Objects]:
        peaks = peaks_of(scene)
        kept = np.delete(np.arange(len(peaks)), repeated.get(scene.id, []))
        for batch in np.array_split(kept, len(kept) // _OBJECTS_A_BATCH + 1):
            objects = objects_of(peaks[batch], job.model, scene)
            counts.update(objects.classes.tolist())
            yield objects

    if is_table(path):
        with atomic_path(path) as draft:
            whole = ((scene, Objects.joined(list(found(scene)))) for scene in scenes)
            write_safe_passage(draft, whole, list(levels))
            (job.folder / file_digest(draft)).touch()
    else:
        parts = (Features.of_objects(own, s.id, s.grid, crs) for s in scenes for own in found(s))
        batches = ((part.geometry, part.columns) for part in parts if len(part))
        groups = mosaics([scene.grid for scene in scenes]) if joins else []
        joined = tuple(tuple(scenes[i].id for i in group) for group in groups if len(group) > 1)
        contents = job.model.contents(scenes, list(levels)).model_copy(update={"joined": joined})
        write_features(path, batches, crs, contents, overwrite=job.overwrite)
    if joins:
        _warn_of_unjoined(scenes)
    return dict(counts)


def _partial_name(path: Path) -> Path:
    """A file that lacks scenes must not look whole, nor replace one that is."""
    ending = path.name[path.name.lower().rindex(".csv") :] if is_table(path) else path.suffix
    return path.with_name(f"{path.name.removesuffix(ending)}.partial{ending}")


def _check_output(path: Path, folder: Path, crs: Any, *, overwrite: bool) -> None:
    """A CSV has no place for a mark, so the folder keeps the digests of those that are ours."""
    if not is_table(path):
        check_output(path, overwrite=overwrite, also=".csv")
    elif crs is not None:
        raise InputError("a Safe Passage CSV holds columns and rows. Drop --crs, or write a .gpkg.")
    elif not overwrite and path.is_file() and not (folder / file_digest(path)).exists():
        raise would_replace(path, "not as satseg detect left it", overwrite_helps=True)


def _warn_of_unjoined(scenes: Sequence[Scene]) -> None:
    grids = [scene.grid for scene in scenes]
    if pairs := {(a, b) for a, b in overlapping_pairs(grids) if a < b} - {*neighbour_pairs(grids)}:
        log.warning(
            "these scenes share ground, but as dates of one tile or in different CRSs, so each "
            "lists its own objects: %s",
            listing((f"{scenes[a].id} and {scenes[b].id}" for a, b in sorted(pairs)), 4),
        )
