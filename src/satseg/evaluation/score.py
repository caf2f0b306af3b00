"""Scoring a result: for each class, what is shared over what is united, pooled over scenes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from satseg.core.errors import InputError, listing, require_known
from satseg.core.progress import progress_bar
from satseg.core.rules import Task
from satseg.core.threads import map_ahead
from satseg.core.types import Geometries
from satseg.datasets.dataset import Dataset, Selection
from satseg.evaluation.counting import Comparison
from satseg.evaluation.overlay import Overlay
from satseg.evaluation.results import Detections, Outcome, Result, open_result
from satseg.evaluation.summary import Score
from satseg.vectors.mosaic import PolygonOptions

log = logging.getLogger(__name__)


Watcher = Callable[[Overlay | Comparison], object]
"""Is shown each scene that makes the headline score."""


def score_result(
    result: Result,
    dataset: Dataset,
    *,
    scenes: Selection = None,
    regions: Mapping[str, Geometries | None] | None = None,
    task: Task | None = None,
    watch: Watcher | None = None,
    **options: Any,
) -> Score:
    """As `satseg.score`. `regions` narrow each scene to some polygons."""
    settings = PolygonOptions.parse(options, "score")
    classes = settings.classes or dataset.classes
    require_known("class", classes, dataset.classes)
    outcome = open_result(result, dataset, settings.model_copy(update={"classes": None}), task)
    if isinstance(outcome, Outcome):
        dataset.labels.require_areas()
    ids = _scored_scenes(outcome, dataset, scenes)
    if isinstance(outcome, Detections) and not settings.classes:
        classes = tuple(dict.fromkeys([*classes, *outcome.classes]))
    if absent := [name for name in classes if name not in outcome.classes]:
        log.warning("scored as empty, as they were not predicted: %s", listing(absent))

    def compare(scene_id: str) -> tuple[Overlay | Comparison, Score]:
        place = dataset, scene_id, classes, (regions or {}).get(scene_id)
        if isinstance(outcome, Outcome):
            overlay = Overlay(outcome, *place)
            return overlay, overlay.score()
        found = outcome.objects(scene_id)
        comparison = Comparison(found, *place, found if watch and outcome.has_scores else None)
        return comparison, comparison.score()

    scores, all_trained = {}, all(outcome.roles[i] == "train" for i in ids)
    measured = progress_bar(iterable=map_ahead(compare, ids), total=len(ids), unit="scene")
    for scene_id, (compared, own) in zip(ids, measured, strict=True):
        scores[scene_id] = own
        if watch and (all_trained or outcome.roles[scene_id] != "train"):
            watch(compared)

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
