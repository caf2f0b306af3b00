"""Running every check on a data set."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from satseg.core.errors import InputError, MissingError, listing
from satseg.core.types import PathLike
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.imagery.finding import INSPECTION_SUFFIX
from satseg.imagery.scene import Scene
from satseg.inspection import alignment, imagery, labels
from satseg.inspection.findings import Finding, Inspection
from satseg.views.pictures import glimpse, middle

_SAMPLED_SCENES, _ENDS_READ = 12, 200
_DETAIL_PX = 256


def inspect(
    data: Data,
    *,
    scenes: Selection = None,
    validation: Selection = None,
    out: PathLike | None = None,
) -> Inspection:
    """Say what a data set holds, and what in it will hurt training or its score.

    Headers and labels are read in full. Pixels are read from windows of up to twelve scenes, of
    which `out` gets pictures. `validation` is the split to check, as for `train`.
    """
    dataset, result = open_dataset(data), Inspection()
    wanted = [scene_id for scene_id in dataset.select(scenes) if scene_id in dataset]
    dataset = _readable(dataset, set(wanted[:_ENDS_READ]), result)
    if not (chosen := [dataset[scene_id] for scene_id in wanted if scene_id in dataset]):
        raise InputError(
            result.findings[0].problem if wanted else f"{dataset.root} holds no imagery."
        )
    labelled: list[str] = []
    with _noting(result, "labels"):
        ids = sorted(set(wanted) & set(dataset.labelled_ids))
        result.classes, labelled = labels.class_figures(dataset, ids) if ids else {}, ids
    sample = _spread([dataset[scene_id] for scene_id in labelled] or chosen)
    result.facts["scenes"] = f"{len(wanted):,}, {len(labelled):,} labelled"
    _inspect_imagery(result, dataset, chosen, sample, labelled)
    if labelled:
        _inspect_labels(result, dataset, sample)
    if labelled and (scenes is None or validation is not None):
        with _noting(result, "labels"):
            _inspect_split(result, dataset, labelled, validation)
    for scene in sample if out is not None else ():
        with _noting(result, "unreadable"):
            _draw(dataset, scene, Path(out or ""), with_labels=bool(labelled))
    return result


def _readable(data: Dataset, sampled: Container[str], result: Inspection) -> Dataset:
    """The data without the scenes that cannot be read."""
    errors = {}
    for scene_id in data:
        try:
            scene = data[scene_id]
            rows, columns = scene.grid.shape
            if scene_id in sampled:  # a truncated file fails at its end
                scene.validity(scene.present_bands, Window(rows - 1, columns - 1, rows, columns))
        except (InputError, MissingError) as error:
            errors[scene_id] = error
    if not errors:
        return data
    first = _as_finding("unreadable", next(iter(errors.values())))
    problem = f"These scenes cannot be read: {listing(errors, 6)}. First, {first.problem}"
    result.findings.append(first._replace(problem=problem))
    return data.without(errors)


def _inspect_imagery(
    result: Inspection,
    data: Dataset,
    scenes: Sequence[Scene],
    sample: Sequence[Scene],
    labelled: Sequence[str],
) -> None:
    result.facts |= imagery.imagery_facts(scenes)
    result.findings += imagery.unlike_scenes(scenes)
    result.findings += alignment.shifted_bands(sample, partial(_noting, result, "unreadable"))
    with _noting(result, "unreadable"):
        share, findings = imagery.validity(data, sample, labelled)
        result.facts["valid"] = f"{share}, in a sample of {len(sample)} of the scenes"
        result.findings += findings


def _inspect_labels(result: Inspection, data: Dataset, sample: Sequence[Scene]) -> None:
    result.facts["task"] = data.labels.task
    noting = partial(_noting, result, "unreadable")
    result.facts["label offset"], findings = alignment.offset_labels(data, sample, noting)
    result.findings += findings
    if all(finding.kind != "unreadable" for finding in result.findings):  # or their labels would be
        result.findings += labels.labels_outside(data)


def _inspect_split(
    result: Inspection, data: Dataset, ids: list[str], validation: Selection
) -> None:
    split = data.split(validation, ids)
    result.facts["held out"] = split.held_out_in_words
    result.findings += labels.rare_classes(data, split)
    result.findings += labels.overlaps_across(data, ids, split)


@contextmanager
def _noting(result: Inspection, kind: str) -> Iterator[None]:
    """One check's error is a finding, and the other checks go on."""
    try:
        yield
    except (InputError, MissingError) as error:
        if (finding := _as_finding(kind, error)) not in result.findings:
            result.findings.append(finding)


def _as_finding(kind: str, error: Exception) -> Finding:
    """An error names its cause and then its remedy, as a finding does."""
    problem, stop, remedy = str(error).rpartition(". ")
    return Finding(kind, f"{problem}.", remedy) if stop else Finding(kind, remedy, "")


def _spread(scenes: Sequence[Scene]) -> list[Scene]:
    chosen = np.linspace(0, len(scenes) - 1, min(len(scenes), _SAMPLED_SCENES))
    return [scenes[index] for index in chosen.round().astype(int)]


def _draw(data: Dataset, scene: Scene, folder: Path, *, with_labels: bool) -> None:
    """The scene under its labels, and a detail without and with them."""
    from satseg.views.plots import panels, save

    figure, (whole, bare, close) = panels(3)
    details = alignment.label_windows(data, scene, _DETAIL_PX) if with_labels else []
    detail = details[0] if details else middle(scene.grid, _DETAIL_PX)
    scene.plot(window=detail, ax=bare)
    plot = partial(data.plot, scene.id) if with_labels else scene.plot
    plot(window=glimpse(scene.grid), ax=whole)
    plot(window=detail, ax=close)
    save(figure, folder / f"{scene.id}{INSPECTION_SUFFIX}")
