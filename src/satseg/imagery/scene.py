"""The files that show one piece of ground, read by band name onto one grid."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from satseg.core.digests import digest
from satseg.core.errors import InputError, MissingError, listing
from satseg.core.grid import Grid, reproject_outline
from satseg.core.raster import Raster
from satseg.core.schema import split_names
from satseg.core.threads import map_all
from satseg.core.types import Array, Mask, Pixels
from satseg.core.window import Window
from satseg.imagery.channels import Channel, Layer, catalogue
from satseg.imagery.files import ImageFile
from satseg.imagery.indices import INDICES
from satseg.imagery.registration import Shift, register
from satseg.imagery.resample import resample, source_px_per_px

_BLOCK_SOURCE_PX = 400_000  # a block's planes then stay in the CPU's cache
_BLOCK_WIDTH_PX = 4096
_SAME_RESOLUTION = 1.05
_SAME_ASPECT = 1.1
_registering = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """Lazy imagery. The finest file sets the grid; of equally fine ones, the first.

    `absent` names files that the data set describes and does not have, for error messages.
    """

    id: str
    sources: tuple[ImageFile, ...]
    register_bands: bool | None = None
    absent: tuple[str, ...] = ()

    def __repr__(self) -> str:
        rows, columns = self.grid.shape
        return f"<Scene {self.id} {rows} × {columns}: {', '.join(self.bands)}>"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import scene_html

        return scene_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_catalogue"}

    @cached_property
    def files(self) -> tuple[ImageFile, ...]:
        """The sources, each with a grid in coordinates that the others share."""
        return _place_together(self.id, self.sources)

    @property
    def grid(self) -> Grid:
        return self.finest_file.grid

    @property
    def bands(self) -> tuple[str, ...]:
        """The distinct bands. Indices can be read as well."""
        return self._catalogue[1]

    @property
    def present_bands(self) -> tuple[str, ...]:
        """The bands whose files are not missing."""
        layers = {name: self._catalogue[0][name].layers for name in self.bands}
        return tuple(n for n in layers if all(self.files[layer.file].exists for layer in layers[n]))

    @property
    def shifts(self) -> dict[str, Shift]:
        """What registration found for each file, by path."""
        return {file.path: self._shift(file) for file in self.files if file.exists}

    @cached_property
    def digest(self) -> str:
        """Changes with the files' content or their description, and not with where they lie."""
        return digest(self.register_bands, *(file.digest for file in self.sources if file.exists))

    @property
    def is_registered(self) -> bool:
        return not self.grid.is_placed if self.register_bands is None else self.register_bands

    def window(self, part: Any) -> Window:
        """From a pair of row and column slices, or a rasterio window. None is the whole scene."""
        return _as_window(part, self.grid)

    def plot(
        self, bands: Sequence[str] | str | None = None, *, window: Any = None, ax: Any = None
    ) -> Any:
        """Show three bands, one band or index, or `true` or `false` colour. Gives the axes."""
        from satseg.views.plots import plot_scene

        return plot_scene(self, bands, ax, window)

    def has(self, name: str) -> bool:
        return name in self._catalogue[0]

    def layers(self, names: Sequence[str], *, for_model: bool = False) -> list[Layer]:
        """The stored bands behind these names. An error says what is missing."""
        channels = [self._channel(name, for_model) for name in names]
        return list(dict.fromkeys(layer for channel in channels for layer in channel.layers))

    def ingredients(self, index: str) -> tuple[list[str], Callable[..., Array]] | None:
        """The bands that an index is computed from, and its formula. None for other channels."""
        layers, formula = self._channel(index)
        if index in self.bands or index not in INDICES or formula is None:
            return None
        stored = {self._catalogue[0][name]: name for name in self.bands}
        return [stored[Channel((layer,))] for layer in layers], formula

    def read(
        self,
        bands: Sequence[str] | str | None = None,
        window: Any = None,
        *,
        grid: Grid | None = None,
    ) -> Raster:
        """Aligned float32 channels, by default all bands of the whole scene.

        `window` is a pair of row and column slices, or a rasterio window. `grid` replaces the
        scene's own, as `scene.grid.scaled(4)` does for pixels four times as large.
        """
        names = self.bands if bands is None else tuple(split_names(bands))
        if not names:
            raise InputError(f"no band was named. Scene {self.id} has {listing(self.bands)}.")
        grid = grid or self.grid
        window = _as_window(window, grid)
        layers, channels = self.layers(names), [self._channel(name) for name in names]
        array = np.empty((len(names), *window.shape), np.float32)
        valid = np.empty(window.shape, bool)

        def fill(block: Window) -> None:
            place = block.within(window).slices
            planes, valid[place] = self._read_layers(layers, grid, block)
            for out, (sources, formula) in zip(array[place], channels, strict=True):
                parts = [planes[layer] for layer in sources]
                out[:] = formula(*parts) if formula else parts[0]
            if not valid[place].all():
                array[place] *= valid[place]

        map_all(fill, self._blocks(grid, window))
        return Raster(array, grid.cropped(window), names, valid, self.id)

    def validity(self, bands: Sequence[str], window: Window, grid: Grid | None = None) -> Mask:
        """The `valid` of `read`, without computing the channels."""
        grid = grid or self.grid
        layers = [layer for layer in self.layers(bands) if layer.blurred_to is None]
        valid = np.empty(window.shape, bool)
        for block in self._blocks(grid, window):
            valid[block.within(window).slices] = self._read_layers(layers, grid, block, False)[1]
        return valid

    @cached_property
    def _catalogue(self) -> tuple[dict[str, Channel], tuple[str, ...]]:
        return catalogue(self.files)

    @cached_property
    def finest_file(self) -> ImageFile:
        finest = min(file.grid.pixel_size for file in self.files)
        reference = next(f for f in self.files if f.grid.pixel_size <= finest * _SAME_RESOLUTION)
        self._require_present(reference, "its grid")
        return reference

    @cached_property
    def _shifts(self) -> dict[ImageFile, Shift]:
        return {self.finest_file: Shift()}

    def _shift(self, file: ImageFile) -> Shift:
        if self.is_registered and file not in self._shifts:
            with _registering:
                if file not in self._shifts:
                    self._shifts[file] = register(file, self.finest_file)
        return self._shifts.get(file, Shift())

    def _channel(self, name: str, for_model: bool = False) -> Channel:
        if not self.has(name):
            raise self._lacks(name, for_model)
        channel = self._catalogue[0][name]
        for layer in channel.layers:
            self._require_present(self.files[layer.file], f"band {name!r}")
        return channel

    def _lacks(self, name: str, for_model: bool) -> InputError:
        parts = INDICES[name].bands if name in INDICES else (name,)
        band = next(part for part in parts if not self.has(part))
        purpose = f", which {name} needs" if band != name else ""
        problem = f"scene {self.id} has no band {band!r}{purpose} (it has {listing(self.bands)})."
        remedy = "Name the bands with --bands or --sensor"
        if self.absent:
            remedy = f"These files are missing: {listing(self.absent)}. Add them"
        if for_model:
            return InputError(f"{problem} The model needs it. {remedy}, or use another model.")
        at_hand = f"--set inputs={','.join(self.bands)}"
        return InputError(f"{problem} {remedy}, or train on the bands at hand with {at_hand}")

    def _require_present(self, file: ImageFile, purpose: str) -> None:
        if not file.exists:
            raise MissingError(
                f"{file.path} is missing, and scene {self.id} needs it for {purpose}. Add the "
                "file, or leave the scene out with --scenes."
            )

    def _blocks(self, grid: Grid, window: Window) -> Iterator[Window]:
        ratio = max(source_px_per_px(self.grid, grid), 1)
        width = max(min(window.shape[1], int(_BLOCK_WIDTH_PX / ratio)), 1)
        return window.blocks(max(int(_BLOCK_SOURCE_PX / ratio**2 / width), 1), width)

    def _read_layers(
        self, layers: Sequence[Layer], grid: Grid, window: Window, with_values: bool = True
    ) -> tuple[dict[Layer, Array], Mask]:
        """Read each file once. A pixel is valid where all the layers are."""
        by_source: dict[tuple[int, int | None], list[Layer]] = {}
        for layer in layers:
            by_source.setdefault((layer.file, layer.blurred_to), []).append(layer)
        planes: dict[Layer, Array] = {}
        valid = np.ones(window.shape, bool)
        for (index, blurred_to), group in by_source.items():
            file = self.files[index]
            read = partial(self._read_file, file, [layer.band for layer in group], with_values)
            if blurred_to is None:
                pixels = self._aligned(read, file, grid, window)
                valid &= pixels.valid
            else:
                coarse = self.files[blurred_to]
                coarse_grid = self._shift(coarse).corrected(coarse.grid)
                blurred = partial(self._aligned, read, file, coarse_grid)
                pixels = self._aligned(blurred, coarse, grid, window)
            planes.update(zip(group, pixels.values, strict=False))
        return planes, valid

    def _aligned(self, read: Any, file: ImageFile, grid: Grid, window: Window) -> Pixels:
        """The strip that a shift uncovers repeats the border, so that it is predicted too."""
        shift = self._shift(file)
        return resample(read, shift.corrected(file.grid), grid, window, slack_px=shift.px)

    def _read_file(
        self, file: ImageFile, bands: Sequence[int], with_values: bool, window: Window
    ) -> Pixels:
        # A height model is 0 on the ground and infrared can be 0 on water, so a file of one or
        # two bands cannot tell fill by itself.
        decides_alone = len(file.bands) >= 3 or file.bands == ("pan",)
        confirm = None if decides_alone else partial(self._blank_elsewhere, file)
        values, valid = file.read(bands, window, confirm)
        return Pixels(values if with_values else values[:0], valid)

    def _blank_elsewhere(self, file: ImageFile, window: Window) -> Mask:
        blank = np.ones(window.shape, bool)
        for other in self.files:
            if other is not file and other.exists:
                blank &= ~resample(partial(other.read, [0]), other.grid, file.grid, window).valid
        return blank


