"""Weights, thresholds and minimum areas, fitted on ground that the networks have not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from satseg.core.config import Config
from satseg.core.rules import Decoding
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.evaluation import fitting
from satseg.evaluation.summary import Score
from satseg.model.blend import geometric_mean
from satseg.training.setup import typical_pixel_size_m
from satseg.workflows.networks import Fold
from satseg.workflows.object_tuning import ObjectRecording, tune_objects
from satseg.workflows.recording import Recording, Tuning, record

_MOST_PIXELS_A_CLASS = 100_000
_OWN_LIMITS = {"min_area_px", "min_area_m2", "otherwise"}
_WEIGHT_CHOICES = 0.0, 0.25, 0.5, 1.0, 2.0, 4.0


def tune_and_cross_validate(
    folds: Sequence[Fold], data: Dataset, config: Config, scratch: Path
) -> tuple[Tuning, Score | None]:
    """The tuning that all folds suggest, and their score."""
    if config.task == "detection":
        found = [ObjectRecording(fold, data, config) for fold in folds if fold.held_out.regions]
        return _fitted(found, partial(tune_objects, config=config))
    return _fitted(record(folds, data, config, scratch), partial(tune, data=data, config=config))


def _fitted(recordings: Sequence[Any], fit: Callable[[Any], Tuning]) -> tuple[Tuning, Score | None]:
    """For the score, each half of the folds is decoded as the other half suggests."""
    if len(recordings) < 2:
        return fit(recordings), None
    halves = recordings[::2], recordings[1::2]
    tunings = fit(halves[1]), fit(halves[0])
    scores = [r.score(tuning) for half, tuning in zip(halves, tunings, strict=True) for r in half]
    return fit(recordings), Score.joined(scores)


def tune(recordings: Sequence[Recording], data: Dataset, config: Config) -> Tuning:
    """What the config states stays as it is. Exclusive classes get weights only."""
    if not (config.tune and recordings):
        return Tuning(config.rules)
    members, rules = recordings[0].fold.members, dict(config.rules)
    weights: list[dict[str, float]] = [{} for _ in members]
    by_rule = {name for rule in config.band_rules for name in rule.classes}
    for name in (name for name in config.classes or () if name not in by_rule):
        own, threshold = _weights_and_threshold(np.hstack([r.pixels[name] for r in recordings]))
        knowing = [w for w, m in zip(weights, members, strict=True) if name in m.spec.classes]
        for entry, weight in zip(knowing, own, strict=True):
            entry[name] = weight
        if not data.labels.exclusive:
            rule = Decoding(rules=rules).rule(name)
            rules[name] = rule.model_copy(update={"threshold": rule.threshold or threshold})
    tuning = Tuning(rules, weights)
    return tuning if data.labels.exclusive else _with_min_areas(tuning, recordings, data, config)


def _weights_and_threshold(pixels: Array) -> tuple[list[float], float]:
    """From equal weights, change one at a time while that clearly helps."""
    stride = pixels.shape[1] // _MOST_PIXELS_A_CLASS + 1
    truth, known, *chances = pixels[:, ::stride] / np.float32(255)
    covered = truth * known

    def curve(weights: Sequence[float]) -> Array:
        return fitting.jaccard_by_threshold(geometric_mean(chances, weights), covered, known)

    weights = [1.0] * len(chances)
    best = curve(weights)
    for _, place in product(range(2), range(len(chances) if len(chances) > 1 else 0)):
        trials = ([*weights[:place], w, *weights[place + 1 :]] for w in _WEIGHT_CHOICES)
        tried, trial = max(((curve(t), t) for t in trials if any(t)), key=lambda c: c[0].max())
        if tried.max() > fitting.WORTH_A_CHANGE * best.max():
            best, weights = tried, trial
    return weights, fitting.best_threshold(best)


def _with_min_areas(
    tuning: Tuning, recordings: Sequence[Recording], data: Dataset, config: Config
) -> Tuning:
    """In both units where there is a CRS, so that the rule serves any scene."""
    decoding = Decoding(rules=tuning.rules)
    classes = [
        name
        for name in decoding.object_classes(config.classes or ())
        if name in data.classes and name not in config.learn_as.values()
        if not decoding.rule(name).model_dump(include=_OWN_LIMITS, exclude_none=True)
    ]
    size_m = typical_pixel_size_m([data[i] for r in recordings for i in r.fold.held_out.regions])
    rules = dict(tuning.rules)
    areas = (
        np.sum([r.areas_by_size(tuning, classes) for r in recordings], axis=0) if classes else ()
    )
    for name, (shared, predicted, true) in zip(classes, areas, strict=True):
        if px := fitting.best_min_area(shared, predicted, true.sum()):
            limits = {"min_area_px": px, "min_area_m2": size_m and round(px * size_m**2, 6)}
            rules[name] = decoding.rule(name).model_copy(update=limits)
    return replace(tuning, rules=rules)
