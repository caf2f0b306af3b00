"""DSTL's coordinates, and its multipolygons as text."""

import math

import numpy as np
import shapely
from affine import Affine

from satseg.core.errors import InputError
from satseg.core.grid import apply_affine
from satseg.core.types import Geometries, Shape
from satseg.vectors.geometry import as_array, polygon_parts, single_parts
from satseg.vectors.labels import clean_polygons, require_finite

EMPTY_WKT = "MULTIPOLYGON EMPTY"
_STEPS_PER_PX = 200  # the written numbers are at least this much finer than a pixel
_FEWEST_DECIMALS = 8


def dstl_transform(shape: Shape, xmax: float, ymin: float) -> Affine:
    """From (column, row) to DSTL's coordinates, in which Xmax falls on W² / (W + 1), not on W."""
    if not (0 < xmax < math.inf and -math.inf < ymin < 0):
        raise InputError(f"Xmax must be positive and Ymin negative, not {xmax} and {ymin}.")
    height, width = shape
    return Affine.scale(xmax * (width + 1) / width**2, ymin * (height + 1) / height**2)


def parse_wkt(text: str, where: object) -> tuple[Geometries, int]:
    """Valid, disjoint polygons from WKT, and how many had to be repaired."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            geometry = as_array(shapely.from_wkt(text))
    except (shapely.errors.GEOSException, NotImplementedError) as error:
        cut = "A spreadsheet cuts cells at 32,767 characters: " if len(text) == 32_767 else ""
        raise InputError(
            f"{where}: broken WKT ({str(error)[:100].strip()}). {cut}Restore the text, or write "
            f"{EMPTY_WKT} for no polygons."
        ) from None
    require_finite(geometry, where)
    parts = single_parts(geometry)[0]
    if (shapely.get_dimensions(parts) < 2).any():
        raise InputError(f"{where} holds points or lines. Only polygons cover ground; remove them.")
    return clean_polygons(parts)


def to_wkt(polygons: Geometries, transform: Affine) -> str:
    """Pixel polygons as one multipolygon in fixed-point numbers, valid when parsed again."""
    if len(polygons) == 0:
        return EMPTY_WKT
    pixel = min(transform.a, -transform.e)
    decimals = max(math.ceil(-math.log10(pixel / _STEPS_PER_PX)), _FEWEST_DECIMALS)
    exact = apply_affine(polygons, transform)
    # Parsing the text gives these very doubles, so their validity is the text's.
    rounded = shapely.multipolygons(shapely.transform(exact, lambda xy: xy.round(decimals) + 0.0))
    if not rounded.is_valid:
        whole = shapely.multipolygons(clean_polygons(exact)[0])
        snapped = polygon_parts(as_array(shapely.set_precision(whole, 10.0**-decimals)))[0]
        if len(snapped) == 0:
            return EMPTY_WKT
        rounded = shapely.multipolygons(snapped)
    return str(shapely.to_wkt(rounded, rounding_precision=decimals, trim=False))
