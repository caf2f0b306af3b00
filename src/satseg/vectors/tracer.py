"""Linking cracks into whole, valid polygons, strip by strip.

An object's cracks are held only until its last row has passed. The polygons, down to the order of
their vertices, do not depend on where the strips were cut.
"""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from satseg.core.arrays import components, groups, offsets, ranges
from satseg.core.types import Array, Geometries, Mask, Shape
from satseg.vectors.cracks import EAST, FORWARD, OUTWARD, WEST, Cracks, Strip, find_cracks


class Traced(NamedTuple):
    """Polygons in (column, row), and the mean value of the pixels of each."""

    polygons: Geometries
    means: Array


def trace_mask(mask: Mask) -> Geometries:
    """A mask's polygons, exactly along pixel edges."""
    return Tracer(mask.shape).add(Strip(mask, mask, None, None, 0, len(mask))).polygons


class Tracer:
    """Takes the strips of one class from top to bottom, and returns objects as they end."""

    def __init__(self, shape: Shape) -> None:
        self._height, self._width = shape
        self._unfinished: list[list[Cracks]] = []
        self._frontier: Cracks | None = None  # the cracks of the last row seen
        self._frontier_owners = np.empty(0, int)

    def add(self, strip: Strip) -> Traced:
        cracks = find_cracks(strip)
        if strip.top > 0 or strip.bottom < self._height:
            cracks = self._finished(cracks, strip.bottom)
        return _assemble(cracks, self._width)

    def _finished(self, cracks: Cracks, bottom: int) -> Cracks:
        """Hold back the objects that reach the strip's last row, and return all the others."""
        held_labels, labels = self._label(cracks)
        goes_on = cracks.ids >= (bottom - 1) * self._width * 4
        goes_on &= bottom < self._height
        open_labels, self._frontier_owners = np.unique(labels[goes_on], return_inverse=True)
        self._frontier = cracks[goes_on]

        waits = np.isin(labels, open_labels)
        waiting = cracks[waits]
        unfinished = [[waiting[group]] for group in groups(labels[waits])]
        slots = {label: slot for slot, label in enumerate(open_labels.tolist())}
        done: list[Cracks] = []
        for label, parts in zip(held_labels.tolist(), self._unfinished, strict=True):
            (unfinished[slots[label]] if label in slots else done).extend(parts)
        self._unfinished = unfinished
        finished = Cracks.joined([*done, cracks[~waits]])
        return finished[np.argsort(finished.ids, kind="stable")]

    def _label(self, cracks: Cracks) -> tuple[Array, Array]:
        """The object that each held one now belongs to, and that of each new crack."""
        held = len(self._unfinished)
        both = cracks if self._frontier is None else Cracks.joined([self._frontier, cracks])
        nodes = np.concatenate([self._frontier_owners, held + np.arange(len(cracks))])
        found = np.minimum(np.searchsorted(both.ids, both.next_ids), len(both) - 1)
        linked = np.flatnonzero(both.ids[found] == both.next_ids)
        wests, easts = _run_ends(both)
        first, second = np.concatenate([linked, wests]), np.concatenate([found[linked], easts])
        labels = components(held + len(cracks), nodes[first], nodes[second])
        return labels[:held], labels[held:]


def _run_ends(cracks: Cracks) -> tuple[Array, Array]:
    """The two ends of each run of pixels. They tie an object's holes to its shell."""
    sides = cracks.ids & 3
    return np.flatnonzero(sides == WEST), np.flatnonzero(sides == EAST)


def _assemble(cracks: Cracks, width: int) -> Traced:
    """Polygons from all the cracks of some objects, sorted by id."""
    if len(cracks) == 0:
        return Traced(np.empty(0, object), np.empty(0))
    following, rings = _link(cracks)
    wests, easts = _run_ends(cracks)
    # Rings are numbered by their first crack, so each object's shell comes before its holes.
    owners = components(rings.max() + 1, rings[wests], rings[easts])
    ring_order = np.argsort(owners, kind="stable")
    points, counts = _vertices(cracks, following, _walk(following, rings, ring_order), width)
    ring_starts = offsets(counts)[offsets(np.bincount(rings)[ring_order])]
    lengths = np.diff(ring_starts)
    closed = ranges(ring_starts[:-1], lengths + 1)
    closed[np.cumsum(lengths + 1) - 1] = ring_starts[:-1]
    layout = offsets(lengths + 1), offsets(np.bincount(owners))
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points[closed], layout)

    run_owners, run_px = owners[rings[wests]], (cracks.ids[easts] >> 2) - (cracks.ids[wests] >> 2)
    means = np.bincount(run_owners, cracks.mass[wests]) / np.bincount(run_owners, run_px + 1)
    return Traced(polygons, means)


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


def _walk(following: Array, rings: Array, ring_order: Array) -> Array:
    """All cracks, ring after ring: the rings are cut open and chained, for one pass in C."""
    count = len(following)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(rings), prepend=-1))
    next_start = np.empty_like(firsts)
    next_start[ring_order] = np.roll(firsts[ring_order], -1)
    chained = np.where(following == firsts[rings], next_start[rings], following)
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
