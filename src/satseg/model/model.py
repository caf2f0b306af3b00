"""A trained model: members whose maps combine on the scene's grid."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from satseg.core.errors import InputError, listing
from satseg.core.geotiff import DRAFT_BLOCK_PX, bounded_cache
from satseg.core.raster import Raster, write_prediction
from satseg.core.rules import Decoding, Provenance, Role, Rule
from satseg.core.types import Array, Geometries, PathLike, Pixels
from satseg.core.window import Window
from satseg.evaluation.summary import Score
from satseg.imagery.indices import normalised_difference
from satseg.imagery.scene import Scene
from satseg.model.blend import blend
from satseg.model.member import Member, PredictOptions
from satseg.model.spec import ModelSpec, fingerprint
from satseg.model.storage import checksum, read_model, tensors_of, write_model

Source = Callable[[Scene, Geometries | None], Callable[[Window], Array]]
"""What gives a member's probabilities, as `ReadyMember.reader` does."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `satseg.train` or `satseg.load_model`. Fresh from training, it has its `score`."""

    spec: ModelSpec
    members: Sequence[Member]
    score: Score | None = None

    def __repr__(self) -> str:
        return f"<Model: {', '.join(self.classes)} from {', '.join(self.inputs)}>"

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for m in self.spec.members for name in m.classes))

    @property
    def object_classes(self) -> tuple[str, ...]:
        """The classes of its polygons, among them those that rules split off."""
        return self.spec.decoding.object_classes(self.classes)

    @property
    def inputs(self) -> tuple[str, ...]:
        """All the channels that a scene must be able to give."""
        by_rules = (band for rule in self.spec.band_rules for band in rule.bands)
        by_networks = (name for member in self.spec.members for name in member.inputs)
        return tuple(dict.fromkeys([*by_networks, *by_rules]))

    @cached_property
    def id(self) -> str:
        return checksum(tensors_of(self.members))

    def role(self, scene: Scene) -> Role:
        return self.spec.roles.get(fingerprint(scene), "new")

    def require_inputs(self, scene: Scene) -> None:
        """Raise if the scene lacks a band, or has pixels of quite another size."""
        layers = scene.layers(self.inputs, for_model=True)
        for member in self.members:
            member.grid(scene)
        trained = sum(file.header.count for file in self.spec.layout.images)
        by_position = any(not scene.files[f].bands[b] for f, b, _ in layers)
        if by_position and (count := sum(file.header.count for file in scene.files)) != trained:
            raise InputError(
                f"scene {scene.id} has {count} bands and the model's training data had {trained}, "
                f"so their positions cannot be matched. Say which are {listing(self.inputs)} with "
                "--bands."
            )

    def predict(self, scene: Scene, *, masks: bool = False, **options: Any) -> Raster:
        """Each class's probability on the scene's grid, or with `masks` its presence.

        Options are `tta` (`d4` or `none`), `device`, `precision` and `range_check`.
        """
        if not isinstance(scene, Scene):
            raise InputError("predict takes a Scene, from satseg.open_scene or a Dataset.")
        raster = self.predictor(PredictOptions.parse(options, "predict")).in_memory(scene)
        return raster.masks() if masks else raster

    def predictor(self, options: PredictOptions) -> "Predictor":
        return Predictor(self, [member.ready(options).reader for member in self.members])

    def save(self, path: PathLike) -> None:
        """Write the model to a `.safetensors` file, or into a folder."""
        write_model(path, self.spec, self.members)


def load_model(run: PathLike, *others: PathLike) -> Model:
    """Open a RUN folder or a model file. Several become one model, as in `combine`."""
    return combine([Model(*read_model(path)) for path in (run, *others)])


def combine(models: Sequence[Model]) -> Model:
    """One model that averages the classes that these share, and has all the others too."""
    if not models:
        raise InputError("give at least one model.")
    if len(models) == 1:
        return models[0]
    specs = [model.spec for model in models]
    same_classes = len({frozenset(model.classes) for model in models}) == 1
    roles = {key: role for spec in specs for key, role in spec.roles.items()}
    roles |= {key: role for spec in specs for key, role in spec.roles.items() if role == "train"}
    spec = ModelSpec(
        members=tuple(member for spec in specs for member in spec.members),
        decoding=Decoding(
            exclusive=same_classes and all(spec.decoding.exclusive for spec in specs),
            rules=_combined_rules(models),
        ),
        band_rules=tuple(dict.fromkeys(rule for spec in specs for rule in spec.band_rules)),
        layout=max((spec.layout for spec in specs), key=lambda layout: len(layout.images)),
        roles=roles,
    )
    return Model(spec, [member for model in models for member in model.members])


