import itertools
import json
import time

import numpy as np
import pytest
import rasterio.features
import shapely

import satseg
from satseg.core.config import load_config
from satseg.training.schedule import learning_rate
from tests.helpers import TINY, ground_box, roofs, run, smooth_noise, utm, write_tif, write_vectors


def test_a_run_holds_the_score_that_predict_and_score_give(town_data, town_run, tmp_path):
    assert {path.name for path in town_run.iterdir()} == {
        "model.safetensors",
        "report.html",
        "config.toml",
        "metrics.json",
    }
    metrics = json.loads((town_run / "metrics.json").read_text())
    scored = satseg.score(
        satseg.predict(town_run, town_data, tmp_path, scenes="validation"), town_data
    )
    assert metrics["training"]["scenes"] == ["a", "b"]
    assert metrics["validation"]["mean_jaccard"] == scored.mean_jaccard > 0.9


def test_the_saved_config_repeats_the_run_bit_for_bit(town_data, tmp_path):
    def model_file(name, **settings):
        satseg.train(town_data, tmp_path / name, **settings)
        return (tmp_path / name / "model.safetensors").read_bytes()

    first = model_file("first", **TINY)
    assert model_file("again", config=tmp_path / "first/config.toml") == first
    assert model_file("other", config=tmp_path / "first/config.toml", seed=1) != first


def test_held_out_labels_and_pixels_do_not_touch_the_model(tmp_path):
    def model_id(seed):
        for name, own in (("a", 0), ("b", seed)):
            image, boxes = roofs(own)
            write_tif(tmp_path / f"{seed}/{name}.tif", image + own, crs=None)
            write_vectors(
                tmp_path / f"{seed}/{name}.gpkg", [shapely.box(*box) for box in boxes], crs=None
            )
        data = satseg.open_dataset(tmp_path / str(seed), labels=tmp_path / f"{seed}/{{id}}.gpkg")
        model = satseg.train(data, validation="b", **TINY)
        return model.id, model.spec.members, model.spec.decoding

    assert model_id(1) == model_id(20)


def test_minutes_end_the_run_on_a_simulated_clock(town_data, tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) * 0.5)
    satseg.train(town_data, tmp_path, **TINY | {"steps": None, "minutes": 1})
    assert 40 < time.monotonic() <= 60


def test_schedules():
    recipe, ours = load_config("recipe-2017"), load_config("dstl")
    assert [learning_rate(recipe, p) for p in (0, 0.49, 0.51, 1)] == [1e-3, 1e-3, 1e-4, 1e-4]
    assert [learning_rate(ours, p) / ours.learning_rate for p in (0, 0.5, 1)] == pytest.approx(
        [0.05, 0.5, 0]
    )


def test_the_recipe_takes_water_from_its_rule(dstl):
    data = satseg.open_dataset(dstl)
    model = satseg.train(data, config="recipe-2017", validation="none", **TINY | {"patch_px": 48})
    scene = data["9030_0_0"]
    raster, (red_edge, nir2) = model.predict(scene), scene.read("red_edge,nir2").array
    assert np.array_equal(raster["waterway"], (red_edge - nir2) / (red_edge + nir2) > 0.11)
    assert satseg.score(raster, data).classes["standing_water"].recall > 0.5


def test_the_a_bands_are_one_line_away(dstl):
    model = satseg.train(dstl, validation="none", extra_inputs=["swir_*"], classes="road", **TINY)
    assert (len(model.inputs), model.inputs[-1], model.classes) == (24, "swir_2330", ("road",))


