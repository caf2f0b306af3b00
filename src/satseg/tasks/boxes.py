"""A box as three numbers that can be averaged over views and members.

They are the log of its mean side, and its elongation times the cosine and the sine of twice its
heading. So a box turned by half a circle has the same code, and a square has no heading.
"""

import numpy as np

from satseg.core.types import Array

_USUAL_SIDE_PX = 16  # what an untrained network says
_MOST_TILT = np.radians(4)  # boxes drawn upright in another CRS lean by up to this


def encode(boxes: Array) -> Array:
    """From `Objects.boxes`."""
    first, second = np.log(boxes[:, :2] / _USUAL_SIDE_PX).T
    elongation, angle = (first - second) / 2, 2 * boxes[:, 2]
    size = (first + second) / 2
    return np.column_stack([size, elongation * np.cos(angle), elongation * np.sin(angle)])


def decode(codes: Array, *, upright: bool) -> Array:
    size, cos, sin = np.clip(codes.astype(float), -6, 6).T
    sin = sin * (not upright)
    elongation = np.hypot(cos, sin)
    sides = _USUAL_SIDE_PX * np.exp([size + elongation, size - elongation])
    return np.column_stack([*sides, np.arctan2(sin, cos) / 2])


def are_upright(boxes: Array) -> bool:
    """Whether all lie along the rows and columns, and so tell nothing of their objects' heading."""
    return bool((np.abs(np.sin(2 * boxes[:, 2])) < np.sin(2 * _MOST_TILT)).all())
