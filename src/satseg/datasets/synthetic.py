"""A small synthetic data set in the DSTL layout, for the demo and the tests.

Every tile has the four files and all ten classes, which overlap. The M and A bands are shifted
against RGB, and everything is noisy. Nothing here is real imagery.
"""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine
from shapely import affinity

from satseg.core.atomic import atomic_path, write_text
from satseg.core.grid import Grid
from satseg.core.tables import write_table
from satseg.core.types import Array, Geometries, Geometry, PathLike, Pixels, Shape
from satseg.datasets.dstl import (
    CLASSES,
    DSTL_DESCRIPTION,
    LABELS_TABLE,
    SAMPLE_TABLE,
    SIZES_TABLE,
    WKT_COLUMNS,
)
from satseg.datasets.wkt import EMPTY_WKT, dstl_transform, to_wkt
from satseg.imagery.finding import ID
from satseg.imagery.resample import resample
from satseg.vectors.geometry import as_array, clip, dissolve
from satseg.vectors.rasterize import Coverage

NOTICE_FILE = "SYNTHETIC.txt"
NOTICE = "Synthetic data made by satseg. None of it is real imagery.\n"
_UNITS_PER_PX = 2.7e-6
_M_RATIO, _A_RATIO = 4, 12
_SOIL = (300, 330, 470, 500, 430, 520, 600, 480)
# In painting order: the eight M bands in 11-bit counts, then the level of the A bands.
_MATERIALS = {
    "crops": ((290, 310, 490, 450, 350, 620, 900, 720), 3600),
    "waterway": ((330, 380, 470, 380, 270, 290, 170, 120), 1100),
    "standing_water": ((270, 270, 330, 270, 210, 240, 150, 110), 900),
    "track": ((340, 390, 580, 640, 560, 650, 720, 570), 4900),
    "road": ((300, 320, 380, 370, 300, 340, 360, 290), 2500),
    "buildings": ((350, 370, 480, 660, 700, 720, 730, 600), 5600),
    "structures": ((430, 520, 650, 620, 480, 520, 540, 430), 4300),
    "large_vehicle": ((620, 760, 1050, 1080, 930, 960, 980, 780), 5200),
    "small_vehicle": ((520, 720, 520, 380, 290, 330, 380, 300), 3000),
    "trees": ((250, 250, 360, 300, 210, 520, 950, 760), 2300),
}


def generate_dstl(
    folder: PathLike, *, labelled: int = 8, unlabelled: int = 2, size_px: int = 320, seed: int = 0
) -> Path:
    """Write the data set. Its sample submission lists the unlabelled tiles and the last other."""
    root = Path(folder)
    write_text(root / NOTICE_FILE, NOTICE)
    ids = [f"{9000 + 10 * number}_0_0" for number in range(labelled + unlabelled)]
    sizes, labels = [",Xmax,Ymin"], [",".join(WKT_COLUMNS)]
    for number, scene_id in enumerate(ids):
        random = np.random.default_rng([seed, number])
        shape = size_px + number % 3, size_px + 4 + number % 2
        xmax, ymin = round(shape[1] * _UNITS_PER_PX, 6), round(-shape[0] * _UNITS_PER_PX, 6)
        objects = _draw_objects(random, shape)
        for spec, counts in zip(
            DSTL_DESCRIPTION.images, _photograph(random, objects, shape), strict=True
        ):
            _write_tiff(root / spec.path.replace(ID, scene_id), counts)
        sizes.append(f"{scene_id},{xmax},{ymin}")
        if number < labelled:
            texts = (to_wkt(objects[name], dstl_transform(shape, xmax, ymin)) for name in CLASSES)
            labels += [f'{scene_id},{kind},"{text}"' for kind, text in enumerate(texts, 1)]
    sample = [f"{i},{kind},{EMPTY_WKT}" for i in ids[labelled - 1 :][::-1] for kind in range(1, 11)]
    _write_lines(root / f"{SIZES_TABLE}.csv", sizes)
    _write_lines(root / f"{LABELS_TABLE}.csv", labels)
    _write_lines(root / f"{SAMPLE_TABLE}.csv.zip", [labels[0], *sample])
    return root


