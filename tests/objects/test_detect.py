import csv
import json
import shutil

import geopandas
import numpy as np
import pytest
import shapely

import satseg
from satseg.datasets.dstl import WktTable
from satseg.datasets.synthetic_traffic import generate_traffic
from satseg.tasks.peaks import Peaks
from satseg.workflows.seams import repeats
from tests.helpers import BANDS, TINY, WEST, ground_box, roofs, run, utm, write_tif, write_vectors


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "parquet", "csv"])
def test_detect_and_score_give_the_figure_of_training(town, roof_detector, tmp_path, suffix):
    out = tmp_path / f"roofs.{suffix}"
    arguments = "detect", town / "images", "--model", roof_detector, "--out", out
    assert run(*arguments, "--scenes", "validation").stdout == "roof: 9\n"
    labels = "--labels", town / "labels.gpkg", "--class-field", "kind"
    scored = json.loads(run("score", out, town / "images", *labels, "--json").stdout)
    validation = json.loads((roof_detector / "metrics.json").read_text())["validation"]
    assert scored["f1"] == validation["f1"] == 1
    assert scored["position_error"] < 1.5


def test_every_object_of_many_tiles_is_found_once_with_its_box(roof_detector, tmp_path):
    image, boxes = roofs(7, size=288)
    mask = np.ones((288, 288), bool)
    mask[:, 256:] = False
    scene = satseg.open_scene(write_tif(tmp_path / "big.tif", image, names=BANDS, mask=mask))
    found = satseg.load_model(roof_detector).detect(scene)
    true = np.array([ground_box(*box) for box in boxes if box[0] < 256])
    overlaps = shapely.area(shapely.intersection(true[:, None], found.geometry))
    assert overlaps.shape == (72, 72)
    assert overlaps.max(axis=1).min() > 0.65 * 14 * 12
    assert np.median(found.columns["area_m2"]) == pytest.approx(14 * 12, rel=0.15)


def test_an_object_on_two_scenes_is_counted_once(roof_detector, tmp_path):
    image, boxes = roofs(7, size=192)
    for name, left, right in (("west", 0, 128), ("east", 64, 192)):
        path, place = tmp_path / f"images/{name}.tif", utm(west=WEST + left)
        write_tif(path, image[..., left:right], transform=place, names=BANDS)
    labels = write_vectors(tmp_path / "true.gpkg", [ground_box(*box) for box in boxes])
    data = satseg.open_dataset(tmp_path / "images", labels=labels, class_name="roof")
    apart = satseg.detect(roof_detector, data, tmp_path / "apart.gpkg", join=False)
    assert apart == {"roof": len(boxes) + 12}
    assert satseg.detect(roof_detector, data, tmp_path / "found.gpkg") == {"roof": len(boxes)}
    assert satseg.score(tmp_path / "found.gpkg", data).pooled.f1 == 1


def test_twins_across_a_seam_lose_the_weaker_and_neighbours_stay(roof_detector, tmp_path):
    def scene(name, left):
        place = utm(west=WEST + left)
        return satseg.open_scene(
            write_tif(tmp_path / name, roofs(0)[0], transform=place, names=BANDS)
        )

    def peaks(*rows):
        x, y, scores = np.transpose(rows)
        return Peaks(np.c_[x, y], np.zeros(len(x), int), scores, np.zeros((len(x), 3)))

    found = {
        "west": peaks((95.5, 10, 0.9), (95, 40, 0.6), (90, 70, 0.9), (5, 90, 0.9)),
        "east": peaks((0.5, 11, 0.7), (1, 40, 0.8), (6, 70, 0.9), (5, 90, 0.9)),
        "far": peaks((95.5, 10, 0.9)),
    }
    scenes = scene("west.tif", 0), scene("east.tif", 96), scene("far.tif", 500)
    model = satseg.load_model(roof_detector)
    assert repeats(model, scenes, lambda own: found[own.id]) == {"west": [1], "east": [0]}


