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
from satseg.nets.team import ALONE, Team
from satseg.training.setup import Setup

log = logging.getLogger(__name__)

_DEVICE_SHARE = 0.5  # of a GPU's free memory; the network needs the rest
_CPU = torch.device("cpu")


class Batches:
    """`batches(step)` is this process's part of that step's batch, wherever it is cut from."""

    def __init__(
        self, setup: Setup, config: Config, hardware: Hardware, team: Team = ALONE
    ) -> None:
        self._grounds, self._sampler, self._augment = setup.grounds, setup.sampler, setup.augmenter
        self._size, self._team = config.batch_size, team
        self._paint, self._mirrored = setup.painter, setup.member.spec.is_mirrored
        stored_classes = 0 if self._paint else len(setup.member.spec.classes)
        self._channels = len(self._augment.scales), stored_classes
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
        samples = self._team.share(range(step * self._size, (step + 1) * self._size))
        draws = [self._sampler.draw(sample) for sample in samples]
        store, placed = self._read_ground(draws) if self._store is None else (self._store, draws)
        batch = store.cut(placed, mirrored=self._mirrored)
        if self._paint:
            batch = batch._replace(targets=self._paint(draws).to(batch.inputs.device))
        return self._augment(batch, samples)

    def _load(self, device: torch.device) -> PixelStore:
        store = PixelStore([g.grid.shape for g in self._grounds], *self._channels, device)
        parts = [(image, block) for image, g in enumerate(self._grounds) for block in g.blocks()]
        prepared = map_ahead(lambda part: self._prepared(*part), parts)
        for image, block in progress_bar(iterable=parts, desc="loading", unit="block"):
            store.put(image, block, *next(prepared))
        return store

    def _read_ground(self, draws: Sequence[Draw]) -> tuple[PixelStore, Sequence[Draw]]:
        """A small store of each patch's ground, and where the patches lie in it."""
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
        return store, moved

    def _prepared(self, image: int, window: Window) -> tuple[Array, Array]:
        raster = self._grounds[image].imagery(window)
        values = standardised(raster, self._augment.offsets, self._augment.scales)
        return values, self._grounds[image].labels(window, raster.valid)[-self._channels[1] - 1 :]
