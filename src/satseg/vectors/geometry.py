"""Operations on arrays of polygons."""

from collections.abc import Callable

import numpy as np
import shapely

from satseg.core.arrays import components, groups, offsets
from satseg.core.types import Array, Geometries, Geometry

_POLYGON = shapely.GeometryType.POLYGON
_FIRST_MULTI_TYPE = shapely.GeometryType.MULTIPOINT
_MOST_VERTICES = 1024  # in a piece: an overlay costs as much as its larger operand


def as_array(*geometries: Geometry) -> Geometries:
    array = np.empty(len(geometries), object)
    array[:] = geometries
    return array


def single_parts(geometries: Geometries) -> tuple[Geometries, Array]:
    """The non-empty points, lines and polygons inside, and the index that each came from."""
    parts, origins = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= _FIRST_MULTI_TYPE).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        origins = origins[index]
    present = ~(shapely.is_missing(parts) | shapely.is_empty(parts))
    return parts[present], origins[present]


def polygon_parts(geometries: Geometries) -> tuple[Geometries, Array]:
    """The polygons inside, without the lines and points that overlays leave behind."""
    parts, origins = single_parts(geometries)
    areal = shapely.get_type_id(parts) == _POLYGON
    return parts[areal], origins[areal]


def polygons_of(rings: Geometries, counts: Array) -> Geometries:
    """Polygons from closed lines: `counts` of them for each, its shell first."""
    layout = offsets(shapely.get_num_coordinates(rings)), offsets(counts)
    return np.asarray(shapely.from_ragged_array(_POLYGON, shapely.get_coordinates(rings), layout))


def thin_lines(rings: Geometries, tolerance: float) -> Geometries:
    """Douglas-Peucker on closed lines. One that would collapse stays as it is."""
    thinned = shapely.simplify(rings, tolerance, preserve_topology=False)
    return np.where(shapely.get_num_coordinates(thinned) < 4, rings, thinned)


def repair(polygons: Geometries) -> tuple[Geometries, Array, int]:
    """Valid polygons, the index that each came from, and how many needed repair.

    Both halves of a bow-tie survive, which `buffer(0)` does not promise.
    """
    broken = ~shapely.is_valid(polygons)
    if not broken.any():
        return polygons, np.arange(len(polygons)), 0
    mended = polygons.copy()
    mended[broken] = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
    return *polygon_parts(mended), int(broken.sum())


def repair_with_points(shapes: Geometries, values: Array) -> tuple[Geometries, Array]:
    """Valid polygons and the points as they are, each with the value that it had."""
    areal = shapely.get_dimensions(shapes) == 2
    polygons, origins, _ = repair(shapes[areal])
    return np.append(polygons, shapes[~areal]), np.append(values[areal][origins], values[~areal])


def touching_groups(polygons: Geometries) -> Array:
    """A label for each polygon, shared by those that touch or overlap."""
    first, second = shapely.STRtree(polygons).query(polygons)
    sizes = shapely.get_num_coordinates(polygons)
    # Each pair is tested once, with its larger polygon prepared, and none against itself.
    once = (sizes[first] > sizes[second]) | ((sizes[first] == sizes[second]) & (first < second))
    first, second = first[once], second[once]
    shapely.prepare(polygons[first])
    touch = shapely.intersects(polygons[first], polygons[second])
    shapely.destroy_prepared(polygons[first])
    return components(len(polygons), first[touch], second[touch])


def dissolve(polygons: Geometries) -> Geometries:
    """The union of valid polygons as separate polygons. Only those that touch are overlaid."""
    return dissolve_groups(polygons, touching_groups(polygons))[0]


def dissolve_groups(polygons: Geometries, labels: Array) -> tuple[Geometries, Array]:
    """The union within each label as separate polygons, and the label of each."""
    shared = np.bincount(labels)[labels] > 1
    members, member_labels = polygons[shared], labels[shared]
    unions = [shapely.union_all(members[group]) for group in groups(member_labels)]
    parts, origins = polygon_parts(as_array(*unions))
    return (
        np.concatenate([polygons[~shared], parts]),
        np.concatenate([labels[~shared], np.unique(member_labels)[origins]]),
    )


def subtract(
    polygons: Geometries, others: Geometries, applies: Callable[[Array, Array], Array] | None = None
) -> tuple[Geometries, Array]:
    """What is left of `polygons` outside `others`, and the index that each part came from.

    `applies` can choose among the pairs of indices that meet.
    """
    pairs = shapely.STRtree(others).query(polygons, predicate="intersects")
    targets, cutters = pairs if applies is None else pairs[:, applies(*pairs)]
    left = polygons.copy()
    for group in groups(targets):
        target = targets[group[0]]
        left[target] = shapely.difference(left[target], shapely.union_all(others[cutters[group]]))
    return polygon_parts(left)


def intersect(first: Geometries, second: Geometries) -> Geometries:
    """The ground that two sets share, in pieces. Within each set, polygons must not overlap."""
    first, second = small_pieces(first), small_pieces(second)
    ours, theirs = shapely.STRtree(second).query(first)
    return polygon_parts(shapely.intersection(first[ours], second[theirs]))[0]


def clip(polygons: Geometries, region: Geometries | None) -> Geometries:
    """The parts of `polygons` inside `region`. Most lie wholly inside, and need no overlay."""
    if region is None:
        return polygons
    inside = np.zeros(len(polygons), bool)
    inside[shapely.STRtree(polygons).query(region, predicate="contains_properly")[1]] = True
    return np.concatenate([polygons[inside], intersect(polygons[~inside], region)])


def meets_box(shapes: Geometries, outline: Geometry) -> Array:
    """Whether their bounding boxes meet that of `outline`."""
    bounds, (left, low, right, high) = shapely.bounds(shapes), outline.bounds
    return np.asarray(
        ((bounds[:, :2] <= (right, high)) & (bounds[:, 2:] >= (left, low))).all(axis=1)
    )


def shared_area(first: Geometries, second: Geometries) -> float:
    """The area that two sets share. Within each set, polygons must not overlap."""
    return total_area(intersect(first, second))


def total_area(polygons: Geometries) -> float:
    return float(shapely.area(polygons).sum())


def small_pieces(polygons: Geometries) -> Geometries:
    """Halve large polygons until each piece is quick to overlay."""
    pieces = []
    while (large := shapely.get_num_coordinates(polygons) > _MOST_VERTICES).any():
        pieces.append(polygons[~large])
        low, high = np.split(shapely.bounds(polygons[large]), 2, axis=1)
        longer = np.eye(2)[np.argmax(high - low, axis=1)] > 0
        middle = (low + high) / 2
        boxes = [(low, np.where(longer, middle, high)), (np.where(longer, middle, low), high)]
        halves = [shapely.intersection(polygons[large], shapely.box(*a.T, *b.T)) for a, b in boxes]
        polygons = polygon_parts(np.concatenate(halves))[0]
    return np.concatenate([*pieces, polygons])
