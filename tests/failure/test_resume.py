import json
import logging
import resource
import shutil
import signal
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
import shapely
import torch

import satseg
from satseg.model.member import ReadyMember
from satseg.training.trainer import Trainer
from tests.failure.processes import visible_files
from tests.helpers import BANDS, TINY, roofs, run, write_tif, write_vectors


@contextmanager
def interrupted(monkeypatch, after_steps):
    """Ctrl-C during a step."""
    step, calls = Trainer.step, iter(range(1, 10**6))

    def counted(*arguments):
        if next(calls) == after_steps:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", counted)
        with pytest.raises(KeyboardInterrupt):
            yield


@pytest.fixture
def blocks_computed(monkeypatch):
    """The windows that a network was asked for. Append a number to fail after so many."""
    windows, reader = [], ReadyMember.reader

    def watched(*arguments):
        read = reader(*arguments)

        def counted(window):
            if windows and windows[0] == len(windows) - 1:
                raise KeyboardInterrupt
            windows.append(window)
            return read(window)

        return counted

    monkeypatch.setattr(ReadyMember, "reader", watched)
    return windows


@pytest.mark.parametrize(
    "settings",
    [
        {"snapshots": 3, "fresh_snapshots": True, "average_share": 0.6, "jaccard_memory": 0.9},
        {"optimizer": "nadam", "folds": 2, "tune": True, "steps": 6},
        {"optimizer": "adamw", "task": "detection", "join_share": 0.5},
        {
            "architecture": "fpn",
            "pretrained": False,
            "steps": 8,
            "validation": "none",
            "optimizer": "adamw",
        },  # has dropout
    ],
)
def test_a_resumed_run_is_the_uninterrupted_one(town_data, tmp_path, monkeypatch, settings):
    settings = TINY | {"steps": 12, "validation": "c"} | settings
    satseg.train(town_data, tmp_path / "whole", **settings)
    for steps in (3, 4):
        with interrupted(monkeypatch, steps):
            satseg.train(town_data, tmp_path / "cut", **settings)
        assert visible_files(tmp_path / "cut") == {}
    satseg.train(town_data, tmp_path / "cut", **settings)
    whole, cut = (visible_files(tmp_path / name) for name in ("whole", "cut"))
    assert cut["model.safetensors"] == whole["model.safetensors"]
    assert sorted(path.name for path in (tmp_path / "cut").iterdir()) == sorted(whole)


def test_a_run_by_minutes_keeps_its_plan_and_ends_its_schedule(
    town_data, tmp_path, monkeypatch, caplog
):
    settings = TINY | {
        "steps": None,
        "minutes": 0.09,
        "config": satseg.Config(),
        "validation": "none",
    }
    with interrupted(monkeypatch, 3):
        satseg.train(town_data, tmp_path, **settings)
    monkeypatch.delattr("satseg.workflows.train.make_plan")
    with caplog.at_level(logging.INFO, "satseg"):
        satseg.train(town_data, tmp_path, **settings)
    assert "resuming from step 3" in caplog.text
    assert json.loads((tmp_path / "metrics.json").read_text())["training"]["steps"] > 3


def test_a_finished_run_is_returned_and_another_is_refused(town, tmp_path):
    town, out = shutil.copytree(town, tmp_path / "town"), tmp_path / "run"

    def train(**changes):
        data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg")
        return satseg.train(data, out, **TINY | {"validation": "c"} | changes)

    first, files = train(), visible_files(out)
    (town / "images/a.tif").touch()
    assert train(device="cpu").score.to_dict() == first.score.to_dict()
    with pytest.raises(satseg.SatsegError, match="steps was 2 and is 3"):
        train(steps=3)
    with pytest.raises(satseg.SatsegError, match="scene c was in validation and is in train"):
        train(validation="b")
    with rasterio.open(town / "images/a.tif", "r+") as file:
        file.write(file.read(1) + 1, 1)
    with pytest.raises(satseg.SatsegError, match="other imagery for scene a"):
        train()
    with pytest.raises(satseg.SatsegError, match="is an input"):
        train(config=out / "config.toml", overwrite=True)
    assert visible_files(out) == files
    assert train(overwrite=True).id != first.id


