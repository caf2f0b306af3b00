import json
import re
import shutil

import geopandas
import numpy as np
import pytest
import rasterio

import satseg
from satseg.datasets.synthetic import generate_dstl
from satseg.datasets.synthetic_traffic import generate_traffic
from tests.helpers import BANDS, WEST, ground_box, roofs, run, utm, write_tif, write_vectors


def problems(data, kind=None, **options):
    return [f.problem for f in satseg.inspect(data, **options).findings if kind in (None, f.kind)]


def roll(path, rows, columns, bands=slice(None)):
    with rasterio.open(path, "r+") as file:
        values = file.read()
        values[bands] = np.roll(values[bands], (rows, columns), axis=(-2, -1))
        file.write(values)


def with_labels(town, path, shapes, **columns):
    field = next(iter(columns), None)
    return satseg.open_dataset(
        town / "images", labels=write_vectors(path, shapes, **columns), class_field=field
    )


@pytest.mark.parametrize("seed", range(3))
def test_clean_generated_tiles_raise_no_alarm(tmp_path, seed):
    assert problems(generate_dstl(tmp_path, labelled=5, size_px=256, seed=seed)) == []


def test_clean_generated_traffic_raises_no_alarm(tmp_path):
    assert problems(generate_traffic(tmp_path, images=3), validation="none") == []


def test_the_facts_are_those_of_the_files(town, tmp_path):
    labels = "--labels", town / "labels.gpkg", "--class-field", "kind"
    told = json.loads(run("inspect", town / "images", *labels, "--json", "--out", tmp_path).stdout)
    assert (told["facts"]["CRS"], told["facts"]["pixel size"]) == ("EPSG:32633", "1 m")
    assert told["facts"]["valid"].startswith("100.0%")
    assert (told["classes"]["roof"]["objects"], told["classes"]["roof"]["area_m2"]) == (
        27,
        4536,
    )
    assert told["findings"] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{i}.inspect.png" for i in "abc"]
    assert "No problems found" in run("inspect", town / "images").stdout


def test_labels_three_pixels_off_are_found(town, tmp_path):
    moved = geopandas.read_file(town / "labels.gpkg").translate(3, 0)
    (problem,) = problems(with_labels(town, tmp_path / "l.gpkg", moved))
    assert "they lie 3.0 px right." in problem


def test_one_tile_whose_labels_are_off_is_named(dstl_copy):
    roll(dstl_copy / "three_band/9010_0_0.tif", 3, 0)
    (problem,) = problems(dstl_copy, "label-offset")
    assert re.search(r"9010_0_0, (2.9|3.0|3.1) px up\.", problem)


def test_a_shifted_band_is_found_within_a_file(town, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    roll(images / "b.tif", 0, 2, bands=1)
    (problem,) = problems(images)
    assert "green in b. In b the shift is 2.0 px right" in problem


@pytest.mark.parametrize(("register", "remedy"), [("false", "--register"), ("true", "undoes")])
def test_a_shifted_file_is_found(tmp_path, register, remedy):
    image = roofs(0, 192)[0]
    write_tif(tmp_path / "pan.tif", image[0], names=["pan"])
    coarse = np.roll(image, 6, axis=1).reshape(4, 96, 2, 96, 2).mean(axis=(2, 4)).astype("u2")
    write_tif(tmp_path / "ms.tif", coarse, transform=utm(2), names=BANDS)
    files = "".join(f'[[images]]\npath = "{name}.tif"\n' for name in ("pan", "ms"))
    (tmp_path / "dataset.toml").write_text(f"register_bands = {register}\n{files}")
    (finding,) = satseg.inspect(tmp_path).findings
    assert "3.0 px down" in finding.problem
    assert remedy in finding.remedy


def test_stray_labels_and_rare_classes_are_found(town, tmp_path):
    shapes = [
        *geopandas.read_file(town / "labels.gpkg").geometry,
        ground_box(0, 0, 3, 3),
        ground_box(500, 0, 510, 9),
    ]
    data = with_labels(town, tmp_path / "l.gpkg", shapes, kind=["roof"] * 27 + ["well", "roof"])
    assert "l.gpkg feature 29" in problems(data, "labels-outside", validation="c")[0]
    assert "to validate: well (0 px)" in problems(data, "rare-class", validation="c")[1]


def test_overlaps_and_unreadable_scenes_are_found(town, tmp_path):
    town = shutil.copytree(town, tmp_path / "town")
    write_tif(
        town / "images/d.tif", roofs(0)[0][:, :, 50:], transform=utm(west=WEST + 50), names=BANDS
    )
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg")
    assert problems(data, validation="a") == ["Scenes overlap across the split: a and d."]
    (town / "images/e.tif").write_text("no picture")
    assert "cannot read" in problems(town / "images", "unreadable")[0]


def test_an_offset_planted_in_real_labels_is_found(real_data, tmp_path):
    folder = shutil.copytree(real_data / "flair", tmp_path / "flair")
    data = satseg.open_dataset(folder)
    assert problems(data, "label-offset") == problems(data, "band-shift") == []
    for scene in data.values():
        roll(scene.files[0].path, 0, 3)
    assert "left" in problems(folder, "label-offset")[0]


def test_a_truncated_scene_does_not_stop_the_other_checks(town, tmp_path):
    town = shutil.copytree(town, tmp_path / "town")
    (town / "images/a.tif").write_bytes((town / "images/a.tif").read_bytes()[:30_000])
    moved = geopandas.read_file(town / "labels.gpkg").translate(0, 3)
    found = satseg.inspect(with_labels(town, tmp_path / "l.gpkg", moved))
    assert [finding.kind for finding in found.findings] == ["unreadable", "label-offset"]


def test_an_offset_planted_in_real_points_is_found(real_data, tmp_path):
    folder = shutil.copytree(real_data / "trees", tmp_path / "trees")
    data = satseg.open_dataset(folder)
    options = {"kind": "label-offset", "scenes": data.ids[::10]}
    assert problems(data, **options) == []
    for scene_id in options["scenes"]:
        roll(data[scene_id].files[0].path, -3, 0)
    assert re.search(r"[23]\.\d px down", problems(folder, **options)[0])


def test_a_shifted_band_does_not_blame_the_labels_or_the_other_files(town, tmp_path):
    for number, (name, band) in enumerate(zip(BANDS, roofs(0)[0], strict=True)):
        write_tif(tmp_path / f"{name}.tif", np.roll(band, 3 * (number == 0), 1), names=[name])
    files = "".join(f'[[images]]\npath = "{name}.tif"\n' for name in BANDS)
    (tmp_path / "dataset.toml").write_text(files)
    (problem,) = problems(tmp_path)
    assert problem.startswith(f"Shifted bands: {BANDS[0]} in")
    images = shutil.copytree(town / "images", tmp_path / "images")
    for path in images.iterdir():
        roll(path, 0, 3, bands=0)
    assert problems(satseg.open_dataset(images, labels=town / "labels.gpkg"), "label-offset") == []


def test_its_pictures_are_never_taken_for_scenes(town, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    satseg.inspect(images, scenes="a", out=images)
    assert (images / "a.inspect.png").exists()
    assert satseg.open_dataset(images).ids == ["a", "b", "c"]
