"""Scoring a new model on whole held-out scenes, within the time that a run can spare."""

import logging
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import shapely
import torch

from satseg.core.errors import listing
from satseg.core.grid import apply_affine
from satseg.core.types import Geometries
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.evaluation.score import Score, score
from satseg.model.member import Member, PredictOptions
from satseg.model.model import Model, Predictor
from satseg.nets.d4 import D4

log = logging.getLogger(__name__)

_MOST_OF_BUDGET = 0.3
_PROBE_SIDE_PX = 256
# Reading, writing, tracing and scoring, measured on two cores and rounded well up.
_SECONDS_A_SCENE, _SECONDS_A_VALUE = 0.2, 3e-8


@dataclass(frozen=True)
class Validation:
    """The ground to score, how to predict it, and how long that should take."""

    regions: Regions
    options: PredictOptions
    seconds: float = 0

    def run(self, model: Model, data: Dataset, scratch: Path | None) -> Score | None:
        """The figures of `satseg predict` and `satseg score`, by the same code."""
        if not self.regions:
            return None
        predictor = Predictor(model, self.options)
        with tempfile.TemporaryDirectory(prefix=".satseg-", dir=scratch) as folder:
            for scene_id in self.regions:
                region = _region_to_predict(data, scene_id, self.regions[scene_id])
                predictor.to_file(data[scene_id], Path(folder, f"{scene_id}.tif"), region=region)
            return score(folder, data, regions=self.regions, classes=model.classes)


def plan_validation(
    member: Member, data: Dataset, regions: Regions, options: PredictOptions, budget_s: float | None
) -> Validation:
    """Under a time budget, give up the eight views and then scenes, until it fits."""
    if budget_s is None or not regions:
        return Validation(regions, options)
    one_view = options.model_copy(update={"tta": "none"})
    ready = member.ready(one_view)
    tile = torch.zeros(1, len(member.spec.inputs), _PROBE_SIDE_PX, _PROBE_SIDE_PX)
    times = []
    for _ in range(3):
        start = time.monotonic()
        ready.network(tile).cpu()
        times.append(time.monotonic() - start)

    def seconds(scene_id: str, views: int) -> float:
        seen_px = _pixels_seen(member, data, scene_id, regions[scene_id])
        values = data[scene_id].grid.window.size * (len(member.spec.classes) + 2)
        network = 1.15 * views * seen_px * min(times) / _PROBE_SIDE_PX**2
        return network + _SECONDS_A_SCENE + _SECONDS_A_VALUE * values

    allowed, views = _MOST_OF_BUDGET * budget_s, len(D4) if member.spec.tta == "d4" else 1
    if (total := sum(seconds(scene_id, views) for scene_id in regions)) <= allowed:
        return Validation(regions, options, total)
    kept: Regions = {}
    total = 0
    for scene_id, region in regions.items():
        if total + (own := seconds(scene_id, 1)) <= allowed:
            kept[scene_id], total = region, total + own
    log.warning(
        "to keep within the time, validation uses one view and these scenes: %s. For the full "
        "score, run satseg predict --scenes validation and satseg score.",
        listing(kept, 8),
    )
    return Validation(kept, one_view, total)


def _region_to_predict(
    data: Dataset, scene_id: str, region: Geometries | None
) -> Geometries | None:
    """The scored ground in the scene's coordinates, if it is not all of it."""
    known, grid = data.labels.truth(scene_id).within(region).known, data[scene_id].grid
    from_labels = grid.transform @ ~data.labels.placement(scene_id, grid)
    return None if known is None else apply_affine(known, from_labels)


def _pixels_seen(member: Member, data: Dataset, scene_id: str, region: Geometries | None) -> int:
    grid, wanted = member.grid(data[scene_id]), _region_to_predict(data, scene_id, region)
    return sum(
        seen.size
        for seen in map(member.tiling.context, member.tiling.cores(grid.shape))
        if wanted is None or shapely.intersects(wanted, grid.outline(seen)).any()
    )
