"""From polygons to the exact fraction of each pixel that they cover."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from satseg.core.arrays import ranges
from satseg.core.grid import Grid
from satseg.core.types import Array, Geometries, Shape
from satseg.core.window import Window
from satseg.vectors.geometry import meets_box

_EDGES_AT_ONCE = 200_000


@dataclass(frozen=True, eq=False)
class Coverage:
    """A whole grid, run-length encoded: its size follows the outlines, not the area.

    A run starts at `row * (columns + 1) + column`. Reading a window takes a search a row,
    however many polygons there are.
    """

    shape: Shape
    starts: Array
    values: Array

    @classmethod
    def of(cls, polygons: Geometries, grid: Grid, *, centres: bool = False) -> "Coverage":
        """Polygons must not overlap. With `centres`, a pixel is all in or out by its centre."""
        tails, heads = _edges(polygons, grid)
        steps_of = _centre_steps if centres else _area_steps
        steps = [
            steps_of(tails[i : i + _EDGES_AT_ONCE], heads[i : i + _EDGES_AT_ONCE], grid.shape)
            for i in range(0, len(tails), _EDGES_AT_ONCE)
        ]
        places = np.concatenate([[0], *(places for places, _ in steps)])
        order = np.argsort(places, kind="stable")
        levels = np.cumsum(np.concatenate([[0], *(rises for _, rises in steps)])[order])
        places = places[order]
        last = np.append(places[1:] != places[:-1], True)
        return cls(
            grid.shape, places[last], np.clip(levels[last].round(6), 0, 1).astype(np.float32)
        )

    def as_bytes(self) -> "Coverage":
        """The same fractions as 0..255."""
        return Coverage(self.shape, self.starts, np.rint(self.values * 255).astype(np.uint8))

    def read(self, window: Window, dtype: Any = None) -> Array:
        row_starts = np.arange(window.top, window.bottom) * (self.shape[1] + 1)
        lefts, rights = row_starts + window.left, row_starts + window.right
        first = np.searchsorted(self.starts, lefts, side="right") - 1
        counts = np.searchsorted(self.starts, rights) - first
        runs = ranges(first, counts)
        skipped = np.repeat(lefts - np.arange(len(lefts)) * window.shape[1], counts)
        places = np.maximum(self.starts[runs], np.repeat(lefts, counts)) - skipped
        lengths = np.diff(places, append=window.size)
        return np.repeat(np.asarray(self.values[runs], dtype), lengths).reshape(window.shape)


def cover(polygons: Geometries, grid: Grid) -> Array:
    """The covered fraction of each pixel of a grid, which may be a small part of their extent."""
    return Coverage.of(polygons[meets_box(polygons, grid.footprint)], grid).read(grid.window)


def _edges(polygons: Geometries, grid: Grid) -> tuple[Array, Array]:
    """Tails and heads in (column, row), turned so that a downward edge enters a polygon."""
    if len(polygons) == 0:
        return np.empty((0, 2)), np.empty((0, 2))
    oriented = shapely.orient_polygons(polygons, exterior_cw=grid.transform.determinant > 0)
    xy, rings = shapely.get_coordinates(shapely.get_rings(oriented), return_index=True)
    points = np.column_stack(~grid.transform @ tuple(xy.T))
    tails = np.flatnonzero((rings[1:] == rings[:-1]) & (points[1:, 1] != points[:-1, 1]))
    return points[tails], points[tails + 1]


def _area_steps(tails: Array, heads: Array, shape: Shape) -> tuple[Array, Array]:
    """Where along the rows the covered fraction changes, and by how much.

    Cut at the pixel lines, a piece of an edge covers a trapezium of its own pixel and its full
    height of every pixel to the right.
    """
    height, width = shape
    tails, heads = _cut_at_lines(*_cut_at_lines(tails, heads, 1, height), 0, width)
    tails, heads = np.clip(tails, 0, [width, height]), np.clip(heads, 0, [width, height])
    rise = heads[:, 1] - tails[:, 1]
    x, y = ((tails + heads) / 2)[rise != 0].T
    rise = rise[rise != 0]
    columns, rows = np.minimum(x.astype(np.int64), width - 1), y.astype(np.int64)
    places, beyond = rows * (width + 1) + columns, rise * (x - columns)
    return np.concatenate([places, places + 1]), np.concatenate([rise - beyond, beyond])


def _cut_at_lines(tails: Array, heads: Array, axis: int, size: int) -> tuple[Array, Array]:
    """Split edges where coordinate `axis` passes a whole number from 0 to `size`."""
    start, end = tails[:, axis], heads[:, axis]
    low = np.clip(np.floor(np.minimum(start, end)) + 1, 0, size + 1).astype(np.int64)
    high = np.clip(np.ceil(np.maximum(start, end)) - 1, -1, size).astype(np.int64)
    counts = np.maximum(high - low + 1, 0)
    edge, nth = np.repeat(np.arange(len(tails)), counts), ranges(np.zeros_like(counts), counts)
    lines = np.where(end[edge] > start[edge], low[edge] + nth, high[edge] - nth)
    along = (lines - start[edge]) / (end - start)[edge]
    cuts = tails[edge] + along[:, None] * (heads - tails)[edge]
    cuts[:, axis] = lines
    piece_tails, piece_heads = (np.repeat(ends, counts + 1, axis=0) for ends in (tails, heads))
    before_cut = np.arange(len(edge)) + edge
    piece_heads[before_cut], piece_tails[before_cut + 1] = cuts, cuts
    return piece_tails, piece_heads


def _centre_steps(tails: Array, heads: Array, shape: Shape) -> tuple[Array, Array]:
    """A whole step at the first pixel centre past each crossing of a row's centre line."""
    height, width = shape
    start, end = (np.clip(np.ceil(p[:, 1] - 0.5), 0, height).astype(int) for p in (tails, heads))
    counts = np.abs(end - start)
    rows, edge = ranges(np.minimum(start, end), counts), np.repeat(np.arange(len(tails)), counts)
    run, rise = (heads - tails)[edge].T
    x = tails[edge, 0] + (rows + 0.5 - tails[edge, 1]) * run / rise
    columns = np.clip(np.floor(x + 0.5), 0, width).astype(np.int64)
    return rows * (width + 1) + columns, np.sign(rise)
