import shutil
import zipfile

import numpy as np
import pytest

import satseg
from satseg.core.config import load_config
from tests.helpers import run, write_tif

TILE = "9000_0_0"


def test_the_four_files_share_the_grid_of_rgb(dstl):
    scene = satseg.open_scene(dstl, TILE)
    raster = scene.read([*load_config("dstl").inputs, "swir_2330"])
    assert (raster.array.shape, raster.array.dtype) == ((17, 192, 196), np.float32)
    assert raster.valid.all()
    unregistered = satseg.open_scene(dstl, TILE, register_bands=False).read("ms_red")
    errors = [np.abs(r["ms_red"] - raster["red"]).mean() for r in (raster, unregistered)]
    assert errors[0] < 0.8 * errors[1]


def test_rgb_sets_the_grid_even_if_pan_is_a_little_larger(dstl_copy):
    write_tif(dstl_copy / f"sixteen_band/{TILE}_P.tif", np.ones((193, 198), np.uint16), crs=None)
    assert satseg.open_dataset(dstl_copy)[TILE].read("pan").array.shape == (1, 192, 196)


def test_without_any_rgb_file_the_colours_are_sharpened(dstl, dstl_copy):
    shutil.rmtree(dstl_copy / "three_band")
    sharpened = satseg.open_dataset(dstl_copy)[TILE].read("red,ms_red").array
    true = satseg.open_dataset(dstl)[TILE].read("red").array
    assert np.abs(sharpened[0] - true).mean() < np.abs(sharpened[1] - true).mean()


def test_a_file_missing_from_one_scene_matters_only_if_needed(dstl_copy):
    (dstl_copy / f"sixteen_band/{TILE}_M.tif").unlink()
    (dstl_copy / "three_band/9010_0_0.tif").unlink()
    data = satseg.open_dataset(dstl_copy)
    assert data[TILE].read("red,pan").valid.all()
    with pytest.raises(satseg.SatsegError, match=rf"{TILE}_M\.tif is missing"):
        data[TILE].read("ndvi")
    with pytest.raises(satseg.SatsegError, match=r"9010_0_0\.tif is missing"):
        data["9010_0_0"].read("red")


def test_missing_kinds_of_file_are_named_with_what_to_set(dstl_copy, tmp_path):
    for path in dstl_copy.glob("sixteen_band/*_[PM].tif"):
        path.unlink()
    message = run("train", dstl_copy, "--out", tmp_path / "run", ok=False).stderr
    assert all(
        part in message for part in ("_P.tif", "_M.tif", "--set inputs=red,green,blue,swir_1210")
    )
    assert not (tmp_path / "run").exists()


SAVED_FORMS = {
    "named first column": lambda text: "ImageId" + text,
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "title and empty rows": lambda text: "Sizes\n\n" + text + ",,\n\n",
    "pandas' name": lambda text: "Unnamed: 0" + text.replace(",", ", "),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_grid_sizes_as_users_save_them(form, dstl, dstl_copy):
    table = dstl_copy / "grid_sizes.csv"
    with zipfile.ZipFile(dstl_copy / "grid_sizes.csv.zip", "w") as archive:
        archive.writestr("grid_sizes.csv", SAVED_FORMS[form](table.read_text()))
        archive.writestr("__MACOSX/._grid_sizes.csv", b"\0\5")
    table.unlink()
    extents = satseg.open_dataset(dstl_copy).labels.extents
    assert extents == satseg.open_dataset(dstl).labels.extents
    assert extents[TILE] == (0.000529, -0.000518)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "train_wkt_v4",
            f'{TILE},2,"MULTIPOLYGON (((',
            f'{TILE},2,"MULTIPOLYGON ((',
            "line 3: broken WKT",
        ),
        ("train_wkt_v4", f"{TILE},2,", f"{TILE},11,", "line 3 .*ClassType from 1 to 10"),
        ("train_wkt_v4", f"{TILE},2,", f"{TILE},1,", "line 3 repeats class 1"),
        ("train_wkt_v4", '"', "", "line 2 has .* cells"),
        ("train_wkt_v4", "ClassType", "Kind", "no header with the columns"),
        ("grid_sizes", ",-", ",", "line 2: Xmax must be a positive number and Ymin a negative"),
        ("grid_sizes", TILE, "other", f"no row for {TILE}"),
    ],
)
def test_a_bad_row_is_named(name, old, new, message, dstl_copy):
    table = dstl_copy / f"{name}.csv"
    table.write_text(table.read_text().replace(old, new))
    data = satseg.open_dataset(dstl_copy)
    with pytest.raises(satseg.SatsegError, match=f"{name}.*{message}"):
        data.labels.coverage(data[TILE])


def test_real_twin_tiles_stay_on_one_side(real_data):
    data = satseg.open_dataset(real_data / "dstl-coarse")
    split = data.split()
    assert all((a in split.train) == (b in split.train) for a, b in data.twins)
    assert 3 <= len(split.validation) <= 5
    assert "6140_1_2" not in data.split("6110_1_2").train
