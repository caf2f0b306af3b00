"""How much labelled ground there is, and the share and shape of each class on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.vectors.geometry import as_array, clip, small_pieces, total_area
from satseg.vectors.labels import Labels

_LINE_FROM_WIDTHS = 20  # an object this many times as long as wide
_PIECES_ERODED = 4


@dataclass(frozen=True)
class ClassCensus:
    """`width_px` is twice the area over the perimeter: a road's width, or a disc's radius."""

    share: float
    width_px: float
    is_lines: bool


@dataclass(frozen=True)
class Census:
    """Pixels are the scenes' own. Classes that the ground lacks are left out."""

    labelled_px: float
    longest_side_px: int
    classes: dict[str, ClassCensus]


def take_census(data: Dataset, labels: Labels, regions: Regions, classes: Sequence[str]) -> Census:
    def measure(scene_id: str) -> tuple[float, list[Array]]:
        truth = labels.truth(scene_id).within(regions[scene_id])
        grid = labels.label_grid(data[scene_id])
        known = np.array([grid.footprint]) if truth.known is None else truth.known
        objects = (apply_affine(clip(truth.of(c), truth.known), ~grid.transform) for c in classes)
        return total_area(known) / grid.pixel_area, list(map(_sums, objects))

    known_px, sums = zip(*map_all(measure, regions), strict=True)
    labelled_px = sum(known_px)
    found = {
        name: ClassCensus(area / labelled_px, 2 * area / perimeter, in_lines > 0.8 * area)
        for name, (area, perimeter, in_lines) in zip(classes, np.sum(sums, 0).tolist(), strict=True)
        if area > 0
    }
    return Census(labelled_px, max(max(data[i].grid.shape) for i in regions), found)


def _sums(polygons: Array) -> Array:
    """The area, the perimeter, and the area of the objects that are lines."""
    areas, perimeters = shapely.area(polygons), shapely.length(polygons)
    is_long = perimeters**2 > 4 * _LINE_FROM_WIDTHS * areas
    long_area = areas[is_long].sum()
    are_lines = long_area > areas.sum() / 2 and _is_even(polygons[is_long])
    return np.array([areas.sum(), perimeters.sum(), long_area * are_lines])


def _is_even(polygons: Array) -> bool:
    """A ragged wood is long for its mean width too, but has a core that is much wider."""
    width = 2 * total_area(polygons) / shapely.length(polygons).sum()
    pieces = small_pieces(polygons)
    largest = pieces[np.argsort(shapely.area(pieces))[-_PIECES_ERODED:]]
    return total_area(shapely.buffer(largest, -width, quad_segs=1)) < 0.02 * total_area(largest)


@dataclass(frozen=True)
class ObjectCensus:
    """In the scenes' own pixels. `side_px` is that of the smallest class that has boxes."""

    spacing_px: float  # nine objects in ten have no neighbour nearer than this
    side_px: float | None
    radius_px: float  # the median over the objects
    least_radius_px: float


def count_objects(data: Dataset, regions: Regions, classes: Sequence[str]) -> ObjectCensus | None:
    """None if the ground has no object of these classes."""
    parts, gaps, radii, stated = [], [], [], data.labels.match_radii(data)
    for scene, region in ((data[i], region) for i, region in regions.items()):
        found = data.labels.objects(scene).inside(data.labels.known_px(scene, region))
        parts.append(found := found[np.isin(found.classes, as_array(*classes))])
        gaps += KDTree(found.centres).query(found.centres, k=[2])[0].ravel().tolist()
        radii += [stated.px(name, scene.grid) for name in found.classes]
    if not radii:
        return None
    side = min(Objects.joined(parts).median_sides().values(), default=None)
    spacing = float(np.percentile(gaps, 10, method="lower"))
    return ObjectCensus(spacing, side, float(np.median(radii)), min(radii))
