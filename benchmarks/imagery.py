"""Opening, registering and computing the 16 channels of a full-size synthetic DSTL tile."""

import cv2
import numpy as np
import tifffile

import satseg
from benchmarks.harness import CACHE, DSTL_SHAPE, Row, race, require
from satseg.core.config import load_config
from satseg.datasets.synthetic import generate_dstl

TILE = "9000_0_0"


def full_size_tile():
    folder = CACHE / "tile"
    if not (folder / "grid_sizes.csv").exists():
        generate_dstl(folder, labelled=1, unlabelled=0, size_px=DSTL_SHAPE[0])
    return folder


def with_opencv(folder):
    def load(name):
        return tifffile.imread(folder / name).astype(np.float32) / 2047

    rgb = load(f"three_band/{TILE}.tif")
    size, reference = rgb.shape[:0:-1], rgb.mean(axis=0)

    def aligned(bands, guide):
        bands = [cv2.resize(band, size, interpolation=cv2.INTER_CUBIC) for band in bands]
        criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 50, 1e-4
        start = np.eye(2, 3, dtype=np.float32)
        _, warp = cv2.findTransformECC(
            reference, bands[guide], start, cv2.MOTION_TRANSLATION, criteria
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return [
            cv2.warpAffine(band, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for band in bands
        ]

    pan, bands = (
        aligned([load(f"sixteen_band/{TILE}_P.tif")], 0),
        aligned(load(f"sixteen_band/{TILE}_M.tif"), 3),
    )
    _, blue, green, _, red, edge, nir, _ = bands
    with np.errstate(all="ignore"):
        evi = 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)
        ccci = (nir - edge) / (nir + edge) / ((nir - red) / (nir + red))
        indices = (
            evi.clip(-2.5, 2.5),
            (green - nir) / (green + nir),
            ccci.clip(-5, 5),
            1.5 * (nir - red) / (nir + red + 0.5),
        )
    return np.stack([*rgb, *pan, *bands, *indices])


def open_tile():
    folder, inputs = full_size_tile(), load_config("dstl").inputs
    (mine, theirs), (ours, peers) = race(
        lambda: satseg.open_dataset(folder)[TILE].read(inputs).array,
        lambda: with_opencv(folder),
        repeats=5,
    )
    gap = max(
        np.nanmedian(np.abs(a[::7, ::7] - b[::7, ::7])) / a.std()
        for a, b in zip(ours, peers, strict=True)
    )
    yield Row(
        "open a DSTL tile, register it, compute 16 channels",
        f"{mine:.2f} s",
        "tifffile, OpenCV ECC and resize, numpy",
        f"{theirs:.2f} s",
        f"{theirs / mine:.1f}×",
        require(gap < 0.1, f"median difference at most {gap:.2f} sd"),
    )
