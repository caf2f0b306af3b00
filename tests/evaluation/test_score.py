import numpy as np
import pandas as pd
import pytest
import shapely

import satseg
from satseg.vectors.geometry import shared_area
from tests.helpers import (
    UTM,
    WEST,
    ground_box,
    prediction,
    smooth_noise,
    utm,
    write_tif,
    write_vectors,
)


def table(path, rows):
    rows = [
        (scene, kind, shapely.box(*box).wkt if box else "MULTIPOLYGON EMPTY")
        for scene, kind, box in rows
    ]
    pd.DataFrame(rows, columns=["ImageId", "ClassType", "MultipolygonWKT"]).to_csv(
        path, index=False
    )
    return path


def test_the_competitions_metric_on_paper(tmp_path):
    (tmp_path / "grid_sizes.csv").write_text(",Xmax,Ymin\n")
    table(
        tmp_path / "train_wkt_v4.csv",
        [
            ("a", 1, (0, 0, 2, 2)),
            ("b", 1, (0, 0, 10, 1)),
            ("b", 2, (0, 0, 1, 1)),
            ("c", 1, (0, 0, 9, 9)),
        ],
    )
    rows = [
        ("a", 1, (1, 0, 3, 2)),
        ("b", 1, (0, 0, 10, 1)),
        ("b", 2, None),
        ("b", 3, (0, 0, 1, 1)),
        ("z", 1, None),
    ]
    scored = satseg.score(table(tmp_path / "s.csv", rows), tmp_path).to_dict()
    # Pooled, (2 + 10) / (6 + 10); the mean of the two scenes would be 2 / 3.
    assert scored["classes"]["buildings"] == {
        "jaccard": 0.75,
        "precision": 12 / 14,
        "recall": 12 / 14,
        "interval": (2 / 6, 1),  # the one scene twice, and the other twice
    }
    assert (scored["classes"]["structures"]["jaccard"], scored["classes"]["road"]["jaccard"]) == (
        0,
        None,
    )
    assert (scored["mean_jaccard"], scored["scenes"]) == (0.375, ["a", "b"])


@pytest.mark.parametrize("seed", range(8))
def test_shared_area_is_that_of_one_big_overlay(seed):
    random = np.random.default_rng(seed)
    fields = [smooth_noise(random, (150, 150), sigma) for sigma in (1, 3)]
    sets = [
        satseg.polygonize(prediction({"a": f > 0.45 if seed % 2 else f})).geometry for f in fields
    ]
    first, second = (shapely.get_parts(shapely.union_all(polygons)) for polygons in sets)
    expected = shapely.multipolygons(first).intersection(shapely.multipolygons(second)).area
    assert shared_area(first, second) == pytest.approx(expected, rel=1e-9)
    assert shared_area(first, first) == pytest.approx(shapely.area(first).sum(), rel=1e-9)


@pytest.fixture
def two_scenes(tmp_path):
    """`a` (1 m) is predicted exactly but is half fill; `b` (2 m, adjoining) is predicted empty."""
    seen = np.tile(np.arange(40) >= 20, (40, 1))
    write_tif(tmp_path / "images/a.tif", np.stack([seen * np.uint8(9)] * 3))
    write_tif(
        tmp_path / "images/b.tif", np.full((3, 20, 20), 9, np.uint8), transform=utm(2, WEST + 40)
    )
    labels = write_vectors(tmp_path / "l.gpkg", [ground_box(0, 0, 70, 10)])
    top = np.indices((40, 40))[0] < 10
    prediction({"road": top & seen}, crs=UTM, valid=seen).save(tmp_path / "pred/a.tif")
    prediction({"road": np.zeros((20, 20), bool)}, crs=UTM, transform=utm(2, WEST + 40)).save(
        tmp_path / "pred/b.tif"
    )
    return tmp_path / "pred", satseg.open_dataset(
        tmp_path / "images", labels=labels, class_name="road"
    )


