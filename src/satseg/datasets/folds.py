"""Choosing which ground to hold out: one part of it, or each of k folds in turn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely

from satseg.core.arrays import components, groups
from satseg.core.errors import InputError
from satseg.core.grid import Grid, apply_affine, reproject_outline
from satseg.core.types import Array, Geometries, Geometry
from satseg.core.vector_files import wgs84
from satseg.core.window import Window
from satseg.datasets.splits import GAP_PX, Regions, Split, Twins, clear_of, occupied
from satseg.imagery.scene import Scene
from satseg.vectors.geometry import as_array, clip, dissolve, intersect, total_area
from satseg.vectors.labels import Labels, Truth
from satseg.vectors.rasterize import Coverage

_ACCEPTED_RATIOS = 0.25, 2.505  # of a part's ground to its intended share
_BLOCKS, _BLOCKS_A_PART = 16, 4
_CANDIDATES_A_PART = 500


@dataclass(frozen=True)
class Divider:
    """Divides `ground`. `twins` and `neighbours` pair scenes that have no CRS to tell it by."""

    scenes: Mapping[str, Scene]
    labels: Labels
    ground: Regions
    twins: Twins = ()
    neighbours: Twins = ()

    def splits(self, shares: Sequence[float], remedy: str) -> list[Split]:
        """One split for each share: of whole scenes where some lie apart, else of blocks."""
        splits = self._of_scenes(shares) or self._of_blocks(shares)
        if not splits or not all(split.train and split.validation for split in splits):
            raise InputError(
                f"there is too little separate labelled ground to hold some out. Label more, or "
                f"train with {remedy}."
            )
        return splits

    def _of_scenes(self, shares: Sequence[float]) -> list[Split]:
        ids = list(self.ground)
        grids = [self.scenes[i].grid for i in ids]
        apart = groups(_neighbourhoods(grids, ids, [*self.twins, *self.neighbours]))
        areas = np.array([self._class_areas(scene_id) for scene_id in ids])
        splits = []
        for units in _choose_units(np.array([areas[group].sum(axis=0) for group in apart]), shares):
            held = dict.fromkeys(sorted(ids[index] for unit in units for index in apart[unit]))
            train = clear_of(held, self.scenes, [i for i in ids if i not in held], self.twins)
            splits.append(Split(self._on_ground(train), self._on_ground(held)))
        return splits

    def _of_blocks(self, shares: Sequence[float]) -> list[Split]:
        if any(a in self.ground and b in self.ground for a, b in self.twins):
            return []
        labelled_px = sum(self._labelled_extent(scene_id).size for scene_id in self.ground)
        count = max(_BLOCKS, _BLOCKS_A_PART * len(shares))
        side = max(math.ceil(math.sqrt(labelled_px / count)), 1)
        blocks = [block for scene_id in self.ground for block in self._blocks(scene_id, side)]
        splits = []
        for units in _choose_units(np.array([areas for _, _, areas in blocks]), shares):
            outlines: dict[str, list[Geometry]] = {}
            for scene_id, outline, _ in (blocks[unit] for unit in sorted(units)):
                outlines.setdefault(scene_id, []).append(outline)
            held: Regions = {i: dissolve(as_array(*own)) for i, own in outlines.items()}
            train = clear_of(held, self.scenes, list(self.ground), (), min(GAP_PX, side // 8 + 1))
            splits.append(Split(*(self._on_ground(self._placed(r)) for r in (train, held))))
        return splits

    def _placed(self, regions: Regions) -> Regions:
        """From the scenes' coordinates to those of their labels."""

        return {
            i: None
            if region is None
            else apply_affine(region, self.labels.from_scene(self.scenes[i]))
            for i, region in regions.items()
        }

    def _on_ground(self, regions: Regions) -> Regions:
        def narrowed(region: Geometries | None, ground: Geometries | None) -> Geometries | None:
            if region is None or ground is None:
                return ground if region is None else region
            return dissolve(intersect(region, ground))

        return occupied({i: narrowed(region, self.ground[i]) for i, region in regions.items()})

    def _truth(self, scene_id: str) -> tuple[Truth, Grid]:
        truth = self.labels.truth(scene_id).within(self.ground[scene_id])
        return truth, self.labels.label_grid(self.scenes[scene_id])

    def _class_areas(self, scene_id: str) -> Array:
        """The labelled pixels of a scene, and then those of each class."""
        truth, grid = self._truth(scene_id)
        known = as_array(grid.footprint) if truth.known is None else truth.known
        parts = [known, *(clip(truth.of(name), truth.known) for name in self.labels.classes)]
        return np.array([total_area(part) / grid.pixel_area for part in parts])

    def _labelled_extent(self, scene_id: str) -> Window:
        truth, grid = self._truth(scene_id)
        if truth.known is None or len(truth.known) == 0:
            return grid.window
        left, top, right, bottom = shapely.total_bounds(apply_affine(truth.known, ~grid.transform))
        return Window(int(top), int(left), math.ceil(bottom), math.ceil(right)).overlap(grid.window)

    def _blocks(self, scene_id: str, side: int) -> list[tuple[str, Geometry, Array]]:
        """Each labelled block of a scene, its outline, and its areas as in `_class_areas`."""
        (truth, grid), extent = self._truth(scene_id), self._labelled_extent(scene_id)
        coarse, outline = grid.cropped(extent).scaled(side), self.scenes[scene_id].grid.outline
        known = clip(as_array(grid.footprint), truth.known)
        parts = [known, *(clip(truth.of(name), known) for name in self.labels.classes)]
        cover = np.stack([Coverage.of(p, coarse).read(coarse.window).ravel() for p in parts], 1)
        windows = zip(extent.blocks(side, side), cover, strict=True)
        return [(scene_id, outline(window), areas) for window, areas in windows if areas[0] > 0]


