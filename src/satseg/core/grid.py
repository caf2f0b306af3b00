"""Where pixels lie, and how large they are on the ground."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from satseg.core.types import Array, Geometries, Geometry, Shape
from satseg.core.window import Window

# A projection whose areas are this close to the ground's is taken at its word, as a GIS does.
_TRUSTED_AREA_ERROR = 0.02


@dataclass(frozen=True)
class Grid:
    """A raster's shape, the transform from (column, row) to map coordinates, and their CRS."""

    shape: Shape
    transform: Affine = field(default_factory=Affine.identity)
    crs: CRS | None = None

    @property
    def window(self) -> Window:
        return Window.covering(self.shape)

    @property
    def is_placed(self) -> bool:
        """Whether the coordinates mean anything beyond columns and rows."""
        return self.crs is not None or self.transform != Affine.identity()

    @property
    def footprint(self) -> Geometry:
        return self.outline(self.window)

    def outline(self, window: Window) -> Geometry:
        """A window as a polygon in map coordinates."""
        box = shapely.box(window.left, window.top, window.right, window.bottom)
        return apply_affine(box, self.transform)

    @cached_property
    def pixel_size(self) -> float:
        """The side of a square as large as the centre pixel: metres, or map units with no CRS."""
        return math.sqrt(abs(np.linalg.det(self.ground_per_unit) * self.transform.determinant))

    @property
    def pixel_area(self) -> float:
        """In square map units."""
        return float(abs(self.transform.determinant))

    @property
    def pixel_size_m(self) -> float | None:
        return None if self.crs is None else self.pixel_size

    @cached_property
    def ground_per_unit(self) -> Array:
        """The matrix from a step in map coordinates to metres east and north, at the centre."""
        centre = self.transform @ (self.shape[1] / 2, self.shape[0] / 2)
        return np.asarray(_ground_per_unit(self.crs, np.array([centre]))[0])

    def cropped(self, window: Window) -> "Grid":
        corner = Affine.translation(window.left, window.top)
        return Grid(window.shape, self.transform @ corner, self.crs)

    @property
    def pixel_sides(self) -> Array:
        """The width and height of the centre pixel, in the unit of `pixel_size`."""
        return np.asarray(np.linalg.norm(self.ground_per_px, axis=0))

    @property
    def ground_per_px(self) -> Array:
        """As `ground_per_unit`, for a step in columns and rows."""
        return np.asarray(self.ground_per_unit @ np.reshape(self.transform[:6], (2, 3))[:, :2])

    def scaled(self, factor: float, down: float | None = None) -> "Grid":
        """Pixels `factor` times as large, from the same origin, covering at least as much.

        With `down`, that is the factor of their height.
        """
        factors = down or factor, factor
        rows, columns = (math.ceil(n / f - 1e-9) for n, f in zip(self.shape, factors, strict=True))
        return Grid((rows, columns), self.transform @ Affine.scale(*factors[::-1]), self.crs)

    def stretched(self, shape: Shape) -> "Grid":
        """The same extent in another number of pixels."""
        scale = Affine.scale(self.shape[1] / shape[1], self.shape[0] / shape[0])
        return Grid(shape, self.transform @ scale, self.crs)


def apply_affine(geometries: Geometry, transform: Affine) -> Geometry:
    """One geometry or an array of them, moved by `transform`."""
    if transform == Affine.identity():
        return geometries
    return shapely.transform(geometries, lambda xy: np.column_stack(transform @ tuple(xy.T)))


def reproject(geometries: Geometry, source: CRS | None, target: CRS | None) -> Geometry:
    """Geometries in another CRS. They stay as they are if either side has none."""
    if source is None or target is None or source == target:
        return geometries
    project = transformer(source, target).transform
    moved = shapely.transform(geometries, lambda xy: np.column_stack(project(*xy.T)))
    if not target.is_geographic or source.is_geographic:
        return moved
    moved = np.asarray(moved, object)
    bounds = shapely.bounds(moved)
    wraps = np.isfinite(bounds).all(axis=-1) & (bounds[..., 2] > bounds[..., 0] + 180)
    moved[wraps] = [_cut_at_antimeridian(geometry) for geometry in moved[wraps]]
    return moved[()]


def _cut_at_antimeridian(geometry: Geometry) -> Geometry:
    """In degrees, an outline that crosses 180° jumps round the globe. Make it two parts."""
    jumps = np.abs(np.diff(shapely.get_coordinates(geometry)[:, 0])) > 300
    if not jumps.any():
        return geometry
    whole = shapely.make_valid(shapely.transform(geometry, lambda xy: xy + (xy < [0, -90]) * 360))
    east, west = (whole.intersection(shapely.box(x, -90, x + 180, 90)) for x in (0, 180))
    return east.union(apply_affine(west, Affine.translation(-360, 0)))


def reproject_outline(outline: Geometry, source: CRS | None, target: CRS | None) -> Geometry:
    """Reproject a polygon whose sides are long enough to bend."""
    if source == target or outline.is_empty:
        return outline
    return reproject(shapely.segmentize(outline, outline.length / 256), source, target)


@lru_cache(maxsize=64)
def transformer(source: CRS, target: CRS) -> Any:
    from pyproj import Transformer  # slow to import, and many jobs never reproject

    return Transformer.from_crs(source.to_wkt(), target.to_wkt(), always_xy=True)


def ground_areas(polygons: Geometries, crs: CRS | None) -> Array:
    """Areas in square metres, or in square map units with no CRS."""
    if len(polygons) == 0:
        return np.zeros(0)
    bounds = shapely.bounds(polygons)
    scales = _ground_per_unit(crs, (bounds[:, :2] + bounds[:, 2:]) / 2)
    return np.asarray(shapely.area(polygons) * np.abs(np.linalg.det(scales)))


def _ground_per_unit(crs: CRS | None, points: Array) -> Array:
    """For each point, the 2 × 2 matrix from map units to metres."""
    nominal = np.tile(np.eye(2), (len(points), 1, 1))
    if crs is None:
        return nominal
    if crs.is_projected:
        nominal *= crs.linear_units_factor[1]
    to_degrees, ellipsoid = _geodesy(crs)
    step = 1e-5 if crs.is_geographic else 1.0
    start = to_degrees(*points.T)
    measured = np.empty_like(nominal)
    for axis, move in enumerate(np.eye(2) * step):
        bearing, _, metres = ellipsoid.inv(*start, *to_degrees(*(points + move).T))
        angle = np.radians(bearing)
        measured[:, :, axis] = np.column_stack([np.sin(angle) * metres, np.cos(angle) * metres])
    measured /= step
    if crs.is_projected:
        with np.errstate(invalid="ignore"):  # points outside the projection's domain
            error = np.abs(np.abs(np.linalg.det(measured)) / np.linalg.det(nominal) - 1)
        return np.where((error > _TRUSTED_AREA_ERROR)[:, None, None], measured, nominal)
    return measured


@lru_cache(maxsize=64)
def _geodesy(crs: CRS) -> tuple[Any, Any]:
    import pyproj

    system = pyproj.CRS(crs.to_wkt())
    to_degrees = pyproj.Transformer.from_crs(system, system.geodetic_crs, always_xy=True)
    return to_degrees.transform, system.get_geod()


def earthly(crs: Any) -> CRS | None:
    """A CRS in rasterio's type, or None if it ties coordinates to no place on Earth."""
    if not crs:
        return None
    parsed = CRS.from_user_input(crs)
    return parsed if parsed.is_projected or parsed.is_geographic else None
