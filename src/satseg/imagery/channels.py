"""What each name means for a scene's files: a stored band, a sharpened one, or an index."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from satseg.core.errors import InputError
from satseg.core.types import Array
from satseg.imagery.files import ImageFile
from satseg.imagery.indices import INDICES, Index, sharpen
from satseg.imagery.sensors import RGB

log = logging.getLogger(__name__)

_SHARPEN_FROM_RATIO = 1.5


class Layer(NamedTuple):
    """A band of a file, by position; `blurred_to` lowers it to another file's resolution."""

    file: int
    band: int
    blurred_to: int | None = None


class Channel(NamedTuple):
    """Layers, and the formula that makes one channel of them."""

    layers: tuple[Layer, ...]
    formula: Callable[..., Array] | None = None


def catalogue(files: Sequence[ImageFile]) -> tuple[dict[str, Channel], tuple[str, ...]]:
    """Every channel that the files can give, and the names of those that are distinct bands."""
    stored = _stored_layers(files)
    bands: dict[str, Channel] = {}
    for name, (sharp, *coarse) in stored.items():
        if coarse:
            bands[name], bands[f"ms_{name}"] = Channel((sharp,)), Channel((coarse[0],))
        elif name in RGB and "pan" in stored and _is_much_finer(files, stored["pan"][0], sharp):
            pan = stored["pan"][0]
            bands[name] = Channel((sharp, pan, pan._replace(blurred_to=sharp.file)), sharpen)
            bands[f"ms_{name}"] = Channel((sharp,))
        else:
            bands[name] = Channel((sharp,))
    multispectral = {name: layers[-1] for name, layers in stored.items()}
    aliases = {
        f"ms_{name}": Channel((multispectral[name],))
        for name in RGB
        if name in stored and "nir" in stored
    }
    indices = {
        name: _index_channel(files, index, tuple(multispectral[band] for band in index.bands))
        for name, index in INDICES.items()
        if set(index.bands) <= stored.keys()
    }
    return aliases | indices | bands, tuple(bands)


def _stored_layers(files: Sequence[ImageFile]) -> dict[str, list[Layer]]:
    """The layers of each name, the sharpest first."""
    stored: dict[str, list[Layer]] = {}
    everything = (Layer(f, b) for f, file in enumerate(files) for b in range(len(file.bands)))
    for number, layer in enumerate(everything, 1):
        stored.setdefault(files[layer.file].bands[layer.band] or f"b{number}", []).append(layer)

    def sharpness(layer: Layer) -> tuple[int, int]:
        file = files[layer.file]
        return round(4 * math.log2(file.grid.pixel_size / files[0].grid.pixel_size)), len(
            file.bands
        )

    for name, layers in stored.items():
        layers.sort(key=sharpness)
        # One sharp file and one with more colours is the only way to have a colour twice.
        counts = [len(files[layer.file].bands) for layer in layers]
        if len(layers) > 2 or len(set(counts)) < len(counts):
            paths = " and ".join(files[layer.file].path for layer in layers)
            raise InputError(f"{paths} each have a band {name!r}. Give them different `bands`.")
    return stored


def _is_much_finer(files: Sequence[ImageFile], fine: Layer, coarse: Layer) -> bool:
    sizes = files[coarse.file].grid.pixel_size, files[fine.file].grid.pixel_size
    return sizes[0] >= _SHARPEN_FROM_RATIO * sizes[1]


def _index_channel(files: Sequence[ImageFile], index: Index, layers: tuple[Layer, ...]) -> Channel:
    file = files[layers[0].file]
    unscaled = file.scales[layers[0].band] == 1 and "int" in file.dtype
    if not (index.needs_reflectance and unscaled):
        return Channel(layers, index.formula)
    if file.dtype == "uint8":
        return Channel(layers, lambda *bands: index.formula(*(band / 255 for band in bands)))

    def on_counts(*bands: Array) -> Array:
        _warn_of_counts()
        return index.formula(*bands)

    return Channel(layers, on_counts)


@cache
def _warn_of_counts() -> None:
    log.warning(
        "evi and savi need values from 0 to 1, and get raw counts: give --sensor or --scale"
    )
