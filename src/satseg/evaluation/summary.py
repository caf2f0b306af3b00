"""Scores by class, pooled over scenes, and how far other scenes might move them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from satseg.core.errors import listing
from satseg.core.types import Array

_MATCHED, _DISTANCE, _FALSE, _TAKEN_FOR = 0, 3, 4, 5  # columns of `ObjectScore.areas`
_RESAMPLES = 2000
_INTERVAL_PERCENTILES = 2.5, 97.5

Interval = tuple[float, float] | None
Table = list[list[str]]


class ClassScore(NamedTuple):
    """Areas or counts, summed over scenes. A ratio with nothing to measure is None."""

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

    @property
    def f1(self) -> float | None:
        return 2 * self.shared / (self.predicted + self.true) if self.true else None

    def to_dict(self) -> dict[str, float | None]:
        return {"jaccard": self.jaccard, "precision": self.precision, "recall": self.recall}


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """Scores by class. Scenes that the model learnt from are kept apart, in `trained_on`."""

    names: Sequence[str]
    areas: Mapping[str, Array]  # by scene: (class, 3), as in `ClassScore`
    is_training_ground: bool = False
    trained_on: "Score | None" = None

    @staticmethod
    def joined(parts: Sequence["Score"]) -> "Score":
        """The score of all their ground. Parts of one scene add up."""
        areas: dict[str, Array] = {}
        for scene_id, own in (item for part in parts for item in part.areas.items()):
            areas[scene_id] = own + areas.get(scene_id, 0)
        return replace(parts[0], areas=dict(sorted(areas.items())))

    @staticmethod
    def by_role(fresh: Sequence["Score"], trained: Sequence["Score"]) -> "Score":
        """That of the fresh ground, with the rest set apart; or else that of the rest."""
        apart = replace(Score.joined(trained), is_training_ground=True) if trained else None
        return replace(Score.joined(fresh), trained_on=apart) if fresh or not apart else apart

    @staticmethod
    def from_tallies(tallies: Mapping[str, Any]) -> "Score":
        areas = {scene_id: np.array(own) for scene_id, own in tallies["areas"].items()}
        return (ObjectScore if "radii" in tallies else Score)(**{**tallies, "areas": areas})

    def tallies(self) -> dict[str, Any]:
        """What the figures are computed from, ready for JSON."""
        kept = {
            own.name: getattr(self, own.name) for own in fields(self) if own.name != "trained_on"
        }
        return kept | {"areas": {scene_id: own.tolist() for scene_id, own in self.areas.items()}}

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
        values = self._overall(self._resampled[:, columns]).compressed()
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

    def tables(self) -> list[Table]:
        """The figures as rows of text, each table under its header."""
        rows = [
            [name, _figure(own.jaccard), _span(self.interval(name))]
            + [_figure(value) for value in (own.precision, own.recall)]
            for name, own in self.classes.items()
        ]
        mean = ["mean", _figure(self.mean_jaccard), _span(self.interval()), "", ""]
        return [[["class", "jaccard", "95% interval", "precision", "recall"], *rows, mean]]

    def scene_table(self) -> Table:
        """Each scene's own Jaccard, the worst first."""
        values = np.ma.filled(self._overall(self._by_scene), np.inf)
        rows = sorted(zip(values.tolist(), self.scenes, strict=True))
        return [["scene", "jaccard"], *([i, _figure(v if v <= 1.001 else None)] for v, i in rows)]

    @property
    def ground(self) -> str:
        """What was scored, in words."""
        caveat = " that the model was trained on (no measure of new ground)"
        return (
            f"{len(self.scenes)} scene{'s' * (len(self.scenes) > 1)}"
            + caveat * self.is_training_ground
        )

    @property
    def headline(self) -> str:
        return f"Mean Jaccard {_figure(self.mean_jaccard, 3)} on {self.ground}"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import score_html

        return score_html(self)

    def __repr__(self) -> str:
        lines = [self.ground, "\n\n".join(map(aligned, self.tables()))]
        if self.unscored:
            lines.append(f"cannot be scored, as this ground has none: {listing(self.unscored)}")
        return "\n".join(lines) + (f"\n\n{self.trained_on}" if self.trained_on else "")

    @cached_property
    def _by_scene(self) -> Array:
        return np.array(list(self.areas.values()))[..., :3]

    def _overall(self, resampled: Array) -> Any:
        return _jaccards(resampled).mean(axis=1)

    @cached_property
    def _resampled(self) -> Array:
        """The sums of scenes drawn with replacement, as (resample, class, 3)."""
        count, random = len(self.areas), np.random.default_rng(0)
        draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
        return np.array([self._by_scene[drawn].sum(axis=0) for drawn in draws])


