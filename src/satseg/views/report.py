"""`report.html`: one page that needs nothing but itself."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from satseg.core.atomic import write_text
from satseg.core.errors import SatsegError
from satseg.core.types import Array, PathLike
from satseg.evaluation.areas import AreaComparison
from satseg.evaluation.fitting import jaccard
from satseg.evaluation.objects import ObjectComparison
from satseg.evaluation.summary import ObjectScore, Score
from satseg.views.colours import CONFUSED, FALSE, MISSED, UNSCORED, class_colours
from satseg.views.pages import render
from satseg.views.places import Place, draw_place, errors_by_window

log = logging.getLogger(__name__)

REPORT_MARK, PLAN_MARK = " · satseg</title>", "<h2>Plan</h2>"
_MOST_PLACES, _PLACES_A_SCENE = 12, 6
_CHART_SIZE = 400, 200


@dataclass
class Evidence:
    """What scoring has seen: the worst places, and each class's tallies by threshold."""

    places: list[Place] = field(default_factory=list)
    curves: list[tuple[Array, Array]] = field(default_factory=list)

    def add(self, compared: AreaComparison | ObjectComparison) -> None:
        if curve := compared.curve():
            self.curves.append(curve)
        try:
            for errors, window in errors_by_window(compared)[:_PLACES_A_SCENE]:
                if len(self.places) < _MOST_PLACES or errors > self.places[-1].errors:
                    self._keep([draw_place(compared, errors, window)])
        except SatsegError as error:  # a submission can be scored with no imagery at hand
            log.debug("no pictures: %s", error)

    def join(self, other: "Evidence") -> None:
        self.curves += other.curves
        self._keep(other.places)

    def _keep(self, places: list[Place]) -> None:
        self.places = sorted(self.places + places, key=lambda own: -own.errors)[:_MOST_PLACES]


def write_report(
    path: PathLike,
    title: str,
    score: Score | None,
    evidence: Evidence,
    *,
    out_of_fold: Score | None = None,
    losses: Sequence[Sequence[tuple[int, float]]] = (),
    reasons: Sequence[str] = (),
    config: str = "",
) -> None:
    scores = {
        "Scores": score,
        "Scores out of fold": out_of_fold,
        "Scores on training ground": score and score.trained_on,
    }
    colours = class_colours(score.names if score else ())
    confusion = {} if isinstance(score, ObjectScore) else {"another class": CONFUSED}
    curves = {f"network {n}": np.array(own) for n, own in enumerate(losses, 1)}
    page = render(
        "report.html",
        title=title,
        score=score or out_of_fold,
        scores={heading: own for heading, own in scores.items() if own},
        by_scene=score and len(score.scenes) > 1 and score.scene_table(),
        losses=curves and _chart(curves, class_colours(curves), "step", "loss"),
        thresholds=score and evidence.curves and _threshold_chart(evidence, score, colours),
        places=evidence.places,
        colours=colours,
        error_colours={"missed": MISSED, "false": FALSE, **confusion, "not scored": UNSCORED},
        reasons=reasons,
        config=config,
    )
    write_text(path, page)


def _threshold_chart(evidence: Evidence, score: Score, colours: Mapping[str, str]) -> Any:
    thresholds, tallies = evidence.curves[0][0], np.sum([own for _, own in evidence.curves], 0)
    # Below the lowest score in a file, nothing is known of what a threshold would let pass.
    predicted = tallies[..., 1].sum(axis=0)
    first = (
        max(int(np.argmax(predicted < predicted[0])) - 1, 0)
        if isinstance(score, ObjectScore)
        else 0
    )
    lines = {
        name: np.column_stack([thresholds, jaccard(*own.T)])[first:]
        for name, own in zip(score.names, tallies, strict=True)
        if name not in score.unscored and own[:, 1].any()
    }
    return lines and _chart(lines, colours, "threshold", "Jaccard", (1, 1))


def _chart(
    lines: Mapping[str, Array],
    colours: Mapping[str, str],
    x_name: str,
    y_name: str,
    limits: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """Lines of (x, y) as the points of an SVG, with both axes from zero."""
    x_ticks, y_ticks = map(_ticks, limits or np.concatenate(list(lines.values())).max(axis=0))
    (width, height), ends = _CHART_SIZE, (x_ticks[-1], y_ticks[-1])

    def points(line: Array) -> str:
        return " ".join(f"{x * width:.1f},{(1 - y) * height:.1f}" for x, y in line / ends)

    return {
        "lines": {name: points(line) for name, line in lines.items()},
        "colours": {name: colours[name] for name in lines},
        "x_ticks": [(round(x / ends[0] * width), f"{x:,g}") for x in x_ticks],
        "y_ticks": [(round((1 - y / ends[1]) * height), f"{y:,g}") for y in y_ticks],
        "x_name": x_name,
        "y_name": y_name,
    }


def _ticks(most: float) -> Array:
    most = max(most, 1e-3)
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(most / 6))
    step = steps[np.argmax(steps >= most / 6)]
    return np.asarray(np.arange(np.ceil(most / step - 1e-9) + 1) * step)
