"""Comparing the objects found in a scene with its labels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset
from satseg.evaluation.fitting import OBJECT_THRESHOLDS
from satseg.evaluation.matching import Pairs, count_matches, match, pairs_within
from satseg.evaluation.summary import ObjectScore
from satseg.vectors.geometry import as_array
from satseg.vectors.validity import with_imagery


class ObjectComparison:
    """Objects of `classes` whose centres lie on labelled ground, and in `region`.

    `candidates` are those that `found` was chosen from, by their scores.
    """

    def __init__(
        self,
        found: Objects,
        data: Dataset,
        scene_id: str,
        classes: Sequence[str],
        region: Geometries | None = None,
        candidates: Objects | None = None,
    ) -> None:
        self.scene, self.classes, labels = data[scene_id], classes, data.labels
        grid = self.scene.grid
        self.known_px = labels.known_px(self.scene, region)
        grounds = [self.known_px]
        if grid.is_placed:  # a photograph has no gaps, but a map sheet may
            grounds.append(apply_affine(with_imagery(self.scene), ~grid.transform))

        def counted(objects: Objects) -> Objects:
            objects = objects[np.isin(objects.classes, as_array(*classes))]
            for ground in grounds:
                objects = objects.inside(ground)
            return objects

        self.true, self.found = counted(labels.objects(self.scene)), counted(found)
        self._candidates = self.found if candidates is None else counted(candidates)
        self._radii = labels.match_radii(data)

    def score(self) -> ObjectScore:
        count, (true, found) = len(self.classes), self._slots
        hits = self.hits
        confusion = np.zeros((count + 1, count + 1), int)
        rest = self._near[
            ~np.isin(self._near.true, hits.true) & ~np.isin(self._near.predicted, hits.predicted)
        ]
        for pairs in (hits, match(rest)):
            np.add.at(confusion, (true[pairs.true], found[pairs.predicted]), 1)
        totals = [np.bincount(slots, minlength=count) for slots in (found, true)]
        confusion[-1, :-1] = totals[0] - confusion.sum(axis=0)[:-1]
        confusion[:-1, -1] = totals[1] - confusion.sum(axis=1)[:-1]
        distances = np.bincount(true[hits.true], hits.distances, count)
        columns = [confusion.diagonal()[:-1], *totals, distances, confusion[-1, :-1]]
        tallies = np.column_stack([*columns, confusion[:-1]])
        radii = [self._radii.of.get(name, 0) for name in self.classes]
        return ObjectScore(
            self.classes, {self.scene.id: tallies}, radii=radii, unit=self._radii.unit
        )

    def counts_by_threshold(self, thresholds: Array) -> Array:
        """As (class, threshold, 3): the matched, predicted and true objects."""
        counts = np.zeros((len(self.classes), len(thresholds), 3))
        for name, own in zip(self.classes, counts, strict=True):
            true, found = (part[part.classes == name] for part in (self.true, self._candidates))
            pairs = self._pairs(true, found)
            for row, threshold in zip(own, thresholds, strict=True):
                passes = found.scores > threshold
                row[:] = count_matches(pairs[passes[pairs.predicted]]), passes.sum(), len(true)
        return counts

    def curve(self) -> tuple[Array, Array] | None:
        """Thresholds and their counts, if the objects have scores."""
        if self._candidates is self.found:
            return None
        return OBJECT_THRESHOLDS, self.counts_by_threshold(OBJECT_THRESHOLDS)

    def mistakes(self) -> list[Objects]:
        """The missed objects, and the false ones."""
        sides = (self.true, self.hits.true), (self.found, self.hits.predicted)
        return [own[np.setdiff1d(np.arange(len(own)), hit)] for own, hit in sides]

    @cached_property
    def hits(self) -> Pairs:
        true, found = self._slots
        return match(self._near[true[self._near.true] == found[self._near.predicted]])

    @cached_property
    def _slots(self) -> list[Array]:
        slot = {name: number for number, name in enumerate(self.classes)}
        return [np.array([slot[n] for n in own.classes], int) for own in (self.true, self.found)]

    @cached_property
    def _near(self) -> Pairs:
        return self._pairs(self.true, self.found)

    def _pairs(self, true: Objects, found: Objects) -> Pairs:
        to_unit = self.scene.grid.ground_per_px.T if self._radii.unit == "m" else np.eye(2)
        radii = np.array([self._radii.of[name] for name in true.classes])
        return pairs_within(true.centres @ to_unit, found.centres @ to_unit, radii)
