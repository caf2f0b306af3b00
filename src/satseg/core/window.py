"""Rectangles of whole pixels."""

from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from satseg.core.types import Array, Shape


class Window(NamedTuple):
    """Rows `top` up to `bottom` and columns `left` up to `right`, the ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def covering(cls, shape: Shape) -> "Window":
        return cls(0, 0, *shape)

    @classmethod
    def spanning(cls, rows: Array, columns: Array) -> "Window":
        """The smallest window that holds these pixel indices."""
        return cls(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)

    @property
    def shape(self) -> Shape:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slices(self) -> tuple[EllipsisType, slice, slice]:
        """An index into the last two axes of an array."""
        return ..., slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, px: int) -> "Window":
        return Window(self.top - px, self.left - px, self.bottom + px, self.right + px)

    def overlap(self, other: "Window") -> "Window":
        return Window(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def within(self, outer: "Window") -> "Window":
        """The same pixels, counted from the corner of `outer`."""
        top, left = outer.top, outer.left
        return Window(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def blocks(self, height: int, width: int) -> Iterator["Window"]:
        """Cut into blocks, row by row. The last of each row and column may be smaller."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Window(top, left, top + height, left + width).overlap(self)

    def mirrored(self, shape: Shape) -> tuple[Array, Array]:
        """Row and column indices into an image, reflected where the window leaves it."""
        rows, columns = np.arange(self.top, self.bottom), np.arange(self.left, self.right)
        return reflect(rows, shape[0]), reflect(columns, shape[1])


def reflect(indices: Array, size: int) -> Array:
    """Fold indices into 0..size−1, as `numpy.pad(mode="reflect")` does."""
    period = max(2 * (size - 1), 1)
    folded = indices % period
    return np.asarray(np.minimum(folded, period - folded))
