"""`satseg predict`: many scenes, streamed into a PRED folder."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rasterio

from satseg.core.errors import InputError, SatsegError, listing
from satseg.core.geotiff import reading
from satseg.core.progress import progress_bar
from satseg.core.raster import PROVENANCE_TAG
from satseg.core.rules import Role
from satseg.core.types import PathLike, Pixels
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.imagery.scene import Scene
from satseg.model.member import PredictOptions
from satseg.model.model import Model, Predictor, combine, load_model

log = logging.getLogger(__name__)

Models = Model | PathLike | Sequence[Model | PathLike]


def predict(
    model: Models,
    data: Data,
    out: PathLike,
    *,
    scenes: Selection = None,
    masks: bool = False,
    **options: Any,
) -> Path:
    """Write `{id}.tif` into `out` for each scene, and return that folder.

    Several models are averaged. `options` are those of `Model.predict`.
    """
    items = [model] if isinstance(model, Model | str | os.PathLike) else model
    combined = combine([item if isinstance(item, Model) else load_model(item) for item in items])
    dataset = open_dataset(data, layout=combined.spec.layout)
    chosen = [dataset[scene_id] for scene_id in dataset.select(scenes, _roles(combined, dataset))]
    if not chosen:
        raise InputError(
            f"{dataset.root} holds no imagery. Unzip three_band and sixteen_band there."
        )
    paths = [Path(out, f"{scene.id}.tif") for scene in chosen]
    _protect(paths, dataset)
    for scene in chosen:
        combined.require_inputs(scene)
    _announce_inherited(chosen)
    predictor = combined.predictor(PredictOptions.parse(options, "predict"))
    total_px = sum(scene.grid.window.size for scene in chosen)
    with progress_bar(total=total_px, desc="predicting", unit="px", unit_scale=True) as bar:
        for scene, path in zip(chosen, paths, strict=True):
            _predict_scene(predictor, scene, path, masks, bar)
    return Path(out)


def _predict_scene(predictor: Predictor, scene: Scene, path: Path, masks: bool, bar: Any) -> None:
    any_valid = False

    def on_block(pixels: Pixels) -> None:
        nonlocal any_valid
        any_valid |= bool(pixels.valid.any())
        bar.update(pixels.valid.size)

    predictor.to_file(scene, path, masks=masks, on_block=on_block)
    if not any_valid:
        log.warning("scene %s is all nodata, so its prediction is empty", scene.id)


def _roles(model: Model, data: Dataset) -> dict[str, Role]:
    known = (key.rpartition("@")[0] for key in model.spec.roles)
    return {scene_id: model.role(data[scene_id]) for scene_id in known if scene_id in data}


def _protect(paths: Sequence[Path], data: Dataset) -> None:
    """Outputs are named like images and masks, so only earlier predictions may be replaced."""
    inputs = {Path(file).resolve() for file in data.input_files}
    for path in paths:
        if path.exists() and (path.resolve() in inputs or not _is_prediction(path)):
            raise InputError(
                f"{path} is no prediction, and would be overwritten. Choose another --out."
            )


def _is_prediction(path: Path) -> bool:
    try:
        with reading(path), rasterio.open(path) as file:
            return PROVENANCE_TAG in file.tags()
    except SatsegError:
        return False


def _announce_inherited(scenes: Sequence[Scene]) -> None:
    notes = (
        "; ".join(f"{k} {listing(v) if k == 'bands' else v}" for k, v in file.inherited.items())
        for scene in scenes
        for file in scene.files
    )
    for note in filter(None, dict.fromkeys(notes)):
        log.info("taken to be as in training: %s", note)
