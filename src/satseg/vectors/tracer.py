"""Tracing whole polygons, strip by strip.

A ring's cracks are held until it closes, and an object's rings until its last row has passed. The
polygons, down to the order of their vertices, do not depend on where the strips were cut.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from satseg.core.arrays import Columns, components, groups
from satseg.core.types import Array, Geometries, Shape
from satseg.vectors.cracks import EAST, WEST, Cracks, Strip, find_cracks
from satseg.vectors.rings import Rings, close_rings

Held = TypeVar("Held", bound=Columns)


class Traced(NamedTuple):
    """Polygons in (column, row), and the mean value of the pixels of each."""

    polygons: Geometries
    means: Array


class Tracer:
    """Takes the strips of one class from top to bottom, and returns objects as they end.

    The polygons are valid, unless `thin_holes_px` simplifies their holes early. That keeps a road
    network or a forest, which may be one object across the whole image, small while it waits.
    """

    def __init__(self, shape: Shape, thin_holes_px: float = 0) -> None:
        (self._height, self._width), self._thin_holes_px = shape, thin_holes_px
        self._frontier: list[Cracks] = []  # those of the last row seen
        self._open_rings: _Unfinished[Cracks] = _Unfinished()
        self._open_objects: _Unfinished[Rings] = _Unfinished()

    def add(self, strip: Strip) -> Traced:
        new = find_cracks(strip)
        seen = Cracks.joined([*self._frontier, new])
        goes_on = (seen.ids >= (strip.bottom - 1) * self._width * 4) & (strip.bottom < self._height)
        self._frontier = [seen[goes_on]]

        found = np.minimum(np.searchsorted(seen.ids, seen.next_ids), len(seen) - 1)
        linked = np.flatnonzero(seen.ids[found] == seen.next_ids)
        rings = self._open_rings.label(len(new), linked, found[linked])
        # The two ends of a run of pixels tie an object's holes to its shell.
        run_ends = (np.flatnonzero(seen.ids & 3 == side) for side in (WEST, EAST))
        objects = self._open_objects.label_groups(rings, *run_ends)
        owner_of_ring = np.empty(rings.max(initial=-1) + 1, int)
        owner_of_ring[rings] = objects

        cracks, labels = self._open_rings.release(
            new, rings[len(seen) - len(new) :], rings[goes_on]
        )
        order = np.argsort(cracks.ids, kind="stable")
        closed, firsts = close_rings(cracks[order], self._width)
        if self._thin_holes_px:
            closed = closed.with_thin_holes(self._thin_holes_px)
        owners = owner_of_ring[labels[order[firsts]]]
        whole, owners = self._open_objects.release(closed, owners, objects[goes_on])
        return Traced(*whole.polygons(owners))


class _Unfinished(Generic[Held]):
    """Groups that reach the last row seen, and what has been collected for each."""

    def __init__(self) -> None:
        self._parts: list[list[Held]] = []
        self._frontier_groups = np.empty(0, int)
        self._labels = np.empty(0, int)  # of the held groups, in the current strip

    def label(self, new: int, first: Array, second: Array) -> Array:
        """Label the frontier's cracks and `new` more, of which these pairs belong together."""
        held = len(self._parts)
        nodes = np.concatenate([self._frontier_groups, held + np.arange(new)])
        labels = components(held + new, nodes[first], nodes[second])
        self._labels = labels[:held]
        return np.asarray(labels[nodes])

    def label_groups(self, known: Array, first: Array, second: Array) -> Array:
        """As `label`, where cracks with the same `known` label belong together as well."""
        held, nodes = len(self._parts), len(self._parts) + known
        frontier = nodes[: len(self._frontier_groups)]
        links = np.append(self._frontier_groups, nodes[first]), np.append(frontier, nodes[second])
        labels = components(nodes.max(initial=held - 1) + 1, *links)
        self._labels = labels[:held]
        return np.asarray(labels[nodes])

    def release(self, items: Held, labels: Array, frontier_labels: Array) -> tuple[Held, Array]:
        """Take in labelled items, and return all those of groups that are not on the frontier."""
        open_labels, self._frontier_groups = np.unique(frontier_labels, return_inverse=True)
        parts: dict[int, list[Held]] = {label: [] for label in open_labels.tolist()}
        done, done_labels = [], []
        for label, held in zip(self._labels.tolist(), self._parts, strict=True):
            if label in parts:
                parts[label] += held
            else:
                done += held
                done_labels.append(np.full(sum(map(len, held)), label))
        waits = np.flatnonzero(is_open := np.isin(labels, open_labels))
        for group in groups(labels[waits]):
            parts[labels[waits[group[0]]]].append(items[waits[group]])
        self._parts = list(parts.values())
        finished = type(items).joined([*done, items[~is_open]])
        return finished, np.concatenate([*done_labels, labels[~is_open]])