def test_a_label_moved_by_a_pixel_makes_another_run_in_degrees_too(tmp_path):
    grid = rasterio.Affine(1e-6, 0, -115, 0, -1e-6, -33)
    image = write_tif(tmp_path / "a.tif", roofs(0)[0], transform=grid, crs=4326, names=BANDS)

    def train(right):
        roof = shapely.box(*grid @ (10, 10), *grid @ (right, 30))
        labels = write_vectors(tmp_path / "roofs.gpkg", [roof], crs=4326)
        data = satseg.open_dataset(image, labels=labels)
        return satseg.train(data, tmp_path / "run", validation="none", **TINY)

    assert train(right=20).id == train(right=20).id
    with pytest.raises(satseg.SatsegError, match="other labels for scene a"):
        train(right=21)


def test_an_unfinished_run_says_so_and_its_checkpoint_is_checked(
    town_data, tmp_path, monkeypatch, caplog
):
    settings = TINY | {"steps": 9, "validation": "none"}
    with interrupted(monkeypatch, after_steps=3):
        satseg.train(town_data, tmp_path, **settings)
    with pytest.raises(satseg.SatsegError, match="is unfinished"):
        satseg.load_model(tmp_path)
    satseg.train(town_data, tmp_path, **settings)
    with interrupted(monkeypatch, after_steps=3):
        satseg.train(town_data, tmp_path, overwrite=True, **settings)
    satseg.load_model(tmp_path)
    assert "may be the model of an earlier run" in caplog.text
    checkpoint = tmp_path / ".satseg-resume/checkpoint"
    with zipfile.ZipFile(checkpoint) as archive:
        part = max(archive.infolist(), key=lambda own: own.file_size * ("/data/" in own.filename))
        content, values = checkpoint.read_bytes(), archive.read(part)
    checkpoint.write_bytes(content.replace(values, bytes(len(values))))
    with pytest.raises(satseg.SatsegError, match="is damaged"):
        satseg.train(town_data, tmp_path, **settings)


