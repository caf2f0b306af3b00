import json

import numpy as np
import pytest
import shapely
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import satseg
from satseg.evaluation import fitting
from satseg.evaluation.matching import count_matches, match, pairs_within
from tests.helpers import NORTH, WEST, run, utm, write_tif, write_vectors

HEADER = "id,image,class,detections\n"


@pytest.fixture
def photos(tmp_path):
    for name in "ab":
        write_tif(tmp_path / f"images/{name}.jpg", np.full((3, 400, 500), 99, "u1"), crs=None)
    return tmp_path


def table(path, *rows):
    path.write_text(HEADER + "".join(f"{i}_{c},{i}.jpg,{c},{points}\n" for i, c, points in rows))
    return path


def test_a_case_worked_out_on_paper(photos):
    truth = table(
        photos / "truth.csv",
        ("a", "A", "100:100|200:100"),
        ("a", "B", "100:200|140:200"),
        ("a", "I", "400:300"),
        ("b", "A", "None"),
        ("b", "B", "50:50"),
    )
    found = table(
        photos / "found.csv",
        ("a", "A", "112:100|213:100"),  # at the radius of 12, and beyond it
        ("a", "B", "118:200|75:200"),  # taking the nearest first would lose one
        ("a", "I", "400:345|400:301"),  # twice the same bus
        ("b", "A", "55:50"),  # a car taken for a motorcycle
        ("b", "B", "None"),
    )
    scored = json.loads(run("score", found, photos / "images", "--labels", truth, "--json").stdout)
    assert (scored["matched"], scored["predicted"], scored["true"]) == (4, 7, 6)
    figures = [scored[key] for key in ("jaccard", "precision", "recall", "f1", "position_error")]
    assert figures == pytest.approx([4 / 9, 4 / 7, 4 / 6, 8 / 13, (12 + 22 + 25 + 1) / 4])
    assert scored["confusion"] == {
        "A": {"A": 1, "B": 0, "I": 0, "": 1},
        "B": {"A": 1, "B": 2, "I": 0, "": 0},
        "I": {"A": 0, "B": 0, "I": 1, "": 0},
        "": {"A": 1, "B": 0, "I": 1, "": 0},
    }
    assert "pooled   0.4444" in run("score", found, photos / "images", "--labels", truth).stdout


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", "B", "501:10"), "line 4: 501:10 is outside image b"),
        (("b", "B", "-1:10"), "line 4: -1:10 is outside"),
        (("b", "Z", "1:1"), "line 4 has the unknown class 'Z'"),
        (("b", "B", "1:1|2;2"), "line 4: '2;2' is not x:y"),
        (("b", "B", "12:30:00"), "line 4: '12:30:00' is not x:y"),
        (("a", "B", "1:1"), "line 4 repeats class B"),
    ],
)
def test_a_bad_row_is_named_in_labels_and_in_results(photos, row, message):
    rows = ("a", "A", "5:5"), ("a", "B", "None")
    bad, good = (
        table(photos / "bad.csv", *rows, row),
        table(photos / "ok.csv", *rows, ("b", "B", "")),
    )
    for result, labels in ((good, bad), (bad, good)):
        assert (
            message in run("score", result, photos / "images", "--labels", labels, ok=False).stderr
        )


