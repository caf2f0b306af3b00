import timeit

import numpy as np
import pytest
import shapely
from affine import Affine

import satseg
from satseg.core.config import load_config
from satseg.core.errors import MissingError
from satseg.workflows import planner
from tests.helpers import BANDS, TINY, ground_box, roofs, run, utm, write_tif, write_vectors


@pytest.fixture(autouse=True)
def online(monkeypatch):
    monkeypatch.setattr(planner, "imagenet_weights", lambda *_: {})


def scene_with(folder, boxes, size=1600, **columns):
    image = write_tif(folder / "a.tif", np.full((3, size, size), 9, np.uint8))
    labels = write_vectors(folder / "l.gpkg", [ground_box(*box) for box in boxes], **columns)
    return satseg.open_dataset(image, labels=labels, class_field=next(iter(columns), None))


def planned(data, **settings):
    return satseg.plan(data, validation="none", device="cpu", **settings)


LINES = [(0, y, 1600, y + 17) for y in range(100, 1600, 200)]
SQUARES = [(x, y, x + 34, y + 34) for x in range(0, 1500, 100) for y in range(0, 1500, 100)]


def test_lines_get_coarse_pixels_and_areas_of_that_width_a_pretrained_encoder(tmp_path):
    lines = planned(scene_with(tmp_path / "lines", LINES), steps=500).config
    areas = planned(scene_with(tmp_path / "areas", SQUARES), steps=500).config
    assert (lines.downscale, lines.architecture, lines.encoder) == (4, "unet", None)
    assert (areas.downscale, areas.architecture, areas.encoder) == (1, "lean-unet", "tu-resnet18")
    assert (areas.jaccard_memory, areas.patch_px, areas.plan) == (0, 96, False)


def test_a_tiny_rare_class_keeps_the_pixels_fine_unless_it_has_a_specialist(tmp_path):
    data = scene_with(tmp_path, [*LINES, (5, 5, 9, 9)], kind=["road"] * 8 + ["car"])
    config = planned(data, steps=500).config
    assert (config.downscale, config.patch_px, config.tversky) == (1, 64, 0.7)
    both = planned(data, steps=500, members=[{"classes": "road"}, {"classes": "car"}]).config
    assert [(c.classes, c.downscale) for c in both.member_configs()] == [
        (("road",), 4),
        (("car",), 1),
    ]


def test_a_faster_machine_gets_finer_pixels_and_larger_batches(tmp_path, monkeypatch):
    data, configs = scene_with(tmp_path, LINES), []
    for speed in (1e5, 1e8):
        monkeypatch.setattr(planner, "training_speed", lambda *_, speed=speed: speed)
        configs.append(planned(data, minutes=5).config)
    slow, fast = configs
    assert (slow.downscale, slow.width, fast.downscale, fast.width) == (4, 16, 2, 32)
    assert fast.batch_size * fast.patch_px**2 > 4 * slow.batch_size * slow.patch_px**2


def test_with_steps_nothing_is_timed(town_data, monkeypatch):
    monkeypatch.setattr(timeit, "repeat", None)
    assert planned(town_data, steps=100).config.steps == 100
    with pytest.raises(TypeError):
        planned(town_data, minutes=1)


def test_stated_keys_stay_and_each_choice_has_a_reason(town_data):
    plan = planned(town_data, steps=100, patch_px=48, radiometry=0)
    assert (plan.config.patch_px, plan.config.radiometry) == (48, 0)
    changed = (
        plan.config.model_dump(exclude_defaults=True).keys() - load_config("auto").model_fields_set
    )
    unexplained = {key for key in changed if not any(f"{key} = " in line for line in plan.reasons)}
    assert unexplained == {"patch_px", "inputs", "classes", "depth", "device", "task"}


def test_offline_it_plans_from_scratch_and_says_so(town_data, monkeypatch):
    def refuse(*_):
        raise MissingError("no route")

    monkeypatch.setattr(planner, "imagenet_weights", refuse)
    plan = planned(town_data, steps=100)
    assert plan.config.encoder is None
    assert "offline" in plan.to_toml()


def test_a_dry_run_prints_a_config_that_plans_to_itself(dstl, tmp_path):
    result = run("train", dstl, "--config", "dstl-full", "--dry-run", "--out", tmp_path / "run")
    (tmp_path / "plan.toml").write_text(result.stdout, "utf-8")
    again = satseg.plan(dstl, config=tmp_path / "plan.toml")
    assert again.config == load_config(tmp_path / "plan.toml")
    assert (again.reasons, (tmp_path / "run").exists()) == ([], False)


def test_a_class_name_cannot_write_into_the_saved_config(tmp_path):
    data = scene_with(tmp_path, [(0, 0, 4, 4)], size=64, kind=["car\nseed = 7 #"])
    (tmp_path / "plan.toml").write_text(planned(data, steps=9).to_toml(), "utf-8")
    assert load_config(tmp_path / "plan.toml").seed == 0


def test_pixels_in_degrees_become_square_on_the_ground(tmp_path):
    image, boxes = roofs(0)
    degrees = Affine(1e-5, 0, 10, 0, -1e-5, 60)
    outlines = [shapely.box(*degrees @ box[:2], *degrees @ box[2:]) for box in boxes]
    data = satseg.open_dataset(
        write_tif(tmp_path / "a.tif", image, transform=degrees, crs="EPSG:4326"),
        labels=write_vectors(tmp_path / "l.gpkg", outlines, crs="EPSG:4326"),
    )
    model = satseg.train(data, validation="none", **TINY | {"steps": 80, "learning_rate": 0.02})
    # At 60° north these pixels are 0.558 m wide and 1.114 m high.
    assert model.members[0].grid(data["a"]).pixel_sides == pytest.approx([0.788, 0.788], abs=0.001)
    assert satseg.score(model.predict(data["a"]), data).mean_jaccard > 0.8


def test_a_ragged_area_is_not_taken_for_a_line(tmp_path):
    comb = [(100, 100, 600, 600), *((600, y, 1500, y + 6) for y in range(100, 600, 20))]
    assert planned(scene_with(tmp_path, comb), steps=500).config.architecture == "lean-unet"


def test_patches_fit_small_chips_and_random_weights_are_not_frozen(tmp_path):
    data = scene_with(tmp_path, [(0, 0, 20, 20)], size=60)
    config = planned(data, steps=9, pretrained=False, frozen_share=0.5).config
    assert (config.patch_px, config.encoder, config.frozen_share) == (64, None, 0)


def test_a_file_can_narrow_dstl_full_to_some_classes(dstl, tmp_path):
    (tmp_path / "mine.toml").write_text('base = "dstl-full"\nclasses = ["road"]')
    members = planned(dstl, config=tmp_path / "mine.toml").config.member_configs()
    assert [(member.classes, member.patch_px) for member in members] == [(("road",), 112)]


def test_fine_tuning_keeps_the_pixel_size_on_the_ground(town, town_run, tmp_path):
    image = write_tif(tmp_path / "a.tif", roofs(0)[0], transform=utm(0.5), names=BANDS)
    data = satseg.open_dataset(image, labels=town / "labels.gpkg")
    assert planned(data, start_from=town_run).config.downscale == 2


def test_a_long_run_on_little_ground_becomes_several_that_are_each_long_enough(tmp_path):
    data = scene_with(tmp_path, LINES)
    short, long = (planned(data, steps=steps).config for steps in (500, 5000))
    assert (short.snapshots, long.snapshots, long.fresh_snapshots) == (1, 4, True)
