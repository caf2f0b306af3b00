import numpy as np
import pytest
import rasterio.features
import shapely
from affine import Affine
from pyproj import Geod

import satseg
from tests.helpers import NORTH, UTM, WEST, ground_box, prediction, smooth_noise, utm, write_tif


def polygons(array, **options):
    return satseg.polygonize(prediction({"a": array}), **options).geometry


def boxes(shape, *filled, holes=()):
    """A mask from (left, top, right, bottom) boxes."""
    mask = np.zeros(shape, bool)
    for value, group in ((True, filled), (False, holes)):
        for left, top, right, bottom in group:
            mask[top:bottom, left:right] = value
    return mask


def areas(features):
    return {
        name: sorted(shapely.area(features.geometry[features.classes == name]).round(6))
        for name in features.contents.classes
    }


def canonical(features):
    return sorted(
        zip(
            features.classes,
            shapely.to_wkb(features.geometry),
            features.scores.round(5),
            strict=True,
        )
    )


def test_pitfall_18_masks_are_traced_exactly():
    ring = boxes((30, 30), (5, 5, 25, 25), holes=[(10, 10, 20, 20)])
    island = ring | boxes((30, 30), (14, 14, 16, 16))
    for mask, expected in [
        (ring, [300]),
        (np.ones((1, 1), bool), [1]),
        (np.eye(2, dtype=bool), [1, 1]),
        (island, [4, 300]),
    ]:
        traced = polygons(mask)
        assert sorted(shapely.area(traced)) == expected
        assert shapely.multipolygons(traced).is_valid
    assert shapely.get_num_coordinates(polygons(ring)) == [10]


@pytest.mark.parametrize("seed", range(30))
def test_a_mask_gives_the_polygons_of_gdal(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 30, 2)) < random.uniform(0.3, 0.9)
    expected = [
        shapely.geometry.shape(g) for g, _ in rasterio.features.shapes(mask.astype(np.uint8), mask)
    ]
    traced = polygons(mask)
    assert len(traced) == len(expected)
    assert shapely.multipolygons(traced).is_valid or not mask.any()
    assert shapely.union_all(traced).equals(shapely.union_all(shapely.make_valid(expected)))


def test_probabilities_are_traced_between_pixel_centres():
    rows, columns = np.indices((60, 60)) + 0.5
    cone = np.clip(0.5 + (20.3 - np.hypot(rows - 30.2, columns - 29.6)) / 8, 0, 1)
    for threshold, radius in ((0.5, 20.3), (0.75, 18.3)):
        (disc,) = polygons(cone, thresholds={"a": threshold}, simplify=0)
        assert np.hypot(*(shapely.get_coordinates(disc) - (29.6, 30.2)).T) == pytest.approx(
            radius, abs=0.025
        )


def test_certainty_reaches_the_border_and_the_score_is_the_mean():
    features = satseg.polygonize(prediction({"a": np.linspace(0.6, 0.8, 35).reshape(5, 7)}))
    assert features.geometry[0].equals(shapely.box(0, 0, 7, 5))
    assert features.scores == pytest.approx([0.7])


@pytest.mark.parametrize("seed", range(40))
def test_windowed_polygons_equal_unwindowed_ones_and_are_valid(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(2, 45, 2))
    values = smooth_noise(random, (2, *shape), random.choice([0.1, 0.7, 2])).round(seed % 3 + 1)
    values = values > 0.45 if seed % 4 == 0 else values
    valid = random.random(shape) > random.choice([0, 0.15])
    raster = prediction({"a": values[0], "b": values[1]}, valid=valid, exclusive=seed % 4 == 1)
    for simplify in (0, None):
        whole = satseg.polygonize(raster, simplify=simplify)
        for rows in (1, 7):
            assert canonical(
                satseg.polygonize(raster, simplify=simplify, strip_rows=rows)
            ) == canonical(whole)
        assert shapely.is_valid(whole.geometry).all()
    exact = satseg.polygonize(raster, simplify=0, classes="a").geometry
    inside = rasterio.features.rasterize(exact, shape) if len(exact) else np.zeros(shape)
    assert np.array_equal(inside, raster.masks()["a"])
    assert len(exact) == 0 or shapely.multipolygons(exact).is_valid


def test_pitfall_11_no_polygon_lies_on_nodata():
    valid = ~boxes((20, 20), (0, 0, 10, 20), (14, 5, 17, 9))
    (polygon,) = satseg.polygonize(prediction({"a": np.full((20, 20), 0.9)}, valid=valid)).geometry
    assert polygon.equals(shapely.box(10, 0, 20, 20).difference(shapely.box(14, 5, 17, 9)))


def test_pitfall_19_a_ring_across_four_windows_is_filtered_whole():
    ring = boxes((20, 20), (0, 0, 20, 20), holes=[(2, 2, 18, 18)])
    (polygon,) = polygons(ring, strip_rows=5, min_area=144)
    assert (polygon.area, len(polygon.interiors)) == (144, 1)
    assert len(polygons(ring, strip_rows=5, min_area=145)) == 0


