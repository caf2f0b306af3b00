import json
import shutil

import numpy as np
import pytest
import shapely
from affine import Affine

import satseg
import satseg.vectors.vector_labels
from satseg.core.vector_files import read_vectors
from tests.helpers import NORTH, WEST, ground_box, utm, write_tif, write_vectors

SQUARE = ground_box(10, 10, 20, 20)


@pytest.fixture
def image(tmp_path):
    return write_tif(tmp_path / "images/a.tif", np.full((3, 40, 40), 9, np.uint8))


def cover(image, labels, **options):
    """Pixels of each class, and of known ground."""
    data = satseg.open_dataset(image, labels=labels, **options)
    known = data.labels.truth("a").known
    pixels = data.labels.coverage(data["a"]).sum(axis=(1, 2), dtype=float).round(2).tolist()
    return dict(zip(data.classes, pixels, strict=True)), known is None or round(
        shapely.area(known).sum(), 2
    )


@pytest.mark.parametrize(
    "name", ["l.gpkg", "l.geojson", "l.shp", "l.parquet", "l.zip", "nested.zip"]
)
def test_pitfall_07_a_square_in_degrees_covers_100_pixels(name, image, tmp_path):
    path = tmp_path / name
    if path.suffix == ".zip":
        write_vectors(tmp_path / "outer/inner/l.shp", [SQUARE], to_crs=4326, kind=["roof"])
        shutil.make_archive(
            path.with_suffix(""), "zip", tmp_path / ("outer/inner" if name == "l.zip" else "outer")
        )
    else:
        write_vectors(path, [SQUARE], to_crs=4326, kind=["roof"])
    assert cover(image, path, class_field="kind") == ({"roof": 100}, True)


def test_pitfall_07_no_overlap_shows_both_extents(image, tmp_path):
    far = write_vectors(tmp_path / "l.gpkg", [ground_box(1000, 0, 1010, 10)])
    with pytest.raises(
        satseg.SatsegError, match=r"\(501000, 4999990, 501010, 5000000\).*\(500000, 4999960"
    ):
        cover(image, far)


def test_pitfall_20_a_bow_tie_is_repaired_and_counted(image, tmp_path, caplog):
    bow_tie = shapely.Polygon(np.add([(0, 0), (2, 2), (2, 0), (0, 2)], (WEST + 5, NORTH - 9)))
    assert cover(image, write_vectors(tmp_path / "l.gpkg", [bow_tie]))[0] == {"foreground": 2}
    assert "repaired 1 invalid shape" in caplog.text


def test_classes_overlap_but_a_class_is_not_counted_twice(image, tmp_path):
    shapes = [SQUARE, ground_box(15, 10, 25.5, 20), SQUARE]
    labels = write_vectors(tmp_path / "l.gpkg", shapes, kind=[1.0, 1.0, 10.0])
    assert cover(image, labels, class_field="kind")[0] == {"1": 155, "10": 100}
    assert cover(image, labels, class_field="kind", classes={"all": [1, 10]})[0] == {"all": 155}


def test_lines_are_as_wide_in_every_direction_on_a_grid_in_degrees(tmp_path):
    grid = Affine(1e-5, 0, 10, 0, -1e-5, 60)  # a pixel is 0.558 m wide and 1.114 m high
    image = write_tif(
        tmp_path / "a.tif", np.ones((40, 40), np.uint8), transform=grid, crs="EPSG:4326"
    )
    lines = [
        shapely.LineString([grid @ a, grid @ b])
        for a, b in [((-9, 20), (50, 20)), ((20, -9), (20, 50))]
    ]
    labels = write_vectors(tmp_path / "l.geojson", lines, 4326, kind=["across", "down"])
    pixels, _ = cover(image, labels, class_field="kind", line_width_m=4)
    assert pixels == pytest.approx({"across": 40 * 4 / 1.114, "down": 40 * 4 / 0.558}, rel=2e-3)


def test_sparse_labels_an_aoi_and_features_with_no_class_limit_the_known_ground(
    image, tmp_path, caplog
):
    labels = write_vectors(
        tmp_path / "l.gpkg", [SQUARE, ground_box(0, 0, 5, 4)], kind=["roof", None]
    )
    aoi = write_vectors(tmp_path / "aoi.geojson", [ground_box(0, 0, 15, 40)], to_crs=4326)
    assert cover(image, labels, class_field="kind") == ({"roof": 100}, 1580)
    assert cover(image, labels, class_field="kind", sparse=True)[1] == 100
    assert cover(image, labels, class_field="kind", aoi=aoi)[1] == 580
    assert "features with no kind (2)" in caplog.text


def test_which_scenes_are_labelled(image, tmp_path):
    for name in "bc":
        write_tif(
            tmp_path / f"images/{name}.tif",
            np.ones((3, 9, 9), np.uint8),
            transform=utm(west=WEST + 900),
        )
    write_vectors(tmp_path / "each/a.geojson", [SQUARE])
    (tmp_path / "each/b.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    for labels, expected in [
        ("each/{id}.geojson", ["a", "b"]),
        ("each", ["a", "b"]),
        ("each/a.geojson", ["a"]),
    ]:
        assert satseg.open_dataset(image.parent, labels=tmp_path / labels).labelled_ids == expected


def test_pitfall_10_a_file_is_parsed_once(town, monkeypatch):
    reads = []
    monkeypatch.setattr(
        satseg.vectors.vector_labels, "read_vectors", lambda *a: reads.append(a) or read_vectors(*a)
    )
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg", class_field="kind")
    satseg.train(data, width=2, patch_px=32, steps=5)
    assert len(reads) == 1


