"""Dividing labelled ground into training and validation, with no ground on both sides."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from satseg.core.arrays import components, groups
from satseg.core.errors import InputError, listing
from satseg.core.grid import Grid, apply_affine, reproject_outline
from satseg.core.types import Array, Geometries, Geometry
from satseg.core.vector_files import wgs84
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.vectors.geometry import as_array, clip, polygon_parts, total_area
from satseg.vectors.labels import Labels
from satseg.vectors.rasterize import Coverage

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.2
GAP_PX = 32
_ACCEPTED_SHARES = (0.05, 0.501)
_BLOCKS = 16
_CANDIDATES = 500

Twins = Sequence[tuple[str, str]]
Regions = dict[str, Geometries | None]
"""By scene, polygons in the coordinates of its labels, or None for the whole scene."""


@dataclass(frozen=True)
class Split:
    """The ground to train on and the ground to score. A scene cut into blocks is in both."""

    train: Regions
    validation: Regions


def hold_out(
    scenes: Mapping[str, Scene], ids: Sequence[str], held_out: Sequence[str], twins: Twins
) -> Split:
    """Validate on these scenes. Training keeps away from their ground."""
    leaking = {a for pair in twins for a, b in (pair, pair[::-1]) if b in held_out} - set(held_out)
    if leaking := leaking & set(ids):
        log.warning(
            "not trained on, as the ground of a validation scene: %s", listing(sorted(leaking))
        )
    rest = [i for i in ids if i not in held_out and i not in leaking]
    taken = [(scenes[i].grid, scenes[i].grid.footprint) for i in held_out]
    train = {i: _away_from(scenes[i].grid, _seen_from(scenes[i].grid, taken), GAP_PX) for i in rest}
    return _checked(train, dict.fromkeys(held_out))


def choose_split(
    scenes: Mapping[str, Scene], labels: Labels, ids: Sequence[str], twins: Twins
) -> Split:
    """Hold out about a fifth: whole scenes where some lie apart, and otherwise blocks."""
    grids = [labels.label_grid(scenes[i]) for i in ids]
    apart = groups(_neighbourhoods([scenes[i].grid for i in ids], ids, twins))
    areas = np.array([_class_areas(labels, i, grid) for i, grid in zip(ids, grids, strict=True)])
    chosen = _choose_units(np.array([areas[group].sum(axis=0) for group in apart]))
    if chosen is not None:
        held_out = sorted(ids[index] for unit in chosen for index in apart[unit])
        return hold_out(scenes, ids, held_out, twins)
    return _split_into_blocks(labels, {i: scenes[i] for i in ids}, twins)


def _neighbourhoods(grids: Sequence[Grid], ids: Sequence[str], twins: Twins) -> Array:
    """A label for each scene, shared by those that overlap or lie within the gap of each other."""
    outlines = as_array(*(_on_earth(grid) for grid in grids))
    first, second = shapely.STRtree(outlines).query(outlines, predicate="intersects")
    pairs = [(ids.index(a), ids.index(b)) for a, b in twins if a in ids and b in ids]
    known = np.array(pairs, int).reshape(-1, 2)
    return components(len(ids), np.append(first, known[:, 0]), np.append(second, known[:, 1]))


def _on_earth(grid: Grid) -> Geometry:
    if not grid.is_placed:
        return None
    return reproject_outline(grid.outline(grid.window.grown(GAP_PX // 2)), grid.crs, wgs84())


def _class_areas(labels: Labels, scene_id: str, grid: Grid) -> Array:
    """The labelled pixels of a scene, and then those of each class."""
    truth = labels.truth(scene_id)
    known = as_array(grid.footprint) if truth.known is None else truth.known
    parts = [known, *(clip(truth.of(name), truth.known) for name in labels.classes)]
    return np.array([total_area(part) / abs(grid.transform.determinant) for part in parts])


def _choose_units(areas: Array) -> list[int] | None:
    """The seeded random choice whose share of the ground and of each class is nearest a fifth."""
    areas = areas[:, areas.sum(axis=0) > 0]
    if len(areas) < 2 or areas.size == 0:
        return None
    shares, random = areas / areas.sum(axis=0), np.random.default_rng(0)
    best, least = None, math.inf
    for _ in range(_CANDIDATES):
        order = random.permutation(len(areas))
        count = np.abs(np.cumsum(shares[order, 0]) - VALIDATION_SHARE).argmin() + 1
        share = shares[order[:count]].sum(axis=0)
        # A class that is not learnt is worse than one that is not scored.
        cost = (
            np.abs(share - VALIDATION_SHARE).sum() + (share == 0).sum() + 10 * (share > 0.9).sum()
        )
        if _ACCEPTED_SHARES[0] <= share[0] <= _ACCEPTED_SHARES[1] and cost < least:
            best, least = order[:count].tolist(), cost
    return best


def _split_into_blocks(labels: Labels, scenes: Mapping[str, Scene], twins: Twins) -> Split:
    grids = {scene_id: labels.label_grid(scene) for scene_id, scene in scenes.items()}
    labelled_px = sum(_labelled_extent(labels, i, grid).size for i, grid in grids.items())
    side = max(math.ceil(math.sqrt(labelled_px / _BLOCKS)), 1)
    blocks = [block for i, grid in grids.items() for block in _blocks(labels, i, grid, side)]
    chosen = _choose_units(np.array([areas for _, _, areas in blocks]))
    if chosen is None or any(a in grids and b in grids for a, b in twins):
        raise InputError(
            "there is too little separate labelled ground to hold some out. Label more, or train "
            "with --validation none."
        )
    taken = [blocks[unit][:2] for unit in sorted(chosen)]
    train: Regions = {}
    validation: Regions = {}
    for scene_id, grid in grids.items():
        own = [outline for owner, outline in taken if owner == scene_id]
        others = [(scenes[owner].grid, outline) for owner, outline in taken if owner != scene_id]
        if own:
            validation[scene_id] = polygon_parts(as_array(shapely.union_all(own)))[0]
        train[scene_id] = _away_from(
            grid, own + _seen_from(grid, others), min(GAP_PX, side // 8 + 1)
        )
    return _checked(train, validation)


def _labelled_extent(labels: Labels, scene_id: str, grid: Grid) -> Window:
    known = labels.truth(scene_id).known
    if known is None or len(known) == 0:
        return grid.window
    left, top, right, bottom = shapely.total_bounds(apply_affine(known, ~grid.transform))
    return Window(int(top), int(left), math.ceil(bottom), math.ceil(right)).overlap(grid.window)


def _blocks(
    labels: Labels, scene_id: str, grid: Grid, side: int
) -> list[tuple[str, Geometry, Array]]:
    """Each labelled block of a scene, its outline, and its areas as in `_class_areas`."""
    truth, extent = labels.truth(scene_id), _labelled_extent(labels, scene_id, grid)
    coarse = grid.cropped(extent).scaled(side)
    known = clip(as_array(grid.footprint), truth.known)
    parts = [known, *(clip(truth.of(name), known) for name in labels.classes)]
    cover = np.stack([Coverage.of(part, coarse).read(coarse.window).ravel() for part in parts], 1)
    windows = zip(extent.blocks(side, side), cover, strict=True)
    return [(scene_id, grid.outline(window), areas) for window, areas in windows if areas[0] > 0]


def _seen_from(grid: Grid, outlines: Sequence[tuple[Grid, Geometry]]) -> list[Geometry]:
    """Other scenes' outlines in this one's coordinates. Plain images share no ground."""
    return [
        reproject_outline(outline, own.crs, grid.crs)
        for own, outline in outlines
        if own.is_placed and grid.is_placed and (own.crs is None) == (grid.crs is None)
    ]


def _away_from(grid: Grid, outlines: Sequence[Geometry], gap_px: int) -> Geometries | None:
    """The scene without these outlines and a gap round them, or None if that is all of it."""
    taken = as_array(*outlines)
    taken = taken[shapely.intersects(taken, grid.outline(grid.window.grown(gap_px)))]
    if len(taken) == 0:
        return None
    fenced = shapely.buffer(apply_affine(taken, ~grid.transform), gap_px, join_style="mitre")
    left = Grid(grid.shape).footprint.difference(shapely.union_all(fenced))
    return polygon_parts(as_array(apply_affine(left, grid.transform)))[0]


def _checked(train: Regions, validation: Regions) -> Split:
    train = {i: region for i, region in train.items() if region is None or len(region)}
    if not train:
        raise InputError(
            "the validation scenes leave no ground to train on. Hold out fewer, or give "
            "--validation none."
        )
    return Split(train, validation)
