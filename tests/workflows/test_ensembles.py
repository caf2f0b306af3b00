import itertools
import json
import time

import numpy as np
import pytest
import shapely

import satseg
from satseg.evaluation import fitting
from satseg.model.blend import blend
from satseg.model.model import combine
from satseg.workflows import tuning
from tests.helpers import TINY, ground_box, roofs, run, write_tif, write_vectors

QUICK = TINY | {"steps": 40, "learning_rate": 0.02, "tta": "none"}


@pytest.fixture
def opinion(town_model):
    def make(chances, **spec):
        own = town_model.spec.members[0].model_copy(update={"classes": tuple(chances), **spec})
        return own, np.float32(list(chances.values())).reshape(-1, 1, 1)

    return make


def test_an_ensemble_is_a_weighted_geometric_mean_and_models_a_plain_one(opinion):
    general = opinion({"road": 0.3, "car": 0.1}, ensemble="e")
    specialist = opinion({"car": 0.8}, ensemble="e", weights={"car": 2})
    assert blend([general, specialist], ["road", "car"]).ravel() == pytest.approx([0.3, 0.4])
    three = [general, opinion({"car": 0.6}), specialist]
    assert blend(three, ["road", "car"]).ravel() == pytest.approx([0.3, 0.5])


def test_exclusive_members_that_disagree_leave_no_hole(opinion):
    members = [opinion({"a": a, "b": 1 - a}, ensemble="e", exclusive=True) for a in (0.98, 0.08)]
    shares = np.sqrt([0.98 * 0.08, 0.02 * 0.92])
    assert blend(members, ["a", "b"]).ravel() == pytest.approx(shares / shares.sum(), abs=0.003)


@pytest.mark.parametrize("seed", range(5))
def test_the_curve_equals_thresholding_by_hand(seed):
    chances, truth, known = np.random.default_rng(seed).random((3, 500))
    expected = [
        (truth * known)[chances > t].sum() / (known * np.where(chances > t, 1, truth)).sum()
        for t in fitting.THRESHOLDS
    ]
    assert fitting.jaccard_by_threshold(chances, truth * known, known) == pytest.approx(expected)


def test_a_flat_optimum_changes_nothing():
    assert fitting.best_threshold(0.5 - 0.001 * fitting.THRESHOLDS) == 0.5
    assert fitting.best_threshold(np.where(fitting.THRESHOLDS < 0.22, 0.5, 0.4)) == 0.2
    shared, predicted = np.zeros((2, len(fitting.MIN_AREAS_PX)))
    shared[6] = predicted[6] = 1000
    for specks, expected in ((5, 0), (300, 16)):
        predicted[2] = specks  # of 8 to 16 px
        assert fitting.best_min_area(shared, predicted, 1000) == expected


def test_a_member_that_only_adds_noise_loses_its_weight():
    random = np.random.default_rng(0)
    truth = random.random(5000) < 0.3
    shy, noise = 0.1 + 0.17 * truth, random.random(5000)
    weights, threshold = tuning._weights_and_threshold(
        255 * np.stack([truth, truth | True, shy, noise])
    )
    assert weights[1] == 0 < weights[0]
    assert threshold == 0.25


def test_folds_snapshots_and_unlike_networks_are_one_model(town_data, tmp_path):
    settings = QUICK | {
        "folds": 2,
        "snapshots": 2,
        "tune": True,
        "members": [{}, {"depth": 2, "inputs": "red"}],
    }
    model = satseg.train(town_data, tmp_path / "run", validation="c", **settings)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert [m.depth for m in model.spec.members] == [5, 5, 2, 2] * 2
    assert sorted(n["scenes"] for n in metrics["training"]["networks"]) == [
        ["a"],
        ["a"],
        ["b"],
        ["b"],
    ]
    assert metrics["cross_validation"]["scenes"] == ["a", "b"]
    assert model.spec.decoding.rule("roof").threshold is not None
    pred = satseg.predict(tmp_path / "run", town_data, tmp_path / "pred", scenes="validation")
    assert satseg.score(pred, town_data).mean_jaccard == model.score.mean_jaccard > 0.8
    assert (
        satseg.train(town_data, validation="c", config=tmp_path / "run/config.toml").spec
        == model.spec
    )


def chips(folder, seeds, shrink_px=0):
    for name, seed in seeds.items():
        image, boxes = roofs(seed)
        write_tif(folder / f"{name}.tif", image, crs=None)
        shapes = shapely.buffer([shapely.box(*box) for box in boxes], -shrink_px * (name == "v"))
        write_vectors(folder / f"{name}.gpkg", shapes, crs=None)
    return satseg.open_dataset(folder, labels=folder / "{id}.gpkg", class_name="roof")


