"""Linking cracks into closed rings of points, and rings into polygons."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from satseg.core.arrays import Columns, components, offsets, ranges
from satseg.core.types import Array, Geometries
from satseg.vectors.cracks import EAST, FORWARD, NORTH, OUTWARD, WEST, Cracks
from satseg.vectors.geometry import polygons_of, thin_lines


@dataclass(frozen=True)
class Rings(Columns):
    """Parallel arrays, one entry a ring. Over an object's rings, mass and pixels sum to its own."""

    lines: Geometries
    first_ids: Array
    mass: Array
    pixels: Array

    def with_thin_holes(self, tolerance_px: float) -> "Rings":
        """A shell starts on top of its first pixel; a hole starts under some pixel."""
        lines, holes = self.lines.copy(), self.first_ids & 3 != NORTH
        lines[holes] = thin_lines(lines[holes], tolerance_px)
        return replace(self, lines=lines)

    def polygons(self, owners: Array) -> tuple[Geometries, Array]:
        """One polygon for each owner, and the mean value of its pixels."""
        if len(self) == 0:
            return np.empty(0, object), np.empty(0)
        order, owners = (
            np.lexsort((self.first_ids, owners)),
            np.unique(owners, return_inverse=True)[1],
        )
        means = np.bincount(owners, self.mass) / np.bincount(owners, self.pixels)
        return polygons_of(self.lines[order], np.bincount(owners)), means


def close_rings(cracks: Cracks, width: int) -> tuple[Rings, Array]:
    """The rings of cracks that are sorted by id, and the index of each ring's first crack."""
    if len(cracks) == 0:
        return Rings(np.empty(0, object), cracks.ids, np.empty(0), np.empty(0)), cracks.ids
    following, rings = _link(cracks)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(rings), prepend=-1))
    points, counts = _vertices(cracks, following, _walk(following, rings, firsts), width)
    starts = offsets(counts)[offsets(np.bincount(rings))]
    lengths = np.diff(starts) + 1
    closed = ranges(starts[:-1], lengths)
    closed[np.cumsum(lengths) - 1] = starts[:-1]
    lines = shapely.from_ragged_array(
        shapely.GeometryType.LINESTRING, points[closed], (offsets(lengths),)
    )
    sides, columns = cracks.ids & 3, (cracks.ids >> 2) % width
    pixels = (sides == EAST) * (columns + 1) - (sides == WEST) * columns
    sums = (np.bincount(rings, values) for values in (cracks.mass, pixels))
    return Rings(lines, cracks.ids[firsts], *sums), firsts


def _link(cracks: Cracks) -> tuple[Array, Array]:
    """The index of the crack after each one, and the number of its ring."""
    every, following = np.arange(len(cracks)), np.searchsorted(cracks.ids, cracks.next_ids)
    rings = components(len(cracks), every, following)
    # A ring that passes a corner twice is invalid. Crossing over there splits off a hole.
    corners = np.flatnonzero(cracks.diagonal_ids >= 0)
    across = np.minimum(np.searchsorted(cracks.ids, cracks.diagonal_ids[corners]), len(cracks) - 1)
    twice = (cracks.ids[across] == cracks.diagonal_ids[corners]) & (rings[across] == rings[corners])
    if twice.any():
        following[corners[twice]] = across[twice]
        rings = components(len(cracks), every, following)
    return following, rings


def _walk(following: Array, rings: Array, firsts: Array) -> Array:
    """All cracks, ring after ring: the rings are cut open and chained, for one pass in C."""
    count = len(following)
    chained = np.where(following == firsts[rings], np.roll(firsts, -1)[rings], following)
    path = csr_array(
        (np.ones(count), chained.astype(np.int32), np.arange(count + 1, dtype=np.int32)),
        shape=(count, count),
    )
    return np.asarray(breadth_first_order(path, 0, return_predecessors=False))


def _vertices(cracks: Cracks, following: Array, order: Array, width: int) -> tuple[Array, Array]:
    """The points along the walk, and how many each crack gave.

    A crack gives its crossing, if it has one, and its head where the outline turns onto or off a
    pixel edge. So masks, nodata and the image's border are followed exactly.
    """
    ids, crossings, after = cracks.ids[order], cracks.crossings[order], following[order]
    sides = ids & 3
    soft, next_soft = ~np.isnan(crossings), ~np.isnan(cracks.crossings[after])
    has_head = (soft != next_soft) | (~soft & (sides != cracks.ids[after] & 3))
    counts = soft + has_head.astype(np.int64)
    starts = np.cumsum(counts) - counts
    points = np.empty((counts.sum(), 2))
    for axis, centres in zip((1, 0), np.divmod(ids >> 2, width), strict=True):
        outward, forward = OUTWARD[:, axis], FORWARD[:, axis]
        points[starts[soft], axis] = (centres + 0.5 + outward[sides] * crossings)[soft]
        to_head = (1 + outward + forward)[sides[has_head]] / 2
        points[(starts + soft)[has_head], axis] = centres[has_head] + to_head
    return points, counts
