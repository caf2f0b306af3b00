"""A detector's thresholds, fitted on ground that its networks have not seen."""

from collections.abc import Sequence

import numpy as np

from satseg.core.config import Config
from satseg.core.rules import Decoding
from satseg.datasets.dataset import Dataset
from satseg.evaluation import fitting
from satseg.evaluation.objects import ObjectComparison
from satseg.evaluation.summary import Score
from satseg.model.model import Model
from satseg.workflows.networks import Fold
from satseg.workflows.recording import Tuning


class ObjectRecording:
    """The candidates that a fold's networks find on its held-out ground."""

    def __init__(self, fold: Fold, data: Dataset, config: Config) -> None:
        self._fold, self._data, self._config = fold, data, config
        detector = self._model(Tuning({})).detector(fold.held_out.options)
        self._found = fold.held_out.candidates(detector, data)
        compared = (
            ObjectComparison(
                found, data, scene_id, config.classes or (), fold.held_out.regions[scene_id]
            )
            for scene_id, found in self._found.items()
        )
        self.counts = np.sum(
            [c.counts_by_threshold(fitting.OBJECT_THRESHOLDS) for c in compared], 0
        )

    def score(self, tuning: Tuning) -> Score:
        return self._fold.held_out.score_objects(self._found, self._model(tuning), self._data)

    def _model(self, tuning: Tuning) -> Model:
        return tuning.model(self._fold.members, self._config, self._fold.layout)


def tune_objects(recordings: Sequence[ObjectRecording], config: Config) -> Tuning:
    """A threshold that the config states stays as it is."""
    decoding = Decoding(rules=config.rules)
    if config.tune and recordings:
        fitted = fitting.object_thresholds(np.sum([own.counts for own in recordings], axis=0))
        levels = zip(config.classes or (), fitted, strict=True)
        decoding = decoding.with_thresholds({n: decoding.rule(n).threshold or p for n, p in levels})
    return Tuning(decoding.rules)