@dataclass(frozen=True, eq=False, repr=False)
class ObjectScore(Score):
    """Objects matched one to one within each class's radius, in `unit`.

    After the three counts, a row of `areas` has the summed distance of the matches, the false
    objects, and the class's row of the confusion table.
    """

    radii: Sequence[float] = ()
    unit: str = "px"

    @property
    def pooled(self) -> ClassScore:
        """The counts of all classes together."""
        return ClassScore(*self._totals[:, :3].sum(axis=0).tolist())

    @property
    def headline(self) -> str:
        jaccard, f1 = (_figure(value, 3) for value in (self.pooled.jaccard, self.pooled.f1))
        return f"Pooled Jaccard {jaccard} and F1 {f1} on {self.ground}"

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        """By true class, what its objects were taken for. The empty name stands for nothing."""
        counts = (
            np.vstack([self._totals[:, _TAKEN_FOR:], [*self._totals[:, _FALSE], 0]])
            .astype(int)
            .tolist()
        )
        names = [*self.names, ""]
        return {n: dict(zip(names, row, strict=True)) for n, row in zip(names, counts, strict=True)}

    def position_error(self, name: str | None = None) -> float | None:
        """The mean distance of the matches, of one class or of all."""
        own = self._totals if name is None else self._totals[[self.names.index(name)]]
        matches, distance = own[:, [_MATCHED, _DISTANCE]].sum(axis=0).tolist()
        return distance / matches if matches else None

    def to_dict(self) -> dict[str, Any]:
        def figures(name: str | None, counts: ClassScore) -> dict[str, Any]:
            whole = dict(zip(("matched", "predicted", "true"), map(int, counts), strict=True))
            error = {"f1": counts.f1, "position_error": self.position_error(name)}
            return counts.to_dict() | error | whole | {"interval": self.interval(name)}

        classes = {
            name: figures(name, counts) | {"radius": radius}
            for (name, counts), radius in zip(self.classes.items(), self.radii, strict=True)
        }
        rest = {"unit": self.unit, "classes": classes, "confusion": self.confusion}
        return figures(None, self.pooled) | super().to_dict() | rest

    def tables(self) -> list[Table]:
        def row(name: str | None, own: ClassScore, radius: str) -> list[str]:
            ratios = map(_figure, (own.precision, own.recall, own.f1))
            counts = (f"{count:.0f}" for count in (own.true, own.predicted))
            error = _figure(self.position_error(name), 2)
            jaccard = _figure(own.jaccard), _span(self.interval(name))
            return [name or "pooled", *jaccard, *ratios, *counts, error, radius]

        header = ["class", "jaccard", "95% interval", "precision", "recall", "f1", "true", "found"]
        classes = zip(self.classes.items(), self.radii, strict=True)
        figures = [
            [*header, f"error, {self.unit}", "radius"],
            *(row(name, own, f"{radius:g}") for (name, own), radius in classes),
            row(None, self.pooled, ""),
        ]
        taken = ([n or "nothing", *map(str, own.values())] for n, own in self.confusion.items())
        return [figures, [["true / found", *self.names, "nothing"], *taken]]

    def _overall(self, resampled: Array) -> Any:
        return _jaccards(resampled.sum(axis=1))

    @cached_property
    def _totals(self) -> Array:
        return np.asarray(np.sum(list(self.areas.values()), axis=0))


def aligned(table: Table) -> str:
    """A table as lines of text: names to the left, figures to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = (
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table
    )
    return "\n".join(line.rstrip() for line in lines)


def _jaccards(sums: Array) -> Any:
    """Masked where the truth has nothing."""
    shared, predicted, true = np.moveaxis(sums, -1, 0)
    return shared / np.ma.masked_where(true == 0, predicted + true - shared)


def _figure(value: float | None, decimals: int = 4) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _span(interval: Interval) -> str:
    return "{:.2f} to {:.2f}".format(*interval) if interval else "-"
