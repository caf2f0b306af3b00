"""One network with its settings, predicting a scene at its own pixel size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import shapely
from torch import nn

from satseg.core.grid import Grid, apply_affine
from satseg.core.schema import Schema
from satseg.core.types import Array, Geometries, Pixels
from satseg.core.window import Window
from satseg.imagery.resample import KERNEL_REACH_PX, resample
from satseg.imagery.scene import Scene
from satseg.model.spec import MemberSpec, standardised, working_grid
from satseg.model.value_range import check_range, sample_values
from satseg.nets.build import size_multiple
from satseg.nets.d4 import TileNetwork
from satseg.nets.hardware import Hardware, choose_hardware
from satseg.nets.inference import optimised, probability_network
from satseg.nets.tiler import TileReader, Tiling, fitting_batch_size, predict_tiles


class PredictOptions(Schema):
    """How to run a model. With `tta` None, its own setting holds."""

    tta: str | None = None
    device: str = "auto"
    precision: str = "auto"
    range_check: bool = True


@dataclass(frozen=True, eq=False)
class Member:
    """`network` returns logits for inputs that `spec.standardise` has prepared."""

    spec: MemberSpec
    network: nn.Module = field(repr=False)

    @property
    def tiling(self) -> Tiling:
        spec = self.spec
        return Tiling(spec.tile_px, spec.margin_px, size_multiple(self.network), spec.is_mirrored)

    def grid(self, scene: Scene) -> Grid:
        spec = self.spec
        return working_grid(scene, spec.pixel_size_m, spec.downscale, square=spec.square_pixels)

    def ready(self, options: PredictOptions) -> "ReadyMember":
        hardware = choose_hardware(self.network, options.device, options.precision)
        network = probability_network(
            optimised(self.network, hardware),
            hardware,
            exclusive=self.spec.exclusive,
            boxes=bool(self.spec.boxes),
            tta=options.tta or self.spec.tta,
            mean=self.spec.tta_mean,
        )
        return ReadyMember(self, network, hardware, options.range_check)


@dataclass(frozen=True)
class ReadyMember:
    """A member whose network is optimised and on its device, for any number of scenes."""

    member: Member
    network: TileNetwork
    hardware: Hardware
    range_check: bool

    def reader(
        self, scene: Scene, region: Geometries | None, onto: Grid, within: Window, halo_px: int = 0
    ) -> Callable[[Window], Array]:
        """The classes' maps, and then any of boxes, for the blocks of `within` on the grid `onto`.

        Blocks must be asked for row by row, and may be grown by `halo_px`. Tiles with no valid
        pixel, or outside `region` (in map coordinates), are skipped.
        """
        spec, grid, tiling = self.member.spec, self.member.grid(scene), self.member.tiling
        unchecked = self.range_check and not self._check(scene, sample_values(scene, spec.inputs))

        def read(window: Window) -> Array | None:
            nonlocal unchecked
            if region is not None and not shapely.intersects(region, grid.outline(window)).any():
                return None
            raster = scene.read(spec.inputs, window, grid=grid)
            if unchecked:  # the scene is so empty that the samples missed all of it
                unchecked = not self._check(scene, raster.array[:, raster.valid])
            return standardised(raster, spec.means, spec.spreads) if raster.valid.any() else None

        needed, reach = _needed(within, onto, grid, halo_px)
        batch_size = fitting_batch_size(tiling, self.hardware)
        tiles = predict_tiles(self.network, read, grid.shape, tiling, batch_size, needed)
        reader, count = TileReader(tiles, spec.outputs, 2 * reach), len(spec.classes)

        def on_working_grid(window: Window) -> Pixels:
            maps = reader.read(window)
            maps = np.delete(maps, count, axis=0) if spec.boxes else maps[:count]  # the background
            return Pixels(maps, np.ones(window.shape, bool))

        return lambda window: resample(on_working_grid, grid, onto, window).values

    def _check(self, scene: Scene, values: Array) -> bool:
        """Check the range of these pixels, and say whether there were any."""
        if values.size:
            spec = self.member.spec
            check_range(scene, dict(zip(spec.inputs, values, strict=True)), spec.levels)
        return values.size > 0


def _needed(within: Window, onto: Grid, working: Grid, halo_px: int) -> tuple[Window, int]:
    """The working pixels behind a window of `onto`, and how far a block reaches beyond its own."""
    if working == onto:
        return within.grown(halo_px), halo_px
    to_working = ~working.transform @ onto.transform
    reach = math.ceil((halo_px + 1) * max(to_working.a, to_working.e)) + KERNEL_REACH_PX
    left, top, right, bottom = map(
        round, apply_affine(Grid(onto.shape).outline(within), to_working).bounds
    )
    return Window(top, left, bottom, right).grown(reach + 1), reach
