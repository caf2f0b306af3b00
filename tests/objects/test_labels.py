import json

import numpy as np
import pytest
import shapely
from PIL import Image

import satseg
from satseg.core.objects import Objects
from satseg.vectors.safe_passage import SafePassageFile, write_safe_passage
from tests.helpers import NORTH, TINY, WEST, ground_box, write_tif, write_vectors

PICTURE = np.full((3, 60, 80), 99, np.uint8)


def coco(folder, **changes):
    for name in "ab":
        write_tif(folder / f"images/{name}.jpg", PICTURE, crs=None)
    triangle = [[10, 20, 40, 20, 10, 30]]
    first = {"image_id": 7, "category_id": 2, "bbox": [10, 20, 30, 10], "segmentation": triangle}
    crowd = {"image_id": 7, "category_id": 2, "bbox": [60, 0, 20, 20], "iscrowd": 1}
    document = {
        "images": [
            {"id": 7, "file_name": "train\\a.jpg", "width": 80, "height": 60},
            {"id": 8, "file_name": "b.jpg"},
        ],
        "categories": [{"id": 2, "name": "ship"}],
        "annotations": [crowd, first | changes],
    }
    (folder / "coco.json").write_text(json.dumps(document))
    return satseg.open_dataset(folder / "images", labels=folder / "coco.json")


def test_coco_gives_boxes_outlines_and_empty_images(tmp_path):
    data = coco(tmp_path)
    assert (data.labels.task, data.classes, data.labelled_ids) == (
        "detection",
        ("ship",),
        ["a", "b"],
    )
    assert [box.bounds for box in data.labels.objects(data["a"]).geometry] == [(10, 20, 40, 30)]
    assert len(data.labels.objects(data["b"])) == 0
    assert data.labels.coverage(data["a"]).sum() == pytest.approx(150)
    assert shapely.area(data.labels.truth("a").known).sum() == 80 * 60 - 400


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"category_id": 5}, "annotations.1 has the unknown category_id 5"),
        ({"image_id": 5}, "annotations.1 has the unknown image_id 5"),
        ({"bbox": [90, 20, 4, 4]}, "annotations.1: 92:22 is outside image a"),
        ({"bbox": [1, 2, 3]}, "annotations.1.bbox"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, changes, message):
    with pytest.raises(satseg.SatsegError, match=message):
        coco(tmp_path, **changes).split("none")


def test_a_box_is_turned_clockwise_by_its_rotation(tmp_path):
    data = coco(tmp_path, segmentation=[], attributes={"occluded": False, "rotation": 30})
    (box,) = data.labels.objects(data["a"]).geometry
    assert (box.area, box.centroid.x, box.centroid.y) == pytest.approx((300, 25, 25))
    assert box.contains(shapely.Point(25 + 12, 25 + 7))  # rows run downwards


def test_a_photograph_that_viewers_turn_is_refused(tmp_path):
    coco(tmp_path)
    (exif := Image.Exif())[0x112] = 3
    Image.fromarray(PICTURE.transpose(1, 2, 0)).save(tmp_path / "images/a.jpg", exif=exif)
    with pytest.raises(satseg.SatsegError, match="an EXIF tag turns a, so"):
        satseg.open_dataset(tmp_path / "images", labels=tmp_path / "coco.json").split("none")


def test_a_match_radius_makes_objects_of_polygons(town):
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg", match_radius_m=5)
    assert data.labels.task == "detection"


def test_touching_boxes_stay_two_objects(tmp_path):
    labels = write_vectors(tmp_path / "l.gpkg", [ground_box(5, 5, 15, 9), ground_box(5, 9, 15, 13)])
    data = satseg.open_dataset(write_tif(tmp_path / "a.tif", PICTURE), labels=labels)
    assert data.labels.objects(data["a"]).centres.tolist() == [[10, 7], [10, 11]]


def test_points_outside_their_scene_are_named(tmp_path, caplog):
    write_tif(tmp_path / "images/a.tif", PICTURE)
    write_vectors(
        tmp_path / "l/a.gpkg", shapely.points([(WEST + 5, NORTH - 5), (WEST + 95, NORTH)])
    )
    data = satseg.open_dataset(tmp_path / "images", labels=tmp_path / "l")
    assert data.labels.objects(data["a"]).centres.tolist() == [[5, 5]]
    assert "outside the imagery: a.gpkg feature 2" in caplog.text
    with pytest.raises(satseg.SatsegError, match="feature 1 is a point"):
        satseg.train(data, validation="none", task="segmentation", **TINY)


def test_names_stay_text_in_a_spreadsheet_and_come_back(tmp_path):
    scene = satseg.open_scene(write_tif(tmp_path / "=1+1.tif", PICTURE, crs=None))
    found = Objects.labelled(shapely.points([(79.9, 3.4)]), ["@SUM(1,2)"])
    write_safe_passage(tmp_path / "out.csv", [(scene, found)], ["@SUM(1,2)", "car"])
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        '"\'=1+1_@SUM(1,2)",\'=1+1.tif,"\'@SUM(1,2)",79:3',
        "'=1+1_car,'=1+1.tif,car,None",
    ]
    again = SafePassageFile(str(tmp_path / "out.csv"), {scene.id: scene}).objects_on(scene)
    assert again.classes.tolist() == ["@SUM(1,2)"]


@pytest.mark.parametrize(("name", "count"), [("trees", 6242), ("objects", 943)])
def test_the_real_sets_have_all_their_objects(real_data, name, count):
    data = satseg.open_dataset(real_data / name)
    assert sum(len(data.labels.objects(scene)) for scene in data.values()) == pytest.approx(
        count, abs=3
    )