def test_radii_are_metres_on_the_ground(tmp_path):
    write_tif(tmp_path / "a.tif", np.full((3, 100, 100), 99, "u1"), transform=utm(0.5))
    true = shapely.points([(WEST + 10, NORTH - 10), (WEST + 30, NORTH - 30)])
    found = shapely.points([(WEST + 15.9, NORTH - 10), (WEST + 30, NORTH - 36.1)])
    labels = write_vectors(tmp_path / "true.geojson", true, to_crs=4326)
    data = satseg.open_dataset(tmp_path / "a.tif", labels=labels, match_radius_m=6)
    scored = satseg.score(write_vectors(tmp_path / "found.gpkg", found), data)
    assert tuple(scored.pooled) == (1, 2, 2)
    assert scored.position_error() == pytest.approx(5.9, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_matching_equals_the_hungarian_method(seed):
    random = np.random.default_rng(seed)
    true, found = (random.uniform(0, 60, (random.integers(0, 80), 2)) for _ in range(2))
    distances = cdist(true, found)
    best = distances[linear_sum_assignment(np.where(distances <= 6, distances, 1e6))]
    pairs = pairs_within(true, found, np.full(len(true), 6))
    matched = match(pairs)
    assert len(matched) == count_matches(pairs) == np.sum(best <= 6)
    assert len(set(matched.true)) == len(set(matched.predicted)) == len(matched)
    assert matched.distances.sum() == pytest.approx(best[best <= 6].sum(), abs=0.05)


def test_one_vast_cluster_is_matched_in_full():
    true = np.mgrid[:100, :100].reshape(2, -1).T * 4.0
    found = true + np.random.default_rng(0).uniform(-1, 1, true.shape)
    matched = match(pairs_within(true, found, np.full(len(true), 6)))
    assert len(matched) == len(true)
    assert (matched.true == matched.predicted).all()


def test_an_orchard_with_gaps_and_strays_is_matched_as_fully_as_can_be():
    random, true = np.random.default_rng(0), np.mgrid[:80, :80].reshape(2, -1).T * 8.0
    found = np.r_[true[random.random(len(true)) < 0.85], random.uniform(0, 640, (960, 2))]
    found += random.normal(0, 1.5, found.shape)
    pairs = pairs_within(true, found, np.full(len(true), 10))
    costs = np.full((len(true), len(found)), 1e5)
    costs[pairs.true, pairs.predicted] = pairs.distances
    best = costs[linear_sum_assignment(costs)]
    matched = match(pairs)
    assert len(pairs) > 20_000
    assert len(matched) == count_matches(pairs) == np.sum(best < 1e5)
    assert len(set(matched.true)) == len(set(matched.predicted)) == len(matched)
    assert matched.distances.sum() == pytest.approx(best[best < 1e5].sum(), rel=0.15)


def test_an_image_with_no_row_is_named_and_can_be_scored_as_empty(photos, caplog):
    truth = table(photos / "truth.csv", ("a", "A", "9:9"), ("b", "A", "9:9|99:9|199:9"))
    found = table(photos / "found.csv", ("a", "A", "9:9"))
    data = satseg.open_dataset(photos / "images", labels=truth)
    assert tuple(satseg.score(found, data).pooled) == (1, 1, 1)
    assert "has no row for them: b" in caplog.text
    assert tuple(satseg.score(found, data, scenes="a,b").pooled) == (1, 1, 4)


def test_a_further_class_leaves_the_radii_of_the_challenge(photos):
    truth = table(photos / "t.csv", ("a", "B", "9:9"), ("a", "I", "99:9"), ("a", "X", "300:250"))
    data = satseg.open_dataset(photos / "images", labels=truth, ignore=["X"])
    assert data.labels.match_radii(data) == ({"B": 30, "I": 45}, "px")


def test_a_result_in_a_wrong_crs_is_refused(town_data, tmp_path):
    found = write_vectors(tmp_path / "f.gpkg", [shapely.Point(WEST + 9, NORTH - 9)], crs=32611)
    with pytest.raises(satseg.SatsegError, match="no overlap"):
        satseg.score(found, town_data)


def test_a_rare_class_keeps_near_the_common_threshold():
    def counts(total, best):
        hits = total * (0.9 - np.abs(fitting.OBJECT_THRESHOLDS - best))
        return np.column_stack(np.broadcast_arrays(hits, total, total))

    common, rare = fitting.object_thresholds(np.stack([counts(5000, 0.6), counts(5, 0.2)]))
    assert (common, rare) == pytest.approx((0.6, 0.58), abs=0.02)
