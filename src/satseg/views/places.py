"""The places where a result is most wrong, each as four pictures."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from satseg.core.grid import Grid
from satseg.core.objects import Objects
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.evaluation.areas import AreaComparison
from satseg.evaluation.objects import ObjectComparison
from satseg.vectors.rasterize import cover
from satseg.views.colours import CONFUSED, FALSE, MISSED, UNSCORED, class_colours, rgb
from satseg.views.pictures import data_uri, painted, shown_bands, stretched

_SIDE_PX = 512
_CELLS_A_SIDE, _MOST_CELLS = 256, 1_000_000
_MARK_PX = 6


class Place(NamedTuple):
    """`layers` are pictures by name, the first of them opaque."""

    errors: float
    caption: str
    layers: dict[str, str]


def errors_by_window(compared: AreaComparison | ObjectComparison) -> list[tuple[float, Window]]:
    """Wrong objects or roughly the wrong pixels, the most first. Unlabelled ground is left out."""
    shape = compared.scene.grid.shape
    counts = [math.ceil(side / _SIDE_PX) for side in shape]
    coarse = Grid(shape).stretched((counts[0], counts[1]))
    if isinstance(compared, ObjectComparison):
        x, y = Objects.joined(compared.mistakes()).centres.T
        errors = np.histogram2d(y, x, counts, [(0, side) for side in shape])[0]
    else:
        errors = _wrong_pixels(compared, counts)
    known = compared.known_px
    shown = np.ones(counts) if known is None else cover(known, coarse)
    rows, columns = (np.arange(n + 1) * side // n for n, side in zip(counts, shape, strict=True))
    windows = (
        (float(errors[r, c]), Window(*map(int, (rows[r], columns[c], rows[r + 1], columns[c + 1]))))
        for r, c in np.argwhere(shown > 0)
    )
    return sorted(windows, key=lambda entry: -entry[0])


def draw_place(compared: AreaComparison | ObjectComparison, errors: float, window: Window) -> Place:
    scene, colours = compared.scene, class_colours(compared.classes)
    imagery = stretched(scene.read(shown_bands(scene.present_bands, None), window))
    if isinstance(compared, ObjectComparison):
        unit, overlays = "missed or false", _object_layers(compared, window, colours)
    else:
        unit, (errors, overlays) = "wrong pixels", _area_layers(compared, window, colours)
    if compared.known_px is not None:
        unscored = cover(compared.known_px, Grid(scene.grid.shape).cropped(window)) < 0.5
        for overlay in overlays:
            overlay[unscored] = (*rgb(UNSCORED), 200)
    layers = dict(zip(("truth", "prediction", "errors"), map(data_uri, overlays), strict=True))
    where = f", row {window.top}, column {window.left}" * (window != scene.grid.window)
    caption = f"{scene.id}{where}: {errors:,.0f} {unit}"
    return Place(errors, caption, {"imagery": data_uri(imagery, photograph=True), **layers})


def _wrong_pixels(compared: AreaComparison, counts: list[int]) -> Array:
    cells = int(np.clip(math.sqrt(_MOST_CELLS / math.prod(counts)), 1, _CELLS_A_SIDE))
    grid = compared.grid.stretched((counts[0] * cells, counts[1] * cells))
    true, found = _shares(compared, grid)
    wrong = np.abs(true - found).max(axis=0).reshape(counts[0], cells, counts[1], cells)
    return np.asarray(wrong.sum(axis=(1, 3)) * compared.grid.window.size / grid.window.size)


def _shares(compared: AreaComparison, grid: Grid) -> list[Array]:
    return [
        np.stack([cover(polygons, grid) for polygons in own.values()])
        for own in (compared.true, compared.found)
    ]


def _area_layers(
    compared: AreaComparison, window: Window, colours: Mapping[str, str]
) -> tuple[float, list[Array]]:
    """The wrong pixels, counted in full, and the pictures."""
    true, found = _shares(compared, compared.grid.cropped(window))
    missed, false = (true - found).max(axis=0).clip(0), (found - true).max(axis=0).clip(0)
    confused = np.minimum(missed, false)
    return float(np.maximum(missed, false).sum()), [
        *(painted(list(shares), list(colours.values())) for shares in (true, found)),
        painted([missed - confused, false - confused, confused], [MISSED, FALSE, CONFUSED]),
    ]


def _object_layers(
    compared: ObjectComparison, window: Window, colours: Mapping[str, str]
) -> list[Array]:
    missed, false = compared.mistakes()
    true, found, errors = np.zeros((3, *window.shape, 4), np.uint8)
    _outline(true, compared.true, window, colours)
    _outline(found, compared.found, window, colours)
    _outline(errors, missed, window, dict.fromkeys(colours, MISSED))
    _outline(errors, false, window, dict.fromkeys(colours, FALSE))
    return [true, found, errors]


def _outline(picture: Array, objects: Objects, window: Window, colours: Mapping[str, str]) -> None:
    seen = objects[shapely.intersects(objects.geometry, Grid(window.shape).outline(window))]
    scale = max(window.shape) / _SIDE_PX
    is_point = shapely.area(seen.geometry) == 0
    shapes = shapely.buffer(seen.geometry, is_point * max(_MARK_PX * scale, 4), quad_segs=4)
    for shape, name in zip(shapes, seen.classes, strict=True):
        ring = np.rint(shapely.get_coordinates(shape) - window[1::-1] - 0.5).astype(np.int32)
        width = 2 if scale > 0.6 else 1
        for colour, thickness in (((255, 255, 255), width + 1), (rgb(colours[name]), width)):
            cv2.polylines(picture, [ring], True, (*colour, 255), thickness)
