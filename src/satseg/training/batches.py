"""Batches of patches: from memory where the ground fits, and otherwise straight from the files."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from satseg.core.config import Config
from satseg.core.progress import progress_bar
from satseg.core.threads import map_ahead, map_all
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.model.spec import MemberSpec
from satseg.nets.hardware import Hardware
from satseg.nets.patches import Batch, Draw, PixelStore
from satseg.training.ground import Ground
from satseg.training.sampler import Sampler

log = logging.getLogger(__name__)

_STATISTICS_PATCHES = 96
_DEVICE_SHARE = 0.5  # of a GPU's free memory; the network needs the rest
_CPU = torch.device("cpu")


def channel_statistics(grounds: Sequence[Ground], sampler: Sampler) -> tuple[Array, Array]:
    """The mean and standard deviation of each input, over valid pixels of the training ground."""

    def sample(index: int) -> Array:
        image, window, _ = sampler.draw(index, uniform=True)
        window = window.overlap(grounds[image].grid.window)
        raster = grounds[image].imagery(window)
        values = raster.array[:, grounds[image].labels(window, raster.valid)[-1] > 0]
        return values[:, :: values.shape[1] // 4096 + 1]

    values = np.concatenate(map_all(sample, range(_STATISTICS_PATCHES)), axis=1)
    if values.size == 0:  # specks of known ground, each missed by its patch
        values = grounds[0].imagery(grounds[0].grid.window.overlap(Window(0, 0, 512, 512))).array
        values = values.reshape(len(values), -1)
    return values.mean(axis=1, dtype=float), values.std(axis=1, dtype=float)


class Batches:
    """`batches(step)` is that step's batch. Where it is cut from does not change it."""

    def __init__(
        self,
        grounds: Sequence[Ground],
        sampler: Sampler,
        spec: MemberSpec,
        config: Config,
        hardware: Hardware,
    ) -> None:
        self._grounds, self._sampler, self._spec = grounds, sampler, spec
        self._size, self._channels = config.batch_size, (len(spec.inputs), len(spec.classes))
        needed = sum(g.grid.window.size for g in grounds) * PixelStore.bytes_per_px(*self._channels)
        self._store = None
        if needed <= _DEVICE_SHARE * hardware.free_bytes():
            self._store = self._load(hardware.device)
        elif needed <= config.cache_gb * 1e9:
            self._store = self._load(_CPU)
        else:
            log.info(
                "reading patches from the files: all would take %.1f GB (cache_gb)", needed / 1e9
            )

    def __call__(self, step: int) -> Batch:
        draws = [self._sampler.draw(step * self._size + index) for index in range(self._size)]
        return self._cut_from_files(draws) if self._store is None else self._store.cut(draws)

    def _load(self, device: torch.device) -> PixelStore:
        store = PixelStore([g.grid.shape for g in self._grounds], *self._channels, device)
        parts = [(image, block) for image, g in enumerate(self._grounds) for block in g.blocks()]
        prepared = map_ahead(lambda part: self._prepared(*part), parts)
        for image, block in progress_bar(iterable=parts, desc="loading", unit="block"):
            store.put(image, block, *next(prepared))
        return store

    def _cut_from_files(self, draws: Sequence[Draw]) -> Batch:
        """Read each patch's ground into a small store, and cut from there in the same way."""
        parts = [
            (image, Window.spanning(*window.mirrored(self._grounds[image].grid.shape)))
            for image, window, _ in draws
        ]
        store = PixelStore([window.shape for _, window in parts], *self._channels, _CPU)
        moved = []
        for slot, prepared in enumerate(map_all(lambda part: self._prepared(*part), parts)):
            read = parts[slot][1]
            store.put(slot, Window.covering(read.shape), *prepared)
            moved.append(Draw(slot, draws[slot].window.within(read), draws[slot].symmetry))
        return store.cut(moved)

    def _prepared(self, image: int, window: Window) -> tuple[Array, Array]:
        raster = self._grounds[image].imagery(window)
        return self._spec.standardise(raster), self._grounds[image].labels(window, raster.valid)
