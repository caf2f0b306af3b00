"""`satseg predict`: many scenes, streamed into a PRED folder."""

from pathlib import Path
from typing import Any

from satseg.core.errors import would_replace
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.model.member import PredictOptions
from satseg.workflows.cluster import Cluster
from satseg.workflows.jobs import PredictionJob, provenance_of
from satseg.workflows.scenes import Models, Scenes, open_models


def predict(
    model: Models,
    data: Data,
    out: PathLike,
    *,
    scenes: Selection = None,
    masks: bool = False,
    overwrite: bool = False,
    dask_workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Path:
    """Write `{id}.tif` into `out` for each scene, and return that folder.

    Several models are averaged. Scenes that are there already, from the same imagery, model and
    options, are skipped unless `overwrite`. If some scenes fail, the rest are finished before the
    error is raised. `dask_workers` or `scheduler` spread the work over a Dask cluster. `options`
    are those of `Model.predict`.
    """
    combined = open_models(model)
    combined.require_task("segmentation")
    cluster = Cluster.parse({"dask_workers": dask_workers, "scheduler": scheduler}, "predict")
    job = PredictionJob(
        combined, PredictOptions.parse(options, "predict"), Path(out), overwrite, masks
    )
    dataset = open_dataset(data, layout=combined.spec.layout)
    chosen = Scenes.chosen(combined, dataset, scenes)
    _refuse_replacing(list(map(job.path, chosen.good)), dataset)
    job.mark_unfinished(i for i in chosen.good if not job.path(i).exists())
    chosen.run(job, cluster)
    job.mark_unfinished(chosen.failures)
    chosen.raise_failures()
    return Path(out)


def _refuse_replacing(paths: list[Path], data: Dataset) -> None:
    """Outputs are named like images and masks, so only earlier predictions may be replaced."""
    inputs = {Path(file).resolve() for file in data.input_files}
    for path in paths:
        has_content = path.exists() and path.stat().st_size
        if has_content and (path.resolve() in inputs or provenance_of(path) is None):
            raise would_replace(path, "no prediction")
