"""The threshold and the minimum area that give the best Jaccard on some predictions.

A flat optimum is mostly noise, so each is the mildest choice that comes close to the best.
"""

import numpy as np

from satseg.core.rules import DEFAULT_OBJECT_THRESHOLD, DEFAULT_THRESHOLD
from satseg.core.types import Array

WORTH_A_CHANGE = 1.01  # the ratio of two Jaccards
THRESHOLDS = np.arange(1, 20) / 20
OBJECT_THRESHOLDS = np.arange(3, 46) / 50
_SMOOTHING = 0.06  # of a curve over thresholds
_OBJECTS_FOR_HALF_A_SAY = 300  # many, since those of one scene err alike
MIN_AREAS_PX = np.array([0, *(2 ** np.arange(2, 13))])


def jaccard_by_threshold(chances: Array, covered: Array, known: Array) -> Array:
    return jaccard(*areas_by_threshold(chances, covered, known).T)


def areas_by_threshold(chances: Array, covered: Array, known: Array) -> Array:
    """For each of `THRESHOLDS`, the shared, predicted and true area.

    `known` weighs the pixels, and `covered` is their true part.
    """
    passed = np.searchsorted(THRESHOLDS, chances)
    shared, predicted = (_from_each(np.bincount(passed, w, 20)) for w in (covered, known))
    return np.column_stack(np.broadcast_arrays(shared[1:], predicted[1:], shared[0]))


def best_threshold(jaccards: Array) -> float:
    good = THRESHOLDS[jaccards * WORTH_A_CHANGE >= jaccards.max()]
    return float(good[np.abs(good - DEFAULT_THRESHOLD).argmin()])


def object_thresholds(counts: Array) -> list[float]:
    """From (class, threshold, 3) counts. With few objects a class keeps near the common choice."""

    def best(own: Array, otherwise: float) -> float:
        nearness = np.exp(-0.5 * (np.subtract.outer(*[OBJECT_THRESHOLDS] * 2) / _SMOOTHING) ** 2)
        curve = nearness @ jaccard(*own.T) / nearness.sum(axis=1)
        say = own[0, 2] / (own[0, 2] + _OBJECTS_FOR_HALF_A_SAY) * curve.any()
        return float(say * OBJECT_THRESHOLDS[curve.argmax()] + (1 - say) * otherwise)

    common = best(counts.sum(axis=0), DEFAULT_OBJECT_THRESHOLD)
    return [round(best(own, common) if len(counts) > 1 else common, 3) for own in counts]


def best_min_area(shared: Array, predicted: Array, true: float) -> int:
    """The areas are those of the objects from each of `MIN_AREAS_PX` up to the next."""
    jaccards = jaccard(_from_each(shared), _from_each(predicted), true)
    return int(MIN_AREAS_PX[np.argmax(jaccards * WORTH_A_CHANGE >= jaccards.max())])


def _from_each(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]


def jaccard(shared: Array, predicted: Array, true: Array | float) -> Array:
    return np.asarray(shared / np.maximum(predicted + true - shared, 1e-300))
