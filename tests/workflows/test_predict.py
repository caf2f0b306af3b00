import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio

import satseg
from tests.conftest import BANDS
from tests.helpers import TINY, ground_box, roofs, run, utm, write_tif, write_vectors


def read(path):
    with rasterio.open(path) as file:
        return file.read()


def test_unnamed_bands_are_read_as_in_training_and_named_ones_by_name(town, town_run, tmp_path):
    image = roofs(0)[0]
    write_tif(tmp_path / "new/unnamed.tif", image)
    write_tif(tmp_path / "new/reversed.tif", image[::-1], names=BANDS[::-1])
    shutil.copy(town / "images/a.tif", tmp_path / "new")
    result = run("predict", tmp_path / "new", "--model", town_run, "--out", tmp_path / "pred")
    assert "as in training: bands red, green, blue, nir" in result.stderr
    for name in ("unnamed", "reversed"):
        assert np.array_equal(read(tmp_path / f"pred/{name}.tif"), read(tmp_path / "pred/a.tif"))


def test_other_named_bands_are_not_taken_for_the_models(town_run, tmp_path):
    path = write_tif(tmp_path / "a.tif", roofs(0)[0], names=["red", "green", "blue", "height"])
    assert (
        "no band 'nir'"
        in run("predict", path, "--model", town_run, "--out", tmp_path / "pred", ok=False).stderr
    )


def test_a_bare_folder_is_read_in_the_models_layout(tmp_path):
    image, boxes = roofs(0)
    for folder in ("old", "new"):
        write_tif(tmp_path / folder / "pan/P_x.tif", image[0])
        write_tif(tmp_path / folder / "ms/M_x.tif", image[:, ::2, ::2], transform=utm(2))
    write_vectors(tmp_path / "old/l.gpkg", [ground_box(*box) for box in boxes])
    entries = (
        f'[[images]]\npath = "{p}_{{id}}.tif"\nsensor = "worldview2"\n' for p in ("pan/P", "ms/M")
    )
    (tmp_path / "old/dataset.toml").write_text("".join(entries) + '[labels]\npath = "l.gpkg"')
    satseg.train(tmp_path / "old", tmp_path / "run", **TINY)
    for folder in ("old", "new"):
        result = run(
            "predict",
            tmp_path / folder,
            "--model",
            tmp_path / "run",
            "--out",
            tmp_path / folder / "pred",
        )
    assert "pan/P_{id}.tif, ms/M_{id}.tif" in result.stderr
    assert np.array_equal(read(tmp_path / "new/pred/x.tif"), read(tmp_path / "old/pred/x.tif"))


def test_masks_are_thresholded_probabilities(town, town_run, tmp_path):
    run("predict", town / "images/c.tif", "--model", town_run, "--out", tmp_path / "p")
    run("predict", town / "images/c.tif", "--model", town_run, "--out", tmp_path / "m", "--masks")
    assert np.array_equal(read(tmp_path / "m/c.tif"), read(tmp_path / "p/c.tif") >= 128)


def test_predicting_needs_no_labels(dstl_copy, dstl_run, tmp_path):
    (dstl_copy / "train_wkt_v4.csv").unlink()
    pred = satseg.predict(dstl_run, dstl_copy, tmp_path / "pred", scenes="test", tta="none")
    assert sorted(path.stem for path in pred.iterdir()) == ["9030_0_0", "9040_0_0"]


def test_only_predictions_are_overwritten(town, town_run, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    for source in (images, town / "images"):
        with pytest.raises(satseg.SatsegError, match="would be replaced"):
            satseg.predict(town_run, source, images)
    assert (images / "a.tif").read_bytes() == (town / "images/a.tif").read_bytes()
    for _ in range(2):
        satseg.predict(town_run, images, tmp_path / "pred", scenes="a")


def test_a_scene_of_nodata_is_reported(town_run, tmp_path, caplog):
    pred = satseg.predict(
        town_run, write_tif(tmp_path / "a.tif", np.zeros((4, 40, 40), np.uint16)), tmp_path / "p"
    )
    assert "all nodata" in caplog.text
    assert len(satseg.polygonize(pred)) == 0


def test_a_cog_over_http_predicts_as_the_local_file(town_run, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    image = np.tile(roofs(0)[0], (1, 7, 7))
    local = write_tif(tmp_path / "www/big.tif", image, names=BANDS, driver="COG", blocksize=256)
    # In a process of its own, since GDAL can hold the GIL while it waits for an answer.
    command = [sys.executable, Path(__file__).with_name("range_server.py"), local.parent]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}/big.tif?token=secret"
            satseg.predict(town_run, url, tmp_path / "remote", tta="none")
        finally:
            server.kill()
        assert "bytes=" in server.stdout.read()
    satseg.predict(town_run, local, tmp_path / "local", tta="none")
    with (
        rasterio.open(tmp_path / "remote/big.tif") as remote,
        rasterio.open(tmp_path / "local/big.tif") as own,
    ):
        assert np.array_equal(remote.read(), own.read())
    assert b"secret" not in (tmp_path / "remote/big.tif").read_bytes()


def seen_by(model, source):
    data = satseg.open_dataset(source, layout=model.spec.layout)
    return data[data.ids[0]].read("red")


def test_settings_from_training_yield_to_what_a_new_file_states(town, tmp_path):
    image = roofs(0)[0] + 1000
    options = {"sensor": "sentinel2", "offset": -0.1, "bands": BANDS, "nodata": 0}
    data = satseg.open_dataset(
        write_tif(tmp_path / "a.tif", image), labels=town / "labels.gpkg", **options
    )
    model = satseg.train(data, validation="none", **TINY)
    reflectance = np.float32(image * 1e-4 - 0.1)
    reflectance[:, :9] = -9999
    for path in (
        write_tif(tmp_path / "b.tif", image),
        write_tif(tmp_path / "c.tif", reflectance, nodata=-9999),
    ):
        assert seen_by(model, path).array[0, 9:] == pytest.approx(reflectance[0, 9:], abs=1e-6)
    assert not seen_by(model, tmp_path / "c.tif").valid[:9].any()


def test_a_correction_to_wrong_descriptions_is_remembered(town, tmp_path):
    data = satseg.open_dataset(
        town / "images/a.tif", labels=town / "labels.gpkg", bands=BANDS[::-1]
    )
    model = satseg.train(data, validation="none", **TINY)
    assert np.array_equal(seen_by(model, town / "images/a.tif").array[0], roofs(0)[0][3])


def test_unnamed_bands_must_be_as_many_as_in_training(town, tmp_path):
    image = roofs(0)[0]
    data = satseg.open_dataset(
        write_tif(tmp_path / "a_ms.tif", image).with_name("{id}_ms.tif"),
        labels=town / "labels.gpkg",
    )
    model = satseg.train(data, validation="none", **TINY)
    assert [path.name for path in satseg.predict(model, tmp_path, tmp_path / "pred").iterdir()] == [
        "a.tif"
    ]
    with pytest.raises(satseg.SatsegError, match="has 8 bands and the model's training data had 4"):
        satseg.predict(
            model, write_tif(tmp_path / "b.tif", np.tile(image, (2, 1, 1))), tmp_path / "pred"
        )
