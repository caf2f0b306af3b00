"""Imagery and class maps as arrays of screen colours."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.schema import split_names
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.imagery.sensors import RGB
from satseg.views.colours import rgb

_COMPOSITES = {"true": RGB, "false": ("nir", "red", "green")}
_PERCENTILES = 1, 99
_OPACITY = 0.8
_MOST_PX_AT_A_GLANCE = 40e6


def shown_bands(available: Sequence[str], wanted: Sequence[str] | str | None) -> tuple[str, ...]:
    """By default true colour, or else the first three bands, or the first."""
    if wanted is None:
        first = available[: 3 if len(available) >= 3 else 1]
        return RGB if set(RGB) <= set(available) else tuple(first)
    return _COMPOSITES.get(str(wanted)) or tuple(split_names(wanted))


def glimpse(grid: Grid) -> Window:
    """What a quick look reads: all of a scene, or the middle of a vast one."""
    return grid.window if grid.window.size <= _MOST_PX_AT_A_GLANCE else middle(grid, 2000)


def middle(grid: Grid, side_px: int) -> Window:
    row, column = (side // 2 for side in grid.shape)
    return Window(row, column, row, column).grown(side_px // 2).overlap(grid.window)


def screen_grid(grid: Grid, side_px: int) -> Grid:
    """The same extent in no more pixels than a picture needs."""
    shrink = max(max(grid.shape) / side_px, 1)
    rows, columns = (max(round(side / shrink), 1) for side in grid.shape)
    return grid.stretched((rows, columns))


def stretched(raster: Raster) -> Array:
    """RGBA bytes of one band or three, between each one's 1st and 99th percentile."""
    picture = np.zeros((*raster.grid.shape, 4), np.uint8)
    if raster.valid.any():
        values = raster.array.astype(np.float32).transpose(1, 2, 0)
        low, high = np.percentile(values[raster.valid], _PERCENTILES, axis=0)
        picture[..., :3] = 255 * np.clip((values - low) / np.maximum(high - low, 1e-12), 0, 1)
    picture[..., 3] = 255 * raster.valid
    return picture


def painted(shares: Sequence[Array], colours: Sequence[str]) -> Array:
    """RGBA bytes. The smallest class on a pixel gives its colour, so that it stays visible."""
    picture = np.zeros((*shares[0].shape, 4), np.uint8)
    for index in np.argsort([-share.sum(dtype=float) for share in shares], kind="stable"):
        alpha = (255 * _OPACITY * shares[index]).astype(np.uint8)
        shows = alpha > picture[..., 3] // 2
        picture[shows, :3] = rgb(colours[index])
        np.maximum(picture[..., 3], alpha, out=picture[..., 3])
    return picture


def data_uri(picture: Array, *, photograph: bool = False) -> str:
    """RGBA bytes as an image that lives inside a page."""
    if photograph:
        bgr = picture[..., 2::-1] * (picture[..., 3:] > 0)
        content = cv2.imencode(".jpeg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
        return embedded(content.tobytes(), "jpeg")
    return embedded(cv2.imencode(".png", picture[..., [2, 1, 0, 3]])[1].tobytes(), "png")


def embedded(content: bytes, kind: str) -> str:
    """An image file as a URI that holds it."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
