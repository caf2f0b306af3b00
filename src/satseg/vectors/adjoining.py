"""Which scenes form one map, so that objects on their borders can be joined."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from affine import Affine

from satseg.core.arrays import components, groups
from satseg.core.grid import Grid, reproject_outline
from satseg.core.types import Geometries, Geometry
from satseg.vectors.geometry import as_array

TOUCH_PX = 0.01
_SLIVER = 0.005  # of the smaller footprint
_SAME_GROUND = 0.6  # of the larger footprint: such scenes are dates or versions, not tiles


def mosaics(grids: Sequence[Grid]) -> list[list[int]]:
    """Groups of scenes in one CRS that touch or overlap. Dates of one tile stay alone."""
    found = [[index] for index, grid in enumerate(grids) if grid.crs is None]
    for crs in dict.fromkeys(grid.crs for grid in grids if grid.crs is not None):
        members = np.flatnonzero([grid.crs == crs for grid in grids])
        found += [
            members[group].tolist() for group in _connected([grids[i] for i in members.tolist()])
        ]
    return sorted(found)


def _connected(grids: Sequence[Grid]) -> list[np.ndarray]:
    outlines = as_array(*(grid.footprint for grid in grids))
    reach = TOUCH_PX * grids[0].pixel_area ** 0.5
    first, second = shapely.STRtree(outlines).query(outlines, "dwithin", reach)
    shared, areas = (
        shapely.area(shapely.intersection(outlines[first], outlines[second])),
        shapely.area(outlines),
    )
    repeats = (shared > _SAME_GROUND * np.maximum(areas[first], areas[second])) & (first != second)
    # Nothing says which date of a tile belongs with which of its neighbour, so none is joined.
    single = ~np.isin(np.arange(len(grids)), first[repeats])
    joined = single[first] & single[second]
    return groups(components(len(grids), first[joined], second[joined]))


def into_frame(grid: Grid, frame: Grid) -> Affine:
    """From a scene's pixels to the frame's. Tiles of one grid land on whole pixels exactly."""
    exact = np.array((~frame.transform @ grid.transform)[:6])
    slack = TOUCH_PX / np.array([grid.shape[1], grid.shape[0], 1] * 2)
    return Affine(*np.where(np.abs(exact - exact.round()) < slack, exact.round(), exact))


def neighbour_outlines(grids: Sequence[Grid]) -> list[Geometries]:
    """For each scene, the footprints of those that it meets, in the first scene's pixels."""
    outlines = _footprints(grids)
    first, second = shapely.STRtree(outlines).query(outlines, "dwithin", TOUCH_PX)
    return [outlines[second[group][second[group] != first[group]]] for group in groups(first)]


def neighbour_pairs(grids: Sequence[Grid]) -> Iterator[tuple[int, int]]:
    """Once each, the scenes of one mosaic that meet."""
    for group in (group for group in mosaics(grids) if len(group) > 1):
        outlines = _footprints([grids[index] for index in group])
        pairs = shapely.STRtree(outlines).query(outlines, "dwithin", TOUCH_PX)
        yield from ((group[a], group[b]) for a, b in pairs.T if a < b)


def outer_border(grids: Sequence[Grid]) -> Geometry:
    """The line where the map ends, in the first scene's pixels. Seams are no part of it."""
    grown = shapely.buffer(_footprints(grids), TOUCH_PX, join_style="mitre")
    return shapely.union_all(grown).boundary


def _footprints(grids: Sequence[Grid]) -> Geometries:
    return as_array(*(Grid(g.shape, into_frame(g, grids[0])).footprint for g in grids))


def overlapping_pairs(grids: Sequence[Grid]) -> list[tuple[int, int]]:
    """Both ways round, the georeferenced grids that share more than a sliver of ground."""
    placed = [index for index, grid in enumerate(grids) if grid.crs]
    crs = grids[placed[0]].crs if placed else None
    outlines = as_array(*(reproject_outline(grids[i].footprint, grids[i].crs, crs) for i in placed))
    outlines = shapely.make_valid(outlines)  # a far zone's outline may fold
    pairs = shapely.STRtree(outlines).query(outlines, "intersects")
    shared = shapely.area(shapely.intersection(*outlines[pairs]))
    notable = shared > _SLIVER * shapely.area(outlines[pairs]).min(axis=0)
    return [(placed[a], placed[b]) for a, b in pairs.T[notable] if a != b]
