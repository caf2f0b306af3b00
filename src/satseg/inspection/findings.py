"""The result of an inspection."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from satseg.evaluation.summary import Table, aligned
from satseg.views.pages import render


class Finding(NamedTuple):
    """`kind` is a short, fixed name for programs."""

    kind: str
    problem: str
    remedy: str


@dataclass
class ClassFigures:
    """Points have only the counts. An object's size is the root of its area."""

    scenes: int
    objects: int
    share: float | None = None
    area_m2: float | None = None
    sizes_px: list[float] | None = None  # the 10th, 50th and 90th percentile

    def cells(self) -> list[str]:
        share = "-" if self.share is None else f"{100 * self.share:.3g}%"
        area = "-" if self.area_m2 is None else f"{self.area_m2:,.0f}"
        sizes = [f"{side:.1f}" for side in self.sizes_px or ()] or ["-"] * 3
        return [f"{self.scenes:,}", f"{self.objects:,}", share, area, *sizes]


@dataclass(repr=False)
class Inspection:
    """`facts` describe the data, `classes` its labels, and `findings` will hurt."""

    facts: dict[str, str] = field(default_factory=dict)
    classes: dict[str, ClassFigures] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {
            "facts": self.facts,
            "classes": {name: vars(figures) for name, figures in self.classes.items()},
            "findings": [finding._asdict() for finding in self.findings],
        }

    def _tables(self) -> list[Table]:
        header = [
            "class",
            "scenes",
            "objects",
            "share",
            "area, m²",
            "size, px: 10%",
            "median",
            "90%",
        ]
        rows = [[name, *figures.cells()] for name, figures in self.classes.items()]
        return [[header, *rows]] if rows else []

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        parts = ["\n".join(f"{name:<{width}}  {fact}" for name, fact in self.facts.items())]
        parts += map(aligned, self._tables())
        parts += [
            "\n".join(
                textwrap.fill(
                    text, 100, initial_indent=start, subsequent_indent="  ", break_on_hyphens=False
                )
                for start, text in (("! ", finding.problem), ("  ", finding.remedy))
            )
            for finding in self.findings
        ]
        return "\n\n".join(parts + ["No problems found."] * (not self.findings))

    def _repr_html_(self) -> str:
        problems = {
            f"problem {n}": f"{f.problem} {f.remedy}" for n, f in enumerate(self.findings, 1)
        }
        facts, tables = self.facts | (problems or {"problems": "none found"}), self._tables()
        return render(
            "card.html",
            title="Inspection",
            facts=facts,
            thumbnail=None,
            tables=tables,
        )
