"""One vector file of labels, placed on scenes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from satseg.core.arrays import groups
from satseg.core.description import LabelSpec
from satseg.core.errors import InputError, listing, unknown
from satseg.core.features import DEFAULT_CLASS
from satseg.core.grid import Grid, apply_affine, earthly, reproject, reproject_outline
from satseg.core.objects import Objects
from satseg.core.rules import Task
from satseg.core.types import Array, Geometries
from satseg.core.vector_files import read_vectors
from satseg.imagery.scene import Scene
from satseg.vectors.geometry import as_array, meets_box, repair, repair_with_points, single_parts
from satseg.vectors.labels import (
    NO_CLASS,
    ground_by_value,
    no_overlap,
    points_cover_nothing,
    report_repairs,
    require_finite,
    value_text,
)

log = logging.getLogger(__name__)


class VectorFile:
    """Polygons, lines and points with a value each. The empty value stands for no class."""

    is_placed = True

    def __init__(self, path: str, spec: LabelSpec, table: Any = None) -> None:
        self.path, self._spec = path, spec
        table = read_vectors(path, spec.layer) if table is None else table
        features = table.geometry.to_numpy()
        require_finite(features, path)
        _report_missing_geometry(shapely.is_missing(features), path)
        parts, rows = single_parts(features)
        self._require_line_width(parts, rows)
        areal = shapely.get_dimensions(parts) == 2
        polygons, origins, repaired = repair(parts[areal])
        report_repairs(repaired, path)
        self._shapes = np.concatenate([polygons, parts[~areal]])
        rows = np.concatenate([rows[areal][origins], rows[~areal]])
        self._values, self._rows = self._read_values(table)[rows], rows + 1
        self._is_point = shapely.get_dimensions(self._shapes) == 0
        self.has_points = bool(self._is_point.any())
        self.has_scores = "score" in table and table["score"].dtype.kind == "f"
        self._scores = table["score"].to_numpy()[rows] if self.has_scores else np.ones(len(rows))
        self._scenes = _texts(table["scene"])[rows] if "scene" in table else None
        self._crs = self._believable_crs(earthly(table.crs and table.crs.to_wkt()))

    @property
    def values(self) -> set[str]:
        return set(self._values) - {NO_CLASS}

    @property
    def task(self) -> Task:
        if self.has_points and self._is_point.all():
            return "detection"
        self.require_areas()
        return "segmentation"

    def require_areas(self) -> None:
        if self.has_points:
            first = self._rows[self._is_point][0]
            raise points_cover_nothing(f"{self.path}: feature {first} is a point")

    def rows_outside(self, scenes: Sequence[Scene]) -> list[int]:
        """The features that lie on none of these scenes. A `scene` column limits it to theirs."""
        if self.is_empty:
            return []
        meant = (
            slice(None) if self._scenes is None else np.isin(self._scenes, [s.id for s in scenes])
        )
        plain = (self._features_on(scene, ())[1] for scene in scenes if scene.grid.crs is None)
        outlines = as_array(*(self._outline(scene) for scene in scenes if scene.grid.crs))
        met = np.concatenate([*plain, self._tree.query(outlines, "intersects")[1]])
        return sorted(set(self._rows[meant].tolist()) - set(self._rows[met].tolist()))

    @property
    def is_empty(self) -> bool:
        return len(self._shapes) == 0

    @cached_property
    def scene_ids(self) -> set[str] | None:
        """The scenes that its `scene` column names, if it has one."""
        return None if self._scenes is None else set(self._scenes)

    def reaches(self, scene: Scene) -> bool:
        """Whether the file's extent meets the scene. An empty file is background everywhere."""
        if self.is_empty:
            return True
        if scene.grid.crs is None and self._scenes is not None:
            return scene.id in (self.scene_ids or ())
        outline = self._outline(scene)
        only_touches = outline.touches(self._extent) and not self.has_points
        return bool(outline.intersects(self._extent) and not only_touches)

    def no_overlap(self, scene: Scene) -> InputError:
        extent = reproject(self._extent, self._crs, scene.grid.crs)
        return no_overlap(self.path, extent.bounds, scene)

    def on(self, scene: Scene, from_scenes: Sequence[str] = ()) -> dict[str, Geometries]:
        """Disjoint polygons by value, in the scene's coordinates.

        With a `scene` column, `from_scenes` limits the rows. Without a CRS, it alone places them.
        """
        shapes, parts = self._features_on(scene, from_scenes)
        return ground_by_value(shapes, self._values[parts], scene.grid)

    def objects_on(self, scene: Scene, from_scenes: Sequence[str] = ()) -> Objects:
        """One object for each part of a feature, with its value as the class."""
        shapes, parts = self._features_on(scene, from_scenes)
        found = Objects.labelled(apply_affine(shapes, ~scene.grid.transform), self._values[parts])
        return replace(found, scores=self._scores[parts])

    def _features_on(self, scene: Scene, from_scenes: Sequence[str]) -> tuple[Geometries, Array]:
        """Shapes in the scene's coordinates, and the index that each has in the file."""
        if self.is_empty:
            return as_array(), np.zeros(0, int)
        outline = self._outline(scene)
        if self._scenes is not None and scene.grid.crs is None:
            # Plain images all lie in one place, where the tree cannot tell them apart.
            own = [self._parts_by_scene.get(i, np.zeros(0, int)) for i in from_scenes or [scene.id]]
            parts = np.concatenate(own)
            near = np.sort(parts[meets_box(self._shapes[parts], outline)])
        else:
            near = np.sort(self._tree.query(outline))
            if self._scenes is not None and from_scenes:
                near = near[np.isin(self._scenes[near], from_scenes)]
        shapes = reproject(self._shapes[near], self._crs, scene.grid.crs)
        lines = shapely.get_dimensions(shapes) == 1
        if lines.any():
            shapes[lines] = self._widened(shapes[lines], scene.grid)
        if lines.any() or self._crs != scene.grid.crs:
            return repair_with_points(shapes, near)
        return shapes, near

    @cached_property
    def _parts_by_scene(self) -> dict[str, Array]:
        ids, owners = np.unique(np.asarray(self._scenes, str), return_inverse=True)
        return dict(zip(ids.tolist(), groups(owners), strict=True))

    @cached_property
    def _tree(self) -> Any:
        return shapely.STRtree(self._shapes)

    @cached_property
    def _extent(self) -> Any:
        return shapely.envelope(shapely.multipoints(shapely.bounds(self._shapes).reshape(-1, 2)))

    def _outline(self, scene: Scene) -> Any:
        """The scene in the file's coordinates, with room for the width of lines outside it."""
        grid = scene.grid
        if grid.crs is None and self._crs is not None and not grid.is_placed:
            self._require_pixel_coordinates(scene)
        width_px = self._spec.line_width_px or (self._spec.line_width_m or 0) / grid.pixel_size
        outline = grid.outline(grid.window.grown(int(np.ceil(width_px))))
        return reproject_outline(outline, grid.crs, self._crs)

    def _require_pixel_coordinates(self, scene: Scene) -> None:
        """GeoJSON claims WGS 84 even when it holds columns and rows, so its size must tell."""
        bounds = shapely.bounds(as_array(self._extent) if self._is_point.all() else self._shapes)
        size = (bounds[:, 2:] - bounds[:, :2]).max()  # 0 for a lone point, which cannot tell
        if Path(self.path).suffix.lower() not in (".geojson", ".json") or 0 < size < 1:
            raise InputError(
                f"{self.path} is in {self._crs}, but scene {scene.id} has no georeferencing. Give "
                "the image its position, or give labels in columns and rows with no CRS."
            )

    def _widened(self, lines: Geometries, grid: Grid) -> Geometries:
        """Buffer on the ground: a degree of longitude is shorter than one of latitude."""
        width, to_units = self._spec.line_width_px, ~grid.transform
        if width is None:
            if grid.crs is None:
                raise InputError(f"{self.path}: the scene has no CRS, so give line_width_px.")
            (a, b), (d, e) = grid.ground_per_unit
            width = self._spec.line_width_m or 0
            to_units = Affine(a, b, 0, d, e, 0) @ Affine.translation(
                -grid.transform.c, -grid.transform.f
            )
        return np.asarray(
            apply_affine(shapely.buffer(apply_affine(lines, to_units), width / 2), ~to_units)
        )

    def _require_line_width(self, parts: Geometries, rows: Array) -> None:
        dimensions = shapely.get_dimensions(parts)
        if (dimensions == 1).any() and not (self._spec.line_width_m or self._spec.line_width_px):
            raise InputError(
                f"{self.path}: feature {rows[dimensions == 1][0] + 1} is a line. Give its width "
                "with --line-width-m, or `line_width_m` under [labels]."
            )

    def _read_values(self, table: Any) -> Array:
        field = self._spec.class_field
        if field is None or len(table) == 0:
            if (self._spec.classes or self._spec.ignore) and len(table):
                raise InputError(
                    f"{self.path}: `classes` and `ignore` need a class_field to match."
                )
            return np.full(len(table), self._spec.class_name or DEFAULT_CLASS, object)
        fields = [name for name in table.columns if name != table.geometry.name]
        if field not in fields:
            raise InputError(f"{self.path}: {unknown('class field', field, fields)}")
        values = _texts(table[field])
        if len(blank := np.flatnonzero(values == NO_CLASS)):
            log.warning(
                "%s: features with no %s (%s) are left out, with the ground that they cover",
                self.path,
                field,
                listing(blank + 1, 5),
            )
        return values

    def _believable_crs(self, crs: CRS | None) -> CRS | None:
        """GeoJSON in projected coordinates often lacks its `crs` member, and reads as degrees."""
        if crs is None or not crs.is_geographic or self.is_empty:
            return crs
        left, bottom, right, top = np.abs(shapely.total_bounds(self._shapes))
        return crs if max(left, right) <= 360 and max(bottom, top) <= 90 else None


def _report_missing_geometry(missing: Array, path: str) -> None:
    if missing.any() and missing.all():
        raise InputError(f"{path}: no feature has a geometry that can be read. Export it again.")
    if missing.any():
        rows = listing(np.flatnonzero(missing) + 1, 5)
        log.warning("%s: features with no readable geometry are skipped: %s", path, rows)


def _texts(column: Any) -> Array:
    missing = column.isna().to_numpy()
    texts = (NO_CLASS if gap else value_text(v) for v, gap in zip(column, missing, strict=True))
    return as_array(*texts)
