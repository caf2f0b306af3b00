"""Label files that list objects by image name, in columns and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath

import numpy as np
import shapely

from satseg.core.arrays import Columns
from satseg.core.errors import InputError, listing
from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.rules import Task
from satseg.core.types import Array, Geometries, Shape
from satseg.imagery.finding import RASTER_SUFFIXES, file_id
from satseg.imagery.scene import Scene
from satseg.vectors.labels import ground_by_value, points_cover_nothing


@dataclass(frozen=True)
class Entries(Columns):
    """One image's objects. `places` say where in the file each stands."""

    shapes: Geometries
    values: Array
    places: Array

    @classmethod
    def of(cls, rows: Sequence[tuple[object, str, str]]) -> "Entries":
        return cls(*np.array(rows, object).reshape(-1, 3).T)


class PixelFile:
    """An image that the file lists is labelled, even with no objects."""

    is_placed = is_empty = has_scores = False
    has_points = True  # a box with no area is one too
    task: Task = "detection"

    def __init__(self, path: str, scenes: Mapping[str, Scene]) -> None:
        self.path, self._scenes = path, scenes
        self.values: set[str] = set()
        self._entries: dict[str, Entries] = {}
        self._stated_shapes: dict[str, Shape] = {}

    @cached_property
    def scene_ids(self) -> set[str]:
        return set(self._entries)

    def require_areas(self) -> None:
        raise points_cover_nothing(f"{self.path} holds points")

    def reaches(self, scene: Scene) -> bool:
        if scene.id in self._entries:
            self._require_inside(scene)
        return scene.id in self._entries

    def no_overlap(self, scene: Scene) -> InputError:
        return InputError(
            f"{self.path} lists the images {listing(self._entries, 3)}, and the scenes are "
            f"{listing(self._scenes, 3)}. Check that they belong together."
        )

    def on(self, scene: Scene) -> dict[str, Geometries]:
        shapes, values = self._outlines(scene.id)
        return ground_by_value(apply_affine(shapes, scene.grid.transform), values, scene.grid)

    def objects_on(self, scene: Scene, from_scenes: Sequence[str] = ()) -> Objects:
        entries = self._entries[scene.id] if self.reaches(scene) else Entries.of([])
        return Objects.labelled(entries.shapes, entries.values)

    def _outlines(self, scene_id: str) -> tuple[Geometries, Array]:
        return self._entries[scene_id].shapes, self._entries[scene_id].values

    def _scene_named(self, image: str) -> str:
        name = PureWindowsPath(image)  # which knows both kinds of slash
        stem = name.stem if name.suffix.lower() in RASTER_SUFFIXES else name.name
        known = (
            n for n in (stem, self._ids_by_file.get(stem), name.parent.name) if n in self._scenes
        )
        return next(known, stem) or stem

    @cached_property
    def _ids_by_file(self) -> dict[str, str]:
        """Under a pattern such as `{id}_rgb.jpg`, a scene's id is not its file's name."""
        files = ((file_id(f.path), i) for i, scene in self._scenes.items() for f in scene.sources)
        return {name: scene_id for name, scene_id in files if scene_id in name}

    def _require_inside(self, scene: Scene) -> None:
        entries, (height, width) = self._entries[scene.id], scene.grid.shape
        if (stated := self._stated_shapes.get(scene.id, (height, width))) != (height, width):
            raise InputError(
                f"{self.path} was made for {stated[1]} × {stated[0]} px, and scene {scene.id} has "
                f"{width} × {height}. Use the images that were labelled."
            )
        centres = shapely.get_coordinates(shapely.centroid(entries.shapes))
        if len(outside := np.flatnonzero(((centres < 0) | (centres > (width, height))).any(1))):
            x, y = centres[outside[0]]
            raise InputError(
                f"{entries.places[outside[0]]}: {x:g}:{y:g} is outside image {scene.id}, which is "
                f"{width} px wide and {height} px high. Correct it; x is the column."
            )
