"""Spectral indices and pan-sharpening. All results are finite, whatever the values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from satseg.core.types import Array

_CCCI_LIMIT = 5.0
_EVI_LIMIT = 2.5
_SAVI_LIMIT = 1.5
_SHARPENING_LIMIT = 4.0


def normalised_difference(first: Array, second: Array) -> Array:
    return _bounded_ratio(first - second, first + second, 1)


def ccci(nir: Array, red_edge: Array, red: Array) -> Array:
    ndre, ndvi = normalised_difference(nir, red_edge), normalised_difference(nir, red)
    return _bounded_ratio(ndre, ndvi, _CCCI_LIMIT)


def savi(nir: Array, red: Array) -> Array:
    return _bounded_ratio(1.5 * (nir - red), nir + red + 0.5, _SAVI_LIMIT)


def evi(nir: Array, red: Array, blue: Array) -> Array:
    return _bounded_ratio(2.5 * (nir - red), nir + 6 * red - 7.5 * blue + 1, _EVI_LIMIT)


def sharpen(colour: Array, pan: Array, blurred_pan: Array) -> Array:
    """High-pass modulation: the colour gains the pan band's detail and keeps its own level."""
    with np.errstate(all="ignore"):
        detail = np.where(blurred_pan > 0, pan / blurred_pan, 1)
    return np.asarray(colour * np.clip(detail, 0, _SHARPENING_LIMIT))


def _bounded_ratio(numerator: Array, denominator: Array, limit: float) -> Array:
    """The quotient within ±`limit`, and 0 for 0 / 0. Both are used up, and may be tensors."""
    denominator += 1e-30  # lost in rounding, unless the denominator is 0
    with np.errstate(over="ignore"):
        numerator /= denominator
    return numerator.clip(-limit, limit)


class Index(NamedTuple):
    """A formula over bands. One with a constant term needs values on a 0..1 scale."""

    bands: tuple[str, ...]
    formula: Callable[..., Array]
    needs_reflectance: bool = False


INDICES = {
    "ndvi": Index(("nir", "red"), normalised_difference),
    "ndwi": Index(("green", "nir"), normalised_difference),
    "ndre": Index(("nir", "red_edge"), normalised_difference),
    "ccci": Index(("nir", "red_edge", "red"), ccci),
    "savi": Index(("nir", "red"), savi, needs_reflectance=True),
    "evi": Index(("nir", "red", "blue"), evi, needs_reflectance=True),
}