def _combined_rules(models: Sequence[Model]) -> dict[str, Rule]:
    """The first model to state a key decides it. Thresholds are averaged, as probabilities are."""
    rules = {}
    for name in dict.fromkeys(name for model in models for name in model.spec.decoding.rules):
        decodings = [model.spec.decoding for model in models if name in model.object_classes]
        stated: dict[str, Any] = {}
        for decoding in reversed(decodings):
            stated |= decoding.rule(name).model_dump(exclude_defaults=True)
        if "threshold" in stated:
            stated["threshold"] = statistics.mean(d.threshold(name) for d in decodings)
        rules[name] = Rule(**stated)
    return rules


class Predictor:
    """A model made ready to run. Memory and files are two sinks of one stream of blocks."""

    def __init__(self, model: Model, sources: Sequence[Source]) -> None:
        self.model, self._sources = model, sources

    def in_memory(self, scene: Scene) -> Raster:
        model, shape = self.model, scene.grid.shape
        array, valid = np.empty((len(model.classes), *shape), np.float32), np.empty(shape, bool)
        for window, pixels in self._blocks(scene, None):
            array[window.slices], valid[window.slices] = pixels
        return Raster(
            array,
            scene.grid,
            model.classes,
            valid,
            scene.id,
            model.spec.decoding,
            self._provenance(scene),
        )

    def to_file(
        self,
        scene: Scene,
        path: PathLike,
        *,
        masks: bool = False,
        region: Geometries | None = None,
        on_block: Callable[[Pixels], object] = lambda pixels: None,
    ) -> None:
        def blocks() -> Iterator[tuple[Window, Pixels]]:
            for window, pixels in self._blocks(scene, region):
                on_block(pixels)
                yield window, pixels

        model = self.model
        with bounded_cache(self._row_of_tiles_mb(scene)):
            write_prediction(
                *(path, blocks(), scene.grid, model.classes, model.spec.decoding),
                self._provenance(scene),
                masks=masks,
            )

    def _provenance(self, scene: Scene) -> Provenance:
        return Provenance(model=self.model.id, role=self.model.role(scene))

    def _row_of_tiles_mb(self, scene: Scene) -> float:
        """Tiles side by side share the strips of an untiled file, which should be decoded once."""
        share = max(
            (m.tiling.tile_px + 4 * m.tiling.margin_px) / m.grid(scene).shape[0]
            for m in self.model.members
        )
        return 1.25 * min(share, 1) * sum(file.striped_bytes for file in scene.files) / 2**20

    def _blocks(self, scene: Scene, region: Geometries | None) -> Iterator[tuple[Window, Pixels]]:
        classes, inputs = self.model.classes, self.model.inputs
        self.model.require_inputs(scene)
        readers = [source(scene, region) for source in self._sources]
        # Blocks that coincide with tiles free each at once; otherwise a row of tiles is held.
        side = max(self.model.spec.members[0].tile_px // DRAFT_BLOCK_PX, 1) * DRAFT_BLOCK_PX
        for window in scene.grid.window.blocks(side, side):
            opinions = zip(self.model.spec.members, (r(window) for r in readers), strict=True)
            maps = blend(list(opinions), classes)
            self._apply_band_rules(maps, scene, window)
            valid = scene.validity(inputs, window)
            yield window, Pixels(maps if valid.all() else maps * valid, valid)

    def _apply_band_rules(self, maps: Array, scene: Scene, window: Window) -> None:
        for rule in self.model.spec.band_rules:
            present = normalised_difference(*scene.read(rule.bands, window).array) > rule.above
            if self.model.spec.decoding.exclusive:
                maps *= ~present
            maps[[self.model.classes.index(name) for name in rule.classes]] = present
