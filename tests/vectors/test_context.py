import numpy as np
import pytest
import shapely

import satseg
from tests.helpers import UTM, WEST, ground_box, prediction, prepare, utm, write_tif, write_vectors


def painted(*boxes):
    band = np.zeros((40, 40), np.float32)
    for left, top, right, bottom in boxes:
        band[top:bottom, left:right] = 1
    return band


def found(bands, rules, **options):
    features = satseg.polygonize(
        prediction({n: b > 0 for n, b in bands.items()}, rules=rules), **options
    )
    return sorted(zip(features.classes, shapely.area(features.geometry), strict=True))


def test_a_class_splits_by_area_into_a_new_one():
    bands = {"large": painted((2, 2, 7, 6), (20, 20, 22, 23), (30, 30, 31, 31))}
    rules = {"large": {"min_area_px": 20, "otherwise": "small"}, "small": {"min_area_px": 2}}
    assert found(bands, rules) == [("large", 20), ("small", 6)]
    assert found(bands, rules, classes="small", strip_rows=3) == [("small", 6)]


def test_handed_over_objects_merge_with_those_of_their_new_class():
    bands = {"river": painted((0, 0, 40, 2), (10, 10, 14, 14)), "pond": painted((12, 10, 16, 14))}
    rules = {"river": {"touches_border": True, "otherwise": "pond"}}
    assert found(bands, rules) == [("pond", 24), ("river", 80)]


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_only_the_outermost_pixels_touch_the_border(dtype):
    band = painted((0, 5, 3, 9), (1, 20, 4, 24), (20, 39, 24, 40), (36, 10, 39, 14)).astype(dtype)
    rules = {"river": {"touches_border": True, "otherwise": "pond"}}
    features = satseg.polygonize(prediction({"river": band}, rules=rules))
    corners = shapely.bounds(features.geometry[features.classes == "river"])[:, :2]
    assert sorted(corners.round().tolist()) == [[0, 5], [20, 39]]


def test_a_seam_between_scenes_is_no_border():
    rules = {"river": {"touches_border": True, "otherwise": "pond"}}
    rasters = [
        prediction(
            {"river": painted(*boxes) > 0},
            transform=utm(west=WEST + east),
            crs=UTM,
            scene=str(east),
            rules=rules,
        )
        for east, boxes in ((0, [(35, 5, 40, 9)]), (40, [(0, 5, 5, 9), (38, 20, 40, 22)]))
    ]
    features = satseg.polygonize(rasters)
    assert dict(zip(features.classes, shapely.area(features.geometry), strict=True)) == {
        "pond": 40,
        "river": 4,
    }


@pytest.mark.parametrize(("near_px", "areas"), [(None, [1]), (5, [1, 2]), (6, [1, 2, 3])])
def test_a_class_is_kept_only_near_another(near_px, areas):
    bands = {
        "road": painted((0, 0, 40, 4)),
        "car": painted((1, 2, 2, 3), (10, 9, 12, 10), (20, 10, 23, 11)),
    }
    rules = {"car": {"near": "road", "near_px": near_px}}
    assert found(bands, rules, classes="car") == [("car", area) for area in areas]
    assert found(bands | {"road": painted()}, rules) == []


def test_a_rule_in_both_units_serves_scenes_with_and_without_a_crs():
    band, rules = painted((0, 0, 3, 3)) > 0, {"a": {"min_area_m2": 20, "min_area_px": 20}}
    assert len(satseg.polygonize(prediction({"a": band}, rules=rules))) == 0
    assert (
        len(satseg.polygonize(prediction({"a": band}, transform=utm(2), crs=UTM, rules=rules))) == 1
    )


def test_classes_learnt_as_one_share_a_target(tmp_path):
    boxes = [ground_box(0, 0, 10, 10), ground_box(5, 0, 15, 10)]
    data = satseg.open_dataset(
        write_tif(tmp_path / "a.tif", np.ones((3, 50, 50), np.uint8)),
        labels=write_vectors(tmp_path / "l.gpkg", boxes, kind=["lorry", "car"]),
        class_field="kind",
    )
    setup, _ = prepare(data, learn_as={"car": "lorry"})
    assert setup.member.spec.classes == ("lorry",)
    assert setup.sampler.class_shares == pytest.approx([150 / 2500])
    with pytest.raises(satseg.SatsegError, match="near lorry, which this run does not learn"):
        prepare(data, classes="car", rules={"car": {"near": "lorry"}})


def test_min_area_drops_specks_and_leaves_a_split_where_it_is():
    bands = {"large": painted((2, 2, 7, 6), (20, 20, 22, 23), (30, 30, 31, 31))}
    rules = {"large": {"min_area_px": 20, "otherwise": "small"}}
    assert found(bands, rules, min_area=2) == [("large", 20), ("small", 6)]
    assert found(bands, rules, min_area=21) == []


def test_a_dropped_speck_keeps_nothing_near_it():
    bands = {"road": painted((0, 0, 1, 1)), "car": painted((2, 2, 5, 5))}
    assert found(bands, {"road": {"min_area_px": 4}, "car": {"near": "road", "near_px": 9}}) == []