def test_nothing_is_fitted_on_the_validation_scene(tmp_path):
    def spec(shrink_px):
        data = chips(tmp_path / str(shrink_px), {"a": 0, "b": 1, "v": 2}, shrink_px)
        return satseg.train(data, validation="v", folds=2, tune=True, **QUICK | {"steps": 12}).spec

    assert spec(0) == spec(4)


def test_each_fold_is_scored_with_what_other_folds_gave(tmp_path, monkeypatch):
    fitted_on, scored, real_tune, real_score = {}, [], tuning.tune, tuning.Recording.score

    def tune(recordings, **arguments):
        result = real_tune(recordings, **arguments)
        fitted_on[id(result)] = {i for r in recordings for i in r.fold.held_out.regions}
        return result

    def score(self, result):
        scored.extend(self.fold.held_out.regions)
        assert fitted_on[id(result)].isdisjoint(self.fold.held_out.regions)
        return real_score(self, result)

    monkeypatch.setattr(tuning, "tune", tune)
    monkeypatch.setattr(tuning.Recording, "score", score)
    data = chips(tmp_path, {"a": 0, "b": 1, "c": 2})
    model = satseg.train(data, validation="none", folds=3, tune=True, **TINY)
    assert sorted(scored) == list(model.score.scenes) == ["a", "b", "c"]


def test_tuning_rescues_a_network_that_is_too_shy_and_keeps_stated_rules(town_data):
    def trained(**settings):
        return satseg.train(
            town_data, validation="c", **TINY | {"steps": 15, "learning_rate": 0.01} | settings
        )

    stated, tuned = trained(tune=True, rules={"roof": {"threshold": 0.5}}), trained(tune=True)
    assert stated.spec.decoding.threshold("roof") == 0.5 > tuned.spec.decoding.threshold("roof")
    assert tuned.score.mean_jaccard > stated.score.mean_jaccard + 0.1


def test_all_networks_share_the_minutes(town_data, tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) * 0.5)
    satseg.train(
        town_data, tmp_path, validation="c", folds=2, **TINY | {"steps": None, "minutes": 1}
    )
    first, second = json.loads((tmp_path / "metrics.json").read_text())["training"]["networks"]
    assert 40 < time.monotonic() <= 60
    assert first["seconds"] == pytest.approx(second["seconds"], rel=0.3)


def test_dstl_full_goes_from_tiles_to_a_submission(dstl, tmp_path):
    small = ["--set=folds=2", "--set=width=2", "--set=batch_size=2", "--set=tta=none", "--steps=2"]
    run("train", dstl, "--config=dstl-full", "--validation=none", "--out", tmp_path / "run", *small)
    model = satseg.load_model(tmp_path / "run")
    assert [len(member.classes) for member in model.spec.members] == [8, 1, 8, 1]
    run("predict", dstl, "--model", tmp_path / "run", "--scenes=test", "--out", tmp_path / "pred")
    result = run("to-wkt", tmp_path / "pred", "--data", dstl, "--out", tmp_path / "s.csv")
    assert "written empty" not in result.stderr
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 21


def test_a_failure_in_tuning_leaves_the_networks_saved(town_data, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_weights_and_threshold", None)
    with pytest.raises(TypeError):
        satseg.train(town_data, tmp_path, validation="c", folds=2, tune=True, **TINY)
    assert len(satseg.load_model(tmp_path / "last-good.safetensors").members) == 2
    assert not (tmp_path / "metrics.json").exists()


def test_folds_that_cannot_be_honest_or_learnt_are_refused_first(
    town, town_data, town_run, tmp_path
):
    with pytest.raises(satseg.SatsegError, match=r"was trained on .* cannot be held out"):
        satseg.train(town_data, validation="c", folds=2, start_from=town_run, **TINY)
    boxes = [ground_box(east, 0, east + 9, 9) for east in (0, 1000, 2000, 50)]
    labels = write_vectors(tmp_path / "l.gpkg", boxes, kind=["roof"] * 3 + ["car"])
    data = satseg.open_dataset(town / "images", labels=labels, class_field="kind")
    with pytest.raises(satseg.SatsegError, match="all of car lies in a"):
        satseg.train(data, validation="none", folds=3, members=[{}, {"classes": "car"}], **TINY)


def test_combined_models_keep_each_others_rules(town_data):
    first, second = (
        satseg.train(town_data, validation="none", rules={"roof": rule}, **TINY)
        for rule in ({"threshold": 0.3}, {"min_area_px": 9, "otherwise": "shed"})
    )
    rule = combine([first, second]).spec.decoding.rule("roof")
    assert (rule.threshold, rule.min_area_px, rule.otherwise) == (0.4, 9, "shed")
