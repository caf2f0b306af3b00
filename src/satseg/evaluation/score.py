"""Scoring a result: for each class, what is shared over what is united, pooled over scenes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from satseg.core.errors import InputError, listing, require_known
from satseg.core.progress import progress_bar
from satseg.core.rules import Task
from satseg.core.threads import map_ahead
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.evaluation.counting import Comparison
from satseg.evaluation.results import Detections, Outcome, Result, open_result
from satseg.evaluation.summary import Score
from satseg.vectors.geometry import clip, shared_area, total_area
from satseg.vectors.labels import Truth
from satseg.vectors.mosaic import PolygonOptions

log = logging.getLogger(__name__)


def score(
    result: Result,
    data: Data,
    *,
    scenes: Selection = None,
    regions: Mapping[str, Geometries | None] | None = None,
    task: Task | None = None,
    **options: Any,
) -> Score:
    """Score a PRED folder, `Raster`s, `Features`, a vector file or a submission against labels.

    It covers the labelled scenes that were predicted, empty ones too; `regions` narrows each to
    some polygons. Objects are matched one to one; `task` says whether the polygons of another tool
    are objects, if not as the labels are. `options` are those of `satseg.polygonize`.
    """
    dataset, settings = open_dataset(data), PolygonOptions.parse(options, "score")
    classes = settings.classes or dataset.classes
    require_known("class", classes, dataset.classes)
    outcome = open_result(result, dataset, settings.model_copy(update={"classes": None}), task)
    if isinstance(outcome, Outcome):
        dataset.labels.require_areas()
    ids = _scored_scenes(outcome, dataset, scenes)
    if absent := [name for name in classes if name not in outcome.classes]:
        log.warning("scored as empty, as they were not predicted: %s", listing(absent))

    def scene_score(scene_id: str) -> Score:
        region = (regions or {}).get(scene_id)
        if isinstance(outcome, Detections):
            return Comparison(outcome.objects(scene_id), dataset, scene_id, classes, region).score()
        return Score(classes, {scene_id: _scene_areas(outcome, dataset, scene_id, classes, region)})

    measured = progress_bar(iterable=map_ahead(scene_score, ids), total=len(ids), unit="scene")
    scores = dict(zip(ids, measured, strict=True))

    def pooled(ids: Sequence[str], *, is_training_ground: bool) -> Score | None:
        parts = [scores[scene_id] for scene_id in ids]
        return replace(Score.joined(parts), is_training_ground=is_training_ground) if ids else None

    trained = pooled([i for i in ids if outcome.roles[i] == "train"], is_training_ground=True)
    fresh = pooled([i for i in ids if outcome.roles[i] != "train"], is_training_ground=False)
    headline = replace(fresh, trained_on=trained) if fresh else trained
    assert headline is not None
    return headline


def _scored_scenes(outcome: Outcome | Detections, data: Dataset, scenes: Selection) -> list[str]:
    labelled = set(data.labels.ids)
    wanted = list(outcome.roles) if scenes is None else data.select(scenes, outcome.roles)
    if missing := [i for i in wanted if i in labelled and i not in outcome.roles]:
        raise InputError(f"these scenes were not predicted: {listing(missing)}. Check --scenes.")
    ids = [scene_id for scene_id in wanted if scene_id in labelled]
    if not ids:
        raise InputError(
            f"there is nothing to score: the result has {listing(wanted, 4)}, and the labelled "
            f"scenes are {listing(data.labels.ids, 4)}. Predict some of those."
        )
    if len(ids) < len(wanted):
        log.info("%d scenes have no labels and are not scored", len(wanted) - len(ids))
    return ids


def _scene_areas(
    outcome: Outcome,
    data: Dataset,
    scene_id: str,
    classes: Sequence[str],
    region: Geometries | None,
) -> Array:
    """The shared, predicted and true area of each class."""
    (truth, weight), polygons = (
        scored_truth(outcome, data, scene_id, region),
        outcome.polygons(scene_id),
    )
    areas = []
    for name in classes:
        predicted = clip(polygons.get(name, truth.of(name)[:0]), truth.known)
        true = clip(truth.of(name), truth.known)
        areas.append((shared_area(predicted, true), total_area(predicted), total_area(true)))
    return np.asarray(np.multiply(areas, weight))


def scored_truth(
    outcome: Outcome, data: Dataset, scene_id: str, region: Geometries | None
) -> tuple[Truth, float]:
    """A scene's labels, known on the ground that counts, and what a unit of their area weighs."""
    truth = data.labels.truth(scene_id).within(region)
    if data.labels.scores_nodata:
        return truth, 1
    grid = data[scene_id].grid
    return truth.within(outcome.seen(scene_id)), grid.pixel_size**2 / abs(
        grid.transform.determinant
    )
