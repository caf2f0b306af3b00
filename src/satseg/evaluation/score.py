"""Scoring a result: for each class, what is shared over what is united, pooled over scenes."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from satseg.core.errors import InputError, listing, require_known
from satseg.core.progress import progress_bar
from satseg.core.rules import Task
from satseg.core.threads import map_ahead
from satseg.core.types import Geometries
from satseg.datasets.dataset import Dataset, Selection
from satseg.evaluation.areas import AreaComparison
from satseg.evaluation.objects import ObjectComparison
from satseg.evaluation.results import AreaResult, ObjectResult, Result, open_result
from satseg.evaluation.summary import Score
from satseg.vectors.mosaic import PolygonOptions

log = logging.getLogger(__name__)


Watcher = Callable[[AreaComparison | ObjectComparison], object]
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
    if isinstance(outcome, AreaResult):
        dataset.labels.require_areas()
    ids = _scored_scenes(outcome, dataset, scenes)
    if isinstance(outcome, ObjectResult) and not settings.classes:
        classes = tuple(dict.fromkeys([*classes, *outcome.classes]))
    if absent := [name for name in classes if name not in outcome.classes]:
        log.warning("scored as empty, as they were not predicted: %s", listing(absent))

    def compare(scene_id: str) -> tuple[AreaComparison | ObjectComparison, Score]:
        place = dataset, scene_id, classes, (regions or {}).get(scene_id)
        if isinstance(outcome, AreaResult):
            overlay = AreaComparison(outcome, *place)
            return overlay, overlay.score()
        found = outcome.objects(scene_id)
        comparison = ObjectComparison(
            found, *place, found if watch and outcome.has_scores else None
        )
        return comparison, comparison.score()

    fresh: list[Score] = []
    trained: list[Score] = []
    all_trained = all(outcome.roles[scene_id] == "train" for scene_id in ids)
    measured = progress_bar(iterable=map_ahead(compare, ids), total=len(ids), unit="scene")
    for scene_id, (compared, score) in zip(ids, measured, strict=True):
        is_fresh = outcome.roles[scene_id] != "train"
        (fresh if is_fresh else trained).append(score)
        if watch and (is_fresh or all_trained):
            watch(compared)
    return Score.by_role(fresh, trained)


def _scored_scenes(
    outcome: AreaResult | ObjectResult, data: Dataset, scenes: Selection
) -> list[str]:
    labelled = set(data.labels.ids)
    unlisted = set(outcome.unlisted)
    listed = [scene_id for scene_id in outcome.roles if scene_id not in unlisted]
    wanted = listed if scenes is None else data.select(scenes, outcome.roles)
    if missing := [i for i in wanted if i in labelled and i not in outcome.roles]:
        raise InputError(f"these scenes were not predicted: {listing(missing)}. Check --scenes.")
    ids = [scene_id for scene_id in wanted if scene_id in labelled]
    if not ids:
        raise InputError(
            f"there is nothing to score: the result has {listing(wanted, 4)}, and the labelled "
            f"scenes are {listing(data.labels.ids, 4)}. Predict some of those."
        )
    if scenes is None and unlisted:
        log.warning(
            "not scored, as the result has no row for them: %s. If nothing was found there, name "
            "all the scenes with --scenes, or the score will flatter",
            listing(outcome.unlisted, 4),
        )
    elif empty := [scene_id for scene_id in ids if scene_id in unlisted]:
        log.warning("scored as empty, as the result has no row for them: %s", listing(empty, 4))
    if len(ids) < len(wanted):
        log.info("%d scenes have no labels and are not scored", len(wanted) - len(ids))
    return ids
