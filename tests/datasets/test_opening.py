import numpy as np
import pytest

import satseg
from tests.helpers import utm, write_tif

ONES = np.ones((8, 8), np.uint8)


def test_files_are_shared_out_among_patterns_and_labels(tmp_path):
    folder = tmp_path / "a [draft] folder"
    for name in ("x", "x_ms", "x_mask", "y", "y_ms"):
        write_tif(folder / f"{name}.tif", ONES)
    (folder / "dataset.toml").write_text(
        '[[images]]\npath = "{id}.tif"\nbands = ["pan"]\n'
        '[[images]]\npath = "{id}_ms.tif"\nbands = ["nir"]\n'
        '[labels]\npath = "{id}_mask.tif"\n'
    )
    data = satseg.open_dataset(folder)
    assert (data.ids, data.labelled_ids, data.select("test")) == (["x", "y"], ["x"], ["y"])
    assert data["y"].bands == ("pan", "nir")


def test_a_folder_a_pattern_and_a_file(tmp_path):
    for name in ("a.TIF", "b.png", "a_mask.png", "._a.tif"):
        write_tif(tmp_path / name, ONES, crs=None)
    assert satseg.open_dataset(tmp_path, labels=tmp_path / "{id}_mask.png").ids == ["a", "b"]
    assert satseg.open_dataset(tmp_path / "{id}_mask.png").ids == ["a"]
    assert satseg.open_dataset(tmp_path / "b.png", bands="height")["b"].bands == ("height",)


def test_a_path_with_no_id_serves_every_scene(tmp_path):
    write_tif(
        tmp_path / "height.tif", np.array([[3, 3, 3, 3, 7, 7, 7, 7]], np.uint8), transform=utm(8)
    )
    write_tif(tmp_path / "img/a.tif", ONES)
    write_tif(tmp_path / "img/b.tif", ONES, transform=utm(west=500_056))
    (tmp_path / "d.toml").write_text(
        '[[images]]\npath = "img/{id}.tif"\n[[images]]\npath = "height.tif"\n'
    )
    assert [
        scene.read("b2").array.mean() for scene in satseg.open_dataset(tmp_path / "d.toml").values()
    ] == pytest.approx([3, 7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[images]]\npath = "a.tif"\nsensr = "naip"',
            "unknown key in images.0: 'sensr'. Did you mean 'sensor'",
        ),
        ('[[images]]\npath = "b/{id}.tif"', "no image fits"),
        ('[[images]]\npath = "C:\\Users\\a.tif"', "not valid TOML.*forward slashes"),
        ("[[images]]\nbands = []", "images.0.path: Field required"),
        ('[[images]]\npath = "http://127.0.0.1/{id}.tif"', "List the scenes as `ids`"),
        ('ids = ["../a"]\n[[images]]\npath = "{id}.tif"', "cannot be a file's name"),
    ],
)
def test_a_bad_description_is_explained(text, message, tmp_path):
    (tmp_path / "dataset.toml").write_text(text)
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.open_dataset(tmp_path)


def test_options_that_would_be_ignored_are_refused(dstl, town):
    with pytest.raises(satseg.SatsegError, match="describes its own files, so sensor"):
        satseg.open_dataset(dstl, sensor="naip")
    with pytest.raises(satseg.SatsegError, match="give --labels too"):
        satseg.open_dataset(town / "images", class_field="kind")


@pytest.mark.parametrize(
    ("name", "scenes", "bands", "classes"),
    [("spacenet-roads", 13, 12, 1), ("flair", 12, 5, 6), ("landsat7", 1, 6, 7)],
)
def test_the_real_descriptions_open(name, scenes, bands, classes, real_data):
    data = satseg.open_dataset(real_data / name)
    assert (len(data.labelled_ids), len(data[data.ids[0]].bands), len(data.classes)) == (
        scenes,
        bands,
        classes,
    )
