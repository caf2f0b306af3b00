"""Out-of-fold predictions, made once and replayed under any weights and rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from satseg.core.atomic import scratch_folder
from satseg.core.config import Config
from satseg.core.description import Layout
from satseg.core.rules import Decoding, Rule
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.evaluation import fitting
from satseg.evaluation.areas import AreaComparison
from satseg.evaluation.results import from_rasters
from satseg.evaluation.summary import Score
from satseg.model.member import Member
from satseg.model.model import Model
from satseg.model.predictor import Predictor, Source
from satseg.model.spec import ModelSpec
from satseg.model.storage import checksum, tensors_of
from satseg.training.ground import Ground
from satseg.vectors.class_maps import ClassMap, open_predictions, strips
from satseg.vectors.geometry import clip, shared_area, total_area
from satseg.vectors.labels import MergedLabels
from satseg.vectors.mosaic import PolygonOptions
from satseg.workflows.networks import Fold

_MOST_PIXELS = 16_000_000


@dataclass(frozen=True)
class Tuning:
    """`weights` has one entry for each member of a fold. The folds share them."""

    rules: dict[str, Rule]
    weights: Sequence[dict[str, float]] = field(default_factory=lambda: [{}])

    def model(self, members: Sequence[Member], config: Config, layout: Layout) -> Model:
        name = checksum(tensors_of(members)) if len(members) > 1 else None
        specs = [
            member.spec.model_copy(
                update={"ensemble": name, "weights": self.weights[place % len(self.weights)]}
            )
            for place, member in enumerate(members)
        ]
        decoding = Decoding(exclusive=specs[0].exclusive, rules=self.rules)
        spec = ModelSpec(
            members=tuple(specs), decoding=decoding, band_rules=config.band_rules, layout=layout
        )
        return Model(spec, [replace(m, spec=own) for m, own in zip(members, specs, strict=True)])


class Recording:
    """What each member of a fold predicts on its held-out ground. Any tuning can be replayed."""

    def __init__(
        self, fold: Fold, data: Dataset, config: Config, folder: Path, stride: int
    ) -> None:
        self.fold, self._data, self._config, self._stride = fold, data, config, stride
        self._maps: list[dict[str, ClassMap]] = []
        for number, member in enumerate(fold.members):
            alone = Tuning({}).model([member], Config(), fold.layout)
            fold.held_out.predict(
                alone.predictor(fold.held_out.options), data, folder / str(number)
            )
            self._maps.append({m.scene: m for m in open_predictions(folder / str(number))})

    def score(self, tuning: Tuning) -> Score:
        return self.fold.held_out.score_areas(self._replay(tuning), self._data)

    def areas_by_size(self, tuning: Tuning, classes: Sequence[str]) -> Array:
        """As (class, 3, size): the shared, predicted and true area, the last all under size 0."""
        areas = np.zeros((len(classes), 3, len(fitting.MIN_AREAS_PX)))
        with scratch_folder() as folder:
            self.fold.held_out.predict(self._replay(tuning), self._data, folder)
            outcome = from_rasters(folder, self._data, PolygonOptions())
            for scene_id, region in self.fold.held_out.regions.items():
                overlay = AreaComparison(outcome, self._data, scene_id, classes, region)
                areas += [overlay.weight * _areas_by_size(overlay, name) for name in classes]
        return areas

    @cached_property
    def pixels(self) -> dict[str, Array]:
        """By class, rows of bytes: the true share, the weight, and each member's probability.

        Pixels that neither the truth nor any member claims cannot change a score, and are left out.
        """
        parts: dict[str, list[Array]] = {}
        for scene_id in self.fold.held_out.regions:
            for name, rows in self._sampled_rows(scene_id):
                claimed = (rows[0] > 0) | (rows[2:] > 255 * fitting.THRESHOLDS[0]).any(axis=0)
                parts.setdefault(name, []).append(rows[:, claimed & (rows[1] > 0)])
        return {name: np.hstack(own) for name, own in parts.items()}

    def _sampled_rows(self, scene_id: str) -> Iterator[tuple[str, Array]]:
        scene, classes = self._data[scene_id], self._config.classes or ()
        labels = MergedLabels(self._data.labels, self._config.learn_as)
        ground = Ground(
            scene, scene.grid, labels, self.fold.held_out.regions[scene_id], (), classes
        )
        maps, lattice = [own[scene_id] for own in self._maps], slice(None, None, self._stride)
        for window in strips(scene.grid):
            read = [found.read(window) for found in maps]
            *truth, weight = ground.labels(window, np.all([p.valid for p in read], axis=0))
            rows = {name: [band, weight] for name, band in zip(classes, truth, strict=True)}
            for found, pixels in zip(maps, read, strict=True):
                for name, band in zip(found.classes, pixels.values, strict=True):
                    rows[name].append(band)
            for name, bands in rows.items():
                yield name, np.stack([band[lattice, lattice].ravel() for band in bands])

    def _replay(self, tuning: Tuning) -> Predictor:
        def source(maps: dict[str, ClassMap]) -> Source:
            return lambda scene, *_: lambda w: maps[scene.id].read(w).values / np.float32(255)

        return Predictor(
            tuning.model(self.fold.members, self._config, self.fold.layout),
            list(map(source, self._maps)),
        )


def record(folds: Sequence[Fold], data: Dataset, config: Config, folder: Path) -> list[Recording]:
    total_px = sum(data[i].grid.window.size for fold in folds for i in fold.held_out.regions)
    stride = max(math.ceil(math.sqrt(total_px / _MOST_PIXELS)), 1)
    return [
        Recording(fold, data, config, folder / str(number), stride)
        for number, fold in enumerate(folds)
        if fold.held_out.regions
    ]


def _areas_by_size(overlay: AreaComparison, name: str) -> Array:
    """An object's size is that of all of it, also where only a part lies on known ground."""
    objects, pixel_area = overlay.objects[name], overlay.grid.pixel_area
    sizes = np.digitize(shapely.area(objects) / pixel_area, fitting.MIN_AREAS_PX) - 1
    areas, true = np.zeros((3, len(fitting.MIN_AREAS_PX))), overlay.true[name]
    areas[2, 0] = total_area(true)
    for size in np.unique(sizes):
        predicted = clip(objects[sizes == size], overlay.known)
        areas[:2, size] = shared_area(predicted, true), total_area(predicted)
    return areas
