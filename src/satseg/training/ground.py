"""One scene's training ground on the working grid: its imagery, targets and weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.types import Array, Geometries, Mask
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.vectors.labels import Labels, Truth
from satseg.vectors.rasterize import Coverage

_BLOCK_SHAPE = 256, 2048


class Survey(NamedTuple):
    """The cells that hold anything known, and how many pixels of each class and in all."""

    corners: Array  # (cell, 2): the top row and left column
    pixels: Array  # (cell, class + 1); last, all that is known and valid


class Ground:
    """Labels are rasterized once, to runs; imagery is read when it is asked for."""

    remedy = "The labelled ground is all nodata: check the imagery and its nodata value"

    def __init__(
        self,
        scene: Scene,
        grid: Grid,
        labels: Labels,
        region: Geometries | None,
        inputs: Sequence[str],
        classes: Sequence[str],
    ) -> None:
        self.scene, self.grid, self._inputs = scene, grid, inputs
        truth = self._truth(labels).within(region)
        label_grid = Grid(grid.shape, labels.from_scene(scene) @ grid.transform)
        self._region = None if region is None else Coverage.of(region, label_grid).as_bytes()
        self._classes = [Coverage.of(truth.of(name), label_grid).as_bytes() for name in classes]
        self._known = (
            None if truth.known is None else Coverage.of(truth.known, label_grid).as_bytes()
        )

    def _truth(self, labels: Labels) -> Truth:
        return labels.truth(self.scene.id)

    def imagery(self, window: Window) -> Raster:
        """Held-out ground is nodata here, or it would reach BatchNorm's statistics."""
        raster = self.scene.read(self._inputs, window, grid=self.grid)
        if self._region is not None:
            raster.valid[self._region.read(window) == 0] = False
        return raster

    def labels(self, window: Window, valid: Mask) -> Array:
        """As 0..255: each class's share of the known part of a pixel, and last the weight."""
        bands = np.empty((len(self._classes) + 1, *window.shape), np.uint8)
        known = None if self._known is None else self._known.read(window)
        for band, coverage in zip(bands, self._classes, strict=False):
            cover = coverage.read(window)
            band[:] = cover if known is None else cv2.divide(cover, known, scale=255)
        bands[-1] = valid * (np.uint8(255) if known is None else known)
        return bands

    def blocks(self, multiple: int = 1) -> Iterator[Window]:
        return self.grid.window.blocks(*(-(-side // multiple) * multiple for side in _BLOCK_SHAPE))

    def survey(self, cell_px: int) -> Survey:
        corners, pixels = (
            [np.empty((0, 2), int)],
            [np.empty((0, len(self._classes) + 1), np.float32)],
        )
        for block in self.blocks(cell_px):
            if self._known is None or self._known.read(block).any():
                *targets, weight = self.labels(
                    block, self.scene.validity(self._inputs, block, self.grid)
                )
                known = (cv2.multiply(target, weight, scale=1 / 255) for target in targets)
                sums = np.stack([_cell_sums(band, cell_px) for band in (*known, weight)], axis=-1)
                occupied = sums[..., -1] > 0
                corners.append(np.argwhere(occupied) * cell_px + (block.top, block.left))
                pixels.append((sums[occupied] / 255).astype(np.float32))
        return Survey(np.concatenate(corners), np.concatenate(pixels))


def _cell_sums(band: Array, cell_px: int) -> Array:
    running = cv2.integral(band, sdepth=cv2.CV_32S if band.size < 2**23 else cv2.CV_64F)
    rows, columns = (np.append(np.arange(0, side, cell_px), side) for side in band.shape)
    return np.diff(np.diff(running[np.ix_(rows, columns)], axis=0), axis=1)
