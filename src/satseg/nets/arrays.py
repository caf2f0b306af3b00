"""Any torch module over an array in memory."""

from itertools import chain

import numpy as np
from torch import Tensor, nn

from satseg.core.errors import InputError
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.nets.build import size_multiple
from satseg.nets.hardware import choose_hardware
from satseg.nets.inference import optimised_if_faithful, probability_network
from satseg.nets.tiler import Tiling, fitting_batch_size, paste, predict_tiles, read_mirrored

_SAMPLE_PX = 64


def predict_tiled(
    module: nn.Module,
    array: Array | Tensor,
    *,
    tta: str = "d4",
    mean: str = "arithmetic",
    tile_px: int = 768,
    margin_px: int = 16,
    multiple_px: int | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Array:
    """Probabilities as (class, row, column), from any torch module that returns logits.

    `array` is (channel, row, column), scaled as the module expects. `tta` is `d4` or `none`, and
    the `mean` of the views `arithmetic` or `geometric`. The module gets tiles of `tile_px` or less
    with `margin_px` all round, their sides rounded up to `multiple_px` (by default 32).
    """
    image = array.detach().float().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)
    if image.ndim != 3 or image.size == 0:
        raise InputError(f"the array has shape {image.shape}; give (channel, row, column).")
    if tile_px < 1 or margin_px < 0 or (batch_size is not None and batch_size < 1):
        raise InputError("tile_px and batch_size must be positive, and margin_px not negative.")
    if not np.isfinite(image).all():
        raise InputError("the array holds NaN or infinity, which would spread. Fill those pixels.")
    tiling = Tiling(tile_px, margin_px, multiple_px or size_multiple(module))
    shape = image.shape[1], image.shape[2]

    def read(window: Window) -> Array:
        return image[window.slices]

    top, left, side = shape[0] // 2, shape[1] // 2, min(tile_px, _SAMPLE_PX)
    sample = read_mirrored(
        read, tiling.context(Window(top, left, top + side, left + side), shape), shape
    )
    assert sample is not None
    hardware = choose_hardware(module, device, precision)
    forward, hardware = optimised_if_faithful(module, hardware, sample[None])
    network = probability_network(forward, hardware, tta=tta, mean=mean)
    batch_size = batch_size or fitting_batch_size(tiling, hardware)
    tiles = predict_tiles(network, read, shape, tiling, batch_size)
    first = next(tiles)
    assert first[1] is not None
    return paste(chain([first], tiles), Window.covering(shape), len(first[1]))
