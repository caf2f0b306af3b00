"""Polygons, boxes or points with their scene, class and score, in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from satseg.core.errors import InputError, listing, require_known
from satseg.core.grid import Grid, earthly, ground_areas, reproject
from satseg.core.objects import Objects
from satseg.core.types import Array, Geometries, PathLike
from satseg.core.vector_files import Contents, write_features

DEFAULT_CLASS = "foreground"
_CONTENTS_KEY = "satseg"


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """One row an object. `contents` lists all that was predicted, empty scenes included."""

    geometry: Geometries
    scenes: Array
    classes: Array
    scores: Array
    crs: CRS | None
    contents: Contents = field(default_factory=Contents)

    @classmethod
    def joined(cls, parts: Sequence["Features"], crs: CRS | None, contents: Contents) -> "Features":
        def column(name: str, dtype: type) -> Array:
            return np.concatenate([np.empty(0, dtype), *(getattr(part, name) for part in parts)])

        geometry, scenes, classes = (column(n, object) for n in ("geometry", "scenes", "classes"))
        return cls(geometry, scenes, classes, column("scores", float), crs, contents)

    @classmethod
    def of_objects(cls, objects: Objects, scene: str, grid: Grid, crs: CRS | None) -> "Features":
        geometry = reproject(objects.moved(grid.transform).geometry, grid.crs, crs)
        scenes = np.full(len(objects), scene, object)
        return cls(geometry, scenes, objects.classes, objects.scores, crs)

    @classmethod
    def from_geodataframe(cls, table: Any, *, class_field: str = "class") -> "Features":
        """From polygons or points, a part a row. The columns `scene` and `score` are optional."""
        if class_field != "class":
            require_known("class field", [class_field], table.columns)
        rows = table[~(shapely.is_missing(table.geometry) | table.geometry.is_empty)].explode()
        kinds = set(rows.geom_type) or {
            table.attrs.get(_CONTENTS_KEY, {}).get("geometry_type", "Polygon")
        }
        if kinds not in ({"Polygon"}, {"Point"}):
            raise InputError(
                f"features are all polygons or all points, not {listing(sorted(kinds))}."
            )

        def column(name: str, default: object, dtype: type) -> Array:
            return np.array(
                rows[name].astype(dtype) if name in rows else [default] * len(rows), object
            )

        classes, scenes = column(class_field, DEFAULT_CLASS, str), column("scene", "", str)
        contents = _contents_of(table, scenes, classes, kinds.pop())
        crs, scores = (
            earthly(table.crs and table.crs.to_wkt()),
            column("score", 1, float).astype(float),
        )
        return cls(
            rows.geometry.to_numpy(),
            scenes,
            classes,
            scores,
            crs,
            contents,
        )

    def __len__(self) -> int:
        return len(self.geometry)

    def __repr__(self) -> str:
        return f"<Features: {', '.join(f'{count} {name}' for name, count in self.counts.items())}>"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import features_html

        return features_html(self)

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self.contents.classes, 0) | Counter(self.classes.tolist())

    @property
    def columns(self) -> Mapping[str, Array]:
        columns = {"scene": self.scenes, "class": self.classes, "score": self.scores}
        if self.crs is not None:
            columns["area_m2"] = ground_areas(self.geometry, self.crs)
        return columns

    def to_geodataframe(self) -> Any:
        import geopandas

        crs = self.crs and self.crs.to_wkt()
        table = geopandas.GeoDataFrame(self.columns, geometry=self.geometry, crs=crs)
        table.attrs[_CONTENTS_KEY] = self.contents.model_dump(mode="json")
        return table

    def plot(self, *, ax: Any = None) -> Any:
        """Outlines and points by class, for example on the axes of `Scene.plot`. Gives the axes."""
        from satseg.views.plots import plot_features

        return plot_features(self, ax)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a `.gpkg`, `.geojson`, `.shp` or `.parquet` file.

        A file that satseg did not write is replaced only with `overwrite`.
        """
        write_features(
            path, [(self.geometry, self.columns)], self.crs, self.contents, overwrite=overwrite
        )


def _contents_of(table: Any, scenes: Array, classes: Array, geometry_type: str) -> Contents:
    """A table that was satseg's still knows its empty scenes, and what each was to the model."""
    known = Contents.parse(table.attrs.get(_CONTENTS_KEY, {}), "the table")
    changes = {
        "scenes": dict.fromkeys(filter(None, scenes), "new") | known.scenes,
        "classes": tuple(dict.fromkeys([*known.classes, *classes])),
        "geometry_type": geometry_type,
        "task": "detection" if geometry_type == "Point" else known.task,
    }
    return known.model_copy(update=changes)
