import numpy as np
import pytest
import rasterio

import satseg
from tests.helpers import utm, write_tif

RIGHT_HALF = np.tile(np.arange(40) >= 20, (40, 1))


def half_masked(path, form, **profile):
    """Three bands of 100 on the right half, and nodata of this form on the left."""
    image = np.full((3, 40, 40), 100, np.uint8)
    match form:
        case "mask":
            return write_tif(path, np.where(RIGHT_HALF, image, 7), mask=RIGHT_HALF, **profile)
        case "alpha":
            bands = [*np.where(RIGHT_HALF, image, 7), RIGHT_HALF * np.uint8(255)]
            return write_tif(path, bands, photometric="rgb", alpha="yes", **profile)
        case "nan":
            return write_tif(
                path, np.where(RIGHT_HALF, image, np.nan).astype(np.float32), **profile
            )
        case "value":
            return write_tif(
                path, np.where(RIGHT_HALF, image.astype(np.int16), -9999), nodata=-9999, **profile
            )
        case "zero fill":
            return write_tif(path, image * RIGHT_HALF, **profile)


@pytest.mark.parametrize("form", ["mask", "alpha", "nan", "value", "zero fill"])
def test_pitfall_11_nodata_is_out_and_does_not_smear(form, tmp_path):
    scene = satseg.open_scene(half_masked(tmp_path / "a.tif", form), bands="red,green,blue")
    for factor in (1, 0.25, 4):
        raster = scene.read(grid=scene.grid.scaled(factor))
        side = int(40 / factor)
        assert np.array_equal(raster.valid, np.tile(np.arange(side) >= side / 2, (side, 1)))
        assert raster.array == pytest.approx(np.stack([100.0 * raster.valid] * 3), abs=1e-3)


@pytest.mark.parametrize("nodata", [None, 0])
def test_pitfall_11_a_zero_in_one_band_stays_valid(nodata, tmp_path):
    image = np.full((3, 40, 40), 100, np.uint8)
    image[0, :20] = 0
    assert (
        satseg.open_scene(write_tif(tmp_path / "a.tif", image, nodata=nodata))
        .read("red")
        .valid.all()
    )


def test_pitfall_11_a_shadow_stays_valid_and_a_thin_frame_does_not(tmp_path):
    image = np.full((3, 40, 40), 100, np.uint8)
    image[:, 10:15, 10:15] = image[:, :, -1] = 0
    scene = satseg.open_scene(write_tif(tmp_path / "a.tif", image))
    assert scene.read().valid[:, :-1].all()
    assert not scene.read().valid[:, -1].any()
    assert scene.read(window=np.s_[10:15, 10:15]).valid.all()


def test_with_a_file_a_band_zeros_are_fill_only_where_all_agree(tmp_path):
    red = write_tif(tmp_path / "red.tif", RIGHT_HALF * np.uint8(90))
    height = write_tif(tmp_path / "height.tif", np.zeros((20, 20), np.uint8), transform=utm(2))
    scene = satseg.open_scene([red, height], bands="red,height")
    assert np.array_equal(scene.read().valid, RIGHT_HALF)
    assert np.array_equal(scene.read("height").valid, RIGHT_HALF)


def test_a_named_fourth_band_is_not_alpha(tmp_path):
    image = np.random.default_rng(0).integers(1, 200, (4, 40, 40), np.uint8)
    image[3, :10] = 0
    path = write_tif(tmp_path / "a.tif", image, photometric="rgb", alpha="yes")
    for options in ({"sensor": "naip"}, {"bands": "red,green,blue,nir"}):
        raster = satseg.open_scene(path, **options).read()
        assert raster.bands[3] == "nir"
        assert raster.valid.all()


def test_a_true_alpha_is_not_taken_for_infrared(tmp_path):
    scene = satseg.open_scene(half_masked(tmp_path / "a.tif", "alpha"), sensor="naip")
    assert scene.bands == ("red", "green", "blue")


def test_a_truncated_file_is_named(tmp_path):
    path = write_tif(tmp_path / "a.tif", np.ones((3, 300, 300), np.uint16))
    path.write_bytes(path.read_bytes()[:200_000])
    with pytest.raises(satseg.SatsegError, match=r"cannot read .*a\.tif.*truncated"):
        satseg.open_scene(path).read()


@pytest.mark.parametrize(
    "name",
    [
        *("RGB2.byte.tif", "RGBA.uint16.tif", "all-nodata.tif", "cog_nodata_nan.tif"),
        *("cog_rgb_mask.tif", "cog_scale.tif", "float_nan.tif", "rotated.tif", "sparse.tiff"),
    ],
)
def test_awkward_real_files_read_as_gdal_reads_them(name, real_data):
    scene = satseg.open_scene(real_data / "formats" / name)
    window = np.s_[:3000, :3000]
    raster = scene.read(window=window)
    with rasterio.open(real_data / "formats" / name) as file:
        part = rasterio.windows.Window.from_slices(*window, *file.shape).crop(*file.shape)
        count = len(scene.bands)
        expected = file.read(window=part)[:count] * np.reshape(file.scales[:count], (-1, 1, 1))
        expected += np.reshape(file.offsets[:count], (-1, 1, 1))
        valid = (file.read_masks(window=part)[:count] > 0).any(axis=0) & np.isfinite(expected).all(
            axis=0
        )
        assert (scene.grid.transform, scene.grid.crs) == (file.transform, file.crs)
    assert np.array_equal(raster.valid, valid)
    assert np.allclose(raster.array[:, valid], expected[:, valid], rtol=1e-6)


def test_a_file_with_control_points_lies_among_them(real_data):
    path = real_data / "formats/cog_gcps_ovr.tif"
    scene = satseg.open_scene(path)
    with rasterio.open(path) as file:
        points, crs = file.gcps
    xs, ys = [p.x for p in points], [p.y for p in points]
    assert scene.grid.crs == crs
    assert scene.grid.footprint.bounds == pytest.approx(
        (min(xs), min(ys), max(xs), max(ys)), abs=0.05
    )
    assert 0.4 < scene.read().valid.mean() < 0.9


def test_metres_that_claim_to_be_degrees_are_refused(tmp_path):
    path = write_tif(tmp_path / "a.tif", np.ones((3, 8, 8), "u1"), crs=4326)
    with pytest.raises(satseg.SatsegError, match="lies at latitude"):
        satseg.open_scene(path).read(["red"])