@pytest.mark.parametrize("overlap_px", [0, 20])
def test_an_orchard_across_a_seam_keeps_each_tree_once(roof_detector, tmp_path, overlap_px):
    trees = np.mgrid[3:170:7, 3:96:7].reshape(2, -1).T + 0.25
    scenes, found, random = [], {}, np.random.default_rng(0)
    for left in (0, 96 - overlap_px):
        place = utm(west=WEST + left)
        scenes.append(
            satseg.open_scene(write_tif(tmp_path / f"{left}.tif", roofs(0)[0], transform=place))
        )
        own = trees[(trees[:, 0] > left) & (trees[:, 0] < left + 96)] - (left, 0)
        own += random.uniform(-0.2, 0.2, own.shape)
        count = len(own)
        found[scenes[-1]] = Peaks(
            own, np.zeros(count, int), random.random(count), np.zeros((count, 3))
        )
    dropped = repeats(satseg.load_model(roof_detector), scenes, found.get)
    kept = [
        np.column_stack(scene.grid.transform @ np.delete(peaks.centres, dropped[scene.id], 0).T)
        for scene, peaks in found.items()
    ]
    assert (
        len(np.concatenate(kept))
        == len(np.unique(np.concatenate(kept).round(), axis=0))
        == len(trees)
    )


def test_a_scene_with_no_crs_does_not_stop_the_others(town, roof_detector, tmp_path):
    images = shutil.copytree(town / "images", tmp_path / "images")
    write_tif(images / "plain.tif", roofs(0)[0], crs=None, names=BANDS)
    with pytest.raises(satseg.SatsegError, match="plain: it has no CRS"):
        satseg.detect(roof_detector, images, tmp_path / "found.gpkg")
    assert len(geopandas.read_file(tmp_path / "found.partial.gpkg")) == 27


def test_points_alone_are_enough_and_thresholds_are_fitted_out_of_fold(town, tmp_path):
    centres = geopandas.read_file(town / "labels.gpkg").centroid
    data = satseg.open_dataset(town / "images", labels=write_vectors(tmp_path / "l.gpkg", centres))
    settings = TINY | {"steps": 120, "depth": 3, "learning_rate": 0.02, "folds": 2}
    model = satseg.train(data, validation="c", **settings)
    assert model.score.pooled.f1 > 0.9
    assert model.spec.decoding.rules["foreground"].threshold
    found = model.detect(data["c"])
    assert set(shapely.get_type_id(found.geometry)) == {shapely.GeometryType.POINT}
    assert tuple(satseg.score(found, data).pooled) == tuple(model.score.pooled)
    assert len(model.detect(data["c"], thresholds={"foreground": 0.05})) >= len(found)


def test_each_kind_of_model_names_its_command(town, town_run, roof_detector, tmp_path):
    for command, model, advice in (
        ("predict", roof_detector, "detect"),
        ("detect", town_run, "predict"),
    ):
        arguments = command, town / "images", "--model", model, "--out", tmp_path / "out.gpkg"
        assert f"Run it with `{advice}`" in run(*arguments, ok=False).stderr


def test_a_table_of_labels_is_not_replaced(town, roof_detector, tmp_path):
    (out := tmp_path / "observations.csv").write_text("id,image,class,detections\n")
    with pytest.raises(satseg.SatsegError, match="would be replaced"):
        satseg.detect(roof_detector, town / "images", out)
    assert satseg.detect(roof_detector, town / "images", out, overwrite=True) == {"roof": 27}
    strict = satseg.detect(roof_detector, town / "images", out, thresholds={"roof": 0.999})
    assert strict["roof"] < 27


def test_boxes_fill_the_vehicle_classes_of_a_submission(dstl, dstl_pred, tmp_path):
    vehicles = ["large_vehicle", "small_vehicle"]
    settings = TINY | {
        "steps": 300,
        "width": 8,
        "depth": 3,
        "learning_rate": 0.01,
        "rare_share": 0.9,
    }
    model = satseg.train(
        dstl, validation="9030_0_0", task="detection", classes=vehicles, **settings
    )
    satseg.detect(model, dstl, tmp_path / "vehicles.gpkg", scenes="test")
    out = tmp_path / "submission.csv"
    run("to-wkt", dstl_pred, "--data", dstl, "--out", out, "--objects", tmp_path / "vehicles.gpkg")
    assert satseg.score(out, dstl, classes=vehicles).mean_jaccard > 0.3
    boxes = WktTable(out).polygons("9030_0_0")["small_vehicle"]
    assert np.median(shapely.area(boxes) / shapely.area(shapely.envelope(boxes))) < 0.9


@pytest.mark.slow
def test_a_safe_passage_set_goes_from_csv_to_csv(tmp_path):
    data, out = generate_traffic(tmp_path / "data", images=6), tmp_path / "found.csv"
    run("train", data, "--out", tmp_path / "run", "--steps", 700, "--set", "pretrained=false")
    run("detect", data, "--model", tmp_path / "run", "--out", out, "--scenes", "validation")
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["class"] for row in rows] == list("ABCDEFGHI")
    assert json.loads(run("score", out, data, "--json").stdout)["jaccard"] > 0.8
