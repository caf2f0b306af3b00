"""`satseg.patches`: training patches for a loop of your own."""

from typing import Any

from satseg.core.config import Config
from satseg.core.types import PathLike
from satseg.datasets.dataset import Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.training.patches import Patches
from satseg.workflows.plan import chosen_config, make_plan


def patches(
    data: Data,
    length: int = 10_000,
    *,
    config: PathLike | Config | None = None,
    validation: Selection = None,
    scenes: Selection = None,
    **settings: Any,
) -> Patches:
    """`length` aligned, labelled and augmented patches of the training ground, for a `DataLoader`.

    The arguments are those of `train`, but nothing is planned unless a `config` asks for it.
    """
    dataset = open_dataset(data)
    split = dataset.split(validation, scenes)
    plan = make_plan(chosen_config(dataset, config or Config(), settings), dataset, split)
    return Patches(dataset, split.train, plan.config.member_configs()[0], length)
