import json

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rio_cogeo.cogeo import cog_validate

import satseg
from satseg.core.atomic import atomic_path
from satseg.core.vector_files import read_contents, read_vectors
from tests.helpers import UTM, ground_box, prediction, utm, write_vectors

FORMATS = [".gpkg", ".geojson", ".shp", ".parquet"]


def square(name="roof"):
    mask = np.zeros((30, 30), bool)
    mask[5:15, 10:20] = True
    return prediction({name: mask}, crs=UTM)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    def write():
        with atomic_path(tmp_path / "out.txt") as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "out.txt").write_text("old")
    with pytest.raises(satseg.SatsegError, match=r"out\.txt: No space left"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("count", [1, 3, 4])
def test_a_prediction_is_a_valid_cog_with_names_scale_and_mask(count, tmp_path):
    random = np.random.default_rng(0)
    bands = {f"class {n}": random.random((700, 1100), np.float32) for n in range(count)}
    valid = np.ones((700, 1100), bool)
    valid[:, :100] = False
    prediction(bands, crs=UTM, valid=valid).save(tmp_path / "s.tif")
    assert cog_validate(tmp_path / "s.tif", strict=True, quiet=True) == (True, [], [])
    with rasterio.open(tmp_path / "s.tif") as file:
        assert (file.descriptions, file.crs, file.transform) == (tuple(bands), UTM, utm())
        assert {colour.name for colour in file.colorinterp} <= {"gray", "undefined"}
        assert np.array_equal(file.dataset_mask() > 0, valid)
        assert np.abs(file.read(1) * file.scales[0] - bands["class 0"]).max() <= 0.5001 / 255


@pytest.mark.parametrize("suffix", FORMATS)
def test_pitfall_09_geojson_is_in_wgs84_and_the_others_in_the_rasters_crs(suffix, tmp_path):
    name = "toît'; DROP TABLE map;--"
    satseg.polygonize(square(name)).save(tmp_path / f"map{suffix}")
    table = read_vectors(tmp_path / f"map{suffix}")
    assert table.crs.to_epsg() == (4326 if suffix == ".geojson" else 32633)
    assert table.drop(columns="geometry").to_numpy().tolist() == [["s", name, 1, 100]]
    assert (
        shapely.hausdorff_distance(table.to_crs(UTM).geometry[0], ground_box(10, 5, 20, 15)) < 1e-3
    )
    assert read_contents(tmp_path / f"map{suffix}").scenes == {"s": "new"}


def test_geojson_has_longitude_first(tmp_path):
    satseg.polygonize(square()).save(tmp_path / "map.geojson")
    geometry = json.loads((tmp_path / "map.geojson").read_text())["features"][0]["geometry"]
    assert geometry["coordinates"][0][0] == pytest.approx([15.0, 45.153], abs=1e-3)


@pytest.mark.parametrize("suffix", FORMATS)
def test_pitfall_23_an_empty_prediction_is_a_valid_empty_file(suffix, tmp_path):
    empty = prediction({"roof": np.zeros((8, 8), np.float32)}, crs=UTM)
    assert satseg.write_polygons(empty, tmp_path / f"map{suffix}") == {"roof": 0}
    assert len(read_vectors(tmp_path / f"map{suffix}")) == 0
    assert read_contents(tmp_path / f"map{suffix}").classes == ("roof",)


def test_an_error_while_streaming_keeps_its_message_and_the_old_file(tmp_path):
    satseg.polygonize(square()).save(tmp_path / "map.gpkg")
    with pytest.raises(satseg.SatsegError, match="not probabilities"):
        satseg.write_polygons(prediction({"a": np.full((4, 4), 7.0)}), tmp_path / "map.gpkg")
    assert pyogrio.read_info(tmp_path / "map.gpkg")["features"] == 1


def test_a_shapefile_with_no_crs_does_not_inherit_an_old_one(tmp_path):
    satseg.polygonize(square()).save(tmp_path / "map.shp")
    satseg.polygonize(prediction({"a": np.ones((2, 2), bool)})).save(tmp_path / "map.shp")
    assert pyogrio.read_info(tmp_path / "map.shp")["crs"] is None


@pytest.mark.parametrize("suffix", FORMATS)
def test_only_satsegs_own_maps_are_replaced(suffix, tmp_path):
    path = write_vectors(tmp_path / f"labels{suffix}", [ground_box(0, 0, 1, 1)] * 2)
    with pytest.raises(satseg.SatsegError, match="--overwrite"):
        satseg.write_polygons(square(), path)
    assert len(read_vectors(path)) == 2
    satseg.write_polygons(square(), path, overwrite=True)
    satseg.write_polygons(square("other"), path)
    assert read_vectors(path)["class"].tolist() == ["other"]
