"""Scores by class, pooled over scenes, and how far other scenes might move them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from satseg.core.errors import listing
from satseg.core.types import Array

_RESAMPLES = 2000
_INTERVAL_PERCENTILES = 2.5, 97.5

Interval = tuple[float, float] | None


class ClassScore(NamedTuple):
    """Areas summed over scenes. A ratio with nothing to measure is None."""

    shared: float
    predicted: float
    true: float

    @property
    def jaccard(self) -> float | None:
        return self.shared / (self.predicted + self.true - self.shared) if self.true else None

    @property
    def precision(self) -> float | None:
        return self.shared / self.predicted if self.predicted else None

    @property
    def recall(self) -> float | None:
        return self.shared / self.true if self.true else None

    def to_dict(self) -> dict[str, float | None]:
        return {"jaccard": self.jaccard, "precision": self.precision, "recall": self.recall}


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """Scores by class. Scenes that the model learnt from are kept apart, in `trained_on`."""

    names: Sequence[str]
    areas: Mapping[str, Array]  # by scene: (class, 3), as in `ClassScore`
    is_training_ground: bool = False
    trained_on: "Score | None" = None

    @property
    def scenes(self) -> tuple[str, ...]:
        return tuple(self.areas)

    @cached_property
    def classes(self) -> dict[str, ClassScore]:
        totals = self._by_scene.sum(axis=0).tolist()
        return {name: ClassScore(*total) for name, total in zip(self.names, totals, strict=True)}

    @property
    def mean_jaccard(self) -> float | None:
        """The mean over the classes that the truth holds."""
        values = [c.jaccard for c in self.classes.values() if c.jaccard is not None]
        return sum(values) / len(values) if values else None

    @property
    def unscored(self) -> list[str]:
        """The classes that these scenes' labels do not hold."""
        return [name for name, areas in self.classes.items() if areas.jaccard is None]

    def interval(self, name: str | None = None) -> Interval:
        """The 95% bootstrap interval over scenes of a class's Jaccard, or of the mean.

        It is None unless two scenes or more hold the class.
        """
        columns = list(range(len(self.names))) if name is None else [self.names.index(name)]
        if (self._by_scene[:, columns, 2] > 0).any(axis=1).sum() < 2:
            return None
        values = self._resampled_jaccards[:, columns].mean(axis=1).compressed()
        low, high = np.percentile(values, _INTERVAL_PERCENTILES).tolist()
        return low, high

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_jaccard": self.mean_jaccard,
            "interval": self.interval(),
            "classes": {
                name: areas.to_dict() | {"interval": self.interval(name)}
                for name, areas in self.classes.items()
            },
            "scenes": list(self.scenes),
            "is_training_ground": self.is_training_ground,
            "trained_on": self.trained_on and self.trained_on.to_dict(),
        }

    def __repr__(self) -> str:
        width = max(map(len, [*self.classes, "class"]))

        def line(name: str, interval: Interval, *values: float | None) -> str:
            jaccard, *others = ("-" if value is None else f"{value:.4f}" for value in values)
            return _row(
                name,
                width,
                jaccard,
                "{:.2f} to {:.2f}".format(*interval) if interval else "-",
                *others,
            )

        count = f"{len(self.scenes)} scene{'s' * (len(self.scenes) > 1)}"
        lines = [
            count
            + " that the model was trained on (no measure of new ground)" * self.is_training_ground,
            _row("class", width, "jaccard", "95% interval", "precision", "recall"),
            *(line(n, self.interval(n), *c.to_dict().values()) for n, c in self.classes.items()),
            line("mean", self.interval(), self.mean_jaccard),
        ]
        if self.unscored:
            lines.append(f"cannot be scored, as this ground has none: {listing(self.unscored)}")
        return "\n".join(lines) + (f"\n\n{self.trained_on}" if self.trained_on else "")

    @cached_property
    def _by_scene(self) -> Array:
        return np.array(list(self.areas.values()))

    @cached_property
    def _resampled_jaccards(self) -> Any:
        """As (resample, class), masked where a resample's scenes lack the class."""
        count, random = len(self.areas), np.random.default_rng(0)
        draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
        shared, predicted, true = np.array([self._by_scene[d].sum(axis=0) for d in draws]).T
        return (shared / np.ma.masked_where(true == 0, predicted + true - shared)).T


def _row(name: str, width: int, *cells: str) -> str:
    return f"{name:<{width}}" + "".join(f"{cell:>14}" for cell in cells)
