import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import Transformer
from scipy import ndimage

import satseg
from tests.helpers import NORTH, UTM, WEST, smooth_noise, utm, write_tif

BLOB = WEST + 1000, NORTH - 900


def blob(path, transform, shape, crs=UTM):
    """One Gaussian on the ground, as this grid sees it."""
    rows, columns = np.indices(shape) + 0.5
    x, y = Transformer.from_crs(crs, UTM, always_xy=True).transform(*(transform @ (columns, rows)))
    values = 1 + 1000 * np.exp(-((x - BLOB[0]) ** 2 + (y - BLOB[1]) ** 2) / (2 * 90**2))
    return write_tif(path, values.astype(np.float32), transform=transform, crs=crs)


OTHER_GRIDS = {
    "half a pixel off": (utm(30, WEST - 7.5, NORTH + 7.5), UTM),
    "south-up": (Affine(30, 0, WEST, 0, 30, NORTH - 2100), UTM),
    "rotated": (utm(30, WEST - 300, NORTH) @ Affine.rotation(-10), UTM),
    "in degrees": (Affine(4e-4, 0, 14.999, 0, -3e-4, 45.155), "EPSG:4326"),
}


@pytest.mark.parametrize("kind", OTHER_GRIDS)
def test_pitfall_06_centroids_agree_and_a_window_is_a_crop(kind, tmp_path):
    fine = blob(tmp_path / "fine.tif", utm(15), (130, 140))
    transform, crs = OTHER_GRIDS[kind]
    scene = satseg.open_scene([blob(tmp_path / "coarse.tif", transform, (80, 80), crs), fine])
    whole = scene.read()
    assert whole.grid.transform == utm(15)
    for band in whole.array:
        centroid = ndimage.center_of_mass(np.maximum(band - 2, 0))
        assert centroid == pytest.approx((900 / 15 - 0.5, 1000 / 15 - 0.5), abs=0.05)
    random = np.random.default_rng(0)
    for grid in (scene.grid, scene.grid.scaled(2.5), scene.grid.scaled(7)):
        whole = scene.read(grid=grid)
        for top, left, height, width in random.integers(1, 17, (5, 4)):
            window = np.s_[top : top + height, left : left + width]
            part = scene.read(window=window, grid=grid)
            assert np.array_equal(part.array, whole.array[:, *window])
            assert np.array_equal(part.valid, whole.valid[window])


def test_a_coarser_grid_averages(tmp_path):
    image = np.random.default_rng(0).random((1, 60, 90), np.float32)
    scene = satseg.open_scene(write_tif(tmp_path / "a.tif", image))
    expected = image.reshape(1, 20, 3, 30, 3).mean(axis=(2, 4))
    assert scene.read(grid=scene.grid.scaled(3)).array == pytest.approx(expected, abs=1e-6)


def test_a_rasterio_window_keeps_its_place(tmp_path):
    scene = satseg.open_scene(
        write_tif(tmp_path / "a.tif", np.arange(1, 101, dtype=np.uint8).reshape(10, 10))
    )
    part = scene.read(window=rasterio.windows.Window(3, 2, 4, 1))
    assert part.array.tolist() == [[[24, 25, 26, 27]]]
    assert part.grid.transform == utm(1, WEST + 3, NORTH - 2)


def shifted_pair(folder, shift, crs=None):
    """A sharp band, and two four times as coarse, one with reversed contrast."""
    light = 200 + 900 * smooth_noise(np.random.default_rng(1), (400, 400), 4)
    moved = (
        ndimage.shift(light, np.multiply(shift, 4), mode="nearest")
        .reshape(100, 4, 100, 4)
        .mean((1, 3))
    )
    return [
        write_tif(folder / "sharp.tif", light, crs=crs),
        write_tif(folder / "coarse.tif", [moved, 1500 - moved], crs=crs, transform=crs and utm(4)),
    ]


@pytest.mark.parametrize("shift", [(0.3, -0.4), (-2.75, 1.5), (6.2, -7.9)])
def test_a_known_shift_is_found_and_undone(shift, tmp_path):
    scene = satseg.open_scene(shifted_pair(tmp_path, shift))
    assert scene.shifts[str(tmp_path / "coarse.tif")] == pytest.approx(shift, abs=0.03)
    aligned = scene.read()
    assert aligned.valid.all()
    never_shifted = satseg.open_scene(shifted_pair(tmp_path / "still", (0, 0))).read("b2")
    as_is = satseg.open_scene(shifted_pair(tmp_path, shift), register_bands=False).read("b2")
    after, before = (
        np.abs(r["b2"] - never_shifted["b2"])[40:-40, 40:-40] for r in (aligned, as_is)
    )
    assert after.mean() < before.mean() / 4


def test_georeferenced_files_are_registered_only_on_request(tmp_path):
    files = shifted_pair(tmp_path, (1, 1), UTM)
    assert satseg.open_scene(files).shifts[str(files[1])] == (0, 0)
    assert satseg.open_scene(files, register_bands=True).shifts[str(files[1])] == pytest.approx(
        (1, 1), abs=0.03
    )


@pytest.mark.parametrize("amplitude", [0, 1])
def test_a_fit_that_does_not_help_is_dropped_and_logged(amplitude, tmp_path, caplog):
    sharp, coarse = shifted_pair(tmp_path, (0, 0))
    write_tif(
        coarse, 1 + amplitude * smooth_noise(np.random.default_rng(9), (100, 100), 1), crs=None
    )
    assert satseg.open_scene([sharp, coarse]).shifts[str(coarse)] == (0, 0)
    assert "coarse.tif stays where it is" in caplog.text


def test_files_that_cannot_be_one_scene_are_refused(tmp_path):
    ones = np.ones((40, 40), np.uint8)
    here, bare = write_tif(tmp_path / "a.tif", ones), write_tif(tmp_path / "b.tif", ones, crs=None)
    for files, message in [
        ([here, write_tif(tmp_path / "c.tif", ones, transform=utm(west=0))], "no overlap"),
        ([here, bare], "only one is georeferenced"),
        ([bare, write_tif(tmp_path / "d.tif", ones[:10], crs=None)], "cannot show the same ground"),
    ]:
        with pytest.raises(satseg.SatsegError, match=message):
            satseg.open_scene(files).read()


def real_pairs(real_data):
    for path in sorted(real_data.glob("spacenet-roads/MUL/*.tif")):
        yield str(path).replace("MUL", "PAN"), str(path), 3, 0.1
    for path in sorted(real_data.glob("dstl-coarse/sixteen_band/*.tif")):
        yield (
            str(path).replace("sixteen_band", "three_band").replace("_A.", "."),
            str(path),
            2,
            0.15,
        )


def test_shifts_added_to_real_scenes_are_recovered(real_data, tmp_path):
    def estimate(*files):
        return np.array(satseg.open_scene(files, register_bands=True).shifts[str(files[1])])

    random = np.random.default_rng(0)
    for reference, moving, most, tolerance in real_pairs(real_data):
        own = estimate(reference, moving)
        with rasterio.open(moving) as file:
            bands, place = (
                file.read().astype(np.float32),
                {"transform": file.transform, "crs": file.crs},
            )
        for added in (random.uniform(-most, most, 2), -own):  # the second gives a registered pair
            seen = ndimage.shift(bands.any(axis=0) * 1.0, added, order=1, mode="nearest") > 0.99
            moved = np.stack([ndimage.shift(band, added, mode="nearest") for band in bands]) * seen
            found = estimate(reference, write_tif(tmp_path / "moved.tif", moved, **place))
            assert np.hypot(*(found - own - added)) < tolerance, moving