def test_with_no_out_the_same_command_goes_on(town, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg")
    for number, steps in ((1, 8), (2, 9)):
        with interrupted(monkeypatch, after_steps=3):
            satseg.train(data, f"runs/run-{number}", **TINY | {"steps": steps})
    settings = [f"--set={key}={str(v).lower()}" for key, v in (TINY | {"steps": 9}).items()]
    told = run("train", town / "images", "--labels", town / "labels.gpkg", *settings).stderr
    assert "resuming from step 3" in told
    assert [path.parent.name for path in tmp_path.glob("runs/*/metrics.json")] == ["run-2"]


def test_a_cut_prediction_is_made_again(town, town_run, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    write_tif(images / "large.tif", roofs(0, 640)[0], names=BANDS)
    pred = satseg.predict(town_run, images, tmp_path / "pred", tta="none")
    whole = visible_files(pred)
    for name, cut in (("a", 10**6), ("b", 30), ("large", 3000)):
        (pred / f"{name}.tif").write_bytes((pred / f"{name}.tif").read_bytes()[:-cut])
    assert visible_files(satseg.predict(town_run, images, pred, tta="none")) == whole


def test_readers_of_a_folder_name_the_scenes_that_failed(town, town_run, tmp_path, caplog):
    images = shutil.copytree(town / "images", tmp_path / "images")
    pred = satseg.predict(town_run, images, tmp_path / "pred", tta="none")
    (images / "b.tif").write_text("no picture")
    with pytest.raises(satseg.SatsegError, match="1 of 3 scenes failed"):
        satseg.predict(town_run, images, pred, tta="none")
    satseg.write_polygons(pred, tmp_path / "map.gpkg")
    assert "from an earlier run: b." in caplog.text
    shutil.copy(town / "images/b.tif", images)
    satseg.predict(town_run, images, pred, tta="none")
    assert sorted(path.name for path in pred.iterdir()) == ["a.tif", "b.tif", "c.tif"]


def test_a_diverging_run_keeps_its_last_good_model(town_data, tmp_path, monkeypatch):
    step = Trainer.step

    def poisoned(trainer, batch, progress, number):
        inputs = batch.inputs * (torch.nan if number == 5 else 1)
        return step(trainer, batch._replace(inputs=inputs), progress, number)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(satseg.SatsegError, match=r"no longer finite at step 6.*last-good"):
        satseg.train(town_data, tmp_path, **TINY | {"steps": 9})
    assert list(visible_files(tmp_path)) == ["last-good.safetensors"]
    good = satseg.load_model(tmp_path / "last-good.safetensors")
    assert np.isfinite(good.predict(town_data["a"]).array).all()


def test_only_what_changed_is_predicted_again(town, town_run, tmp_path, blocks_computed):
    images = shutil.copytree(town / "images", tmp_path / "images")

    def scenes_predicted(**options):
        blocks_computed.clear()
        satseg.predict(town_run, images, tmp_path / "pred", **options)
        return len(blocks_computed)

    assert (scenes_predicted(), scenes_predicted(), scenes_predicted(tta="d4")) == (3, 0, 0)
    write_tif(images / "b.tif", roofs(9)[0], names=BANDS)
    assert scenes_predicted() == 1
    assert scenes_predicted(tta="none") == scenes_predicted(masks=True) == 3
    assert scenes_predicted(masks=True, overwrite=True) == 3


@pytest.mark.parametrize(("command", "name"), [(satseg.predict, "."), (satseg.detect, "big.csv")])
def test_a_large_raster_goes_on_where_it_stopped(
    roof_detector, town_data, tmp_path, blocks_computed, command, name
):
    big = write_tif(tmp_path / "big.tif", roofs(5, 600)[0], names=BANDS)
    model = roof_detector
    if command is satseg.predict:
        model = satseg.train(town_data, validation="none", tile_px=64, downscale=1.5, **TINY)
    command(model, big, tmp_path / "whole" / name, tta="none")
    total, blocks_computed[:] = len(blocks_computed), [5]
    with pytest.raises(KeyboardInterrupt):
        command(model, big, tmp_path / "cut" / name, tta="none")
    assert visible_files(tmp_path / "cut") == {}
    blocks_computed.clear()
    command(model, big, tmp_path / "cut" / name, tta="none")
    assert len(blocks_computed) == total - 5
    assert visible_files(tmp_path / "cut") == visible_files(tmp_path / "whole")


def test_bad_scenes_are_listed_and_the_rest_are_done(town, town_run, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    (images / "a.tif").write_bytes(b"not a picture")
    write_tif(images / "b.tif", roofs(0)[0] * 60, names=BANDS)
    message = run(
        "predict", images, "--model", town_run, "--out", tmp_path / "pred", ok=False
    ).stderr
    assert "2 of 3 scenes failed" in message
    assert "a: cannot read" in message
    assert "b: scene b does not match" in message
    assert [path.name for path in (tmp_path / "pred").glob("*.tif")] == ["c.tif"]


@contextmanager
def no_room_beyond(size):
    """The system itself refuses to let a file grow, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("share", [0.1, 0.6, 0.97])
@pytest.mark.parametrize(
    "name", ["run", "pred", "s.csv", "s.zip", "m.gpkg", "m.geojson", "m.shp", "m.parquet"]
)
def test_a_full_disk_is_an_error_and_spoils_nothing(
    dstl, dstl_run, dstl_pred, tmp_path, name, share
):
    def write():
        out = tmp_path / name
        if name == "run":
            satseg.train(dstl, out, scenes="9000_0_0", validation="none", overwrite=True, **TINY)
        elif name == "pred":
            satseg.predict(dstl_run, dstl, out, scenes="9000_0_0", tta="none", overwrite=True)
        elif name.startswith("s."):
            satseg.dstl.write_submission(dstl_pred, dstl, out)
        else:
            satseg.write_polygons(dstl_pred / "9000_0_0.tif", out)

    write()
    before = visible_files(tmp_path)
    size = int(share * max(len(content) for n, content in before.items() if "report" not in n))
    with (
        no_room_beyond(size),
        pytest.raises(satseg.SatsegError, match=r"cannot write .* free space"),
    ):
        write()
    assert visible_files(tmp_path) == before


def test_small_scenes_side_by_side_give_what_each_does_alone(town_run, tmp_path):
    for number in range(7):
        write_tif(tmp_path / f"images/{number}.tif", roofs(number)[0], names=BANDS)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    satseg.predict(town_run, tmp_path / "images", tmp_path / "together")
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)  # as each lane had
    satseg.predict(town_run, tmp_path / "images", tmp_path / "alone")
    torch.set_num_threads(threads)
    assert visible_files(tmp_path / "together") == visible_files(tmp_path / "alone")
