"""From predictions to whole, valid polygons."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.crs import CRS

from satseg.core.features import Features
from satseg.core.grid import Grid, apply_affine, reproject
from satseg.core.types import PathLike
from satseg.core.vector_files import Contents, output_crs, write_features
from satseg.vectors.adjoining import mosaics
from satseg.vectors.class_maps import ClassMap, Predictions, open_predictions, roles_of
from satseg.vectors.geometry import repair
from satseg.vectors.mosaic import PolygonOptions, SceneMosaic
from satseg.vectors.shapes import Shapes

log = logging.getLogger(__name__)


def polygonize(predictions: Predictions, *, crs: Any = None, **options: Any) -> Features:
    """The polygons of a `Raster`, several, a raster file or a PRED folder, in memory.

    Options are `classes`, `thresholds` (by class), `min_area`, `fill_holes` and `simplify`, in
    metres where there is a CRS. `crs` is that of the result; scenes in several go to WGS 84.
    With `join=False`, objects are not merged across scenes.
    """
    job = _Job.of(predictions, crs, options)
    return Features.joined(list(job.batches()), job.crs, job.contents)


def write_polygons(
    predictions: Predictions,
    out: PathLike,
    *,
    crs: Any = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, int]:
    """Stream what `polygonize` gives into a vector file, and count the objects of each class."""
    job = _Job.of(predictions, crs, options, out)
    counts = dict.fromkeys(job.contents.classes, 0)

    def counted() -> Iterator[Any]:
        for batch in job.batches():
            counts[batch.classes[0]] += len(batch)
            yield batch.geometry, batch.columns

    write_features(out, counted(), job.crs, job.contents, overwrite=overwrite)
    return counts


@dataclass(frozen=True)
class _Job:
    maps: list[ClassMap]
    options: PolygonOptions
    crs: CRS | None

    @classmethod
    def of(
        cls, predictions: Predictions, crs: Any, options: Mapping[str, Any], out: PathLike = ""
    ) -> "_Job":
        parsed = PolygonOptions.parse(options, "polygons")
        maps = open_predictions(predictions)
        return cls(maps, parsed, output_crs({m.scene: m.grid for m in maps}, crs, out))

    @property
    def contents(self) -> Contents:
        classes = self.options.classes or self.maps[0].object_classes
        shapes = {m.scene: m.grid.shape for m in self.maps if not m.grid.is_placed}
        return Contents(
            scenes=roles_of(self.maps), classes=tuple(dict.fromkeys(classes)), shapes=shapes
        )

    def batches(self) -> Iterator[Features]:
        """Non-empty batches, each of one class."""
        groups = [[index] for index in range(len(self.maps))]
        if self.options.join and len(groups := mosaics([m.grid for m in self.maps])) < len(
            self.maps
        ):
            log.info("joining objects across adjoining scenes; --no-join keeps them apart")
        for group in groups:
            mosaic = SceneMosaic([self.maps[index] for index in group], self.options)
            for by_class in mosaic.shapes():
                for name, shapes in by_class.items():
                    if len(shapes):
                        yield self._placed(name, shapes, mosaic.frame)

    def _placed(self, name: str, shapes: Shapes, frame: Grid) -> Features:
        placed = reproject(apply_affine(shapes.polygons, frame.transform), frame.crs, self.crs)
        # Rounding can push a vertex that lay on an edge across it.
        shapes = shapes.redrawn(*repair(placed)[:2])
        classes = np.full(len(shapes), name, object)
        return Features(shapes.polygons, shapes.scenes, classes, shapes.scores, self.crs)