def _place_together(scene: str, files: Sequence[ImageFile]) -> tuple[ImageFile, ...]:
    """Files with no georeferencing are taken to show the same extent."""
    first = files[0]
    for file in files[1:]:
        if (file.grid.is_placed, not file.grid.crs) != (first.grid.is_placed, not first.grid.crs):
            raise InputError(
                f"scene {scene}: of {first.path} and {file.path}, only one is georeferenced. "
                "Give the other its CRS and position."
            )
    if first.grid.is_placed:
        for file in files[1:]:
            _require_overlap(scene, first, file)
        return tuple(files)
    widest = max(file.grid.shape[1] for file in files)
    base = next(file for file in files if file.grid.shape[1] * _SAME_RESOLUTION >= widest)
    for file in files:
        ratios = np.divide(base.grid.shape, file.grid.shape)
        if file.exists and ratios.max() > (_SAME_ASPECT + 1 / min(file.grid.shape)) * ratios.min():
            raise InputError(
                f"scene {scene}: {file.path} is {file.grid.shape} px and {base.path} is "
                f"{base.grid.shape}, so they cannot show the same ground. Check the files."
            )
    return tuple(replace(file, grid=base.grid.stretched(file.grid.shape)) for file in files)


def _require_overlap(scene: str, first: ImageFile, other: ImageFile) -> None:
    outline = reproject_outline(other.grid.footprint, other.grid.crs, first.grid.crs)
    if first.exists and other.exists and not outline.intersects(first.grid.footprint):
        raise InputError(
            f"scene {scene}: {first.path} covers {first.grid.footprint.bounds} and {other.path} "
            f"covers {outline.bounds}, with no overlap. Check the files and their CRS."
        )


def _as_window(window: Any, grid: Grid) -> Window:
    if window is None:
        return grid.window
    if isinstance(window, Window):
        return window
    rows, columns = window.toslices() if hasattr(window, "toslices") else window
    (top, bottom, down), (left, right, across) = map(slice.indices, (rows, columns), grid.shape)
    if (down, across) != (1, 1):
        raise InputError("a window cannot have a step. Use grid=scene.grid.scaled(n).")
    if bottom <= top or right <= left:
        raise InputError(f"the window holds no pixel of a scene of {grid.shape}.")
    return Window(top, left, bottom, right)
