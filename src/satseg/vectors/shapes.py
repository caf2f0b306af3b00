"""The objects of one class, in pixel coordinates, on their way to a map."""

from dataclasses import dataclass

import numpy as np
import shapely

from satseg.core.arrays import Columns
from satseg.core.types import Array, Geometries
from satseg.vectors.geometry import dissolve_groups, polygon_parts, touching_groups


@dataclass(frozen=True)
class Shapes(Columns):
    """Parallel arrays, one entry a polygon."""

    polygons: Geometries
    scores: Array
    scenes: Array

    def redrawn(self, geometries: Geometries, origins: Array | None = None) -> "Shapes":
        """New outlines, each with the score and scene of the object that it came from."""
        polygons, index = polygon_parts(geometries)
        index = index if origins is None else origins[index]
        return Shapes(polygons, self.scores[index], self.scenes[index])

    def merged(self) -> "Shapes":
        """Touching objects as one: scored by area, and in the scene of the largest part."""
        labels, areas = touching_groups(self.polygons), shapely.area(self.polygons)
        polygons, owners = dissolve_groups(self.polygons, labels)
        scores = np.bincount(labels, self.scores * areas) / np.bincount(labels, areas)
        by_size = np.lexsort((areas, labels))
        largest = by_size[np.cumsum(np.bincount(labels)) - 1]
        return Shapes(polygons, scores[owners], self.scenes[largest][owners])
