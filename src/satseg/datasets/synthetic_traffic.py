"""A synthetic data set in the layout of Dstl's Safe Passage challenge. No picture here is real."""

from pathlib import Path

import cv2
import numpy as np
import shapely

from satseg.core.atomic import atomic_path, write_text
from satseg.core.objects import Objects, rectangles
from satseg.core.types import Array, PathLike
from satseg.datasets.opening import DESCRIPTION_FILE, open_scene
from satseg.datasets.synthetic import NOTICE, NOTICE_FILE
from satseg.vectors.safe_passage import RADII_PX, write_safe_passage

_WHITE, _RED, _DARK = (235, 235, 230), (190, 35, 40), (35, 40, 50)
# The class, the length and width in pixels of 5 cm, and the colour. Decoys have no class.
_VEHICLES = (
    ("A", 40, 14, (225, 130, 30)),
    *(("B", 70, 34, _WHITE), ("C", 96, 36, _WHITE), ("D", 70, 34, _RED), ("E", 96, 36, _RED)),
    *(("F", 70, 34, _DARK), ("G", 96, 36, _DARK), ("H", 116, 46, (200, 205, 215))),
    ("I", 200, 52, (205, 45, 45)),
    *(("", 70, 34, (50, 90, 190)), ("", 96, 36, (60, 150, 80)), ("", 80, 34, (215, 200, 60))),
)
_CELL_PX, _PARKED_APART_PX = 250, 48
_DESCRIPTION = '[[images]]\npath = "images/{id}.jpg"\n\n[labels]\npath = "observations.csv"\n'


def generate_traffic(
    folder: PathLike, *, images: int = 8, size_px: int = 2000, seed: int = 0
) -> Path:
    """Write JPEGs of vehicles, some parked side by side, their points, and a `dataset.toml`."""
    root, labelled = Path(folder), []
    write_text(root / NOTICE_FILE, NOTICE)
    for number in range(images):
        random, path = np.random.default_rng([seed, number]), root / f"images/TQ{number:04}_0_0.jpg"
        kinds, centres, boxes = _park(random, size_px)
        picture = _photograph(random, size_px, kinds, centres, boxes)
        with atomic_path(path) as draft:
            draft.write_bytes(cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes())
        names = np.array([_VEHICLES[kind][0] for kind in kinds])
        labelled.append((open_scene(path), Objects.labelled(shapely.points(centres), names)))
    write_safe_passage(root / "observations.csv", labelled, list(RADII_PX))
    write_text(root / DESCRIPTION_FILE, _DESCRIPTION)
    return root


def _park(random: np.random.Generator, size_px: int) -> tuple[list[int], Array, Array]:
    """In each cell of a lattice: one vehicle of any kind, or a row of three cars."""
    kinds, centres, boxes = [], [], []
    cars = [kind for kind, (_, length, *_) in enumerate(_VEHICLES) if 70 <= length < 100]
    for cell in np.ndindex(*[size_px // _CELL_PX] * 2):
        middle = (np.array(cell) + 0.5) * _CELL_PX + random.uniform(-20, 20, 2)
        angle, in_a_row = random.uniform(0, np.pi), random.random() < 0.25
        for place in (-1, 0, 1) if in_a_row else (0,):
            kinds.append(int(random.choice(cars if in_a_row else len(_VEHICLES))))
            aside = place * _PARKED_APART_PX * np.array([-np.sin(angle), np.cos(angle)])
            centres.append(middle + aside)
            boxes.append(
                [*np.multiply(_VEHICLES[kinds[-1]][1:3], random.uniform(0.96, 1.04)), angle]
            )
    return kinds, np.array(centres), np.array(boxes)


def _photograph(
    random: np.random.Generator, size_px: int, kinds: list[int], centres: Array, boxes: Array
) -> Array:
    patches = random.normal(110, 14, (16, 16, 1)) + random.normal(0, 5, (16, 16, 3))
    picture = cv2.resize(patches, (size_px, size_px), interpolation=cv2.INTER_CUBIC).astype(
        np.uint8
    )
    forward = np.column_stack([np.cos(boxes[:, 2]), np.sin(boxes[:, 2])]) * boxes[:, :1]
    layers = (
        (rectangles(centres + 5, boxes), [(70, 70, 75)] * len(kinds)),  # shadows
        (rectangles(centres, boxes), [_VEHICLES[kind][3] for kind in kinds]),
        (rectangles(centres + forward / 5, boxes * (0.14, 0.8, 1)), [(70, 85, 100)] * len(kinds)),
    )
    for shapes, colours in layers:
        for shape, colour in zip(shapes, colours, strict=True):
            corners = np.rint(shapely.get_coordinates(shape) - 0.5).astype(np.int32)
            cv2.fillConvexPoly(picture, corners, colour, cv2.LINE_AA)
    noise = 6 * random.standard_normal((size_px, size_px, 1), np.float32)
    return np.asarray(
        np.clip(picture * np.float32(random.uniform(0.9, 1.05)) + noise, 1, 255), np.uint8
    )
