"""The labels that a `[labels]` table describes: which file serves which scene."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from satseg.core.description import LabelSpec
from satseg.core.errors import InputError, MissingError, listing
from satseg.core.geotiff import is_remote
from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.rules import Task
from satseg.core.tables import has_columns
from satseg.core.types import Geometries
from satseg.core.vector_files import VECTOR_SUFFIXES
from satseg.imagery.finding import (
    ID,
    RASTER_SUFFIXES,
    files_in,
    matching,
    rasters_in,
    without_query,
)
from satseg.imagery.scene import Scene
from satseg.vectors.coco import CocoFile, is_coco
from satseg.vectors.geometry import as_array, dissolve, subtract
from satseg.vectors.labels import POINT_RADIUS_PX, Labels, Radii, Truth, value_text
from satseg.vectors.legend import Legend
from satseg.vectors.pixel_labels import PixelFile
from satseg.vectors.raster_labels import RasterFile
from satseg.vectors.safe_passage import RADII_PX, SafePassageFile, is_table
from satseg.vectors.vector_labels import VectorFile

log = logging.getLogger(__name__)

_File = VectorFile | RasterFile | PixelFile


def label_files(path: str) -> dict[str, Path] | None:
    """The files of a pattern or folder by id, or None where one file serves all scenes."""
    if ID in path:
        return {} if is_remote(path) else matching(path)
    if Path(path).is_dir() and not path.endswith(".gdb"):
        suffixes = tuple(s for s in VECTOR_SUFFIXES if s != ".json")
        folder = Path(path)
        return max(files_in(folder, suffixes), rasters_in(folder), key=len) or files_in(
            folder, (".json",)
        )
    return None


class FileLabels(Labels):
    """Vectors, class rasters, COCO or Safe Passage files: one for all scenes, or one a scene."""

    def __init__(self, spec: LabelSpec, scenes: Mapping[str, Scene]) -> None:
        self.spec, self._scenes = spec, scenes
        self._files: dict[str, _File] = {}
        self._truths: dict[str, Truth] = {}
        self._objects: dict[str, Objects] = {}
        self._has_reported = False

    @cached_property
    def exclusive(self) -> bool:  # type: ignore[override]
        return self._is_raster if self.spec.exclusive is None else self.spec.exclusive

    @cached_property
    def ids(self) -> tuple[str, ...]:
        if self._is_shared:
            self._require_scene_column()
        reached = [
            i for i, path in self._paths.items() if self._file(path).reaches(self._scenes[i])
        ]
        # A shared file may leave some scenes unlabelled; a scene's own file must reach it.
        if not (self._is_shared and reached) and (missed := self._paths.keys() - set(reached)):
            first = next(scene_id for scene_id in self._paths if scene_id in missed)
            raise self._file(self._paths[first]).no_overlap(self._scenes[first])
        if self._aoi is not None:
            checked = [i for i in reached if self._aoi.on(self._scenes[i])]
            if not checked:
                raise InputError(f"the area of interest {self.spec.aoi} meets no labelled scene.")
            reached = checked
        _refuse_turned([self._scenes[scene_id] for scene_id in reached])
        return tuple(reached)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._legend.by_class)

    @property
    def codes(self) -> dict[str, str]:
        return {value: name for name, values in self._legend.by_class.items() for value in values}

    def truth(self, scene_id: str) -> Truth:
        if scene_id not in self._truths and scene_id not in self.ids:
            raise InputError(f"scene {scene_id} has no labels in {self.spec.path}.")
        if scene_id not in self._truths:
            self._truths[scene_id] = self._read_truth(self._scenes[scene_id])
        return self._truths[scene_id]

    @cached_property
    def task(self) -> Task:
        if self.spec.match_radius_m or self.spec.match_radius_px:
            return "detection"
        tasks = {file.task for file in self._drawn_files if not file.is_empty}
        if len(tasks) > 1:
            self.require_areas()
        return tasks.pop() if tasks else "segmentation"

    def require_areas(self) -> None:
        for file in self._drawn_files:
            file.require_areas()

    def objects(self, scene: Scene) -> Objects:
        if isinstance(file := self._file(self._paths[scene.id]), RasterFile):
            return super().objects(scene)
        if scene.id not in self._objects:
            is_first, self._has_reported = not self._has_reported, True
            if is_first and (places := self.outside_scenes()):
                log.warning("left out, as they lie outside the imagery: %s", listing(places, 5))
            found, names = file.objects_on(scene), self.codes
            found = replace(found, classes=as_array(*(names.get(v) for v in found.classes)))
            named = found[np.isin(found.classes, as_array(*self.classes))]
            self._objects[scene.id] = named.inside(
                as_array(shapely.box(0, 0, *scene.grid.shape[::-1]))
            )
        return self._objects[scene.id]

    def outside_scenes(self) -> list[str]:
        served: dict[str, list[Scene]] = {}
        for scene_id, path in self._paths.items():
            served.setdefault(path, []).append(self._scenes[scene_id])
        return [
            f"{Path(without_query(file.path)).name} feature {row}"
            for file in self._drawn_files
            if isinstance(file, VectorFile)
            for row in file.rows_outside(served[file.path])
        ]

    def _find_radii(self, scenes: Mapping[str, Scene]) -> Radii:
        """With both units stated, metres hold if the scenes have a CRS."""
        metres, px = self.spec.match_radius_m, self.spec.match_radius_px
        in_metres = metres and not (px and scenes[self.ids[0]].grid.crs is None)
        stated = metres if in_metres else px
        if in_metres and (plain := [i for i in self.ids if scenes[i].grid.crs is None]):
            raise InputError(f"scene {plain[0]} has no CRS, so give match_radius_px.")
        if stated is None and is_table(self.spec.path):
            by_class = {
                name: max((RADII_PX[v] for v in own & RADII_PX.keys()), default=POINT_RADIUS_PX)
                for name, own in self._legend.by_class.items()
            }
            return Radii(by_class, "px")
        if stated is None:
            return super()._find_radii(scenes)
        radii = stated if isinstance(stated, dict) else dict.fromkeys(self.classes, stated)
        if lacking := [name for name in self.classes if name not in radii]:
            raise InputError(f"the match radii lack {listing(lacking)}. Give one for each class.")
        return Radii(radii, "m" if in_metres else "px")

    def _widened_marks(self, holes: Geometries, scene: Scene) -> Geometries:
        """A point that is left out takes with it the ground on which it could be detected."""
        file = self._file(self._paths[scene.id])
        if isinstance(file, RasterFile) or not file.has_points:
            return holes
        found = file.objects_on(scene)
        points = found[
            np.isin(found.classes, list(self._legend.left_out))
            & (shapely.area(found.geometry) == 0)
        ]
        radii = self.match_radii(self._scenes)
        discs = shapely.buffer(
            points.geometry, max(radii.px(name, scene.grid) for name in self.classes)
        )
        return dissolve(np.append(holes, apply_affine(discs, scene.grid.transform)))

    @cached_property
    def _is_shared(self) -> bool:
        return label_files(self.spec.path) is None

    def _read_truth(self, scene: Scene) -> Truth:
        by_value = self._file(self._paths[scene.id]).on(scene)

        def ground(values: set[str]) -> Geometries:
            parts = [by_value[value] for value in sorted(values & by_value.keys())]
            return parts[0] if len(parts) == 1 else dissolve(np.concatenate([as_array(), *parts]))

        shapes = {name: ground(values) for name, values in self._legend.by_class.items()}
        if self.exclusive and not self._is_raster:
            shapes = _without_overlaps(shapes)
        left_out, known = self._legend.left_out, None
        if self.spec.sparse:
            known = ground(by_value.keys() - self._legend.unlabelled)
        elif self._is_raster:
            known = self._file(self._paths[scene.id]).extent_on(scene)  # type: ignore[union-attr]
        if len(holes := ground(left_out)):
            holes = self._widened_marks(holes, scene)
            known = subtract(as_array(scene.grid.footprint) if known is None else known, holes)[0]
        aoi = None if self._aoi is None else next(iter(self._aoi.on(scene).values()))
        return Truth(shapes, known).within(aoi)

    @cached_property
    def _paths(self) -> dict[str, str]:
        """Each scene's label file. Scenes with none are unlabelled."""
        path, files = self.spec.path, label_files(self.spec.path)
        if files is None or is_remote(path):
            return {scene_id: path.replace(ID, scene_id) for scene_id in self._scenes}
        paths = {scene_id: str(files[scene_id]) for scene_id in self._scenes if scene_id in files}
        if not paths:
            raise MissingError(
                f"no label file fits {path} for the scenes {listing(self._scenes, 3)}. Check the "
                f"path; {ID} stands for the part of the name that image and labels share."
            )
        if strays := [file.name for i, file in files.items() if i not in self._scenes]:
            log.warning("these label files belong to no scene: %s", listing(strays, 5))
        return paths

    @cached_property
    def _is_raster(self) -> bool:
        name = without_query(next(iter(self._paths.values())))
        return Path(name).suffix.lower() in RASTER_SUFFIXES

    @cached_property
    def _aoi(self) -> VectorFile | None:
        path = self.spec.aoi
        return VectorFile(path, LabelSpec(path=path, layer=self.spec.aoi_layer)) if path else None

    def _file(self, path: str) -> _File:
        if path not in self._files:
            self._files[path] = self._open(path)
        return self._files[path]

    def _open(self, path: str) -> _File:
        if is_table(path) and not has_columns(Path(path), ("", "WKT")):
            listed = (value for values in (self.spec.classes or {}).values() for value in values)
            return SafePassageFile(
                path, self._scenes, map(value_text, (*listed, *self.spec.ignore))
            )
        if is_coco(path):
            return CocoFile(path, self._scenes)
        return (RasterFile if self._is_raster else VectorFile)(path, self.spec)

    @property
    def _drawn_files(self) -> list[VectorFile | PixelFile]:
        files = map(self._file, dict.fromkeys(self._paths.values()))
        return [file for file in files if not isinstance(file, RasterFile)]

    def _require_scene_column(self) -> None:
        file = self._file(next(iter(self._paths.values())))
        unplaced = [s for s in self._scenes.values() if not (s.grid.is_placed and file.is_placed)]
        if len(unplaced) > 1 and file.scene_ids is None and not file.is_empty:
            raise InputError(
                f"without georeferencing, {file.path} cannot say which scene it labels. Use one "
                f"file a scene with an {ID} pattern, or vectors with a `scene` column."
            )
        if unplaced and (strays := (file.scene_ids or set()) - self._scenes.keys()):
            log.warning(
                "%s names scenes that are not here: %s", file.path, listing(sorted(strays), 5)
            )

    @cached_property
    def _legend(self) -> Legend:
        return Legend(self.spec, self._is_raster, self._read_values)

    def _read_values(self) -> set[str]:
        return set().union(*(self._file(path).values for path in set(self._paths.values())))


def _refuse_turned(scenes: Sequence[Scene]) -> None:
    """Some labelling tools turn a photograph as its EXIF tag says, and others do not."""
    if turned := [s.id for s in scenes if not s.grid.is_placed and s.finest_file.is_turned]:
        raise InputError(
            f"an EXIF tag turns {listing(turned, 4)}, so the labels may be meant either way. If "
            "they were drawn on the turned picture, run `mogrify -auto-orient` on these files; if "
            "not, `exiftool -Orientation=`."
        )


def _without_overlaps(shapes: Mapping[str, Geometries]) -> dict[str, Geometries]:
    """Where classes overlap the smaller polygon wins, as a house drawn on a field should."""
    polygons = np.concatenate(list(shapes.values()))
    owners = np.repeat(list(shapes), [len(own) for own in shapes.values()])
    rank = np.argsort(np.argsort(shapely.area(polygons), kind="stable"))
    left, origins = subtract(polygons, polygons, lambda cut, cutter: rank[cutter] < rank[cut])
    return {name: left[owners[origins] == name] for name in shapes}
