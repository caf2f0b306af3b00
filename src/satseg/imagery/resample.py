"""Moving pixels from one grid to another.

Every sample position comes from the two whole grids, never from the window at hand, so a window
equals the crop of a whole read. Invalid pixels carry no weight, so they do not smear.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from scipy.sparse import csr_array

from satseg.core.grid import Grid, transformer
from satseg.core.types import Array, Mask, Pixels
from satseg.core.window import Window

Reader = Callable[[Window], Pixels]

KERNEL_REACH_PX = 2  # of the cubic kernel
_AVERAGE_FROM = 1.25  # from this many source pixels to a target pixel, average; below, interpolate
_SAME_PLACE_PX = 1e-3
_LATTICE_PX = 16


def resample(
    read: Reader, source: Grid, target: Grid, window: Window, *, slack_px: float = 0
) -> Pixels:
    """`window` of `target`, from what `read` gives on `source`.

    Pixels up to `slack_px` beyond the source repeat its border; those further out are invalid.
    """
    to_source = ~source.transform @ target.transform
    skew_px = max(abs(to_source.b), abs(to_source.d)) * max(target.shape)
    if source.crs != target.crs or skew_px > _SAME_PLACE_PX:
        return _warp(read, source, target, window, slack_px)
    rows = _axis(to_source.e, to_source.f, window.top, window.bottom, source.shape[0], slack_px)
    columns = _axis(to_source.a, to_source.c, window.left, window.right, source.shape[1], slack_px)
    pixels = read(Window(rows.start, columns.start, rows.stop, columns.stop))
    if rows.is_copy and columns.is_copy:
        return pixels
    inside = rows.inside[:, None] & columns.inside

    def interpolate(planes: Array) -> Array:
        return _separable(rows.kernel, columns.kernel, planes)

    def valid_share(planes: Array) -> Array:
        return _separable(rows.cover, columns.cover, planes)

    return _weighted(pixels, inside, interpolate, valid_share)


def source_px_per_px(source: Grid, target: Grid) -> float:
    """How many source pixels lie along the side of a target pixel."""
    return target.pixel_size / source.pixel_size


def _weighted(
    pixels: Pixels,
    inside: Mask,
    interpolate: Callable[[Array], Array],
    valid_share: Callable[[Array], Array],
) -> Pixels:
    values, valid = interpolate(pixels.values), inside
    if not pixels.valid.all():
        weights = pixels.valid[None].astype(np.float32)
        valid = inside & (valid_share(weights)[0] > 0.499)
        values /= np.maximum(interpolate(weights), 0.05)
    if not valid.all():
        values *= valid
    return Pixels(values, valid)


class _Axis:
    """Resampling along rows or columns, as sparse matrices over source pixels `start..stop`."""

    def __init__(self, centres: Array, step: float, size: int, slack_px: float) -> None:
        width = abs(step)
        reach = slack_px + max(width - 1, 0) / 2 + _SAME_PLACE_PX
        self.inside = (centres >= -reach) & (centres <= size + reach)
        nearest = np.floor(centres)
        on_centres = np.abs(centres - nearest - 0.5).max() < _SAME_PLACE_PX
        if width >= _AVERAGE_FROM:
            kernel = cover = _overlaps(centres, width)
        else:
            cover = nearest[:, None], np.ones((len(centres), 1))
            kernel = cover if on_centres else _cubic(centres)
        self.start = int(np.clip(kernel[0].min(), 0, size - 1))
        self.stop = int(np.clip(kernel[0].max(), 0, size - 1)) + 1
        same_pixels = np.array_equal(nearest, np.arange(self.start, self.stop))
        self.is_copy = bool(on_centres and same_pixels)
        self.kernel, self.cover = self._matrix(*kernel), self._matrix(*cover)

    def _matrix(self, taps: Array, weights: Array) -> csr_array:
        columns = np.clip(taps, self.start, self.stop - 1).astype(np.int32) - self.start
        row_starts = np.arange(0, taps.size + 1, taps.shape[1], dtype=np.int32)
        entries = weights.astype(np.float32).ravel(), columns.ravel(), row_starts
        return csr_array(entries, shape=(len(taps), self.stop - self.start))


@lru_cache(maxsize=256)
def _axis(step: float, origin: float, start: int, stop: int, size: int, slack_px: float) -> _Axis:
    return _Axis(origin + step * (np.arange(start, stop) + 0.5), step, size, slack_px)


def _cubic(centres: Array) -> tuple[Array, Array]:
    """Taps and weights of the Catmull-Rom kernel, which reproduces a ramp exactly."""
    taps = np.floor(centres - 0.5)[:, None] + np.arange(-1, 3)
    x = np.abs(taps + 0.5 - centres[:, None])
    return taps, np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def _overlaps(centres: Array, width: float) -> tuple[Array, Array]:
    """The source pixels under each target pixel, and the share of it that each covers."""
    low, high = centres[:, None] - width / 2, centres[:, None] + width / 2
    taps = np.floor(low) + np.arange(math.ceil(width) + 1)
    return taps, np.maximum(np.minimum(taps + 1, high) - np.maximum(taps, low), 0) / width


def _separable(rows: csr_array, columns: csr_array, planes: Array) -> Array:
    """The column pass needs two transpositions, so it runs on the smaller side."""
    result = np.empty((len(planes), rows.shape[0], columns.shape[0]), np.float32)
    for plane, out in zip(planes, result, strict=True):
        if rows.shape[0] > rows.shape[1]:
            out[:] = rows @ cv2.transpose(columns @ cv2.transpose(plane))
        else:
            cv2.transpose(columns @ cv2.transpose(rows @ plane), dst=out)
    return result


def _warp(read: Reader, source: Grid, target: Grid, window: Window, slack_px: float) -> Pixels:
    """The general case: a rotation, or another CRS."""
    if (ratio := source_px_per_px(source, target)) >= 2:
        fine = target.scaled(1 / math.floor(ratio))
        return resample(
            lambda part: _warp(read, source, fine, part, slack_px), fine, target, window
        )
    x, y = _source_positions(source, target, window)
    height, width = source.shape
    inside = (np.minimum(x, y) >= -slack_px) & (x <= width + slack_px) & (y <= height + slack_px)
    x, y = np.clip(x, 0, width - 1 / 32), np.clip(y, 0, height - 1 / 32)
    needed = Window.spanning(y, x).grown(KERNEL_REACH_PX).overlap(source.window)
    maps = (x - 0.5 - needed.left).astype(np.float32), (y - 0.5 - needed.top).astype(np.float32)

    def remap(planes: Array, method: int = cv2.INTER_LINEAR) -> Array:
        border = cv2.BORDER_REPLICATE
        return np.stack([cv2.remap(plane, *maps, method, borderMode=border) for plane in planes])

    return _weighted(read(needed), inside, remap, remap)


def _source_positions(source: Grid, target: Grid, window: Window) -> tuple[Array, Array]:
    """Where the window's pixel centres fall in the source: exact on a lattice, linear between."""
    row_cells, down = np.divmod(np.arange(window.top, window.bottom) + 0.5, _LATTICE_PX)
    column_cells, across = np.divmod(np.arange(window.left, window.right) + 0.5, _LATTICE_PX)
    knots = (
        np.arange(cells[0], cells[-1] + 2) * _LATTICE_PX for cells in (column_cells, row_cells)
    )
    xy = target.transform @ tuple(np.meshgrid(*knots))
    if source.crs != target.crs:
        xy = transformer(target.crs, source.crs).transform(*xy)
    lattice = np.stack(~source.transform @ tuple(np.nan_to_num(xy, posinf=1e12, neginf=-1e12)))
    i, j = ((cells - cells[0]).astype(int) for cells in (row_cells, column_cells))
    lines = lattice[..., j] + np.diff(lattice, axis=2)[..., j] * (across / _LATTICE_PX)
    positions = lines[:, i] + np.diff(lines, axis=1)[:, i] * (down[:, None] / _LATTICE_PX)
    x, y = np.round(positions * 32) / 32  # exact in float32, whatever the window's origin
    return x, y
