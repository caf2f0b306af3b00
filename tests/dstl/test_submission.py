import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely

import satseg
from tests.helpers import run, write_tif


@pytest.mark.parametrize("name", ["s.csv", "s.csv.gz", "s.zip"])
def test_the_rows_are_the_samples_in_its_order(name, dstl, dstl_pred, tmp_path):
    result = run("to-wkt", dstl_pred, "--data", dstl, "--out", tmp_path / name)
    written, sample = pd.read_csv(tmp_path / name), pd.read_csv(dstl / "sample_submission.csv.zip")
    assert written.iloc[:, :2].equals(sample.iloc[:, :2])
    assert list(written) == list(sample)
    geometries = shapely.from_wkt(written.MultipolygonWKT.to_numpy(object))
    assert shapely.is_valid(geometries).all()
    assert not shapely.is_empty(geometries).all()
    assert "left out, as no row asks for them: 9000_0_0, 9010_0_0, 9020_0_0" in result.stderr


def test_a_scene_with_no_prediction_is_named_unless_allowed(dstl, dstl_pred, tmp_path):
    arguments = "to-wkt", dstl_pred / "9030_0_0.tif", "--data", dstl, "--out", tmp_path / "s.csv"
    assert "no prediction: 9040_0_0" in run(*arguments, ok=False).stderr
    assert list(tmp_path.iterdir()) == []
    assert (
        "not predicted: buildings, structures"
        in run(*arguments, "--allow-missing", "--classes", "trees").stderr
    )
    written = pd.read_csv(tmp_path / "s.csv").query("MultipolygonWKT != 'MULTIPOLYGON EMPTY'")
    assert written.iloc[:, :2].to_numpy().tolist() == [["9030_0_0", 5]]


def test_pred_submission_and_vectors_score_the_same(dstl, dstl_pred, tmp_path):
    run("to-wkt", dstl_pred, "--data", dstl, "--out", tmp_path / "s.csv", "--scenes", "validation")
    run("polygons", dstl_pred, "--out", tmp_path / "map.gpkg")
    results = dstl_pred, tmp_path / "s.csv", tmp_path / "map.gpkg"
    scores = [json.loads(run("score", result, dstl, "--json").stdout) for result in results]
    assert [score["scenes"] for score in scores] == [["9030_0_0"]] * 3
    assert scores[0]["mean_jaccard"] > 0.1
    assert [s["mean_jaccard"] for s in scores] == pytest.approx(
        [scores[0]["mean_jaccard"]] * 3, abs=1e-4
    )


def test_another_tools_unnamed_bands_and_class_numbers(dstl, tmp_path):
    data = satseg.open_dataset(dstl)
    cover = data.labels.coverage(data["9030_0_0"])
    write_tif(tmp_path / "bands/9030_0_0.tif", cover, crs=None)
    write_tif(
        tmp_path / "codes/9030_0_0.tif",
        np.where(cover[6] > 0.5, 7, (cover[5] > 0.5) * 6).astype(np.uint8),
        crs=None,
    )
    for folder in ("bands", "codes"):
        out = satseg.dstl.write_submission(
            tmp_path / folder, data, tmp_path / "s.csv", allow_missing=True
        )
        assert satseg.score(out, data).classes["waterway"].jaccard > 0.93


def test_the_labels_cannot_be_overwritten(dstl_copy, dstl_pred):
    with pytest.raises(satseg.SatsegError, match="is an input"):
        satseg.dstl.write_submission(dstl_pred, dstl_copy, dstl_copy / "train_wkt_v4.csv")


def test_a_damaged_prediction_leaves_no_submission(dstl, dstl_pred, tmp_path):
    pred = shutil.copytree(dstl_pred, tmp_path / "pred")
    (pred / "9030_0_0.tif").write_bytes((pred / "9030_0_0.tif").read_bytes()[:9000])
    assert (
        "9030_0_0.tif"
        in run("to-wkt", pred, "--data", dstl, "--out", tmp_path / "s.csv", ok=False).stderr
    )
    assert list(tmp_path.iterdir()) == [pred]
