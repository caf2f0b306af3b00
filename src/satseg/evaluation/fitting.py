"""The threshold and the minimum area that give the best Jaccard on some predictions.

A flat optimum is mostly noise, so each is the mildest choice that comes close to the best.
"""

import numpy as np

from satseg.core.rules import DEFAULT_THRESHOLD
from satseg.core.types import Array

WORTH_A_CHANGE = 1.01  # the ratio of two Jaccards
THRESHOLDS = np.arange(1, 20) / 20
MIN_AREAS_PX = np.array([0, *(2 ** np.arange(2, 13))])


def jaccard_by_threshold(chances: Array, covered: Array, known: Array) -> Array:
    """One value for each of `THRESHOLDS`. `known` weighs pixels; `covered` is the true part."""
    passed = np.searchsorted(THRESHOLDS, chances)
    shared, predicted = (_from_each(np.bincount(passed, w, 20)) for w in (covered, known))
    return _jaccard(shared, predicted, shared[0])[1:]


def best_threshold(jaccards: Array) -> float:
    good = THRESHOLDS[jaccards * WORTH_A_CHANGE >= jaccards.max()]
    return float(good[np.abs(good - DEFAULT_THRESHOLD).argmin()])


def best_min_area(shared: Array, predicted: Array, true: float) -> int:
    """The areas are those of the objects from each of `MIN_AREAS_PX` up to the next."""
    jaccards = _jaccard(_from_each(shared), _from_each(predicted), true)
    return int(MIN_AREAS_PX[np.argmax(jaccards * WORTH_A_CHANGE >= jaccards.max())])


def _from_each(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]


def _jaccard(shared: Array, predicted: Array, true: float) -> Array:
    return np.asarray(shared / np.maximum(predicted + true - shared, 1e-300))