@pytest.mark.parametrize("suffix", [None, ".gpkg", ".geojson", ".shp", ".parquet"])
def test_nodata_is_left_out_and_empty_scenes_count(suffix, two_scenes, tmp_path):
    result, data = two_scenes
    if suffix:
        satseg.write_polygons(result, result := tmp_path / f"map{suffix}")
    assert satseg.score(result, data).mean_jaccard == pytest.approx(200 / 500, abs=1e-4)


def test_an_object_across_two_scenes_counts_in_both(two_scenes):
    pred, data = two_scenes
    prediction({"road": np.indices((20, 20))[0] < 5}, crs=UTM, transform=utm(2, WEST + 40)).save(
        pred / "b.tif"
    )
    features = satseg.polygonize(pred)
    assert len(features) == 1
    assert satseg.score(features, data).mean_jaccard == pytest.approx(500 / 600)


def test_another_tools_nodata_does_not_excuse_it(two_scenes, tmp_path):
    guess = np.full((40, 40), 255, np.uint8)
    guess[:5, 20:] = 1
    assert (
        satseg.score(write_tif(tmp_path / "x/a.tif", guess, nodata=255), two_scenes[1]).mean_jaccard
        == 0.5
    )


def test_labels_score_one_against_themselves(town, town_data):
    assert satseg.score(town / "labels.gpkg", town_data).mean_jaccard == pytest.approx(1)


def test_pitfall_14_predictions_under_ignored_labels_change_nothing(tmp_path):
    values = np.repeat(np.array([0, 1, 255], np.uint8), 100).reshape(30, 10)
    image, mask = (
        write_tif(tmp_path / "s.tif", np.ones((30, 10), np.uint8)),
        write_tif(tmp_path / "m.tif", values),
    )
    data = satseg.open_dataset(image, labels=mask, ignore=[255])
    for guess in (values == 1, values >= 1):
        assert satseg.score(prediction({"1": guess}, crs=UTM), data).mean_jaccard == 1


def test_trained_scenes_are_set_apart(dstl, dstl_pred):
    scored = satseg.score(dstl_pred, dstl)
    assert (scored.scenes, scored.is_training_ground) == (("9030_0_0",), False)
    assert scored.trained_on.scenes == ("9000_0_0", "9010_0_0", "9020_0_0")
    assert "1 scene that the model was trained on" in str(
        satseg.score(dstl_pred, dstl, scenes="9000_0_0")
    )


def test_mismatches_are_errors(two_scenes):
    ones = np.ones((40, 40), bool)
    with pytest.raises(satseg.SatsegError, match="nothing to score"):
        satseg.score(prediction({"road": ones}, scene="z"), two_scenes[1])
    with pytest.raises(satseg.SatsegError, match="has the classes river, and the data have road"):
        satseg.score(prediction({"river": ones}, scene="a"), two_scenes[1])


def test_another_tools_class_raster_is_read_as_the_labels_are(tmp_path):
    values = np.repeat(np.arange(4, dtype=np.uint8), 100).reshape(40, 10)
    image, mask = write_tif(tmp_path / "s.tif", values + 1), write_tif(tmp_path / "m/s.tif", values)
    data = satseg.open_dataset(image, labels=mask, classes={"water": 0, "tree": [1, 3], "roof": 2})
    assert satseg.score(mask, data).mean_jaccard == 1
    only_roofs = write_tif(tmp_path / "p/s.tif", values * (values == 2))
    assert satseg.score(only_roofs, data).classes["roof"].jaccard == 1


def test_polygon_options_are_refused_for_finished_polygons(town, town_data):
    with pytest.raises(satseg.SatsegError, match="min_area cannot change"):
        satseg.score(town / "labels.gpkg", town_data, min_area=5)


def test_two_bands_for_one_class_are_refused(town):
    grouped = {"class_field": "kind", "classes": {"building": ["roof", "shed"]}}
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg", **grouped)
    bands = dict.fromkeys(["roof", "shed"], np.ones((96, 96), bool))
    with pytest.raises(satseg.SatsegError, match="several bands for one class"):
        satseg.score(prediction(bands, crs=UTM, scene="a"), data)
