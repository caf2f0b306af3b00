import numpy as np
import pytest
import rasterio.features
import shapely
from affine import Affine

from satseg import Grid
from satseg.core.window import Window
from satseg.vectors.geometry import as_array
from satseg.vectors.labels import clean_polygons
from satseg.vectors.rasterize import Coverage

TRANSFORMS = [
    Affine.identity(),
    Affine(1.5, 0, 0, 0, -1, 20),
    Affine.rotation(20) @ Affine.scale(0.9),
]


def scribbles(seed):
    """Polygons with holes that run off every side of a 20 px grid."""
    random = np.random.default_rng(seed)
    return clean_polygons(as_array(*shapely.polygons(random.uniform(-8, 32, (2, 7, 2)))))[0]


@pytest.mark.parametrize("seed", range(12))
def test_coverage_is_the_area_that_geos_finds_in_each_pixel(seed):
    polygons, grid = scribbles(seed), Grid((18, 23), TRANSFORMS[seed % 3])
    pixels = [grid.outline(window) for window in grid.window.blocks(1, 1)]
    expected = (
        shapely.area(shapely.intersection(pixels, shapely.union_all(polygons))) / pixels[0].area
    )
    coverage = Coverage.of(polygons, grid)
    assert coverage.read(grid.window).ravel() == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(
        coverage.read(Window(3, 5, 11, 22)), coverage.read(grid.window)[3:11, 5:22]
    )


@pytest.mark.parametrize("seed", range(12))
def test_centres_are_those_that_gdal_burns(seed):
    polygons, grid = scribbles(seed), Grid((18, 23), TRANSFORMS[seed % 3])
    expected = rasterio.features.rasterize(polygons, grid.shape, transform=grid.transform)
    assert np.array_equal(Coverage.of(polygons, grid, centres=True).read(grid.window), expected)


def test_pitfall_10_a_patch_touches_only_its_own_runs():
    corners = np.stack(np.meshgrid(np.arange(400), np.arange(250)), -1).reshape(-1, 2) * 4.0
    coverage = Coverage.of(shapely.box(*corners.T, *(corners + 2).T), Grid((1000, 1600)))
    fetched = []

    class Counting(np.ndarray):
        def __getitem__(self, index):
            fetched.append(len(index))
            return np.asarray(self)[index]

    watched = Coverage(coverage.shape, coverage.starts, coverage.values.view(Counting))
    assert watched.read(Window(400, 400, 432, 432)).mean() == 0.25
    assert len(corners) == 100_000
    assert 0 < sum(fetched) <= 32 * 32
