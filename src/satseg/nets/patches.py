"""Cutting turned, flipped and warped patches out of prepared images, a batch in one gather."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from satseg.core.types import Array, Shape
from satseg.core.window import Window, reflect
from satseg.nets.d4 import Symmetry


class Draw(NamedTuple):
    """One sample: a square window of an image, which may overhang it, under a symmetry.

    The window may be turned about its centre by `angle` in radians, and its side made `zoom`
    times as long on the ground.
    """

    image: int
    window: Window
    symmetry: Symmetry
    angle: float = 0
    zoom: float = 1

    @property
    def is_warped(self) -> bool:
        return (self.angle, self.zoom) != (0, 1)

    @property
    def turn(self) -> Array:
        """The matrix from a step down and across the patch to one in the image."""
        cos, sin = self.zoom * math.cos(self.angle), self.zoom * math.sin(self.angle)
        signs = [-1 if axis in self.symmetry.flipped_axes else 1 for axis in (-2, -1)]
        matrix: Array = np.array([[cos, -sin], [sin, cos]]) * signs
        return matrix[:, ::-1] if self.symmetry.transposed else matrix

    @property
    def reach(self) -> Window:
        """All the pixels that the patch is made of."""
        stretch = self.zoom * (abs(math.cos(self.angle)) + abs(math.sin(self.angle)))
        extra = math.ceil(self.window.shape[0] * max(stretch - 1, 0) / 2) + 1
        return self.window.grown(extra * self.is_warped)


class Batch(NamedTuple):
    """All are (sample, channel, row, column). `weights` is 0 where nothing is known."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class PixelStore:
    """Images as tables with a row a pixel, on the device that will cut them."""

    def __init__(
        self, shapes: Sequence[Shape], inputs: int, classes: int, device: torch.device
    ) -> None:
        self._shapes = np.array(shapes)
        self._starts = np.concatenate([[0], np.cumsum(self._shapes.prod(axis=1))])
        self._inputs, self._labels = (
            torch.zeros((int(self._starts[-1]), channels), dtype=torch.float16, device=device)
            for channels in (inputs, classes + 1)
        )

    @staticmethod
    def bytes_per_px(inputs: int, classes: int) -> int:
        return 2 * (inputs + classes + 1)

    def put(self, image: int, window: Window, inputs: Array, labels: Array) -> None:
        """`labels` are 0..255: a band a class, and last the weight."""
        own = slice(self._starts[image], self._starts[image + 1])
        # Stored times their weight, so that unknown ground adds nothing to an interpolated target.
        weighted = labels.astype(np.float32)
        weighted[:-1] *= weighted[-1] / 255
        for table, values in ((self._inputs, inputs), (self._labels, weighted)):
            picture = table[own].view(*self._shapes[image], -1).permute(2, 0, 1)
            picture[window.slices] = torch.from_numpy(values).to(table.device)

    def cut(self, draws: Sequence[Draw], *, mirrored: bool = True) -> Batch:
        """Beyond its image a patch is `mirrored` or else zero, and weighs nothing."""
        warped = any(draw.is_warped for draw in draws)
        pixels, shares, inside = self._between_pixels(draws) if warped else self._on_pixels(draws)

        def gathered(table: Tensor) -> Tensor:
            rows = (
                table.index_select(0, pixels)
                if shares is None
                else functional.embedding_bag(pixels, table, mode="sum", per_sample_weights=shares)
            )
            return rows.view(*inside.shape, -1).permute(0, 3, 1, 2)

        labels = gathered(self._labels).contiguous().float()
        targets, weights = labels[:, :-1], labels[:, -1:]
        targets.div_(weights.clamp(min=1e-3)).clamp_(max=1)
        inputs = (
            gathered(self._inputs) if mirrored else gathered(self._inputs).mul_(inside[:, None])
        )
        return Batch(inputs, targets, weights.div(255).mul_(inside[:, None]))

    def _on_pixels(self, draws: Sequence[Draw]) -> tuple[Tensor, Tensor | None, Tensor]:
        """The row of the table for each pixel of the patches, and which lie inside their image."""
        steps, inside = (
            torch.from_numpy(np.array(part)).to(self._inputs.device)
            for part in zip(*map(self._axes, draws), strict=True)
        )
        pixels = steps[:, 0, :, None] + steps[:, 1, None, :]
        return pixels.view(-1), None, inside[:, 0, :, None] & inside[:, 1, None, :]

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

    def _between_pixels(self, draws: Sequence[Draw]) -> tuple[Tensor, Tensor | None, Tensor]:
        """As `_on_pixels`, with the four rows round each position and their bilinear shares."""

        def by_draw(values: object, dtype: torch.dtype) -> Tensor:
            return torch.tensor(np.array(values), dtype=dtype, device=device)[..., None, None]

        device, side = self._inputs.device, draws[0].window.shape[0]
        turns = by_draw([draw.turn for draw in draws], torch.float32)
        steps = torch.arange(side, device=device) - (side - 1) / 2
        # Positions count from the window, so their rounding is the same wherever it is stored.
        positions = turns[:, :, 0] * steps[:, None] + (turns[:, :, 1] * steps + (side - 1) / 2)
        whole = positions.floor()
        down, across = positions.sub_(whole).unbind(1)
        before = whole.add_(by_draw([draw.window[:2] for draw in draws], torch.float32))
        last = by_draw([self._shapes[draw.image] - 1 for draw in draws], torch.float32)
        (top, left), (bottom, right) = (
            (last - (last - place.abs()).abs()).clamp_(min=0).long().unbind(1)
            for place in (before, before + 1)
        )
        starts = by_draw([self._starts[draw.image] for draw in draws], torch.int64)
        top, bottom = (torch.addcmul(starts, row, last[:, 1].long() + 1) for row in (top, bottom))
        pixels = torch.stack([top + left, top + right, bottom + left, bottom + right], dim=-1)
        up, back = 1 - down, 1 - across
        shares = torch.stack([up * back, up * across, down * back, down * across], dim=-1)
        nearest = before.add_(positions.round_())
        inside = (nearest >= 0) & (nearest <= last)
        return pixels.view(-1, 4), shares.view(-1, 4).half(), inside[:, 0] & inside[:, 1]
