"""Polygons and scores, on the real DSTL labels at full size."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pandas as pd
import rasterio.features
import shapely

import satseg
from benchmarks.harness import CACHE, DSTL_SHAPE, Row, race, real_data, require
from satseg.core.threads import WORKERS
from satseg.datasets.wkt import dstl_transform
from satseg.dstl import mask_to_wkt, wkt_to_mask

warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)

DENSE_TILE = "6100_2_3"
WKT = "MultipolygonWKT"


def labels():
    folder = real_data("dstl-coarse")
    return (
        folder,
        pd.read_csv(folder / "train_wkt_v4.csv.zip"),
        satseg.open_dataset(folder).labels.extents,
    )


def on_all_cores(function, items):
    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(function, items))


def overlay(texts):
    first, second = shapely.from_wkt(texts)
    try:
        return first.intersection(second).area, first.union(second).area
    except shapely.errors.GEOSException:
        return overlay([shapely.make_valid(geometry).wkt for geometry in (first, second)])


def to_wkt():
    _, table, extents = labels()
    truths, extent = table.loc[table.ImageId == DENSE_TILE, WKT].tolist(), extents[DENSE_TILE]
    random = np.random.default_rng(0)

    def probabilities(wkt):
        """The labels as a good network would see them: a little blurred, a little noisy."""
        noise = cv2.GaussianBlur(random.standard_normal(DSTL_SHAPE, np.float32), (0, 0), 1.5)
        cover = cv2.GaussianBlur(wkt_to_mask(wkt, DSTL_SHAPE, *extent, coverage=True), (0, 0), 0.7)
        return np.clip(cover + 0.2 * noise, 0, 1)

    def with_rasterio(values):
        mask, transform = values > 0.5, dstl_transform(DSTL_SHAPE, *extent)
        traced = rasterio.features.shapes(mask.view(np.uint8), mask, transform=transform)
        polygons = [shapely.geometry.shape(outline) for outline, _ in traced]
        whole = shapely.MultiPolygon(
            shapely.get_parts(
                shapely.simplify(polygons, 0.75 * transform.a, preserve_topology=False)
            ).tolist()
        )
        return shapely.to_wkt(shapely.make_valid(whole, method="structure"), 8, trim=False)

    maps = [probabilities(wkt) for wkt in truths]
    (mine, theirs), texts = race(
        lambda: on_all_cores(lambda values: mask_to_wkt(values, *extent), maps),
        lambda: on_all_cores(with_rasterio, maps),
        repeats=5,
    )
    areas = (np.array(on_all_cores(overlay, zip(own, truths, strict=True))) for own in texts)
    ours, peers = (np.mean([shared / united for shared, united in own if united]) for own in areas)
    valid = shapely.is_valid(shapely.from_wkt(texts[0])).all()
    yield Row(
        "ten probability maps of a dense tile to valid WKT",
        f"{mine:.2f} s",
        "`rasterio.features.shapes` and shapely, on all cores",
        f"{theirs:.2f} s",
        f"{theirs / mine:.1f}×",
        require(
            valid and ours > peers - 0.005, f"Jaccard with the labels {ours:.3f} and {peers:.3f}"
        ),
    )


def round_tripped(table, extents):
    path = CACHE / "round_trip.csv"
    if not path.exists():

        def trip(row):
            cover = wkt_to_mask(row[1], DSTL_SHAPE, *extents[row[0]], coverage=True)
            return mask_to_wkt(cover, *extents[row[0]])

        CACHE.mkdir(exist_ok=True)
        table.assign(
            **{WKT: on_all_cores(trip, zip(table.ImageId, table[WKT], strict=True))}
        ).to_csv(path, index=False)
    return path


def score():
    folder, table, extents = labels()
    path = round_tripped(table, extents)

    def row_by_row():
        truth, result = pd.read_csv(folder / "train_wkt_v4.csv.zip"), pd.read_csv(path)
        areas = pd.DataFrame(on_all_cores(overlay, zip(result[WKT], truth[WKT], strict=True)))
        sums = areas.groupby(truth.ClassType).sum()
        return (sums[0] / sums[1]).mean()

    (mine, theirs), (ours, peers) = race(
        lambda: satseg.score(path, folder).mean_jaccard, row_by_row
    )
    vertices = [(texts.str.count(",") + 1).sum() for texts in (pd.read_csv(path)[WKT], table[WKT])]
    yield Row(
        "score the round-tripped labels of 20 tiles",
        f"{mine:.2f} s",
        "shapely intersection and union on each row, on all cores",
        f"{theirs:.2f} s",
        f"{theirs / mine:.1f}×",
        require(
            abs(ours - peers) < 1e-6,
            f"{ours:.6f} and {peers:.6f}, from {vertices[0] / vertices[1]:.2f}× the vertices",
        ),
    )