@pytest.mark.parametrize("as_mask", [True, False])
def test_a_ring_across_four_scenes_is_one_object(as_mask):
    ring = boxes((20, 20), (2, 2, 18, 18), holes=[(6, 6, 14, 14)])
    ring = ring if as_mask else ring * np.float32(0.9)
    quarters = [
        prediction(
            {"a": ring[y : y + 10, x : x + 10]},
            crs=UTM,
            transform=utm(0.3, WEST + 0.3 * x, NORTH - 0.3 * y),
            scene=f"{x}{y}",
        )
        for x in (0, 10)
        for y in (0, 10)
    ]
    (polygon,) = satseg.polygonize(quarters, min_area=10).geometry
    assert len(polygon.interiors) == 1
    assert polygon.area == pytest.approx(192 * 0.09, rel=1e-6 if as_mask else 0.06)


def test_overlapping_tiles_are_merged_and_other_dates_are_not():
    def tile(scene, east):
        return prediction(
            {"a": boxes((10, 10), (7 - east, 2, 9 - east, 4))},
            crs=UTM,
            transform=utm(west=WEST + east),
            scene=scene,
        )

    assert len(satseg.polygonize([tile("west", 0), tile("east", 6)])) == 1
    assert sorted(satseg.polygonize([tile("2020", 0), tile("2021", 0)]).scenes) == ["2020", "2021"]


def test_pitfall_08_areas_are_square_metres_also_in_degrees():
    degrees = Affine(1.27e-5, 0, 15, 0, -9e-6, 45)  # about 1 m
    raster = prediction(
        {"roof": boxes((40, 40), (0, 0, 20, 20), (30, 30, 35, 35))},
        crs="EPSG:4326",
        transform=degrees,
    )
    table = satseg.polygonize(raster, min_area=40).to_geodataframe()
    geodesic, _ = Geod(ellps="WGS84").geometry_area_perimeter(table.geometry[0])
    assert table.area_m2.tolist() == pytest.approx([abs(geodesic)], rel=1e-4)
    assert table.area_m2[0] == pytest.approx(400, rel=0.01)


def test_scenes_in_several_crs_go_to_wgs84_unless_told_otherwise():
    scenes = [
        prediction({"a": np.ones((4, 4), bool)}, crs=crs, scene=crs) for crs in (UTM, "EPSG:32634")
    ]
    assert shapely.bounds(satseg.polygonize(scenes).geometry)[:, 0] == pytest.approx([15, 21])
    assert satseg.polygonize(scenes, crs=UTM).geometry[0].equals(ground_box(0, 0, 4, 4))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"simplify": 2}, {"simplify": 1, "fill_holes": 30}])
def test_pitfall_22_exclusive_classes_tile_the_ground(seed, options):
    logits = 20 * smooth_noise(np.random.default_rng(seed), (3, 50, 60))
    shares = np.exp(logits) / np.exp(logits).sum(axis=0)
    raster = prediction(dict(zip("abc", shares, strict=True)), exclusive=True)
    pieces = satseg.polygonize(raster, **options).geometry
    united = shapely.union_all(pieces)
    assert shapely.area(pieces).sum() == pytest.approx(united.area)
    assert (united.geom_type, len(united.interiors)) == ("Polygon", 0)
    assert united.area == pytest.approx(3000)
    if options:
        assert (
            shapely.get_num_coordinates(pieces).sum()
            < 0.7 * shapely.get_num_coordinates(satseg.polygonize(raster).geometry).sum()
        )


def test_rules_size_and_clear():
    water = boxes((40, 40), (0, 0, 40, 10), (0, 20, 5, 25), (30, 20, 35, 25), (20, 38, 21, 39))
    rules = {
        "river": {"min_area_px": 100, "clears": ["house"]},
        "pond": {"min_area_px": 2, "max_area_px": 100},
        "house": {"clears": ["pond"]},
    }
    house = boxes((40, 40), (0, 5, 10, 15), (30, 20, 33, 25))
    raster = prediction({"river": water, "pond": water, "house": house}, rules=rules)
    assert areas(satseg.polygonize(raster)) == {"river": [400], "pond": [10, 25], "house": [15, 50]}
    assert areas(satseg.polygonize(raster, classes="house")) == {"house": [15, 50]}


def test_gaps_close_and_holes_fill():
    dashes = boxes((20, 60), (0, 5, 10, 10), (12, 5, 22, 10), (30, 5, 40, 10))
    closed = prediction({"a": dashes}, crs=UTM, transform=utm(2), rules={"a": {"close_gaps_m": 6}})
    assert areas(satseg.polygonize(closed)) == {"a": [200, 440]}
    sieve = boxes((20, 20), (0, 0, 20, 20), holes=[(1, 1, 4, 4), (8, 8, 18, 18)])
    sieve[2, 2] = True
    assert shapely.area(polygons(sieve, fill_holes=10)).tolist() == [300]


