"""Cutting turned and flipped patches out of prepared images, a whole batch in one gather."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from satseg.core.types import Array, Shape
from satseg.core.window import Window, reflect
from satseg.nets.d4 import Symmetry


class Draw(NamedTuple):
    """One sample: a square window of an image, which may overhang it, under a symmetry."""

    image: int
    window: Window
    symmetry: Symmetry


class Batch(NamedTuple):
    """All are (sample, channel, row, column). `weights` is 0 where nothing is known."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class PixelStore:
    """Images as one table with a row a pixel, on the device that will cut them."""

    def __init__(
        self, shapes: Sequence[Shape], inputs: int, classes: int, device: torch.device
    ) -> None:
        self._shapes = np.array(shapes)
        self._starts = np.concatenate([[0], np.cumsum(self._shapes.prod(axis=1))])
        pixels = int(self._starts[-1])
        self._inputs = torch.zeros((pixels, inputs), dtype=torch.float16, device=device)
        self._labels = torch.zeros((pixels, classes + 1), dtype=torch.uint8, device=device)

    @staticmethod
    def bytes_per_px(inputs: int, classes: int) -> int:
        return 2 * inputs + classes + 1

    def put(self, image: int, window: Window, inputs: Array, labels: Array) -> None:
        """`labels` are 0..255: a band a class, and last the weight."""
        own = slice(self._starts[image], self._starts[image + 1])
        for table, values in ((self._inputs, inputs), (self._labels, labels)):
            picture = table[own].view(*self._shapes[image], -1).permute(2, 0, 1)
            picture[window.slices] = torch.from_numpy(values).to(table.device)

    def cut(self, draws: Sequence[Draw]) -> Batch:
        """Beyond its image a patch is mirrored, and weighs nothing."""
        steps, inside = (
            torch.from_numpy(np.array(part)).to(self._inputs.device)
            for part in zip(*map(self._axes, draws), strict=True)
        )
        pixels = steps[:, 0, :, None] + steps[:, 1, None, :]

        def gathered(table: Tensor) -> Tensor:
            rows = table.index_select(0, pixels.view(-1))
            return rows.view(*pixels.shape, -1).permute(0, 3, 1, 2)

        labels = gathered(self._labels).contiguous().float().div_(255)
        weights = labels[:, -1:] * (inside[:, :1, :, None] & inside[:, 1:, None, :])
        return Batch(gathered(self._inputs), labels[:, :-1], weights)

    def _axes(self, draw: Draw) -> tuple[Array, Array]:
        """Along each axis of the patch: the offsets into the table, and which are inside."""
        height, width = self._shapes[draw.image]
        rows = np.arange(draw.window.top, draw.window.bottom)
        columns = np.arange(draw.window.left, draw.window.right)
        rows = rows[::-1] if -2 in draw.symmetry.flipped_axes else rows
        columns = columns[::-1] if -1 in draw.symmetry.flipped_axes else columns
        folded = np.stack([reflect(rows, height), reflect(columns, width)])
        inside = folded == [rows, columns]
        folded[0] = self._starts[draw.image] + folded[0] * width
        return (folded[::-1], inside[::-1]) if draw.symmetry.transposed else (folded, inside)
