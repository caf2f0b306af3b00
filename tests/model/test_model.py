import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import safetensors.torch

import satseg
from satseg.model.member import Member
from tests.conftest import BANDS
from tests.helpers import TINY, roofs, utm, write_tif

IMAGE, BOXES = roofs(7)


def predicted(model, path, image, names=BANDS, **profile):
    return model.predict(satseg.open_scene(write_tif(path, image, names=names, **profile)))


def with_member(model, **changes):
    member = model.members[0]
    return replace(model, members=[Member(member.spec.model_copy(update=changes), member.network)])


def jaccard(raster, scale=1):
    truth = np.zeros(raster.grid.shape, bool)
    for left, top, right, bottom in np.multiply(BOXES, scale).round().astype(int):
        truth[top:bottom, left:right] = True
    found = raster.masks()["roof"]
    return (found & truth).sum() / (found | truth).sum()


def test_pitfall_24_the_file_alone_predicts_in_a_new_offline_process(town_data, town, tmp_path):
    settings = TINY | {"encoder": "tu-resnet18", "pretrained": False, "patch_px": 48}
    settings["members"] = [{}, {"architecture": "lean-unet"}]
    model = satseg.train(town_data, tmp_path / "run", validation="none", **settings)
    shutil.move(tmp_path / "run/model.safetensors", tmp_path / "m.safetensors")
    code = (
        "import sys, numpy, satseg, socket; socket.socket.connect = None;"
        "model = satseg.load_model('m.safetensors');"
        "numpy.save('p.npy', model.predict(satseg.open_scene(sys.argv[1])).array)"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    subprocess.run(
        [sys.executable, "-c", code, town / "images/a.tif"],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    assert np.array_equal(np.load(tmp_path / "p.npy"), model.predict(town_data["a"]).array)


def test_pitfall_25_bands_are_matched_by_name(town_model, tmp_path):
    plain = predicted(town_model, tmp_path / "a.tif", IMAGE)
    assert jaccard(plain) > 0.9
    assert np.array_equal(
        predicted(town_model, tmp_path / "b.tif", IMAGE[::-1], BANDS[::-1]).array, plain.array
    )
    with pytest.raises(satseg.SatsegError, match=r"no band 'nir'.*The model needs it"):
        predicted(town_model, tmp_path / "c.tif", IMAGE[:3], BANDS[:3])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ((IMAGE // 8).astype(np.uint8), "is 8-bit"),
        (IMAGE // 4, "is 8-bit"),
        (IMAGE * 32, "values of about"),
        (IMAGE / np.float32(2047), "values of about"),
    ],
)
def test_pitfall_25_another_value_range_is_refused(image, message, town_model, tmp_path):
    with pytest.raises(satseg.SatsegError, match=message):
        predicted(town_model, tmp_path / "a.tif", image)
    assert town_model.predict(satseg.open_scene(tmp_path / "a.tif"), range_check=False).valid.all()


def test_pitfall_25_the_darkest_and_brightest_real_tiles_pass(real_data):
    data = satseg.open_dataset(real_data / "dstl-coarse")
    by_level = sorted(data, key=lambda i: data[i].read("swir_1210").array.mean())
    for trained, other in (by_level[::19], by_level[::-19]):
        model = satseg.train(data, scenes=trained, validation="none", inputs="swir_*", **TINY)
        assert model.predict(data[other], tta="none").valid.all()


@pytest.mark.parametrize("size", [2, 0.5])
def test_pitfall_25_another_pixel_size_is_resampled(size, town_model, tmp_path):
    image = (
        IMAGE.reshape(4, 48, 2, 48, 2).mean((2, 4))
        if size == 2
        else IMAGE.repeat(2, 1).repeat(2, 2)
    )
    scene = satseg.open_scene(
        write_tif(tmp_path / "a.tif", image.astype(np.uint16), transform=utm(size), names=BANDS)
    )
    assert town_model.members[0].grid(scene).shape == (96, 96)
    raster = town_model.predict(scene)
    assert raster.grid == scene.grid
    assert jaccard(raster, 1 / size) > 0.7


def test_a_far_coarser_scene_is_refused(town_model, tmp_path):
    with pytest.raises(satseg.SatsegError, match="pixels of 30 m"):
        predicted(town_model, tmp_path / "a.tif", IMAGE, transform=utm(30))


def test_pitfall_05_a_bright_pixel_changes_only_its_surroundings(town_model, tmp_path):
    wide = np.tile(IMAGE, (1, 1, 4))
    before = predicted(town_model, tmp_path / "a.tif", wide).array
    wide[:, 40, 10] = 65535
    changed = np.flatnonzero(
        (predicted(town_model, tmp_path / "b.tif", wide).array != before).any(axis=(0, 1))
    )
    assert 10 <= changed.max() < 10 + 120


def test_nodata_is_masked_and_empty_tiles_are_not_run(town_model, tmp_path):
    wide = np.pad(IMAGE, ((0, 0), (0, 0), (0, 400)))
    model, tiles = with_member(town_model, tile_px=96, tta="none"), []
    hook = model.members[0].network.register_forward_hook(lambda *arguments: tiles.append(1))
    raster = predicted(model, tmp_path / "a.tif", wide)
    hook.remove()
    assert len(tiles) == 2  # the second sees valid pixels in its margin
    assert raster.valid[:, :96].all()
    assert not raster.valid[:, 96:].any()
    assert not raster.array[..., 96:].any()


@pytest.mark.parametrize("downscale", [1, 1.7])
def test_a_file_holds_what_memory_holds_across_blocks(downscale, town_model, tmp_path):
    path = write_tif(tmp_path / "a.tif", np.tile(IMAGE, (1, 7, 12)), names=BANDS)
    model = with_member(town_model, downscale=downscale, tile_px=192, margin_px=128, tta="none")
    whole = with_member(model, tile_px=2048).predict(satseg.open_scene(path)).array
    with rasterio.open(satseg.predict(model, path, tmp_path / "pred") / "a.tif") as file:
        assert np.abs(file.read() / 255 - whole).max() < 0.6 / 255


def test_models_are_averaged_where_classes_are_shared_and_else_united(dstl, dstl_run, tmp_path):
    data = satseg.open_dataset(dstl)
    for name, classes in (("one", "road,trees"), ("two", "trees,crops")):
        satseg.train(
            data, tmp_path / name, validation="none", classes=classes, seed=len(classes), **TINY
        )
    one, two, both = (
        satseg.load_model(*(tmp_path / n for n in names)).predict(data["9040_0_0"])
        for names in (["one"], ["two"], ["one", "two"])
    )
    assert both.bands == ("road", "trees", "crops")
    assert np.allclose(both.array, [one["road"], (one["trees"] + two["trees"]) / 2, two["crops"]])


def rewritten(source, target, change):
    tensors = safetensors.torch.load_file(source)
    with safetensors.safe_open(source, "pt") as file:
        record = json.loads(file.metadata()["satseg"])
    change(record, tensors)
    safetensors.torch.save_file(tensors, target, {"satseg": json.dumps(record)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record, tensors: record.update(format_version=2), "format version 2.*Upgrade"),
        (lambda record, tensors: tensors.pop("0.head.bias"), "1 are missing"),
        (lambda record, tensors: tensors["0.head.bias"].add_(1), "checksum"),
        (lambda record, tensors: record["members"][0]["means"].pop(), "one mean"),
    ],
)
def test_a_damaged_model_is_refused(change, message, town_run, tmp_path):
    rewritten(town_run / "model.safetensors", tmp_path / "model.safetensors", change)
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.load_model(tmp_path)


def test_a_truncated_model_is_refused(town_run, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((town_run / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(satseg.SatsegError, match="damaged"):
        satseg.load_model(tmp_path)


def test_a_model_does_not_record_where_its_data_lay(town, town_run):
    assert str(town).encode() not in (town_run / "model.safetensors").read_bytes()
