"""From heat maps to objects. Each verdict rests on a few pixels round it, so blocks agree."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from satseg.core.arrays import Columns
from satseg.core.types import Array
from satseg.core.window import Window

LOWEST_SCORE = 0.04
_BLUR, _APART = 0.3, 0.7  # in widths of a bell


@dataclass(frozen=True)
class Peaks(Columns):
    """Parallel arrays. `codes` are those of boxes, and have no columns if there are none."""

    centres: Array
    slots: Array
    scores: Array
    codes: Array


def reach_px(peak_px: float) -> int:
    """How far beyond a block its peaks depend on the maps."""
    return math.ceil(3 * _BLUR * peak_px) + _apart_px(peak_px)


def find_peaks(heat: Array, codes: Array, core: Window, peak_px: float) -> Peaks:
    """The peaks in `core` of maps that are (channel, row, column).

    The classes are summed first, so an object that is torn between two is found, and found once.
    """
    blur = _BLUR * peak_px
    total = ndimage.gaussian_filter(heat.sum(axis=0), blur, radius=math.ceil(3 * blur))
    total *= 1 + _BLUR**2  # what the blur took from a bell's height
    is_peak = _is_highest(total, _apart_px(peak_px)) & (total > LOWEST_SCORE)
    rows, columns = (np.argwhere(is_peak[core.slices]) + core[:2]).T
    x, y = columns + _offsets(total, rows, columns), rows + _offsets(total.T, columns, rows)
    return Peaks(
        np.column_stack([x, y]) + 0.5,
        heat[:, rows, columns].argmax(axis=0),
        np.minimum(total[rows, columns], 1),
        codes[:, rows, columns].T,
    )


def _apart_px(peak_px: float) -> int:
    return max(round(_APART * peak_px), 1)


def _is_highest(values: Array, radius: int) -> Array:
    """Of equally high neighbours, the first in reading order."""
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = np.hypot(rows, columns) <= radius + 0.5
    earlier = disc & ((rows < 0) | ((rows == 0) & (columns < 0)))
    before, after = (cv2.dilate(values, half.astype(np.uint8)) for half in (earlier, disc))
    return np.asarray((values > before) & (values >= after))


def _offsets(values: Array, rows: Array, columns: Array) -> Array:
    """Along a row, the top of the bell through a pixel and its two neighbours."""
    last = values.shape[1] - 1
    left, middle, right = (
        np.log(values[rows, np.clip(columns + step, 0, last)] + 1e-9) for step in (-1, 0, 1)
    )
    offsets = (right - left) / np.maximum(2 * (2 * middle - left - right), 1e-9)
    return np.where((columns == 0) | (columns == last), 0, np.clip(offsets, -0.5, 0.5))
