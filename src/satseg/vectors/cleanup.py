"""The geometry rules: gaps, holes, tests of area and context, clearing and simplifying."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely

from satseg.core.errors import InputError
from satseg.core.grid import Grid, apply_affine, ground_areas
from satseg.core.rules import Rule
from satseg.core.threads import map_all
from satseg.core.types import Array, Geometries, Geometry, Mask
from satseg.core.window import Window
from satseg.vectors.geometry import (
    as_array,
    polygon_parts,
    polygons_of,
    repair,
    small_pieces,
    subtract,
    thin_lines,
)
from satseg.vectors.shapes import Shapes

_MITRE_LIMIT = 2
_CLOSING_BLOCK_PX = 128
_ON_BORDER_PX = 0.45  # the centre of a pixel in the second row is 1.5 away, and its outline 0.5
_AREA_TOLERANCE = 1e-9  # an object of exactly the minimum area stays, whatever the rounding


class Measure(NamedTuple):
    """A length or an area, in pixels or else in ground units (metres, where there is a CRS)."""

    value: float
    in_px: bool


@dataclass(frozen=True)
class Cleanup:
    """The rules of one class, for polygons in the pixel coordinates of `frame`."""

    rule: Rule
    frame: Grid
    close_gaps: Measure | None = None
    fill_holes: Measure | None = None
    min_area: Measure | None = None
    max_area: Measure | None = None
    drop_below: Measure | None = None
    near_within: Measure | None = None
    border: Geometry = None

    @classmethod
    def of(cls, name: str, rule: Rule, frame: Grid, border: Geometry = None) -> "Cleanup":
        """Where a rule gives a measure in both units, pixels serve scenes with no CRS."""

        def measure(key: str, metric_unit: str) -> Measure | None:
            metres, px = getattr(rule, f"{key}_{metric_unit}"), getattr(rule, f"{key}_px")
            if metres is None or (frame.crs is None and px is not None):
                return None if px is None else Measure(px, in_px=True)
            if frame.crs is None:
                raise InputError(
                    f"rules.{name}.{key}_{metric_unit} is in metres, but the scene has no CRS. "
                    f"Use {key}_px."
                )
            return Measure(metres, in_px=False)

        return cls(
            rule,
            frame,
            close_gaps=measure("close_gaps", "m"),
            fill_holes=measure("fill_holes", "m2"),
            min_area=measure("min_area", "m2"),
            max_area=measure("max_area", "m2"),
            near_within=measure("near", "m"),
            border=border,
        )

    def overridden(self, **ground_measures: float | None) -> "Cleanup":
        given = {key: value for key, value in ground_measures.items() if value is not None}
        changes = {key: Measure(value, in_px=False) for key, value in given.items()}
        if self.rule.otherwise and "min_area" in changes:  # the rule's own parts two classes
            changes["drop_below"] = changes.pop("min_area")
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def needs_neighbours(self) -> bool:
        """Whether an object's fate depends on other objects, so that all must be held."""
        others = self.rule.clears or self.rule.near or self.rule.otherwise
        return bool(others) or any(m and m.value for m in (self.close_gaps, self.fill_holes))

    def closed(self, shapes: Shapes) -> Shapes:
        """Bridge gaps narrower than `close_gaps`. Mitred joins leave corners as they were."""
        if not (self.close_gaps and self.close_gaps.value and len(shapes)):
            return shapes
        radius = self._px(self.close_gaps) / 2
        bridges = _bridges(shapes.polygons, radius)
        nearest = shapely.STRtree(shapes.polygons).nearest(shapely.point_on_surface(bridges))
        return Shapes.joined([shapes, shapes.redrawn(bridges, nearest)]).merged()

    def small_holes(self, shapes: Shapes) -> tuple[Geometries, Geometries]:
        """The polygons without their small holes, and those holes."""
        if not (self.fill_holes and len(shapes)):
            return shapes.polygons, as_array()
        rings, owners = shapely.get_rings(shapes.polygons, return_index=True)
        is_hole = np.diff(owners, prepend=-1) == 0
        discs = shapely.polygons(rings)
        small = is_hole & (self._areas(discs, self.fill_holes) < self.fill_holes.value)
        return shapely.polygons(rings[~small], indices=owners[~small]), discs[small]

    def passes(self, shapes: Shapes, context: Mapping[str, Shapes]) -> Mask:
        """Which objects have the right area and place, given the objects of `near` in `context`."""
        passes = self._has_size(shapes, upper=True)
        if self.rule.touches_border is not None:
            touches = _within(shapes.polygons, as_array(self.border), _ON_BORDER_PX)
            passes &= touches == self.rule.touches_border
        if self.rule.near:
            anchors = np.concatenate([context[name].polygons for name in self.rule.near])
            reach_px = self._px(self.near_within) if self.near_within else 0
            passes &= _within(shapes.polygons, small_pieces(anchors), reach_px)
        return passes

    def sized(self, shapes: Shapes, *, upper: bool = True) -> Shapes:
        return shapes[self._has_size(shapes, upper=upper)]

    def _has_size(self, shapes: Shapes, *, upper: bool) -> Mask:
        fits = np.ones(len(shapes), bool)
        for least in filter(None, (self.min_area, self.drop_below)):
            fits &= self._areas(shapes.polygons, least) >= least.value * (1 - _AREA_TOLERANCE)
        if self.max_area and upper:
            areas = self._areas(shapes.polygons, self.max_area)
            fits &= areas < self.max_area.value * (1 - _AREA_TOLERANCE)
        return fits

    def _px(self, length: Measure) -> float:
        return length.value / (1 if length.in_px else self.frame.pixel_size)

    def _areas(self, polygons: Geometries, like: Measure) -> Array:
        if like.in_px:
            return np.asarray(shapely.area(polygons))
        return ground_areas(apply_affine(polygons, self.frame.transform), self.frame.crs)


