"""`satseg score`: a result against labels, with a report if it is wanted."""

import logging
import os
from pathlib import Path
from typing import Any

from satseg.core.errors import InputError, would_replace
from satseg.core.rules import Task
from satseg.core.types import PathLike
from satseg.datasets.dataset import Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.evaluation.results import Result
from satseg.evaluation.score import score_result
from satseg.evaluation.summary import Score

log = logging.getLogger(__name__)


def score(
    result: Result,
    data: Data,
    *,
    scenes: Selection = None,
    task: Task | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Score:
    """Score a PRED folder, `Raster`s, `Features`, a vector file or a CSV against labels.

    It covers the labelled scenes that were predicted, empty ones too. Objects are matched one to
    one; `task` says whether another tool's polygons are objects, if not as the labels are.
    `report` names an HTML page to write. `options` are those of `polygonize`.
    """
    dataset = open_dataset(data)
    if report is None:
        return score_result(result, dataset, scenes=scenes, task=task, **options)
    from satseg.views.report import PLAN_MARK, REPORT_MARK, Evidence, write_report

    page, evidence = Path(report), Evidence()
    if page.suffix.lower() != ".html":
        raise InputError(f"cannot write {page}: a report's name must end in .html.")
    old = page.read_bytes() if page.is_file() else REPORT_MARK.encode()
    if REPORT_MARK.encode() not in old or PLAN_MARK.encode() in old:
        raise would_replace(page, "no report of satseg score")
    scored = score_result(result, dataset, scenes=scenes, task=task, watch=evidence.add, **options)
    title = Path(result).resolve().name if isinstance(result, str | os.PathLike) else "Result"
    write_report(page, title, scored, evidence)
    log.info("wrote %s", page)
    return scored
