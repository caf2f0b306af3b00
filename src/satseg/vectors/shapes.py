"""The objects of one class, in pixel coordinates, on their way to a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from satseg.core.types import Array, Geometries
from satseg.vectors.geometry import dissolve_groups, polygon_parts, touching_groups


@dataclass(frozen=True)
class Shapes:
    """Parallel arrays, one entry a polygon."""

    polygons: Geometries
    scores: Array
    scenes: Array

    def __len__(self) -> int:
        return len(self.polygons)

    def __getitem__(self, index: Any) -> "Shapes":
        return Shapes(self.polygons[index], self.scores[index], self.scenes[index])

    @classmethod
    def joined(cls, parts: Sequence["Shapes"]) -> "Shapes":
        return cls(
            np.concatenate([np.empty(0, object), *(part.polygons for part in parts)]),
            np.concatenate([np.empty(0), *(part.scores for part in parts)]),
            np.concatenate([np.empty(0, object), *(part.scenes for part in parts)]),
        )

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