def _within(polygons: Geometries, others: Geometries, distance: float) -> Mask:
    reached = shapely.STRtree(polygons).query(others, "dwithin", distance)[1]
    return np.isin(np.arange(len(polygons)), reached)


def _bridges(polygons: Geometries, radius: float) -> Geometries:
    """Grow and shrink, block by block: buffering one vast polygon takes quadratic time."""
    pieces = small_pieces(polygons)
    tree, reach = shapely.STRtree(pieces), math.ceil(2 * _MITRE_LIMIT * radius) + 1
    left, top, right, bottom = shapely.total_bounds(pieces)
    extent = Window(int(top) - 1, int(left) - 1, int(bottom) + 2, int(right) + 2)

    def closed(block: Window) -> Geometry:
        core, around = (Grid(block.shape).outline(w) for w in (block, block.grown(reach)))
        near = shapely.union_all(shapely.intersection(pieces[tree.query(around)], around))
        grown = near.buffer(radius, join_style="mitre", mitre_limit=_MITRE_LIMIT)
        shrunk = grown.buffer(-radius, join_style="mitre", mitre_limit=_MITRE_LIMIT)
        return core & shrunk

    side = max(_CLOSING_BLOCK_PX, 4 * reach)
    return polygon_parts(as_array(*map_all(closed, extent.blocks(side, side))))[0]


def apply_rules(
    by_class: Mapping[str, Shapes], cleanups: Mapping[str, Cleanup], *, exclusive: bool
) -> dict[str, Shapes]:
    """Close, fill and test each class; then let classes clear others, in class order."""
    result = dict(by_class)

    def cut(name: str, cutters: Geometries) -> None:
        if len(cutters):
            result[name] = result[name].redrawn(
                *subtract(result[name].polygons, small_pieces(cutters))
            )

    for name, cleanup in cleanups.items():
        rivals = [other for other in result if other != name] if exclusive else []
        if cleanup.close_gaps:
            result[name] = cleanup.closed(result[name])
            for rival in rivals:  # a bridge takes only ground that no class has
                cut(name, result[rival].polygons)
        filled, holes = cleanup.small_holes(result[name])
        if len(holes):
            result[name] = result[name].redrawn(filled).merged()  # islands join their host
            for rival in rivals:
                cut(rival, holes)
    result = _tested(result, cleanups)
    for name, cleanup in cleanups.items():
        for cleared in (other for other in cleanup.rule.clears if other in result):
            cut(cleared, result[name].polygons)
            result[cleared] = cleanups[cleared].sized(result[cleared], upper=False)
    return result


def _tested(by_class: Mapping[str, Shapes], cleanups: Mapping[str, Cleanup]) -> dict[str, Shapes]:
    """Objects that fail go to their class's `otherwise`, and must pass the tests there."""
    result, failed = dict(by_class), []
    # A speck that is dropped keeps nothing near it.
    anchors = {
        name: cleanups[name].sized(by_class[name])
        for name in {name for cleanup in cleanups.values() for name in cleanup.rule.near}
    }
    for name, cleanup in cleanups.items():
        if heir := cleanup.rule.otherwise:
            passes = cleanup.passes(by_class[name], anchors)
            result[name] = by_class[name][passes]
            failed.append((heir, by_class[name][~passes]))
    for heir, shapes in failed:
        if heir in result and len(shapes):
            result[heir] = Shapes.joined([result[heir], shapes]).merged()
    return {name: shapes[cleanups[name].passes(shapes, anchors)] for name, shapes in result.items()}


def simplify_each(shapes: Shapes, tolerance_px: float) -> Shapes:
    """Thin each ring by itself, which is quick, and mend the few polygons that this breaks."""
    if tolerance_px == 0 or len(shapes) == 0:
        return shapes
    rings = thin_lines(shapely.get_parts(shapely.boundary(shapes.polygons)), tolerance_px)
    counts = shapely.get_num_interior_rings(shapes.polygons) + 1
    return shapes.redrawn(*repair(polygons_of(rings, counts))[:2])


def simplify_together(parts: Sequence[Shapes], tolerance_px: float) -> list[Shapes]:
    """Simplify classes that tile the ground, so that shared borders stay shared."""
    whole = Shapes.joined(parts)
    if tolerance_px == 0 or len(whole) == 0:
        return list(parts)
    # Neighbours must have the same vertices along a border, so each pixel corner becomes one.
    matched = shapely.set_precision(shapely.segmentize(whole.polygons, 1), 1e-6, mode="pointwise")
    # Where a third polygon meets a border, it stays. So a pixel outside each corner pins it.
    left, top, right, bottom = shapely.total_bounds(matched)
    pins = [shapely.box(x, y, x + 1, y + 1) for x in (left - 1, right) for y in (top, bottom - 1)]
    simplified = shapely.coverage_simplify([*matched, *pins], tolerance_px)[: len(matched)]
    pieces = np.split(simplified, np.cumsum([len(part) for part in parts])[:-1])
    return [part.redrawn(*repair(piece)[:2]) for part, piece in zip(parts, pieces, strict=True)]
