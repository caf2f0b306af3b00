"""The patch sampler as a torch data set, for a training loop of your own."""

from functools import cached_property
from typing import Any

import torch
from torch.utils import data as torch_data

from satseg.core.config import Config
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.model.spec import MemberSpec
from satseg.nets.hardware import Hardware
from satseg.nets.patches import Batch
from satseg.training.batches import Batches
from satseg.training.setup import set_up


class Patches(torch_data.Dataset[Batch]):
    """Item `i` is `(inputs, targets, weights)`, and depends only on the seed and `i`.

    All are float32 as (channel, row, column). `weights` is 0 where nothing is known. `spec` has
    the names of the `inputs` and `classes`, and the `means` and `spreads` that scale the inputs.
    """

    def __init__(self, data: Dataset, regions: Regions, config: Config, length: int) -> None:
        self._arguments, self._length = (data, regions, config), length
        _ = self._prepared  # now, so that forked workers share the pixels

    @property
    def spec(self) -> MemberSpec:
        return self._prepared[0]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Batch:
        batch = self._prepared[1](range(self._length)[index])
        return Batch(*(part[0].float().contiguous() for part in batch))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_prepared"}

    @cached_property
    def _prepared(self) -> tuple[MemberSpec, Batches]:
        data, regions, config = self._arguments
        config = config.model_copy(update={"batch_size": 1, "pretrained": False})
        with torch.random.fork_rng(devices=[]):
            setup = set_up(data, regions, config)
        on_cpu = Hardware(torch.device("cpu"), torch.float32)
        return setup.member.spec, Batches(setup, config, on_cpu)