def test_thresholds_and_rules_travel_in_the_file(tmp_path):
    values = 0.3 * boxes((20, 20), (0, 0, 10, 10), (15, 15, 17, 17))
    prediction({"a": values}, rules={"a": {"threshold": 0.15, "min_area_px": 10}}).save(
        tmp_path / "s.tif"
    )
    assert len(satseg.polygonize(tmp_path)) == 1
    assert len(satseg.polygonize(tmp_path, min_area=0)) == 2
    assert len(satseg.polygonize(tmp_path, thresholds={"a": 0.4})) == 0


def test_other_tools_rasters(tmp_path):
    block = boxes((10, 10), (2, 2, 6, 6))
    write_tif(tmp_path / "mask/s.tif", block * np.uint8(255), nodata=0)
    write_tif(tmp_path / "float/s.tif", np.where(block, 0.9, np.nan).astype(np.float32))
    write_tif(tmp_path / "classes/s.tif", block * np.uint8(3))
    write_tif(
        tmp_path / "classes/t.tif",
        np.where(block, 7, 255).astype(np.uint8),
        nodata=255,
        transform=utm(west=0),
    )
    assert areas(satseg.polygonize(tmp_path / "mask")) == {"b1": [16]}
    assert areas(satseg.polygonize(tmp_path / "float")) == {"b1": [16]}
    assert areas(satseg.polygonize(tmp_path / "classes")) == {"3": [16], "7": [16]}


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.arange(256, dtype=np.uint8).reshape(16, 16), {}, "neither a mask nor"),
        (np.full((4, 4), -3, np.float32), {}, "not probabilities"),
        (np.ones((4, 4), np.uint8), {"thresholds": {"b1": 0.2}}, "holds masks"),
        (np.ones((4, 4), np.float32), {"thresholds": {"b1": 20}}, "threshold = 20"),
        (np.ones((4, 4), np.float32), {"classes": "road"}, "unknown class 'road'"),
        (np.ones((4, 4), np.float32), {"crs": "moon"}, "unknown CRS"),
    ],
)
def test_bad_predictions_are_refused(array, options, message, tmp_path):
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.polygonize(write_tif(tmp_path / "s.tif", array), **options)


def test_where_exclusive_scenes_overlap_the_first_decides():
    yes, no = np.ones((40, 40), bool), np.zeros((40, 40), bool)
    west = prediction({"a": yes, "b": no}, crs=UTM, exclusive=True, scene="west")
    east = prediction(
        {"a": no, "b": yes}, crs=UTM, exclusive=True, transform=utm(west=WEST + 30), scene="east"
    )
    assert areas(satseg.polygonize([west, east])) == {"a": [1600], "b": [1200]}
    assert areas(satseg.polygonize([west, east], join=False)) == {"a": [1600], "b": [1600]}


@pytest.mark.parametrize("exclusive", [False, True])
def test_the_rules_hold_after_simplifying(exclusive):
    first, second = smooth_noise(np.random.default_rng(0), (2, 120, 120))
    raster = prediction(
        {"a": first, "b": second}, rules={"a": {"clears": ["b"]}}, exclusive=exclusive
    )
    pieces = satseg.polygonize(raster, min_area=20, simplify=2).geometry
    assert shapely.area(pieces).min() >= 20
    assert shapely.area(pieces).sum() == pytest.approx(shapely.union_all(pieces).area)


def test_closing_in_blocks_equals_closing_the_whole():
    mask = smooth_noise(np.random.default_rng(0), (200, 300), 3) > 0.55
    whole = shapely.union_all(polygons(mask))
    expected = whole.buffer(1.6, join_style="mitre").buffer(-1.6, join_style="mitre")
    closed = satseg.polygonize(
        prediction({"a": mask}, rules={"a": {"close_gaps_px": 3.2}})
    ).geometry
    assert expected.area > whole.area + 50
    assert shapely.union_all(closed).symmetric_difference(expected).area < 0.01
    assert len(closed) == len(expected.geoms)


def test_an_object_across_the_antimeridian_keeps_its_area():
    raster = prediction(
        {"a": np.ones((60, 60), bool)}, crs="EPSG:32660", transform=utm(1000, 800_000, 100_000)
    )
    table = satseg.polygonize(raster, crs=4326).to_geodataframe()
    assert sorted(np.sign(table.bounds.minx)) == [-1, 1]
    assert table.area_m2.sum() == pytest.approx(3.6e9, rel=0.01)


def test_nodata_in_one_band_spares_the_others(tmp_path):
    bands = np.stack([np.full((4, 4), 0.9), np.full((4, 4), np.nan), np.full((4, 4), -9999)])
    assert areas(satseg.polygonize(write_tif(tmp_path / "s.tif", bands, nodata=-9999))) == {
        "b1": [16],
        "b2": [],
        "b3": [],
    }
