"""From labelled ground to a member that is ready to be fitted."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from satseg.core.config import Config
from satseg.core.errors import InputError, listing
from satseg.core.objects import Objects
from satseg.core.threads import map_all
from satseg.core.types import Array, Geometries
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.imagery.scene import Scene
from satseg.model.member import Member
from satseg.model.spec import MemberSpec, working_grid
from satseg.model.value_range import measure_levels
from satseg.nets.build import output_layer
from satseg.tasks.heat import Marks, Painter
from satseg.training.augment import Augmenter, channels_to_read
from satseg.training.ground import Ground
from satseg.training.pseudo import PseudoGround, pseudo_maps
from satseg.training.sampler import Sampler
from satseg.training.transfer import parent_of, take_weights
from satseg.vectors.geometry import as_array
from satseg.vectors.labels import Labels, MergedLabels

log = logging.getLogger(__name__)

_LEAST_BACKGROUND = 0.002  # of the known ground; less than this is slivers between labels
_STATISTICS_PATCHES = 96


@dataclass(frozen=True)
class Setup:
    """An untrained member, and the ground that it will learn from."""

    member: Member
    grounds: list[Ground]
    sampler: Sampler
    augmenter: Augmenter
    painter: Painter | None  # for detection


def set_up(data: Dataset, regions: Regions, config: Config, pseudo: Regions | None = None) -> Setup:
    """`config` must be resolved. `pseudo` is the ground that its pseudo-labels may be used on."""
    assert config.classes
    scenes, labels = [data[i] for i in regions], MergedLabels(data.labels, config.learn_as)
    pixel_size_m, channels = typical_pixel_size_m(scenes), channels_to_read(scenes[0], config)
    predictions = pseudo_maps(data, config)

    def ground(place: tuple[str, Geometries | None]) -> Ground:
        scene, region = data[place[0]], place[1]
        grid = working_grid(scene, pixel_size_m, config.downscale, square=config.square_pixels)
        arguments: Any = scene, grid, labels, region, channels, config.classes
        found = predictions.get(scene.id)
        return Ground(*arguments) if found is None else PseudoGround(found, config, *arguments)

    grounds, guessed = map_all(ground, regions.items()), map_all(ground, (pseudo or {}).items())
    sampler = Sampler(grounds, config, guessed)
    _require_learnable(config.classes, sampler.class_shares)
    measured = _channel_statistics(grounds, sampler)
    spec = _member_spec(scenes, config, measured, sampler.class_shares, labels.exclusive)
    painter = None
    if config.task == "detection":
        marks = [_marks(ground, data.labels, config) for ground in grounds]
        painter = Painter(marks, len(config.classes), config.peak_px)
        own = {"exclusive": True, "has_background": True, "boxes": painter.boxes}
        spec = spec.model_copy(update=own)
    member = Member(spec, _network(spec, config, sampler.class_shares))
    if config.start_from:
        take_weights(member, parent_of(config.start_from))
    augmenter = Augmenter(scenes[0], spec, config, channels, measured)
    return Setup(member, grounds + guessed, sampler, augmenter, painter)


def typical_pixel_size_m(scenes: Sequence[Scene]) -> float | None:
    sizes = [size for scene in scenes if (size := scene.grid.pixel_size_m)]
    return statistics.median_low(sizes) if sizes else None


def _marks(ground: Ground, labels: Labels, config: Config) -> Marks:
    classes, found = config.classes or (), labels.objects(ground.scene)
    found = found[np.isin(found.classes, as_array(*classes))]
    placed = found.moved(~ground.grid.transform @ ground.scene.grid.transform)
    boxed = Objects.labelled(placed.geometry, placed.classes)  # oblong pixels shear a box
    return Marks(boxed.centres, boxed.boxes, np.array([*map(classes.index, found.classes)], int))


def _channel_statistics(grounds: Sequence[Ground], sampler: Sampler) -> tuple[Array, Array]:
    """The mean and standard deviation of each channel, over valid pixels of the training ground."""

    def sample(index: int) -> Array:
        draw = sampler.draw(index, uniform=True)
        ground = grounds[draw.image]
        raster = ground.imagery(window := draw.window.overlap(ground.grid.window))
        values = raster.array[:, ground.labels(window, raster.valid)[-1] > 0]
        return values[:, :: values.shape[1] // 4096 + 1]

    values = np.concatenate(map_all(sample, range(_STATISTICS_PATCHES)), axis=1)
    if values.size == 0:  # specks of known ground, each missed by its patch
        values = grounds[0].imagery(grounds[0].grid.window.overlap(Window(0, 0, 512, 512))).array
        values = values.reshape(len(values), -1)
    return values.mean(axis=1, dtype=float), values.std(axis=1, dtype=float)


def _member_spec(
    scenes: Sequence[Scene],
    config: Config,
    measured: tuple[Array, Array],
    shares: Array,
    exclusive: bool,
) -> MemberSpec:
    assert config.inputs
    means, spreads = (values[: len(config.inputs)] for values in measured)
    varies = spreads > 1e-6 * np.abs(means)
    return MemberSpec(
        means=(means * config.standardise).tolist(),
        spreads=np.where(varies & config.standardise, spreads, 1).tolist(),
        levels=measure_levels(scenes[0], config.inputs, means, spreads),
        pixel_size_m=typical_pixel_size_m(scenes),
        exclusive=exclusive,
        has_background=bool(exclusive and 1 - shares.sum() > _LEAST_BACKGROUND),
        **config.model_dump(include=set(MemberSpec.model_fields), exclude_none=True)
        | {"encoder": config.encoder},
    )


def _require_learnable(classes: tuple[str, ...], shares: Array) -> None:
    if not shares.any():
        raise InputError(
            f"no valid pixel of the training ground is labelled as {listing(classes)}. Check that "
            "labels and imagery overlap, and what --validation holds out."
        )
    if len(classes) == 1 and 1 - shares[0] < _LEAST_BACKGROUND:
        raise InputError(
            f"all labelled ground is {classes[0]}, so there is nothing to tell it from. Label some "
            "other ground too, or drop `sparse`."
        )
    if empty := [name for name, share in zip(classes, shares, strict=True) if share == 0]:
        log.warning("no valid training pixels, so these cannot be learnt: %s", listing(empty))


def _network(spec: MemberSpec, config: Config, shares: Array) -> nn.Module:
    network = spec.build(pretrained=config.pretrained and not config.start_from)
    # Starting at each class's share spares the first steps from learning that most are rare.
    if (bias := output_layer(network).bias) is not None:
        count = len(shares) + spec.has_background
        priors = torch.tensor([*shares, 1 - shares.sum()][:count]).clamp(0.002, 0.998)
        bias.data[:count] = priors.log() if spec.exclusive else priors.logit()
    return network