def _neighbourhoods(grids: Sequence[Grid], ids: Sequence[str], linked: Twins) -> Array:
    """A label for each scene, shared by those that overlap or lie within the gap of each other."""
    outlines = as_array(*(_on_earth(grid) for grid in grids))
    first, second = shapely.STRtree(outlines).query(outlines, predicate="intersects")
    pairs = [(ids.index(a), ids.index(b)) for a, b in linked if a in ids and b in ids]
    known = np.array(pairs, int).reshape(-1, 2)
    return components(len(ids), np.append(first, known[:, 0]), np.append(second, known[:, 1]))


def _on_earth(grid: Grid) -> Geometry:
    if not grid.is_placed:
        return None
    return reproject_outline(grid.outline(grid.window.grown(GAP_PX // 2)), grid.crs, wgs84())


def _choose_units(areas: Array, shares: Sequence[float]) -> list[list[int]]:
    """The seeded random parts whose shares of the ground and of each class are nearest `shares`."""
    if len(areas) < max(len(shares), 2) or not areas.any():
        return []
    areas = areas[:, areas.sum(axis=0) > 0]
    own, wanted = areas / areas.sum(axis=0), np.array(shares)[:, None]
    random, best, least = np.random.default_rng(0), [], math.inf
    for _ in range(_CANDIDATES_A_PART * len(shares)):
        order = random.permutation(len(areas))
        ends = np.abs(np.cumsum(own[order, 0]) - wanted.cumsum(axis=0)).argmin(axis=1) + 1
        parts = [order[start:end] for start, end in pairwise([0, *ends])]
        got = np.array([own[part].sum(axis=0) for part in parts])
        # A class that is not learnt is worse than one that is not scored.
        cost = np.abs(got - wanted).sum() + (got == 0).sum() + 10 * (got > 0.9).sum()
        ratios = got[:, 0] / shares
        if (
            _ACCEPTED_RATIOS[0] <= ratios.min() <= ratios.max() <= _ACCEPTED_RATIOS[1]
            and cost < least
        ):
            best, least = [part.tolist() for part in parts], cost
    return best
