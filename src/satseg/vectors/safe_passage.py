"""The CSV of Dstl's Safe Passage challenge: a row of `x:y|x:y` for each image and class."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from satseg.core.errors import InputError, listing
from satseg.core.objects import Objects
from satseg.core.tables import Row, as_text_cell, from_text_cell, read_table, write_table
from satseg.imagery.finding import without_query
from satseg.imagery.scene import Scene
from satseg.vectors.pixel_labels import Entries, PixelFile

RADII_PX = {"A": 12, **dict.fromkeys("BCDEFG", 30), "H": 40, "I": 45}
_COLUMNS = ("id", "image", "class", "detections")
_NOTHING = "None"
_NUMBER = r"\s*(-?[0-9]{1,12}(?:\.[0-9]*)?)\s*"
_POINT = re.compile(f"{_NUMBER}:{_NUMBER}")


def is_table(path: object) -> bool:
    return str(path).lower().endswith((".csv", ".csv.gz", ".csv.zip"))


class SafePassageFile(PixelFile):
    """Rows may have the challenge's classes and `classes`. A file with other names has its own."""

    def __init__(self, path: str, scenes: Mapping[str, Scene], classes: Iterable[str] = ()) -> None:
        super().__init__(path, scenes)
        remedy = "Add that line, or save a table of coordinates as a GeoPackage."
        rows = list(read_table(Path(path), _COLUMNS[1:], remedy))
        names = [from_text_cell(row.cells[1]) for row in rows]
        known = [*RADII_PX] if 2 * sum(name in RADII_PX for name in names) >= len(names) else []
        known = known and list(dict.fromkeys([*known, *classes]))
        by_scene: dict[str, dict[str, Entries]] = {}
        for row, name in zip(rows, names, strict=True):
            if not name or name not in (known or [name]):
                raise InputError(
                    f"{row.where} has the unknown class {name[:30]!r}. Use one of "
                    f"{listing(known or filter(None, dict.fromkeys(names)))}."
                )
            own = by_scene.setdefault(self._scene_named(from_text_cell(row.cells[0])), {})
            if name in own:
                raise InputError(f"{row.where} repeats class {name} of its image. Keep one row.")
            own[name] = _entries(row, name)
        self.values = set(names)
        self._entries = {i: Entries.joined(list(own.values())) for i, own in by_scene.items()}


def _entries(row: Row, name: str) -> Entries:
    # pandas reads the word None as a gap, and writes an empty cell in its place.
    texts = [] if row.cells[2].lower() in ("", _NOTHING.lower()) else row.cells[2].split("|")
    places = []
    for text in texts:
        if not (match := _POINT.fullmatch(text)):
            raise InputError(
                f"{row.where}: {text[:30]!r} is not x:y. Write points as 1776:520|1824:125, or "
                f"{_NOTHING}. A spreadsheet may have taken a lone point for a time."
            )
        places.append(match.groups())
    points = shapely.points(np.array(places, float).reshape(-1, 2))
    return Entries(points, *(np.full(len(points), text, object) for text in (name, row.where)))


def write_safe_passage(
    path: Path, found: Iterable[tuple[Scene, Objects]], classes: Sequence[str]
) -> None:
    """A row for every scene and class, with centres rounded to whole pixels."""
    with write_table(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for scene, objects in found:
            last = np.array(scene.grid.shape[::-1]) - 1
            centres = np.clip(np.rint(objects.centres), 0, last).astype(int)
            source = Path(without_query(scene.sources[0].path))
            image = source.name if scene.id in source.stem else scene.id + source.suffix
            for name in classes:
                points = "|".join(f"{x}:{y}" for x, y in centres[objects.classes == name].tolist())
                texts = map(as_text_cell, (f"{scene.id}_{name}", image, name))
                writer.writerow([*texts, points or _NOTHING])
