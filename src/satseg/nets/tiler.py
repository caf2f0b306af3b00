"""Running a network over an image of any size, tile by tile."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from satseg.core.errors import InputError
from satseg.core.threads import map_ahead
from satseg.core.types import Array, Shape
from satseg.core.window import Window
from satseg.nets.d4 import TileNetwork
from satseg.nets.hardware import Hardware

log = logging.getLogger(__name__)

_ACTIVATION_BYTES_PER_PX = 2000  # generous for a U-Net; a retry covers hungrier networks
_MOST_TILES_A_BATCH = 32
_FRAME_PX = 8  # of zeros round an image, which is enough to show where it ends

Tile = tuple[Window, Array | None]
"""A window and its maps as (channel, row, column), or None where the tile was skipped."""


@dataclass(frozen=True)
class Tiling:
    """Tiles of `tile_px` from the image's origin, each seen with `margin_px` of context.

    Beyond the image that context is `mirrored`, or else zero.
    """

    tile_px: int
    margin_px: int
    multiple: int
    mirrored: bool = True

    def cores(self, shape: Shape, within: Window | None = None) -> Iterator[Window]:
        """All the tiles, or those that meet `within`."""
        whole, side = Window.covering(shape), self.tile_px
        top, left, bottom, right = within or whole
        on_tiles = Window(
            top - top % side, left - left % side, bottom + -bottom % side, right + -right % side
        )
        return on_tiles.overlap(whole).blocks(side, side)

    def context(self, core: Window, shape: Shape) -> Window:
        """What the network sees of a tile: its margins, rounded up to a size that it takes."""
        seen = core.grown(self.margin_px)
        if not self.mirrored:
            seen = seen.overlap(Window.covering(shape).grown(_FRAME_PX))
        rows, columns = (-(-side // self.multiple) * self.multiple for side in seen.shape)
        return Window(seen.top, seen.left, seen.top + rows, seen.left + columns)


def fitting_batch_size(tiling: Tiling, hardware: Hardware) -> int:
    """As many tiles as a GPU has room for. A CPU is fastest with one, which stays in its cache."""
    tile_bytes = (tiling.tile_px + 2 * tiling.margin_px) ** 2 * _ACTIVATION_BYTES_PER_PX
    return int(np.clip(hardware.free_bytes() // tile_bytes, 1, _MOST_TILES_A_BATCH))


def predict_tiles(
    network: TileNetwork,
    read: Callable[[Window], Array | None],
    shape: Shape,
    tiling: Tiling,
    batch_size: int,
    within: Window | None = None,
) -> Iterator[Tile]:
    """Yield the tiles of an image row by row, reading ahead of the network.

    `read` gives a window of the image as (channel, row, column), or None to skip the tile.
    """

    def prepare(core: Window) -> tuple[Window, Tensor | None]:
        padded = read_mirrored if tiling.mirrored else _read_framed
        return core, padded(read, tiling.context(core, shape), shape)

    runner = _Runner(network, batch_size)
    prepared = map_ahead(prepare, tiling.cores(shape, within), ahead=batch_size)
    while batch := list(islice(prepared, runner.batch_size)):
        maps = runner.run(tile for _, tile in batch if tile is not None)
        for core, tile in batch:
            kept = core.within(tiling.context(core, shape)).slices
            yield core, None if tile is None else next(maps)[kept]


def read_mirrored(
    read: Callable[[Window], Array | None], window: Window, shape: Shape
) -> Tensor | None:
    """Mirror the image at its border: a frame of zeros would look like an edge of something."""
    rows, columns = window.mirrored(shape)
    inside = Window.spanning(rows, columns)
    values = read(inside)
    if values is None:
        return None
    if (inside.top, inside.bottom) != (window.top, window.bottom):
        values = values.take(rows - inside.top, axis=1)
    if (inside.left, inside.right) != (window.left, window.right):
        values = values.take(columns - inside.left, axis=2)
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"]))


def _read_framed(
    read: Callable[[Window], Array | None], window: Window, shape: Shape
) -> Tensor | None:
    values = read(inside := window.overlap(Window.covering(shape)))
    return (
        None if values is None else torch.from_numpy(paste([(inside, values)], window, len(values)))
    )


@dataclass
class _Runner:
    """Runs tiles in batches, and halves the batch for good when memory runs out."""

    network: TileNetwork
    batch_size: int

    def run(self, tiles: Iterable[Tensor]) -> Iterator[Array]:
        for _, alike in groupby(tiles, key=lambda tile: tile.shape):
            waiting = list(alike)
            while waiting:
                maps = self._run_first(waiting)
                del waiting[: len(maps)]
                yield from maps

    def _run_first(self, tiles: list[Tensor]) -> Array:
        while True:
            batch = tiles[: self.batch_size]
            try:
                return self.network(torch.stack(batch)).contiguous().cpu().numpy()
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise InputError(
                        "one tile does not fit in the device's memory. Free some, or use "
                        "--device cpu."
                    ) from None
                self.batch_size = len(batch) // 2
                log.warning("out of memory: going on with %d tiles a batch", self.batch_size)


class TileReader:
    """Reads windows from a stream of tiles, keeping only the tiles that are still needed.

    Windows must come row by row. Each may reach `overlap_px` back into the ones before it.
    """

    def __init__(self, tiles: Iterator[Tile], channels: int, overlap_px: int = 0) -> None:
        self._stream, self._channels, self._overlap_px = tiles, channels, overlap_px
        self._held: list[Tile] = []
        self._newest = Window(0, 0, 0, 0)

    def read(self, window: Window) -> Array:
        self._held = [tile for tile in self._held if tile[0].bottom > window.top]
        while self._newest.bottom < window.bottom or (
            self._newest.top < window.bottom and self._newest.right < window.right
        ):
            self._held.append(next(self._stream))
            self._newest = self._held[-1][0]
        maps = paste(self._held, window, self._channels)
        self._held = [tile for tile in self._held if not self._is_spent(tile[0], window)]
        return maps

    def _is_spent(self, core: Window, window: Window) -> bool:
        done = window.grown(-self._overlap_px)
        return core.bottom <= done.bottom and core.right <= done.right


def paste(tiles: Iterable[Tile], window: Window, channels: int) -> Array:
    """The part of the tiles that lies in `window`, with zeros for skipped ones."""
    maps = np.zeros((channels, *window.shape), np.float32)
    for core, values in tiles:
        shared = core.overlap(window)
        if values is not None and shared.size:
            maps[shared.within(window).slices] = values[shared.within(core).slices]
    return maps
