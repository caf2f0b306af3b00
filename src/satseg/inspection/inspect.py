"""Running every check on a data set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from satseg.core.atomic import refuse_overwriting
from satseg.core.errors import InputError, MissingError, listing
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.imagery.scene import Scene
from satseg.inspection import alignment, imagery, labels
from satseg.inspection.findings import Finding, Inspection

_SAMPLED_SCENES = 12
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
    ids, readable, labelled = [i for i in dataset.select(scenes) if i in dataset], [], []
    for scene_id in ids:
        with _noting(result, "unreadable"):
            _ = dataset[scene_id].grid
            readable.append(dataset[scene_id])
    if not readable:
        raise InputError(result.findings[0].problem if ids else f"{dataset.root} holds no imagery.")
    with _noting(result, "labels"):
        labelled = sorted({scene.id for scene in readable} & set(dataset.labelled_ids))
    sample = _spread([dataset[i] for i in labelled] or readable)
    result.facts = {"scenes": f"{len(ids):,}, {len(labelled):,} labelled"} | imagery.imagery_facts(
        readable
    )
    result.findings += imagery.unlike_scenes(readable)
    with _noting(result, "unreadable"):
        share, findings = imagery.validity(dataset, sample, labelled)
        result.facts["valid"] = f"{share}, in windows of {len(sample)} of the scenes"
        result.findings += [*alignment.shifted_bands(sample), *findings]
    if labelled:
        with _noting(result, "labels"):
            _inspect_labels(result, dataset, labelled, sample, validation)
    if out is not None:
        _draw(dataset, sample, labelled, Path(out))
    return result


def _inspect_labels(
    result: Inspection,
    data: Dataset,
    ids: list[str],
    sample: Sequence[Scene],
    validation: Selection,
) -> None:
    result.facts["task"] = data.labels.task
    result.classes = labels.class_table(data, ids)
    result.findings += [*alignment.offset_labels(data, sample), *labels.labels_outside(data)]
    split = data.split(validation, ids)
    in_blocks = any(region is not None for region in split.validation.values())
    result.facts["held out"] = "blocks of " * in_blocks + listing(split.validation, 5)
    result.findings += [
        *labels.rare_classes(data, split),
        *labels.overlaps_across(data, ids, split),
    ]


@contextmanager
def _noting(result: Inspection, kind: str) -> Iterator[None]:
    """An error names its cause and then its remedy, as a finding does."""
    try:
        yield
    except (InputError, MissingError) as error:
        problem, _, remedy = str(error).rpartition(". ")
        finding = Finding(kind, f"{problem}." if problem else remedy, remedy if problem else "")
        result.findings += [finding] * (finding not in result.findings)


def _spread(scenes: Sequence[Scene]) -> list[Scene]:
    chosen = np.linspace(0, len(scenes) - 1, min(len(scenes), _SAMPLED_SCENES))
    return [scenes[index] for index in chosen.round().astype(int)]


def _draw(data: Dataset, scenes: Sequence[Scene], labelled: Sequence[str], folder: Path) -> None:
    """Each scene under its labels, and a detail with and without them."""
    from satseg.views.plots import panels, save

    for scene in scenes:
        refuse_overwriting(path := folder / f"{scene.id}.inspect.png", data.input_files)
        figure, (whole, bare, close) = panels(3)
        details = alignment.label_windows(data, scene, _DETAIL_PX) if scene.id in labelled else []
        detail = details[0] if details else np.s_[:_DETAIL_PX, :_DETAIL_PX]
        scene.plot(window=detail, ax=bare)
        for ax, window in ((whole, None), (close, detail)):
            if labelled:
                data.plot(scene.id, window=window, ax=ax)
            else:
                scene.plot(window=window, ax=ax)
        save(figure, path)
