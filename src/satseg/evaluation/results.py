"""What `score` is given, as polygons in the labels' coordinates or as objects, by scene."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from satseg.core.description import LabelSpec
from satseg.core.errors import InputError, MissingError, listing
from satseg.core.features import Features
from satseg.core.grid import apply_affine, reproject
from satseg.core.objects import Objects
from satseg.core.rules import Role, Task
from satseg.core.tables import TABLE_SUFFIXES, has_columns, tables_in
from satseg.core.types import Geometries, PathLike
from satseg.core.vector_files import VECTOR_SUFFIXES, Contents, read_contents, read_vectors
from satseg.datasets.dataset import Dataset
from satseg.datasets.dstl import WKT_COLUMNS, DstlDataset, WktTable
from satseg.vectors.adjoining import mosaics
from satseg.vectors.class_maps import ClassMap, Predictions, open_predictions, roles_of
from satseg.vectors.coco import is_coco
from satseg.vectors.geometry import as_array, dissolve, repair
from satseg.vectors.mosaic import PolygonOptions, pixel_polygons
from satseg.vectors.safe_passage import SafePassageFile
from satseg.vectors.validity import mask_outline, with_imagery
from satseg.vectors.vector_labels import VectorFile

Result = Predictions | Features


@dataclass(frozen=True)
class AreaResult:
    """`polygons` are disjoint within a class. `seen` is a scene's ground that has imagery."""

    roles: Mapping[str, Role]
    classes: Sequence[str]
    polygons: Callable[[str], Mapping[str, Geometries]]
    seen: Callable[[str], Geometries]
    maps: Mapping[str, ClassMap] = field(default_factory=dict)
    unlisted: Sequence[str] = ()  # labelled scenes with no row, which may be empty or left out


@dataclass(frozen=True)
class ObjectResult:
    """`objects` gives those of a scene, under the data's class names."""

    roles: Mapping[str, Role]
    classes: Sequence[str]
    objects: Callable[[str], Objects]
    has_scores: bool
    unlisted: Sequence[str] = ()  # as for areas


def open_result(
    result: Result, data: Dataset, options: PolygonOptions, task: Task | None = None
) -> AreaResult | ObjectResult:
    """`task` is for vectors that do not say themselves whether they are areas or objects."""
    if isinstance(result, Features):
        _refuse(options)
        return _from_vectors(result.to_geodataframe(), result.contents, "the features", data, task)
    if isinstance(result, str | Path) and not Path(result).is_dir():
        path = Path(result)
        if not path.exists():
            raise MissingError(
                f"{path} does not exist. Give a PRED folder, a vector file or a CSV."
            )
        if path.suffix.lower() in (*TABLE_SUFFIXES, *VECTOR_SUFFIXES):
            _refuse(options)
        if is_coco(str(path)):
            raise InputError(f"{path} is COCO JSON, which is read as labels only. Score vectors.")
        if _is_table(path):
            return _from_table(path, data)
        if path.suffix.lower() in VECTOR_SUFFIXES:
            return _from_vectors(read_vectors(path), read_contents(path), path, data, task)
    return from_rasters(result, data, options)


def _refuse(options: PolygonOptions) -> None:
    if given := options.model_dump(exclude_defaults=True):
        raise InputError(
            f"{listing(given)} cannot change finished shapes. Make them again, or score PRED."
        )


