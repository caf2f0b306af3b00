"""Comparing the objects found in a scene with its labels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from satseg.core.errors import InputError
from satseg.core.grid import apply_affine
from satseg.core.objects import Objects
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset
from satseg.evaluation.matching import Pairs, count_matches, match, pairs_within
from satseg.evaluation.results import with_imagery
from satseg.evaluation.summary import ObjectScore
from satseg.vectors.geometry import as_array


class Comparison:
    """Objects of `classes` whose centres lie on labelled ground, and in `region`."""

    def __init__(
        self,
        found: Objects,
        data: Dataset,
        scene_id: str,
        classes: Sequence[str],
        region: Geometries | None = None,
    ) -> None:
        self._scene, self._classes, labels = data[scene_id], classes, data.labels
        grid = self._scene.grid
        grounds = [labels.known_px(self._scene, region)]
        if grid.is_placed:  # a photograph has no gaps, but a map sheet may
            grounds.append(apply_affine(with_imagery(self._scene), ~grid.transform))

        def counted(objects: Objects) -> Objects:
            objects = objects[np.isin(objects.classes, as_array(*classes))]
            for ground in grounds:
                objects = objects.inside(ground)
            return objects

        self.true, self.found = counted(labels.objects(self._scene)), counted(found)
        self._radii = labels.match_radii(data)
        if self._radii.unit == "m" and grid.crs is None:
            raise InputError(f"scene {scene_id} has no CRS, so give match_radius_px.")

    def score(self) -> ObjectScore:
        count, (true, found) = len(self._classes), self._slots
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
        radii = [self._radii.of[name] for name in self._classes]
        return ObjectScore(
            self._classes, {self._scene.id: tallies}, radii=radii, unit=self._radii.unit
        )

    def counts_by_threshold(self, thresholds: Array) -> Array:
        """As (class, threshold, 3): the matched, predicted and true objects."""
        counts = np.zeros((len(self._classes), len(thresholds), 3))
        true, found = self._slots
        for slot, own in enumerate(counts):
            pairs = self._alike[true[self._alike.true] == slot]
            for row, threshold in zip(own, thresholds, strict=True):
                passes = (self.found.scores > threshold) & (found == slot)
                row[:] = (
                    count_matches(pairs[passes[pairs.predicted]]),
                    passes.sum(),
                    np.sum(true == slot),
                )
        return counts

    @cached_property
    def hits(self) -> Pairs:
        return match(self._alike)

    @cached_property
    def _slots(self) -> list[Array]:
        slot = {name: number for number, name in enumerate(self._classes)}
        return [np.array([slot[n] for n in own.classes], int) for own in (self.true, self.found)]

    @cached_property
    def _near(self) -> Pairs:
        grid = self._scene.grid
        to_unit = grid.ground_per_px.T if self._radii.unit == "m" else np.eye(2)
        radii = np.array([self._radii.of[name] for name in self.true.classes])
        return pairs_within(self.true.centres @ to_unit, self.found.centres @ to_unit, radii)

    @cached_property
    def _alike(self) -> Pairs:
        true, found = self._slots
        return self._near[true[self._near.true] == found[self._near.predicted]]
