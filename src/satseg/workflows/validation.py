"""Scoring a new model on whole held-out scenes, within the time that a run can spare."""

import logging
import math
import timeit
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import shapely
import torch

from satseg.core.atomic import scratch_folder
from satseg.core.errors import listing
from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.types import Geometries, PathLike
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.evaluation.objects import ObjectComparison
from satseg.evaluation.score import Watcher, score_result
from satseg.evaluation.summary import Score
from satseg.model.detector import Detector, above
from satseg.model.member import Member, PredictOptions
from satseg.model.model import Model
from satseg.model.predictor import Predictor
from satseg.nets.d4 import D4

log = logging.getLogger(__name__)

_PROBE_SIDE_PX, _SLOWER_THAN_PROBE = 256, 1.15
# Reading, writing, tracing and scoring, measured on two cores and rounded well up.
_SECONDS_A_SCENE, _SECONDS_A_VALUE = 0.3, 4e-8


@dataclass(frozen=True)
class Validation:
    """The ground to score, how to predict it, and how long that should take."""

    regions: Regions
    options: PredictOptions
    remedy: str = (
        "For the full score, predict or detect with --scenes validation, and run satseg score"
    )
    seconds: float = 0

    def predict(self, predictor: Predictor, data: Dataset, folder: PathLike) -> None:
        for scene_id, region in self.regions.items():
            wanted = _region_to_predict(data, scene_id, region)
            predictor.to_file(data[scene_id], Path(folder, f"{scene_id}.tif"), region=wanted)

    def candidates(self, detector: Detector, data: Dataset) -> dict[str, Objects]:
        return {
            scene_id: detector.candidates(
                data[scene_id], _region_to_predict(data, scene_id, region)
            )
            for scene_id, region in self.regions.items()
        }

    def score(
        self, model: Model, data: Dataset, scratch: Path | None, watch: Watcher | None
    ) -> Score | None:
        """The figures of `satseg predict` or `detect` and then `score`, by the same code."""
        if not self.regions:
            return None
        if model.task == "segmentation":
            return self.score_areas(model.predictor(self.options), data, scratch, watch)
        candidates = self.candidates(model.detector(self.options), data)
        return self.score_objects(candidates, model, data, watch)

    def score_areas(
        self,
        predictor: Predictor,
        data: Dataset,
        scratch: Path | None = None,
        watch: Watcher | None = None,
    ) -> Score:
        classes = [name for name in predictor.model.object_classes if name in data.classes]
        with scratch_folder(scratch) as folder:
            self.predict(predictor, data, folder)
            return score_result(folder, data, regions=self.regions, watch=watch, classes=classes)

    def score_objects(
        self,
        candidates: Mapping[str, Objects],
        model: Model,
        data: Dataset,
        watch: Watcher | None = None,
    ) -> Score:
        levels, by_role = model.thresholds(), defaultdict(list)
        for scene_id, found in candidates.items():
            place = data, scene_id, model.classes, self.regions[scene_id]
            compared = ObjectComparison(above(found, levels), *place, found)
            by_role[model.role(data[scene_id]) == "train"].append(compared.score())
            if watch:
                watch(compared)
        return Score.by_role(by_role[False], by_role[True])

    def planned(
        self, member: Member, data: Dataset, allowed_s: float, *, copies: int, passes: int
    ) -> "Validation":
        """With the time for `copies` of this member and `passes` of writing and scoring.

        It gives up the eight views, and then scenes, until that fits in `allowed_s`.
        """
        if allowed_s == math.inf or not self.regions:
            return self
        one_view = self.options.model_copy(update={"tta": "none"})
        network_s = copies * _seconds_a_pixel(member, one_view)

        def seconds(scene_id: str, views: int) -> float:
            seen_px = _pixels_seen(member, data, scene_id, self.regions[scene_id])
            if member.spec.task == "detection":  # nothing is written or traced
                return (views * network_s + _SECONDS_A_VALUE * 2) * seen_px + _SECONDS_A_SCENE / 4
            values = data[scene_id].grid.window.size * (len(member.spec.classes) + 2)
            return views * seen_px * network_s + passes * (
                _SECONDS_A_SCENE + _SECONDS_A_VALUE * values
            )

        views = len(D4) if (self.options.tta or member.spec.tta) == "d4" else 1
        if (total := sum(seconds(scene_id, views) for scene_id in self.regions)) <= allowed_s:
            return replace(self, seconds=total)
        kept: Regions = {}
        total = 0
        for scene_id, region in self.regions.items():
            if total + (own := seconds(scene_id, 1)) <= allowed_s:
                kept[scene_id], total = region, total + own
        log.warning(
            "to keep within the time, held-out ground gets one view, and these scenes: %s. %s.",
            listing(kept, 8),
            self.remedy,
        )
        return replace(self, regions=kept, options=one_view, seconds=total)


def _seconds_a_pixel(member: Member, options: PredictOptions) -> float:
    network = member.ready(options).network
    tile = torch.zeros(1, len(member.spec.inputs), _PROBE_SIDE_PX, _PROBE_SIDE_PX)
    times = timeit.repeat(lambda: network(tile).cpu(), repeat=3, number=1)
    return _SLOWER_THAN_PROBE * min(times) / _PROBE_SIDE_PX**2


def _region_to_predict(
    data: Dataset, scene_id: str, region: Geometries | None
) -> Geometries | None:
    """The scored ground in the scene's coordinates, if it is not all of it."""
    known = data.labels.truth(scene_id).within(region).known
    return None if known is None else apply_affine(known, ~data.labels.from_scene(data[scene_id]))


def _pixels_seen(member: Member, data: Dataset, scene_id: str, region: Geometries | None) -> int:
    grid, wanted = member.grid(data[scene_id]), _region_to_predict(data, scene_id, region)
    return sum(
        seen.size
        for seen in (member.tiling.context(c, grid.shape) for c in member.tiling.cores(grid.shape))
        if wanted is None or shapely.intersects(wanted, grid.outline(seen)).any()
    )