def test_geojson_with_no_crs_member_takes_the_scenes_coordinates(image, tmp_path):
    for scene, box in [
        (image, SQUARE),
        (
            write_tif(tmp_path / "a.png", np.ones((40, 40), np.uint8), crs=None),
            shapely.box(10, 10, 20, 20),
        ),
    ]:
        feature = {"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(box)}
        (tmp_path / "l.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": [feature]})
        )
        assert cover(scene, tmp_path / "l.geojson")[0] == {"foreground": 100}


@pytest.mark.parametrize(
    ("shapes", "kinds", "options", "message"),
    [
        (
            [SQUARE],
            ["a"],
            {"class_field": "Kind"},
            "unknown class field 'Kind'. Did you mean 'kind'",
        ),
        ([SQUARE, SQUARE.exterior], ["a", "a"], {}, "feature 2 is a line.*--line-width-m"),
        (
            [SQUARE] * 2,
            ["Roof", "roof"],
            {"class_field": "kind"},
            "differ only in case: Roof, roof",
        ),
        ([SQUARE] * 101, list(range(101)), {"class_field": "kind"}, "101 different values"),
        ([SQUARE], ["a"], {"layer": "other"}, "unknown layer 'other'"),
    ],
)
def test_bad_vector_labels_are_refused(shapes, kinds, options, message, image, tmp_path):
    with pytest.raises(satseg.SatsegError, match=message):
        cover(image, write_vectors(tmp_path / "l.geojson", shapes, kind=kinds), **options)


def class_values():
    values = np.zeros((40, 40), np.uint8)
    values[:10], values[10:15], values[15:17], values[-1] = 1, 2, 3, 255
    return values


def test_a_class_raster_is_exclusive_and_leaves_out_nodata_and_ignored_values(image, tmp_path):
    mask = write_tif(tmp_path / "m.tif", class_values(), nodata=255)
    assert satseg.open_dataset(image, labels=mask).labels.exclusive
    assert cover(image, mask) == ({"1": 400, "2": 200, "3": 80}, 1560)
    assert cover(image, mask, classes={"tree": [1, 2]}, ignore=[3]) == ({"tree": 600}, 1480)
    assert cover(image, mask, sparse=True)[1] == 680


def test_a_masks_zero_is_background_even_if_tagged_as_nodata(image, tmp_path):
    mask = write_tif(tmp_path / "m.tif", (class_values() == 1) * np.uint8(255), nodata=0)
    assert cover(image, mask, class_name="roof") == ({"roof": 400}, True)


def test_a_colour_coded_png_with_no_crs_lies_on_its_scene(image, tmp_path):
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 2, 255]] = (255, 0, 0), (0, 160, 255), (255, 255, 255)
    mask = write_tif(tmp_path / "m.png", palette[class_values()].transpose(2, 0, 1), crs=None)
    options = {"classes": {"roof": ["#FF0000"], "pool": ["#00a0ff"]}, "ignore": ["#ffffff"]}
    assert cover(image, mask, **options) == ({"roof": 400, "pool": 200}, 1560)
    with pytest.raises(satseg.SatsegError, match="holds colours"):
        cover(image, mask, classes={"roof": [1]})


def test_a_coarser_class_raster_that_covers_part_of_the_scene(image, tmp_path):
    mask = write_tif(
        tmp_path / "m.tif", np.array([[1, 0], [0, 2]], np.uint8), transform=utm(10, WEST - 5, NORTH)
    )
    assert cover(image, mask) == ({"1": 50, "2": 100}, 300)


def test_real_geopackages(real_data, tmp_path):
    world = write_tif(
        tmp_path / "a.tif",
        np.ones((180, 360), np.uint8),
        crs="EPSG:4326",
        transform=Affine(1, 0, -180, 0, -1, 90),
    )
    curved = real_data / "formats/multisurface.gpkg"
    assert cover(world, curved)[0]["foreground"] == pytest.approx(
        read_vectors(curved).union_all().area, abs=0.01
    )
    points = satseg.open_dataset(world, labels=real_data / "formats/test_gpkg_nulls.gpkg")
    assert points.labels.task == "detection"


def test_of_exclusive_polygons_that_overlap_the_smaller_wins(image, tmp_path):
    labels = write_vectors(
        tmp_path / "l.gpkg", [SQUARE, ground_box(0, 0, 30, 30)], kind=["house", "field"]
    )
    assert cover(image, labels, class_field="kind", exclusive=True)[0] == {
        "field": 800,
        "house": 100,
    }


def test_listed_values_that_no_label_has_are_reported(image, tmp_path, caplog):
    labels = write_vectors(tmp_path / "l.gpkg", [SQUARE], kind=["Pine"])
    assert cover(image, labels, class_field="kind", classes={"tree": "pine"})[0] == {"tree": 0}
    assert "no label has the value pine; they have Pine" in caplog.text
    with pytest.raises(satseg.SatsegError, match="need a class_field"):
        cover(image, labels, ignore="Pine")


def test_masks_that_would_be_misread_are_refused(image, tmp_path):
    with pytest.raises(satseg.SatsegError, match="If each band is a class"):
        cover(
            image, write_tif(tmp_path / "m.tif", np.uint8([class_values() == n for n in (1, 2, 3)]))
        )
    write_tif(image.with_name("b.tif"), np.ones((3, 40, 40), np.uint8), transform=utm(west=0))
    with pytest.raises(satseg.SatsegError, match="cannot say which scene"):
        cover(image.parent, write_tif(tmp_path / "m.png", class_values(), crs=None))
