"""Unlabelled scenes as training ground, labelled by the confident pixels of a prediction."""

from typing import Any

import numpy as np

from satseg.core.config import Config
from satseg.core.errors import InputError, listing
from satseg.core.types import Array, Mask, Pixels
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.imagery.resample import resample
from satseg.training.ground import Ground
from satseg.vectors.class_maps import ClassMap, open_predictions
from satseg.vectors.labels import Labels, Truth


def pseudo_maps(data: Dataset, config: Config) -> dict[str, ClassMap]:
    """The predictions in `pseudo_labels` that are of the data's unlabelled scenes."""
    if config.pseudo_labels is None:
        return {}
    unlabelled = set(data) - set(data.labelled_ids)
    maps = {m.scene: m for m in open_predictions(config.pseudo_labels) if m.scene in unlabelled}
    if not maps:
        raise InputError(
            f"{config.pseudo_labels} has no prediction for an unlabelled scene of {data.root}. "
            "Make some with satseg predict --scenes test."
        )
    for found in maps.values():
        if problem := _problem(found, data, config):
            raise InputError(f"{found.origin} cannot serve as pseudo-labels: {problem}.")
    return maps


def _problem(found: ClassMap, data: Dataset, config: Config) -> str | None:
    grid = data[found.scene].grid
    if found.kind != "probabilities":
        return "masks do not tell which pixels are confident. Predict without --masks"
    if lacking := [name for name in config.classes or () if name not in found.classes]:
        return f"it lacks {listing(lacking)}. Predict those too, or leave them out of `classes`"
    in_px = ~grid.transform @ found.grid.transform
    if found.grid.shape != grid.shape or not in_px.almost_equals(in_px.identity(), 1e-3):
        return f"it is not on the grid of scene {found.scene}. Predict that scene again"
    return None


class PseudoGround(Ground):
    """A pixel counts only where the prediction is sure of every class that is learnt."""

    remedy = "Lower pseudo_confidence, or predict them with a better model"

    def __init__(self, found: ClassMap, config: Config, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._found, self._confidence = found, config.pseudo_confidence
        learnt = np.array([config.learn_as.get(name, name) for name in found.classes])
        self._bands = [learnt == name for name in config.classes or ()]

    def labels(self, window: Window, valid: Mask) -> Array:
        *sure_of_class, sure = resample(self._sure, self.scene.grid, self.grid, window).values
        weight = super().labels(window, valid)[-1] / 255 * sure
        shares = [band / np.maximum(sure, 1e-3) for band in sure_of_class]
        return np.asarray(np.rint(np.clip([*shares, weight], 0, 1) * 255), np.uint8)

    def _sure(self, window: Window) -> Pixels:
        values, valid = self._found.read(window)
        chances = np.stack([values[own].max(axis=0) for own in self._bands]) / self._found.certain
        sure = valid & (np.maximum(chances, 1 - chances) >= self._confidence).all(axis=0)
        planes = np.concatenate([(chances > 0.5) & sure, sure[None]]).astype(np.float32)
        return Pixels(planes, np.ones_like(valid))

    def _truth(self, labels: Labels) -> Truth:
        return Truth({})
