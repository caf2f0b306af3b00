"""Polygons, boxes or points with their scene, class and score, in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rasterio.crs import CRS

from satseg.core.grid import Grid, ground_areas, reproject
from satseg.core.objects import Objects
from satseg.core.types import Array, Geometries, PathLike
from satseg.core.vector_files import Contents, write_features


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

    def __len__(self) -> int:
        return len(self.geometry)

    def __repr__(self) -> str:
        counts = (f"{np.sum(self.classes == name)} {name}" for name in self.contents.classes)
        return f"<Features: {', '.join(counts)}>"

    @property
    def columns(self) -> Mapping[str, Array]:
        columns = {"scene": self.scenes, "class": self.classes, "score": self.scores}
        if self.crs is not None:
            columns["area_m2"] = ground_areas(self.geometry, self.crs)
        return columns

    def to_geodataframe(self) -> Any:
        import geopandas

        crs = self.crs and self.crs.to_wkt()
        return geopandas.GeoDataFrame(self.columns, geometry=self.geometry, crs=crs)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a `.gpkg`, `.geojson`, `.shp` or `.parquet` file.

        A file that satseg did not write is replaced only with `overwrite`.
        """
        write_features(
            path, [(self.geometry, self.columns)], self.crs, self.contents, overwrite=overwrite
        )
