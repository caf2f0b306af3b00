"""One class of one tile, between pixels and WKT."""

import numpy as np
from numpy.typing import ArrayLike

from satseg.core.errors import InputError
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.rules import DEFAULT_THRESHOLD
from satseg.core.types import Array, Shape
from satseg.datasets.wkt import dstl_transform, parse_wkt, to_wkt
from satseg.vectors.class_maps import distinct, open_predictions
from satseg.vectors.labels import report_repairs
from satseg.vectors.mosaic import PolygonOptions, pixel_polygons
from satseg.vectors.rasterize import Coverage


def mask_to_wkt(
    mask: ArrayLike,
    xmax: float,
    ymin: float,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    min_area_px: float | None = None,
    simplify_px: float | None = None,
) -> str:
    """A valid multipolygon from a (row, column) array.

    Booleans and integers are a mask, traced exactly along pixel edges. Floats are probabilities,
    traced between pixel centres at `threshold` and by default simplified by a quarter of a pixel.
    """
    values = np.asarray(mask)
    if values.ndim != 2 or values.size == 0:
        raise InputError(f"the mask has shape {values.shape}; give one class as (row, column).")
    is_mask = values.dtype.kind != "f"
    if is_mask and values.dtype != bool and np.count_nonzero(distinct(values)) > 1:
        raise InputError(
            "the mask holds several non-zero integers. Give one class (`mask == 3`), or "
            "probabilities as floats from 0 to 1."
        )
    transform = dstl_transform((values.shape[0], values.shape[1]), xmax, ymin)
    band = values.astype(bool, copy=False) if is_mask else values
    grid = Grid((band.shape[0], band.shape[1]))
    raster = Raster(band[None], grid, ("mask",), np.ones(band.shape, bool))
    settings = {"min_area": min_area_px, "simplify": simplify_px}
    thresholds = {} if is_mask else {"mask": threshold}
    options = PolygonOptions.parse(settings | {"thresholds": thresholds}, "mask_to_wkt")
    return to_wkt(pixel_polygons(open_predictions(raster)[0], options)["mask"], transform)


def wkt_to_mask(
    wkt: str, shape: Shape, xmax: float, ymin: float, *, coverage: bool = False
) -> Array:
    """The pixels whose centres are inside, or with `coverage` the exact fraction of each."""
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"the shape must be (rows, columns), not {shape}.")
    polygons, repaired = parse_wkt(wkt, "wkt_to_mask")
    report_repairs(repaired, "wkt_to_mask")
    grid = Grid((shape[0], shape[1]), dstl_transform(shape, xmax, ymin))
    cover = Coverage.of(polygons, grid, centres=not coverage)
    return cover.read(grid.window, np.float32 if coverage else bool)
