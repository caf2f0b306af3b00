import numpy as np
import pytest
from affine import Affine
from pyproj import Geod
from rasterio.crs import CRS

from satseg import Grid
from satseg.core.window import reflect
from tests.helpers import utm


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_reflection_is_numpys(size):
    expected = np.pad(np.arange(size), 20, mode="reflect")
    assert np.array_equal(reflect(np.arange(-20, size + 20), size), expected)


@pytest.mark.parametrize(
    ("code", "transform", "metres"),
    [
        (32633, utm(2), 2),
        (2263, Affine(10, 0, 1e6, 0, -10, 2e5), 3.048006),  # US survey feet
        (3857, Affine(2, 0, 0, 0, -2, 8_399_738), 1.0017),  # at 60° north, Mercator doubles
    ],
)
def test_pixel_size_is_on_the_ground(code, transform, metres):
    assert Grid((1, 1), transform, CRS.from_epsg(code)).pixel_size_m == pytest.approx(metres, 1e-3)


def test_a_pixel_in_degrees_has_its_geodesic_area():
    grid = Grid((1, 1), Affine(1e-4, 0, 2, 0, -1e-4, 49), CRS.from_epsg(4326))
    area, _ = Geod(ellps="WGS84").geometry_area_perimeter(grid.footprint)
    assert grid.pixel_size_m**2 == pytest.approx(abs(area), 1e-4)
