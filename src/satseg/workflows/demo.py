"""`satseg demo`: the whole job on synthetic tiles, with no download."""

import logging
from pathlib import Path

from satseg.core.errors import InputError
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset
from satseg.datasets.opening import open_dataset
from satseg.datasets.synthetic import NOTICE_FILE, generate_dstl
from satseg.dstl.submission import write_submission
from satseg.evaluation.summary import Score
from satseg.model.model import Model
from satseg.views.plots import panels, save
from satseg.workflows.predict import predict
from satseg.workflows.score import score
from satseg.workflows.train import train

log = logging.getLogger(__name__)

_OUTPUTS = ("data", "run", "pred", "submission.csv", "demo.png")


def demo(out: PathLike = "demo", *, minutes: float = 1.25) -> Score:
    """Generate tiles, train for `minutes`, predict, write a submission, draw and score it."""
    folder = Path(out)
    data_folder, run, pred, submission, picture = paths = [folder / name for name in _OUTPUTS]
    if not (data_folder / NOTICE_FILE).exists() and (taken := [p for p in paths if p.exists()]):
        raise InputError(f"the demo would replace {taken[0]}. Choose another --out.")
    log.info("generating synthetic tiles in the DSTL layout: %s", data_folder)
    data = open_dataset(generate_dstl(data_folder))
    held_out = [scene_id for scene_id in data.test_ids if scene_id in data.labelled_ids]
    model = train(
        data, run, validation=held_out, overwrite=True, minutes=minutes, width=8, learning_rate=0.01
    )
    write_submission(predict(model, data, pred, scenes="test"), data, submission)
    _draw(data, held_out[0], model, picture)
    log.info("wrote %s, %s and %s", submission, picture, run / "report.html")
    return score(submission, data)


def _draw(data: Dataset, scene_id: str, model: Model, path: Path) -> None:
    figure, axes = panels(3, side=3.6)
    data[scene_id].plot(ax=axes[0])
    data.plot(scene_id, ax=axes[1])
    model.plot(data[scene_id], ax=axes[2])
    for ax, title in zip(axes, ("a held-out synthetic tile", "labels", "prediction"), strict=True):
        ax.set_title(title)
    save(figure, path)
