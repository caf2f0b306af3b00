"""Things that are counted: each a point or a box, with one class."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine

from satseg.core.arrays import Columns
from satseg.core.grid import apply_affine
from satseg.core.types import Array, Geometries


@dataclass(frozen=True)
class Objects(Columns):
    """Parallel arrays, in the columns and rows of a scene."""

    geometry: Geometries
    classes: Array
    scores: Array

    @classmethod
    def labelled(cls, shapes: Geometries, classes: Array) -> "Objects":
        """Points stay as they are. Any other shape becomes the smallest box round it."""
        boxes = shapely.oriented_envelope(shapes)
        geometry = np.where(shapely.area(boxes) > 0, boxes, shapely.centroid(shapes))
        return cls(geometry, np.asarray(classes, object), np.ones(len(shapes)))

    @property
    def centres(self) -> Array:
        """As (object, 2): x and y."""
        return np.asarray(shapely.get_coordinates(shapely.centroid(self.geometry)))

    @property
    def boxes(self) -> Array:
        """As (object, 3): a side, the other side, and the first one's angle. NaN for a point."""
        boxes, areal = np.full((len(self), 3), np.nan), shapely.area(self.geometry) > 0
        corners = shapely.get_coordinates(self.geometry[areal]).reshape(-1, 5, 2)
        sides = np.diff(corners[:, :3], axis=1)
        boxes[areal, :2] = np.linalg.norm(sides, axis=2)
        boxes[areal, 2] = np.arctan2(sides[:, 0, 1], sides[:, 0, 0])
        return boxes

    def median_sides(self) -> dict[str, float]:
        """For each class that has boxes, the root of a typical one's area."""
        boxed = self[shapely.area(self.geometry) > 0]
        sides = np.sqrt(shapely.area(boxed.geometry))
        return {name: float(np.median(sides[boxed.classes == name])) for name in set(boxed.classes)}

    def moved(self, transform: Affine) -> "Objects":
        return replace(self, geometry=apply_affine(self.geometry, transform))

    def inside(self, region: Geometries | None) -> "Objects":
        """Those whose centre lies in or on these polygons. None is everywhere."""
        if region is None:
            return self
        tree = shapely.STRtree(shapely.centroid(self.geometry))
        return self[np.unique(tree.query(region, "intersects")[1])]


def rectangles(centres: Array, boxes: Array) -> Geometries:
    """The polygons that have these `Objects.centres` and `Objects.boxes`."""
    cos, sin = np.cos(boxes[:, 2]), np.sin(boxes[:, 2])
    along = np.column_stack([cos, sin]) * boxes[:, :1] / 2
    across = np.column_stack([-sin, cos]) * boxes[:, 1:2] / 2
    corners = [centres + a * along + b * across for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return np.asarray(shapely.polygons(np.stack(corners, axis=1)))
