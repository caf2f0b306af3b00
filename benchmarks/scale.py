"""Peak memory and time of whole commands on large inputs: `python -m benchmarks.scale [dstl]`."""

import itertools
import os
import shutil
import subprocess
import sys
import time

import cv2
import numpy as np
import rasterio
from affine import Affine

from benchmarks.harness import CACHE

FOLDER = CACHE / "scale"
SIDES_PX = 6325, 20_000  # the second has ten times the pixels
PATTERN_PX = 1500


def measure(name, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "satseg", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output)
    print(
        f"| {name} | {time.perf_counter() - start:.1f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |",
        flush=True,
    )
    return output


def write_repeated(path, pattern, side):
    """An untiled, compressed GeoTIFF: the hardest ordinary kind to read by windows."""
    place = {"crs": "EPSG:32633", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}
    size = {"width": side, "height": side, "count": len(pattern), "dtype": "uint8"}
    with rasterio.open(
        path, "w", compress="deflate", zlevel=1, bigtiff="yes", **place, **size
    ) as file:
        for top in range(0, side, 100):
            rows = pattern[:, np.arange(top, min(top + 100, side)) % PATTERN_PX]
            file.write(
                rows.take(range(side), axis=2, mode="wrap"),
                window=((top, top + rows.shape[1]), (0, side)),
            )


def make_rasters():
    """Blobs about 30 px wide, alone and with a net of roads that spans the raster as one object."""
    random = np.random.default_rng(0)
    field = cv2.GaussianBlur(random.standard_normal((PATTERN_PX,) * 2, np.float32), (0, 0), 10)
    blobs = field > 1.2 * field.std()
    masks = {"blobs": blobs, "roads": blobs | (np.indices(field.shape) % 500 < 8).any(axis=0)}
    write_repeated(FOLDER / "mask.tif", masks["roads"][None].astype(np.uint8), PATTERN_PX)
    for name, mask in masks.items():
        image = (60 + 90 * mask + random.integers(0, 8, (3, *mask.shape))).astype(np.uint8)
        for side in (PATTERN_PX, *SIDES_PX):
            write_repeated(FOLDER / f"{name}-{side}.tif", image, side)


def large_rasters():
    in_own_process("make_rasters")
    run, labels = FOLDER / "run", ("--labels", FOLDER / "mask.tif", "--validation", "none")
    small = "--steps=150", "--set=plan=false", "--set=width=4", "--set=learning_rate=0.02"
    measure(
        "train a U-Net of width 4",
        "train",
        FOLDER / f"roads-{PATTERN_PX}.tif",
        *labels,
        *small,
        "--out",
        run,
    )
    for name, side in itertools.product(("blobs", "roads"), SIDES_PX):
        image, pred = FOLDER / f"{name}-{side}.tif", FOLDER / f"pred-{name}-{side}"
        measure(
            f"predict {name}, {side}² px",
            "predict",
            image,
            "--model",
            run,
            "--out",
            pred,
            "--tta=none",
        )
        counts = measure(
            f"polygons of {name}, {side}² px", "polygons", pred, "--out", f"{pred}.gpkg"
        )
        print(counts, end="", file=sys.stderr)


def make_tiles():
    """One full-size synthetic tile, linked under 25 ids."""
    from benchmarks.imagery import TILE, full_size_tile

    source, ids = full_size_tile(), [f"{8000 + n}_0_0" for n in range(25)]
    for path in source.glob("*/*.tif"):
        (FOLDER / path.parent.name).mkdir(exist_ok=True)
        for scene_id in ids:
            os.link(path, FOLDER / path.parent.name / path.name.replace(TILE, scene_id))
    for name in ("grid_sizes.csv", "train_wkt_v4.csv"):
        header, rows = (source / name).read_text().split("\n", 1)
        (FOLDER / name).write_text(header + "\n" + "".join(rows.replace(TILE, i) for i in ids))


def dstl_tiles():
    in_own_process("make_tiles")
    measure(
        "train `dstl` on 25 full-size tiles, 100 steps",
        "train",
        FOLDER,
        "--steps",
        100,
        "--out",
        FOLDER / "run",
        "--validation",
        "8000_0_0",
        "--set=tta=none",
    )


def in_own_process(function):
    """A child's peak memory starts at its parent's, so this process must stay small."""
    subprocess.run(
        [sys.executable, "-c", f"import benchmarks.scale as s; s.{function}()"], check=True
    )


if __name__ == "__main__":
    print("| command | time | peak resident memory |\n| --- | --- | --- |")
    cases = {"rasters": large_rasters, "dstl": dstl_tiles}
    for name in sys.argv[1:] or cases:
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        cases[name]()
    shutil.rmtree(FOLDER)
