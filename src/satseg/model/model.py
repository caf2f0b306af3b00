"""A trained model: members whose maps combine on the scene's grid."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from satseg.core.errors import InputError, listing, require_known
from satseg.core.features import Features
from satseg.core.geotiff import DRAFT_BLOCK_PX, bounded_cache, in_memory
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.rules import Decoding, Role, Rule, Task
from satseg.core.schema import split_names
from satseg.core.types import PathLike, Pixels
from satseg.core.vector_files import Contents
from satseg.datasets.opening import open_scene
from satseg.evaluation.summary import Score
from satseg.imagery.scene import Scene
from satseg.model.detector import Detector, above
from satseg.model.member import Member, PredictOptions
from satseg.model.predictor import Predictor
from satseg.model.spec import ModelSpec, fingerprint
from satseg.model.storage import checksum, read_model, tensors_of, write_model


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `satseg.train` or `satseg.load_model`. Fresh from training, it has its `score`."""

    spec: ModelSpec
    members: Sequence[Member]
    score: Score | None = None

    def __repr__(self) -> str:
        return f"<Model: {', '.join(self.classes)} from {', '.join(self.inputs)}>"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import model_html

        return model_html(self)

    def plot(self, scene: Scene, *, ax: Any = None, **options: Any) -> Any:
        """Show a scene under what the model finds in it. Gives the axes."""
        run = self.detect if self.task == "detection" else self.predict
        return run(scene, **options).plot(ax=scene.plot(ax=ax))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for m in self.spec.members for name in m.classes))

    @property
    def task(self) -> Task:
        return self.spec.members[0].task

    @property
    def has_boxes(self) -> bool:
        """Whether it gives each object a size."""
        return all(member.boxes for member in self.spec.members)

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

    @property
    def block_px(self) -> int:
        """Blocks that coincide with tiles free each at once; otherwise a row of tiles is held."""
        side = self.spec.members[0].tile_px
        return side if self.task == "detection" else max(side // DRAFT_BLOCK_PX, 1) * DRAFT_BLOCK_PX

    def grid(self, scene: Scene) -> Grid:
        """Where the members' maps combine."""
        return self.members[0].grid(scene) if self.task == "detection" else scene.grid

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

    def predict(self, scene: Scene | Raster, *, masks: bool = False, **options: Any) -> Raster:
        """Each class's probability on the scene's grid, or with `masks` its presence.

        Options are `tta` (`d4` or `none`), `device`, `precision` and `range_check`.
        """
        with _as_scene(scene) as own:
            raster = self.predictor(PredictOptions.parse(options, "predict")).in_memory(own)
        return raster.masks() if masks else raster

    def detect(
        self,
        scene: Scene | Raster,
        *,
        thresholds: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Features:
        """The scene's objects, as points or boxes. Other options are those of `predict`."""
        detector = self.detector(PredictOptions.parse(options, "detect"))
        levels = self.thresholds(thresholds)
        with _as_scene(scene) as own:
            found = above(detector.candidates(own), levels)
        features = Features.of_objects(found, own.id, own.grid, own.grid.crs)
        return replace(features, contents=self.contents([own], self.classes))

    def thresholds(
        self, changes: Mapping[str, float] | None = None, classes: Sequence[str] | None = None
    ) -> dict[str, float]:
        """The score above which an object of each wanted class counts."""
        wanted = split_names(classes or self.classes)
        require_known("class", [*wanted, *(changes or ())], self.classes)
        decoding = self.spec.decoding.with_thresholds(changes or {})
        return {name: decoding.object_threshold(name) for name in wanted}

    def contents(self, scenes: Sequence[Scene], classes: Sequence[str]) -> Contents:
        """What a file of its detections says about itself."""
        return Contents(
            scenes={scene.id: self.role(scene) for scene in scenes},
            classes=tuple(classes),
            shapes={scene.id: scene.grid.shape for scene in scenes if not scene.grid.is_placed},
            task="detection",
            geometry_type="Polygon" if self.has_boxes else "Point",
        )

    def read_cache(self, scene: Scene) -> AbstractContextManager[Any]:
        """Tiles side by side share the strips of an untiled file, which should be decoded once."""
        share = max(
            (m.tiling.tile_px + 4 * m.tiling.margin_px) / m.grid(scene).shape[0]
            for m in self.members
        )
        striped_mb = sum(file.striped_bytes for file in scene.files) / 2**20
        return bounded_cache(1.25 * min(share, 1) * striped_mb)

    def require_task(self, task: Task) -> None:
        if self.task != task:
            does, verb = (
                ("finds objects", "detect") if task == "segmentation" else ("maps areas", "predict")
            )
            raise InputError(f"this model {does}. Run it with `{verb}`.")

    def detector(self, options: PredictOptions) -> Detector:
        self.require_task("detection")
        return Detector(self, [member.ready(options) for member in self.members])

    def predictor(self, options: PredictOptions) -> Predictor:
        self.require_task("segmentation")
        return Predictor(self, [member.ready(options).reader for member in self.members])

    def save(self, path: PathLike) -> None:
        """Write the model to a `.safetensors` file, or into a folder."""
        write_model(path, self.spec, self.members)


@contextmanager
def _as_scene(imagery: Scene | Raster) -> Iterator[Scene]:
    """A `Raster` goes through a file, so that it is read as any imagery is."""
    if isinstance(imagery, Scene):
        yield imagery
    elif isinstance(imagery, Raster):
        with in_memory(Pixels(imagery.array, imagery.valid), imagery.grid, imagery.bands) as path:
            yield open_scene(path, imagery.scene or "raster")
    else:
        raise InputError("give a Scene, from satseg.open_scene or a Dataset, or a Raster.")


def load_model(run: PathLike, *others: PathLike) -> Model:
    """Open a RUN folder or a model file. Several become one model, as in `combine`."""
    return combine([Model(*read_model(path)) for path in (run, *others)])


def combine(models: Sequence[Model]) -> Model:
    """One model that averages the classes that these share, and has all the others too."""
    if not models:
        raise InputError("give at least one model.")
    if len(models) == 1:
        return models[0]
    if len({model.task for model in models}) > 1:
        raise InputError("one model finds objects and another maps areas. Run them one by one.")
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
            detects = models[0].task == "detection"
            level = Decoding.object_threshold if detects else Decoding.threshold
            stated["threshold"] = statistics.mean(level(d, name) for d in decodings)
        rules[name] = Rule(**stated)
    return rules
