"""The competition's metric: for each class, shared area over united area, pooled over scenes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from satseg.core.errors import InputError, listing, require_known
from satseg.core.progress import progress_bar
from satseg.core.threads import map_ahead
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.evaluation.results import Outcome, Result, open_result
from satseg.vectors.geometry import clip, shared_area, total_area
from satseg.vectors.mosaic import PolygonOptions

log = logging.getLogger(__name__)


class ClassScore(NamedTuple):
    """Areas summed over scenes. A ratio with nothing to measure is None."""

    shared: float
    predicted: float
    true: float

    @property
    def jaccard(self) -> float | None:
        return self.shared / (self.predicted + self.true - self.shared) if self.true else None

    @property
    def precision(self) -> float | None:
        return self.shared / self.predicted if self.predicted else None

    @property
    def recall(self) -> float | None:
        return self.shared / self.true if self.true else None

    def to_dict(self) -> dict[str, float | None]:
        return {"jaccard": self.jaccard, "precision": self.precision, "recall": self.recall}


@dataclass(frozen=True, repr=False)
class Score:
    """Scores by class. Scenes that the model learnt from are kept apart, in `trained_on`."""

    classes: Mapping[str, ClassScore]
    scenes: tuple[str, ...]
    is_training_ground: bool = False
    trained_on: "Score | None" = None

    @property
    def mean_jaccard(self) -> float | None:
        """The mean over the classes that the truth holds."""
        values = [c.jaccard for c in self.classes.values() if c.jaccard is not None]
        return sum(values) / len(values) if values else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_jaccard": self.mean_jaccard,
            "classes": {name: areas.to_dict() for name, areas in self.classes.items()},
            "scenes": list(self.scenes),
            "is_training_ground": self.is_training_ground,
            "trained_on": self.trained_on and self.trained_on.to_dict(),
        }

    def __repr__(self) -> str:
        width = max(map(len, [*self.classes, "class"]))

        def line(name: str, *values: float | None) -> str:
            return f"{name:<{width}}" + "".join(
                f"{'-' if v is None else f'{v:.4f}':>11}" for v in values
            )

        count = f"{len(self.scenes)} scene{'s' * (len(self.scenes) > 1)}"
        lines = [
            count
            + " that the model was trained on (no measure of new ground)" * self.is_training_ground,
            f"{'class':<{width}}{'jaccard':>11}{'precision':>11}{'recall':>11}",
            *(line(name, *areas.to_dict().values()) for name, areas in self.classes.items()),
            line("mean", self.mean_jaccard),
        ]
        return "\n".join(lines) + (f"\n\n{self.trained_on}" if self.trained_on else "")


def score(
    result: Result,
    data: Data,
    *,
    scenes: Selection = None,
    regions: Mapping[str, Geometries | None] | None = None,
    **options: Any,
) -> Score:
    """Score a PRED folder, `Raster`s, `Features`, a vector file or a submission against labels.

    It covers the labelled scenes that were predicted, empty ones too; `regions` narrows each to
    some polygons. `options` are those of `satseg.polygonize`.
    """
    dataset, settings = open_dataset(data), PolygonOptions.parse(options, "score")
    classes = settings.classes or dataset.classes
    require_known("class", classes, dataset.classes)
    outcome = open_result(result, dataset, settings.model_copy(update={"classes": None}))
    ids = _scored_scenes(outcome, dataset, scenes)
    if absent := [name for name in classes if name not in outcome.classes]:
        log.warning("scored as empty, as they were not predicted: %s", listing(absent))

    def areas_of(scene_id: str) -> Array:
        return _scene_areas(outcome, dataset, scene_id, classes, (regions or {}).get(scene_id))

    measured = progress_bar(iterable=map_ahead(areas_of, ids), total=len(ids), unit="scene")
    areas = dict(zip(ids, measured, strict=True))

    def pooled(ids: Sequence[str], *, is_training_ground: bool) -> Score | None:
        if not ids:
            return None
        totals = np.sum([areas[scene_id] for scene_id in ids], axis=0).tolist()
        by_class = {name: ClassScore(*total) for name, total in zip(classes, totals, strict=True)}
        return Score(by_class, tuple(ids), is_training_ground)

    trained = pooled([i for i in ids if outcome.roles[i] == "train"], is_training_ground=True)
    fresh = pooled([i for i in ids if outcome.roles[i] != "train"], is_training_ground=False)
    headline = replace(fresh, trained_on=trained) if fresh else trained
    assert headline is not None
    return headline


def _scored_scenes(outcome: Outcome, data: Dataset, scenes: Selection) -> list[str]:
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
    truth, weight = data.labels.truth(scene_id).within(region), 1.0
    if not data.labels.scores_nodata:
        truth, grid = truth.within(outcome.seen(scene_id)), data[scene_id].grid
        weight = grid.pixel_size**2 / abs(grid.transform.determinant)
    polygons, areas = outcome.polygons(scene_id), []
    for name in classes:
        predicted = clip(polygons.get(name, truth.of(name)[:0]), truth.known)
        true = clip(truth.of(name), truth.known)
        areas.append((shared_area(predicted, true), total_area(predicted), total_area(true)))
    return np.asarray(np.multiply(areas, weight))
