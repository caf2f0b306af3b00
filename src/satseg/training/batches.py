"""Batches of patches: from memory where the ground fits, and otherwise straight from the files."""

import logging
from collections.abc import Sequence

import torch

from satseg.core.config import Config
from satseg.core.progress import progress_bar
from satseg.core.threads import map_ahead, map_all
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.model.spec import standardised
from satseg.nets.hardware import Hardware
from satseg.nets.patches import Batch, Draw, PixelStore
from satseg.training.setup import Setup

log = logging.getLogger(__name__)

_DEVICE_SHARE = 0.5  # of a GPU's free memory; the network needs the rest
_CPU = torch.device("cpu")


class Batches:
    """`batches(step)` is that step's batch. Where it is cut from does not change it."""

    def __init__(self, setup: Setup, config: Config, hardware: Hardware) -> None:
        self._grounds, self._sampler, self._augment = setup.grounds, setup.sampler, setup.augmenter
        self._size = config.batch_size
        self._channels = len(self._augment.scales), len(setup.member.spec.classes)
        pixels = sum(ground.grid.window.size for ground in self._grounds)
        needed = pixels * PixelStore.bytes_per_px(*self._channels)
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
        samples = range(step * self._size, (step + 1) * self._size)
        draws = [self._sampler.draw(sample) for sample in samples]
        batch = self._cut_from_files(draws) if self._store is None else self._store.cut(draws)
        return self._augment(batch, samples)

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
            (
                draw.image,
                Window.spanning(*draw.reach.mirrored(self._grounds[draw.image].grid.shape)),
            )
            for draw in draws
        ]
        store = PixelStore([window.shape for _, window in parts], *self._channels, _CPU)
        moved = []
        for slot, prepared in enumerate(map_all(lambda part: self._prepared(*part), parts)):
            read = parts[slot][1]
            store.put(slot, Window.covering(read.shape), *prepared)
            moved.append(draws[slot]._replace(image=slot, window=draws[slot].window.within(read)))
        return store.cut(moved)

    def _prepared(self, image: int, window: Window) -> tuple[Array, Array]:
        raster = self._grounds[image].imagery(window)
        values = standardised(raster, self._augment.offsets, self._augment.scales)
        return values, self._grounds[image].labels(window, raster.valid)
