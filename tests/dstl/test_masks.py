import re

import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine

import satseg
from satseg.core.threads import map_all
from satseg.datasets.wkt import to_wkt
from satseg.dstl import mask_to_wkt, wkt_to_mask
from tests.helpers import smooth_noise

EXTENT = {"xmax": 0.009188, "ymin": -0.00904}


def test_the_competitions_scaling():
    # W′ = 9² / 10 = 8.1 and H′ = 4² / 5 = 3.2, so a pixel is 0.001 by 0.002.
    mask = np.zeros((4, 9), bool)
    mask[1:3, 2:7] = True
    polygon = shapely.from_wkt(mask_to_wkt(mask, xmax=0.0081, ymin=-0.0064))
    assert polygon.equals(shapely.box(0.002, -0.006, 0.007, -0.002))


@pytest.mark.parametrize("seed", range(60))
def test_any_mask_round_trips_exactly(seed):
    random = np.random.default_rng(seed)
    shape = (3, 3400) if seed == 0 else tuple(random.integers(1, 40, 2))
    mask = random.random(shape) < random.random()
    wkt = mask_to_wkt(mask, **EXTENT)
    assert shapely.from_wkt(wkt).is_valid
    assert wkt_to_mask(wkt, shape, **EXTENT).dtype == bool
    assert np.array_equal(wkt_to_mask(wkt, shape, **EXTENT), mask)


@pytest.mark.parametrize("seed", range(20))
def test_noisy_probabilities_give_valid_fixed_point_text(seed):
    values = smooth_noise(np.random.default_rng(seed), (60, 60), 0.1 + seed / 20)
    wkt = mask_to_wkt(values, xmax=1.6e-4, ymin=-1.6e-4, simplify_px=[None, 1.5][seed % 2])
    assert shapely.from_wkt(wkt).is_valid
    assert re.fullmatch(r"MULTIPOLYGON [-0-9., ()]+", wkt)


def test_pitfall_21_a_gap_finer_than_the_last_decimal():
    near = np.array([shapely.box(0, 0, 10, 10), shapely.box(10.0001, 0, 20, 10)])
    parsed = shapely.from_wkt(to_wkt(near, Affine.scale(3e-6, -3e-6)))
    assert parsed.is_valid
    assert parsed.area == pytest.approx(200 * 9e-12, rel=1e-3)


@pytest.mark.parametrize("wkt", ["MULTIPOLYGON EMPTY", "GEOMETRYCOLLECTION EMPTY", "POLYGON EMPTY"])
def test_pitfall_23_empty(wkt):
    assert mask_to_wkt(wkt_to_mask(wkt, (5, 5), **EXTENT), **EXTENT) == "MULTIPOLYGON EMPTY"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wkt_to_mask("POLYGON ((0 0, 1", (5, 5), **EXTENT), "broken WKT"),
        (lambda: wkt_to_mask("POLYGON ((0 0, 1 nan, 1 1, 0 0))", (5, 5), **EXTENT), "NaN"),
        (lambda: wkt_to_mask("LINESTRING (0 0, 1 1)", (5, 5), **EXTENT), "points or lines"),
        (lambda: mask_to_wkt(np.ones((5, 5)), xmax=0.009, ymin=0.009), "Ymin negative"),
        (lambda: mask_to_wkt(np.ones((2, 5, 5)), **EXTENT), "give one class"),
        (lambda: mask_to_wkt(np.arange(4).reshape(2, 2), **EXTENT), "several non-zero"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(satseg.SatsegError, match=message):
        call()


def test_real_labels_survive_the_trip_through_pixels(real_data, tmp_path):
    data = satseg.open_dataset(real_data / "dstl-coarse")
    table = pd.read_csv(data.root / "train_wkt_v4.csv.zip")

    def trip(row):
        extent = data.labels.extents[row.ImageId]
        cover = wkt_to_mask(row.MultipolygonWKT, (3348, 3396), *extent, coverage=True)
        return mask_to_wkt(cover, *extent)

    result = table.assign(MultipolygonWKT=map_all(trip, table.itertuples()))
    result.to_csv(tmp_path / "result.csv", index=False)
    assert satseg.score(tmp_path / "result.csv", data).mean_jaccard >= 0.975
    before, after = (t.MultipolygonWKT.str.count(",").sum() for t in (table, result))
    assert after <= 1.25 * before
