import numpy as np
import pytest

import satseg
from satseg.imagery.indices import INDICES
from tests.helpers import smooth_noise, utm, write_tif


def constant(path, values, dtype="uint16", **profile):
    return write_tif(path, np.tile(np.array(values, dtype)[:, None, None], (1, 4, 4)), **profile)


def first_pixel(scene, bands):
    return scene.read(bands).array[:, 0, 0].tolist()


def test_indices_match_values_worked_out_on_paper(tmp_path):
    path = constant(tmp_path / "a.tif", [0.05, 0.2, 0.1, 0.3, 0.5], "float32")
    scene = satseg.open_scene(path, bands="blue,green,red,red_edge,nir")
    expected = {
        "ndvi": 2 / 3,
        "ndwi": -3 / 7,
        "ndre": 1 / 4,
        "ccci": 3 / 8,
        "savi": 6 / 11,
        "evi": 1 / 1.725,
    }
    assert first_pixel(scene, list(expected)) == pytest.approx(list(expected.values()), 1e-5)


def test_pitfall_16_unsigned_bands_do_not_wrap(tmp_path):
    image = np.full((2, 20, 20), [[[3000]], [[1000]]], np.uint16)
    image[:, 10, 10] = 0
    ndvi = satseg.open_scene(write_tif(tmp_path / "a.tif", image), bands="red,nir").read("ndvi")
    assert (ndvi.array[0, 0, 0], ndvi.array[0, 10, 10]) == (-0.5, 0)


def test_pitfall_17_the_offset_is_applied_once(tmp_path):
    tagged = constant(tmp_path / "a.tif", [1500, 4000], scales=[1e-4] * 2, offsets=[-0.1] * 2)
    plain = constant(tmp_path / "b.tif", [1500, 4000])
    for path in (tagged, plain):
        scene = satseg.open_scene(path, sensor="sentinel2", bands="red,nir", offset=-0.1)
        assert first_pixel(scene, "ndvi") == pytest.approx([0.714], abs=1e-3)
    assert first_pixel(satseg.open_scene(tagged, bands="red,nir"), "red") == pytest.approx(
        [0.05], 1e-5
    )


@pytest.mark.parametrize("name", INDICES)
def test_every_index_is_finite_on_awkward_values(name):
    awkward = np.array([0, 1, -1, 0.5, -0.25, 1e-38, -1e-38, 1 / 7.5, 65535, 1e29], np.float32)
    bands = np.meshgrid(*[awkward] * len(INDICES[name].bands))
    assert np.abs(INDICES[name].formula(*bands)).max() <= 5


@pytest.mark.parametrize(
    ("sensor", "count", "dtype", "red_at", "value"),
    [
        ("worldview3", 8, "uint16", 4, 104 / 2047),
        ("worldview2", 4, "uint16", 2, 102 / 2047),
        ("worldview3", 3, "uint8", 0, 100 / 255),
        ("landsat8", 7, "uint16", 3, 103 * 2.75e-5 - 0.2),
        ("planetscope", 8, "uint16", 5, 0.0105),
        ("naip", 4, "uint8", 0, 100 / 255),
    ],
)
def test_the_band_count_picks_the_product(sensor, count, dtype, red_at, value, tmp_path):
    scene = satseg.open_scene(
        constant(tmp_path / "a.tif", range(100, 100 + count), dtype), sensor=sensor
    )
    assert (len(scene.bands), scene.bands.index("red")) == (count, red_at)
    assert first_pixel(scene, "red") == pytest.approx([value], 1e-5)


def test_sentinel_2_needs_its_offset_and_takes_band_codes(tmp_path):
    path = constant(tmp_path / "a.tif", [4000, 1500], names=["B08", "B4"])
    with pytest.raises(satseg.SatsegError, match=r"--offset -0\.1.*--offset 0"):
        satseg.open_scene(path, sensor="sentinel2")
    scene = satseg.open_scene(path, sensor="sentinel2", offset=0)
    assert first_pixel(scene, "red,nir") == pytest.approx([0.15, 0.4])


def test_reflectance_floats_are_not_scaled_again(tmp_path):
    counts = constant(tmp_path / "a.tif", [2000] * 4, "float32")
    scaled = constant(tmp_path / "b.tif", [0.2] * 4, "float32")
    for path in (counts, scaled):
        assert first_pixel(satseg.open_scene(path, sensor="planetscope"), "red") == pytest.approx(
            [0.2]
        )


def test_names_come_from_descriptions_then_whole_rgb_tags_then_numbers(tmp_path):
    described = constant(tmp_path / "a.tif", [1, 2], names=["Red Edge", "NIR"])
    assert satseg.open_scene(described).bands == ("red_edge", "nir")
    assert satseg.open_scene(constant(tmp_path / "b.tif", [1] * 3, "uint8")).bands == (
        "red",
        "green",
        "blue",
    )
    stack = constant(tmp_path / "c.tif", [1] * 5, photometric="rgb")
    assert satseg.open_scene(stack).bands == ("b1", "b2", "b3", "b4", "b5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensor": "worldview3"}, r"a\.tif has 5 bands, but worldview3 files have 1, 3, 4, 8"),
        ({"bands": "red,nir"}, r"a\.tif has 5 bands, but 2 are expected"),
        ({"bands": "a,b,c,d,a"}, "stands twice"),
        ({"sensor": "wordview3"}, "Did you mean 'worldview3'"),
    ],
)
def test_wrong_names_are_refused(options, message, tmp_path):
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.open_scene(constant(tmp_path / "a.tif", [1] * 5), **options)


def test_a_missing_band_says_what_needs_it(tmp_path):
    scene = satseg.open_scene(constant(tmp_path / "a.tif", [1] * 3, "uint8"))
    with pytest.raises(
        satseg.SatsegError, match=r"no band 'nir', which ccci needs \(it has red, green, blue\)"
    ):
        scene.read("ccci")


def test_sharpening_restores_detail_and_keeps_the_level(tmp_path):
    light = 300 + 900 * smooth_noise(np.random.default_rng(0), (128, 128), 1)
    truth = light * np.array([0.5, 0.7, 0.9, 1.4])[:, None, None]
    pan = write_tif(tmp_path / "pan.tif", light.astype(np.uint16))
    coarse = truth.reshape(4, 32, 4, 32, 4).mean(axis=(2, 4)).astype(np.uint16)
    scene = satseg.open_scene(
        [pan, write_tif(tmp_path / "ms.tif", coarse, transform=utm(4))], sensor="worldview3"
    )
    sharp, blurred, ndvi = scene.read("red,ms_red,ndvi").array
    assert np.abs(sharp * 2047 - truth[2]).mean() < 1
    assert np.abs(blurred * 2047 - truth[2]).mean() > 20
    assert ndvi == pytest.approx(0.5 / 2.3, abs=0.002)  # made of the multispectral bands alone


def test_two_files_with_the_same_bands_are_refused(tmp_path):
    files = [constant(tmp_path / f"{n}.tif", [1] * 8, transform=utm(n)) for n in (1, 6)]
    with pytest.raises(satseg.SatsegError, match="each have a band 'coastal'"):
        satseg.open_scene(files, sensor="worldview3").read()
    assert "swir_1210" in satseg.open_scene(files, sensor=["worldview3", "worldview3-swir"]).bands