def _draw_objects(random: np.random.Generator, shape: Shape) -> dict[str, Geometries]:
    size, frame = min(shape), Grid(shape).footprint

    def places(per_tile: int) -> Array:
        count = max(per_tile * size**2 // 320**2, 1)
        return np.asarray(shapely.points(random.uniform(0, size, (count, 2))))

    def route() -> Geometry:
        points = np.column_stack(
            [np.linspace(-10, size + 20, 5), random.uniform(0.2, 0.8, 5) * size]
        )
        line = shapely.LineString(points if random.random() < 0.5 else points[:, ::-1])
        return line.intersection(frame.buffer(10))

    def boxes(centres: Iterable[Geometry], length: float, width: float) -> list[Geometry]:
        def box(centre: Geometry) -> Geometry:
            x, y = (random.uniform(0.4, 0.6) * side for side in (length, width))
            upright = shapely.box(centre.x - x, centre.y - y, centre.x + x, centre.y + y)
            return affinity.rotate(upright, random.uniform(0, 180))

        return [box(centre) for centre in centres]

    def discs(centres: Geometries, radius: float) -> list[Geometry]:
        return list(shapely.buffer(centres, random.uniform(0.6, 1.4, len(centres)) * radius))

    road = route()
    on_road = road.interpolate(random.permutation(np.linspace(0.08, 0.92, 9)), normalized=True)
    drawn = {
        "crops": boxes(places(2), 0.5 * size, 0.35 * size),
        "waterway": [route().buffer(7)],
        "standing_water": discs(places(2), 12),
        "track": [route().buffer(3)],
        "road": [road.buffer(8)],
        "buildings": boxes(places(8), 28, 18),
        "structures": boxes(places(8), 18, 5),
        "large_vehicle": boxes(on_road[:3], 20, 8),
        "small_vehicle": boxes(on_road[3:], 10, 5),
        "trees": discs(places(24), 6),
    }
    return {name: clip(dissolve(as_array(*drawn[name])), as_array(frame)) for name in drawn}


def _photograph(
    random: np.random.Generator, objects: dict[str, Geometries], shape: Shape
) -> list[Array]:
    """The counts of the RGB, P, M and A files."""
    grid = Grid(shape)
    light = np.ones((9, *shape), np.float32) * np.array([*_SOIL, 4200], np.float32)[:, None, None]
    for name, (spectrum, swir) in _MATERIALS.items():
        cover = Coverage.of(objects[name], grid).read(grid.window)
        light += cover * (np.array([*spectrum, swir], np.float32)[:, None, None] - light)
    texture = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), 3)
    light *= random.uniform(0.92, 1.08) * (1 + 0.4 * texture)

    def shrunk(planes: Array, ratio: int, most_shift_px: float) -> Array:
        coarse = grid.stretched((round(shape[0] / ratio), round(shape[1] / ratio)))
        shift = Affine.translation(*random.uniform(-most_shift_px, most_shift_px, 2))
        seen = Grid(coarse.shape, coarse.transform @ shift)
        return resample(
            lambda window: Pixels(planes[window.slices], np.ones(window.shape, bool)),
            grid,
            seen,
            seen.window,
            slack_px=ratio * most_shift_px,
        ).values

    a_bands = shrunk(light[8:], _A_RATIO, 1) * np.linspace(1, 0.6, 8)[:, None, None]
    m_bands = shrunk(light[:8], _M_RATIO, 1.5)
    files = light[[4, 2, 1]], light[1:7].mean(axis=0)[None], m_bands, a_bands
    return [random.normal(counts, 0.02 * counts).round().astype(np.uint16) for counts in files]


def _write_tiff(path: Path, counts: Array) -> None:
    count, height, width = counts.shape
    profile = {"count": count, "height": height, "width": width, "dtype": counts.dtype}
    with (
        atomic_path(path) as draft,
        rasterio.open(draft, "w", interleave="band", **profile) as file,
    ):
        file.write(counts)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with write_table(path) as file:
        file.writelines(f"{line}\n" for line in lines)
