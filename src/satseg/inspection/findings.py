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


@dataclass(repr=False)
class Inspection:
    """`facts` describe the data, `classes` is a table of its labels, and `findings` will hurt."""

    facts: dict[str, str] = field(default_factory=dict)
    classes: Table = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        header, *rows = self.classes or [[]]
        return {
            "facts": self.facts,
            "classes": {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows},
            "findings": [finding._asdict() for finding in self.findings],
        }

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        parts = ["\n".join(f"{name:<{width}}  {fact}" for name, fact in self.facts.items())]
        parts += [aligned(self.classes)] if self.classes else []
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
        facts, tables = self.facts | (problems or {"problems": "none found"}), [self.classes]
        return render(
            "card.html",
            title="Inspection",
            facts=facts,
            thumbnail=None,
            tables=filter(None, tables),
        )
