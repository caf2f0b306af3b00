"""Dividing labelled ground into training and validation, with no ground on both sides."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import shapely

from satseg.core.errors import InputError, listing
from satseg.core.grid import Grid, apply_affine, reproject_outline
from satseg.core.types import Geometries, Geometry
from satseg.imagery.scene import Scene
from satseg.vectors.geometry import as_array, polygon_parts

log = logging.getLogger(__name__)

GAP_PX = 32

Twins = Sequence[tuple[str, str]]
Regions = dict[str, Geometries | None]
"""By scene, polygons in the coordinates of its labels, or None for the whole scene."""


@dataclass(frozen=True)
class Split:
    """The ground to train on and the ground to score. A scene cut into blocks is in both."""

    train: Regions
    validation: Regions

    @property
    def held_out_in_words(self) -> str:
        in_blocks = any(region is not None for region in self.validation.values())
        return ("blocks of " if in_blocks else "") + listing(self.validation, 6)


def hold_out(
    scenes: Mapping[str, Scene], ids: Sequence[str], held_out: Sequence[str], twins: Twins
) -> Split:
    """Validate on these scenes. Training keeps away from their ground."""
    held: Regions = dict.fromkeys(held_out)
    rest = [scene_id for scene_id in ids if scene_id not in held]
    train = clear_of(held, scenes, rest, twins)
    if leaking := [scene_id for scene_id in rest if scene_id not in train]:
        log.warning("not trained on, as the ground of a validation scene: %s", listing(leaking))
    if not train:
        raise InputError(
            "the validation scenes leave no ground to train on. Hold out fewer, or give "
            "--validation none."
        )
    return Split(train, held)


def clear_of(
    held: Regions,
    scenes: Mapping[str, Scene],
    ids: Sequence[str],
    twins: Twins,
    gap_px: int = GAP_PX,
) -> Regions:
    """What is left of the scenes `ids` at a distance from held-out ground.

    Here regions are in the scenes' own coordinates.
    """
    same_ground = {a for pair in twins for a, b in (pair, pair[::-1]) if b in held}
    taken = [
        (owner, outline)
        for owner, region in held.items()
        for outline in ([scenes[owner].grid.footprint] if region is None else region)
    ]
    left: Regions = {}
    for scene_id in (i for i in ids if i not in same_ground):
        grid = scenes[scene_id].grid
        own = [outline for owner, outline in taken if owner == scene_id]
        others = [(scenes[owner].grid, outline) for owner, outline in taken if owner != scene_id]
        left[scene_id] = _away_from(grid, own + _seen_from(grid, others), gap_px)
    return occupied(left)


def occupied(regions: Regions) -> Regions:
    return {i: region for i, region in regions.items() if region is None or len(region)}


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
