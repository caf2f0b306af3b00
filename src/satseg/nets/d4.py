"""The eight symmetries of a square."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from torch import Tensor

TileNetwork = Callable[[Tensor], Tensor]
"""From a batch of tiles to maps of the same size, both (tile, channel, row, column)."""


class Symmetry(NamedTuple):
    """Flips of the last two axes, then a transposition."""

    flipped_axes: tuple[int, ...]
    transposed: bool

    def apply(self, images: Tensor) -> Tensor:
        images = images.flip(self.flipped_axes) if self.flipped_axes else images
        return images.transpose(-2, -1) if self.transposed else images

    def undo(self, images: Tensor) -> Tensor:
        images = images.transpose(-2, -1) if self.transposed else images
        return images.flip(self.flipped_axes) if self.flipped_axes else images


D4 = tuple(Symmetry(*parts) for parts in product([(), (-1,), (-2,), (-2, -1)], [False, True]))