def _is_table(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return bool(tables_in(archive))
    return path.suffix.lower() in TABLE_SUFFIXES


def _from_table(path: Path, data: Dataset) -> AreaResult | ObjectResult:
    if has_columns(path, ("class", "detections")) or not isinstance(data, DstlDataset):
        if has_columns(path, WKT_COLUMNS):
            raise InputError(f"{path} is a submission, so score it against a DSTL folder.")
        file = SafePassageFile(str(path), data, [*data.classes, *data.labels.codes])
        roles, unlisted = _listed_or_not(file, data)
        return replace(_detections(file, roles, sorted(file.values), data), unlisted=unlisted)
    table = WktTable(path)
    return AreaResult(
        dict.fromkeys(table.rows, "new"),
        data.classes,
        table.polygons,
        lambda i: with_imagery(data[i]),
    )


def from_rasters(predictions: Predictions, data: Dataset, options: PolygonOptions) -> AreaResult:
    maps = open_predictions(predictions)
    by_scene = {found.scene: found for found in data.labels.adopt(maps)}

    def placed(polygons: Geometries, found: ClassMap) -> Geometries:
        if data.labels.scores_nodata:  # then no image is needed
            return np.asarray(
                apply_affine(polygons, data.labels.placement(found.scene, found.grid))
            )
        scene = data[found.scene].grid
        grid = (
            found.grid
            if found.grid.is_placed and scene.is_placed
            else scene.stretched(found.grid.shape)
        )
        return repair(reproject(apply_affine(polygons, grid.transform), grid.crs, scene.crs))[0]

    def polygons(scene_id: str) -> dict[str, Geometries]:
        found = by_scene[scene_id]
        traced = pixel_polygons(found, options)
        return {name: placed(dissolve(shapes), found) for name, shapes in traced.items()}

    def seen(scene_id: str) -> Geometries:
        found = by_scene[scene_id]
        # Another tool's nodata may be ground that it merely gave up on.
        if found.provenance is None:
            return with_imagery(data[scene_id])
        return placed(mask_outline(found.grid, lambda window: found.read(window).valid), found)

    return AreaResult(
        roles_of(maps), by_scene[maps[0].scene].object_classes, polygons, seen, by_scene
    )


def _from_vectors(
    table: Any, contents: Contents | None, origin: PathLike, data: Dataset, task: Task | None
) -> AreaResult | ObjectResult:
    if contents:
        table = _as_it_was_written(table, contents, origin, data)
    file = VectorFile(str(origin), _class_source(table, origin, data), table)
    stated = contents.scenes if contents else {}
    roles, unlisted = (stated, []) if stated else _listed_or_not(file, data)
    if not contents:
        _require_some_overlap(file, data)
    if contents:
        predicted, task = list(contents.classes), task or contents.task
    else:  # points are objects, and other shapes are whatever the labels are
        predicted = sorted(file.values)
        task = task or (file.task if file.has_points else data.labels.task)
    if task != "detection":
        return replace(_areas(file, roles, predicted, data), unlisted=unlisted)
    joined = contents.joined if contents else ()
    return replace(_detections(file, roles, predicted, data, joined), unlisted=unlisted)


def _listed_or_not(
    file: VectorFile | SafePassageFile, data: Dataset
) -> tuple[dict[str, Role], list[str]]:
    """The scenes of a file that does not say which were predicted, and those that it omits."""
    listed = file.scene_ids or set(data.labelled_ids)
    unlisted = [scene_id for scene_id in data.labelled_ids if scene_id not in listed]
    return dict.fromkeys([*sorted(listed), *unlisted], "new"), unlisted


def _require_some_overlap(file: VectorFile, data: Dataset) -> None:
    """Shapes in a wrong CRS would merely score 0."""
    if data.labels.scores_nodata:  # then no image is needed
        return
    placed = [data[i] for i in data.labelled_ids if data[i].grid.crs]
    if placed and not any(map(file.reaches, placed)):
        raise file.no_overlap(placed[0])


def _as_it_was_written(table: Any, contents: Contents, origin: PathLike, data: Dataset) -> Any:
    for scene_id, shape in contents.shapes.items():
        if scene_id in data and shape != data[scene_id].grid.shape:
            raise InputError(
                f"{origin} is in the pixels of a {shape} raster, and scene {scene_id} is "
                f"{data[scene_id].grid.shape}. Score the PRED folder."
            )
    if not contents.scenes:  # a table from elsewhere, whose rows name no scene
        return table.drop(columns="scene", errors="ignore")
    # GeoJSON claims degrees, whatever it holds.
    return table.set_crs(None, allow_override=True) if contents.shapes else table


def _same_map(roles: Mapping[str, Role], data: Dataset) -> dict[str, list[str]]:
    """Whose rows may lie on each scene: an object on two of them is listed under only one."""
    ids, absent = [i for i in roles if i in data], sorted(roles.keys() - data.keys())
    found: dict[str, list[str]] = {}
    for group in mosaics([data[scene_id].grid for scene_id in ids]):
        names = [ids[index] for index in group]
        found |= dict.fromkeys(names, names + absent if data[names[0]].grid.crs else names)
    return found


def _areas(
    file: VectorFile, roles: Mapping[str, Role], predicted: Sequence[str], data: Dataset
) -> AreaResult:
    file.require_areas()
    names, same_map = data.labels.match_classes(predicted, file.path), _same_map(roles, data)

    def polygons(scene_id: str) -> dict[str, Geometries]:
        scene = data[scene_id]
        by_value = file.on(scene, same_map[scene_id])
        to_labels = data.labels.from_scene(scene)
        moved = to_labels != to_labels.identity()
        by_class: dict[str, Geometries] = {}
        for value in by_value.keys() & names.keys():
            shapes = (
                repair(apply_affine(by_value[value], to_labels))[0] if moved else by_value[value]
            )
            if (name := names[value]) in by_class:  # several values make one class
                shapes = dissolve(np.concatenate([by_class[name], shapes]))
            by_class[name] = shapes
        return by_class

    return AreaResult(roles, list(names.values()), polygons, lambda i: with_imagery(data[i]))


def _detections(
    file: VectorFile | SafePassageFile,
    roles: Mapping[str, Role],
    predicted: Sequence[str],
    data: Dataset,
    joined: Sequence[Sequence[str]] = (),
) -> ObjectResult:
    """A class that the labels do not know keeps its name, and all its objects are false."""
    names = {
        name: name if name in data.classes else data.labels.codes.get(name, name)
        for name in predicted
    }
    if not set(names.values()) & set(data.classes):
        names = data.labels.match_classes(predicted, file.path)
    same_map = {scene_id: group for group in joined for scene_id in group}

    def objects(scene_id: str) -> Objects:
        found = file.objects_on(data[scene_id], same_map.get(scene_id, [scene_id]))
        return replace(found, classes=as_array(*map(names.get, found.classes)))

    return ObjectResult(roles, list(names.values()), objects, file.has_scores)


def _class_source(table: Any, origin: PathLike, data: Dataset) -> LabelSpec:
    """Classes are in a `class` column, in the labels' own field, or there is only one."""
    spec = data.description.labels or LabelSpec(path="")
    column = next((name for name in ("class", spec.class_field) if name in table), None)
    if column is None and len(data.classes) > 1 and len(table):
        raise InputError(f"{origin} needs a `class` column that holds {listing(data.classes)}.")
    source = {
        "class_field": column,
        "class_name": None if column else data.classes[0],
        "classes": None,
        "ignore": (),
    }
    return spec.model_copy(update=source)
