"""Comparing the areas predicted in a scene with its labels."""

import math
from collections.abc import Sequence

import numpy as np

from satseg.core.grid import Grid, apply_affine
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset
from satseg.evaluation import fitting
from satseg.evaluation.results import AreaResult
from satseg.evaluation.summary import Score
from satseg.imagery.scene import Scene
from satseg.vectors.class_maps import strips
from satseg.vectors.geometry import as_array, clip, shared_area, total_area
from satseg.vectors.rasterize import Coverage

_PIXELS_FOR_A_CURVE = 250_000


class AreaComparison:
    """The polygons of `classes` on the ground that counts, in the labels' coordinates."""

    def __init__(
        self,
        outcome: AreaResult,
        data: Dataset,
        scene_id: str,
        classes: Sequence[str],
        region: Geometries | None = None,
    ) -> None:
        self._outcome, self._data, self._id, self.classes = outcome, data, scene_id, classes
        truth, self.weight = data.labels.truth(scene_id).within(region), 1.0  # of a unit of area
        if not data.labels.scores_nodata:
            grid = data[scene_id].grid
            truth = truth.within(outcome.seen(scene_id))
            self.weight = grid.pixel_size**2 / grid.pixel_area
        self.known, self.objects = truth.known, outcome.polygons(scene_id)
        self.true = {name: clip(truth.of(name), self.known) for name in classes}
        self.found = {n: clip(self.objects.get(n, as_array()), self.known) for n in classes}

    @property
    def scene(self) -> Scene:
        return self._data[self._id]

    @property
    def grid(self) -> Grid:
        return self._data.labels.label_grid(self.scene)

    @property
    def known_px(self) -> Geometries | None:
        return None if self.known is None else apply_affine(self.known, ~self.grid.transform)

    def score(self) -> Score:
        pairs = zip(self.found.values(), self.true.values(), strict=True)
        areas = [
            (shared_area(found, true), total_area(found), total_area(true)) for found, true in pairs
        ]
        return Score(self.classes, {self._id: np.multiply(areas, self.weight)})

    def curve(self) -> tuple[Array, Array] | None:
        """Thresholds, and by class the three areas at each, from a lattice of pixels.

        None unless the result holds probabilities.
        """
        found = self._outcome.maps.get(self._id)
        if found is None or found.kind != "probabilities":
            return None
        placement = self._data.labels.placement(self._id, found.grid)
        grid = Grid(found.grid.shape, placement)
        if not self._data.labels.scores_nodata:
            grid = self.grid.stretched(found.grid.shape)
            if found.grid.is_placed and not found.grid.footprint.equals_exact(grid.footprint, 1e-6):
                return None
        step = math.ceil(math.sqrt(grid.window.size / _PIXELS_FOR_A_CURVE))
        lattice = np.s_[..., ::step, ::step]
        whole = as_array(grid.footprint) if self.known is None else self.known
        covers = [Coverage.of(own, grid) for own in (whole, *self.true.values())]
        areas = np.zeros((len(self.classes), len(fitting.THRESHOLDS), 3))
        for window in strips(grid):
            chances = dict(zip(found.classes, found.read(window).values[lattice], strict=True))
            known, *true = (cover.read(window)[lattice].ravel() for cover in covers)
            for own, name, covered in zip(areas, self.classes, true, strict=True):
                if name in chances:
                    own += fitting.areas_by_threshold(
                        chances[name].ravel() / found.certain, covered, known
                    )
        return fitting.THRESHOLDS, areas * step**2 * self.weight * grid.pixel_area
