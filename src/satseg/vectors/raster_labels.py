"""One class raster of labels, traced into polygons on scenes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio.enums import ColorInterp

from satseg.core.description import LabelSpec
from satseg.core.errors import InputError
from satseg.core.geotiff import grid_of, reading
from satseg.core.grid import Grid, apply_affine, reproject, reproject_outline
from satseg.core.types import Array, Geometries
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.vectors.class_maps import MOST_CLASSES, distinct, read_with_validity, strips
from satseg.vectors.cracks import Strip
from satseg.vectors.geometry import as_array, intersect, repair
from satseg.vectors.labels import NO_CLASS, no_overlap, value_text
from satseg.vectors.tracer import Tracer

BACKGROUND_VALUES = ("0", "#000000")
_INVALID = -(2**31)


class RasterFile:
    """Values are whole numbers, or colours as `#rrggbb`. Nodata has the empty value."""

    is_empty = False
    scene_ids = None

    def __init__(self, path: str, spec: LabelSpec) -> None:
        self.path = path
        named = [*spec.ignore, *(v for values in (spec.classes or {}).values() for v in values)]
        self._named = {value_text(value).lower() for value in named}
        with reading(path), rasterio.open(path) as file:
            self._grid, self._is_colour = grid_of(file), file.count in (3, 4)
            wants_colours = any(value.startswith("#") for value in self._named)
            paletted = file.colorinterp[0] == ColorInterp.palette
            self._palette = file.colormap(1) if paletted and wants_colours else None
            self._nodata_is_class = value_text(file.nodata) in self._named
            is_stack = self._is_colour and file.read(out_shape=(file.count, 64, 64)).max() == 1
            if file.count not in (1, 3, 4) or is_stack:
                raise InputError(
                    f"{path} has {file.count} bands, and a class raster has one, or three of "
                    "colour. If each band is a class, turn it into vectors with satseg polygons."
                )
        self.is_placed = self._grid.is_placed
        if self._named and wants_colours != (self._is_colour or self._palette is not None):
            kind = 'colours such as "#ff0000"' if self._is_colour else "numbers"
            raise InputError(f"{path} holds {kind}, so write `classes` and `ignore` in that way.")

    def reaches(self, scene: Scene) -> bool:
        return self._window_over(scene).size > 0

    def no_overlap(self, scene: Scene) -> InputError:
        outline = reproject_outline(self._grid.footprint, self._grid.crs, scene.grid.crs)
        return no_overlap(self.path, outline.bounds, scene)

    @cached_property
    def values(self) -> set[str]:
        codes: set[int] = set()
        for _, block in self._strips(self._grid.window):
            codes.update(self._distinct(block, codes))
        return set(map(self._text, codes)) - {NO_CLASS}

    def on(self, scene: Scene) -> dict[str, Geometries]:
        """Disjoint polygons by value, in the scene's coordinates. Together they tile the file."""
        window = self._window_over(scene)
        tracers: dict[int, Tracer] = {}
        traced: defaultdict[str, list[Geometries]] = defaultdict(list)
        for rows, block in self._strips(window):
            for code in self._distinct(block, set(tracers)):
                tracers.setdefault(code, Tracer(window.shape))
            for code, tracer in tracers.items():
                mask = block == code
                strip = Strip(mask, mask, None, None, rows.top, rows.bottom)
                traced[self._text(code)].append(tracer.add(strip).polygons)
        grid = self._placed(scene).cropped(window)
        return {
            value: _to_scene(np.concatenate(parts), grid, scene) for value, parts in traced.items()
        }

    def extent_on(self, scene: Scene) -> Geometries | None:
        """The part of the scene that the file covers, or None for all of it."""
        own = self._placed(scene)
        outline = reproject_outline(own.footprint, own.crs, scene.grid.crs)
        whole = scene.grid.footprint
        return None if outline.covers(whole) else intersect(as_array(outline), as_array(whole))

    def _placed(self, scene: Scene) -> Grid:
        """A mask with no usable CRS belongs to the scene whose grid it repeats."""
        own, grid = self._grid, scene.grid
        if own.is_placed and grid.is_placed:
            return Grid(own.shape, own.transform, grid.crs and (own.crs or grid.crs))
        if own.shape != grid.shape:
            raise InputError(
                f"{self.path} is {own.shape} px and scene {scene.id} is {grid.shape}, and one of "
                "them has no georeferencing to place it by. Make them the same size."
            )
        return grid

    def _window_over(self, scene: Scene) -> Window:
        own = self._placed(scene)
        outline = reproject_outline(scene.grid.footprint, scene.grid.crs, own.crs)
        bounds = (
            np.nan_to_num(apply_affine(outline, ~own.transform).bounds).clip(-1e9, 1e9).round(3)
        )
        (left, top), (right, bottom) = np.floor(bounds[:2]), np.ceil(bounds[2:])
        return Window(int(top), int(left), int(bottom), int(right)).overlap(own.window)

    def _strips(self, window: Window) -> Iterator[tuple[Window, Array]]:
        """Rows of `window`, and their codes with one more row on either side."""
        for rows in strips(Grid(window.shape)):
            top, bottom = window.top + rows.top - 1, window.top + rows.bottom + 1
            with reading(self.path), rasterio.open(self.path) as file:
                yield (
                    rows,
                    self._codes(file, window.overlap(window._replace(top=top, bottom=bottom))),
                )

    def _codes(self, file: Any, window: Window) -> Array:
        values, valid = read_with_validity(file, window, alpha_masks=True)
        if self._nodata_is_class:
            valid = np.ones_like(valid)
        if values.dtype.kind == "f":
            valid &= np.isfinite(values[0])
            values = np.where(valid, values, 0)
            if (values % 1).any():
                raise InputError(
                    f"{self.path} holds fractions. A class raster holds whole numbers."
                )
        codes = values[0].astype(np.int32)
        if self._is_colour:
            codes = codes << 16 | values[1].astype(np.int32) << 8 | values[2].astype(np.int32)
            # In a drawing, the transparent part is the background.
            return np.where(valid, codes, 0 if file.count == 4 else _INVALID)
        return np.where(valid, codes, _INVALID)

    def _distinct(self, codes: Array, so_far: set[int]) -> list[int]:
        found: list[int] = distinct(codes).tolist()
        if len(so_far.union(found)) > MOST_CLASSES:
            raise InputError(
                f"{self.path} holds more than {MOST_CLASSES} different values. Class rasters must "
                "be saved without loss (not as JPEG) and resized by nearest neighbour."
            )
        return found

    def _text(self, code: int) -> str:
        if code == _INVALID:
            return NO_CLASS
        if self._palette is not None:
            return "#{:02x}{:02x}{:02x}".format(*self._palette[code][:3])
        return f"#{code:06x}" if self._is_colour else str(code)


def _to_scene(polygons: Geometries, grid: Grid, scene: Scene) -> Geometries:
    if grid.crs == scene.grid.crs:
        return np.asarray(apply_affine(polygons, grid.transform))
    bendable = apply_affine(shapely.segmentize(polygons, 16), grid.transform)
    return repair(reproject(bendable, grid.crs, scene.grid.crs))[0]