@pytest.mark.parametrize("first_value", [0, 1])
def test_exclusive_classes_in_one_scene(first_value, tmp_path):
    field = smooth_noise(np.random.default_rng(0), (160, 160), 5)
    values = np.digitize(field, np.quantile(field, [0.33, 0.66])).astype(np.uint8)
    image = write_tif(
        tmp_path / "a.tif", (np.stack([values == n for n in range(3)]) * 99 + 9).astype(np.uint8)
    )
    data = satseg.open_dataset(image, labels=write_tif(tmp_path / "m.tif", values + first_value))
    model = satseg.train(data, **TINY | {"steps": 100, "learning_rate": 0.02})
    count = model.predict(data["a"], masks=True).array.sum(axis=0)
    assert model.score.mean_jaccard > 0.9
    assert sum(c.true for c in model.score.classes.values()) < 0.3 * values.size  # blocks only
    assert count.max() == 1
    assert count.mean() == (1 if first_value else pytest.approx(0.67, abs=0.03))


def test_sparse_labels_of_one_class_are_refused(tmp_path):
    image = write_tif(tmp_path / "a.tif", roofs(0)[0])
    data = satseg.open_dataset(
        image, labels=write_vectors(tmp_path / "l.gpkg", [ground_box(0, 0, 30, 30)]), sparse=True
    )
    with pytest.raises(satseg.SatsegError, match="nothing to tell it from"):
        satseg.train(data, validation="none", **TINY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "widht=3"], "Did you mean 'width'"),
        (["--set", "classes=cars"], "unknown class 'cars'"),
        (["--set", "rules.raod.threshold=0.3"], "Did you mean 'road'"),
        (["--set", "rules.road.min_area_m2=3"], "has no CRS"),
        (["--steps", "0"], "steps = 0"),
        (["--validation", "nowhere"], "unknown labelled scene"),
        (["--steps", "9", "--set", "device=cuda:99"], "cannot use device"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_run(arguments, message, dstl, tmp_path):
    result = run("train", dstl, "--out", tmp_path / "run", *arguments, ok=False)
    assert message in result.stderr
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])


def test_held_out_blocks_do_not_touch_the_model(town, tmp_path):
    def opened(image):
        return satseg.open_dataset(
            write_tif(tmp_path / "a.tif", image), labels=town / "labels.gpkg"
        )

    image = roofs(0)[0]
    data = opened(image)
    held_out = rasterio.features.rasterize(data.split().validation["a"], (96, 96), transform=utm())
    first = satseg.train(data, **TINY | {"steps": 10})
    assert (
        satseg.train(opened(image + 99 * held_out.astype(np.uint16)), **TINY | {"steps": 10}).id
        == first.id
    )


def test_a_mistyped_image_path_or_mixed_depths_stop_the_run(town, tmp_path):
    for name, dtype in (("a", np.uint16), ("b", np.uint8)):
        write_tif(tmp_path / f"img/{name}.tif", roofs(0)[0].astype(dtype), names=list("wxyz"))
    labels = (town / "labels.gpkg").as_posix()
    text = f'[labels]\npath = "{labels}"\n[[images]]\npath = "img/{{id}}.tif"\n'
    for extra, message in (
        ("", "8-bit in scene b"),
        ('[[images]]\npath = "NIR/{id}.tif"', "no scene has a file like"),
    ):
        (tmp_path / "dataset.toml").write_text(text + extra)
        with pytest.raises(satseg.SatsegError, match=message):
            satseg.train(tmp_path, validation="none", **TINY)


def test_a_few_sparse_samples_get_a_shallow_network_that_finds_the_rest(tmp_path):
    image, boxes = roofs(0)
    samples = [ground_box(*boxes[0]), ground_box(0, 94, 96, 96)]
    labels = write_vectors(tmp_path / "l.gpkg", samples, kind=["roof", "yard"])
    data = satseg.open_dataset(
        write_tif(tmp_path / "a.tif", image), labels=labels, class_field="kind", sparse=True
    )
    model = satseg.train(data, validation="none", **TINY | {"steps": 100, "learning_rate": 0.02})
    assert model.spec.members[0].depth == 1
    assert len(satseg.polygonize(model.predict(data["a"]), classes="roof", min_area=100)) == 9
