"""`satseg detect`: the objects of many scenes, streamed into one file."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import shapely

from satseg.core.atomic import atomic_path, refuse_overwriting
from satseg.core.digests import file_digest
from satseg.core.errors import InputError, listing
from satseg.core.features import Features
from satseg.core.grid import reproject_outline
from satseg.core.objects import Objects
from satseg.core.types import PathLike
from satseg.core.vector_files import check_output, output_crs, write_features
from satseg.datasets.dataset import Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.imagery.scene import Scene
from satseg.model.member import PredictOptions
from satseg.vectors.geometry import as_array
from satseg.vectors.safe_passage import is_table, write_safe_passage
from satseg.workflows.cluster import Cluster
from satseg.workflows.jobs import DetectionJob
from satseg.workflows.scenes import Models, Scenes, open_models

log = logging.getLogger(__name__)

_NOTABLE_OVERLAP = 0.01  # of a scene


def detect(
    model: Models,
    data: Data,
    out: PathLike,
    *,
    scenes: Selection = None,
    classes: Sequence[str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    crs: Any = None,
    overwrite: bool = False,
    dask_workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> dict[str, int]:
    """Write the objects of each scene to a vector file or a Safe Passage `.csv`, and count them.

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
    grids = {scene.id: scene.grid for scene in chosen.good.values()}
    target = None if is_table(path) else output_crs(grids, crs, path)
    chosen.run(job, cluster)
    done, counts = list(chosen.good.values()), Counter(dict.fromkeys(levels, 0))

    def found(scene: Scene) -> Iterator[Objects]:
        for objects in job.objects(scene, levels):
            counts.update(objects.classes.tolist())
            yield objects

    if chosen.failures and done:
        # A file that lacks scenes must not look whole, nor replace one that is.
        stem = path.name.rpartition(".csv" if is_table(path) else ".")[0] or path.stem
        path = path.with_name(f"{stem}.partial{path.name[len(stem) :]}")
        _check_output(path, folder, crs, overwrite=overwrite)
        log.warning("the objects of the scenes that are done go to %s", path)
    if done and is_table(path):
        with atomic_path(path) as draft:
            whole = ((scene, Objects.joined(list(found(scene)))) for scene in done)
            write_safe_passage(draft, whole, list(levels))
            (folder / file_digest(draft)).touch()
    elif done:
        parts = (Features.of_objects(own, s.id, s.grid, target) for s in done for own in found(s))
        batches = ((part.geometry, part.columns) for part in parts if len(part))
        contents = combined.contents(done, list(levels))
        write_features(path, batches, target, contents, overwrite=overwrite)
    _warn_of_overlaps(done)
    chosen.raise_failures()
    return dict(counts)


def _check_output(path: Path, folder: Path, crs: Any, *, overwrite: bool) -> None:
    """A CSV has no place for a mark, so the folder keeps the digests of those that are ours."""
    if not is_table(path):
        check_output(path, overwrite=overwrite, also=".csv")
    elif crs is not None:
        raise InputError("a Safe Passage CSV holds columns and rows. Drop --crs, or write a .gpkg.")
    elif not overwrite and path.is_file() and not (folder / file_digest(path)).exists():
        raise InputError(
            f"{path} is not as satseg detect left it, and would be replaced. Choose another "
            "--out, or add --overwrite."
        )


def _warn_of_overlaps(scenes: Sequence[Scene]) -> None:
    placed = [scene for scene in scenes if scene.grid.crs]
    outlines = as_array(
        *(reproject_outline(s.grid.footprint, s.grid.crs, placed[0].grid.crs) for s in placed)
    )
    first, second = shapely.STRtree(outlines).query(outlines, "intersects")
    shared = shapely.area(shapely.intersection(outlines[first], outlines[second]))
    notable = (first != second) & (shared > _NOTABLE_OVERLAP * shapely.area(outlines[first]))
    if notable.any():
        log.warning(
            "scenes overlap (%s), and each lists its own objects. To count every object once, "
            "detect on a mosaic of them, as gdalbuildvrt makes",
            listing(dict.fromkeys(placed[index].id for index in first[notable]), 4),
        )
