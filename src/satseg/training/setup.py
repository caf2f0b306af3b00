"""From labelled ground to a member that is ready to be fitted."""

import logging
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from satseg.core.config import Config
from satseg.core.errors import InputError, listing
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.model.member import Member
from satseg.model.spec import MemberSpec, working_grid
from satseg.model.value_range import measure_levels
from satseg.nets.build import build_network, output_bias
from satseg.training.batches import channel_statistics
from satseg.training.ground import Ground
from satseg.training.sampler import Sampler

log = logging.getLogger(__name__)

_LEAST_BACKGROUND = 0.002  # of the known ground; less than this is slivers between labels


@dataclass(frozen=True)
class Setup:
    """An untrained member, and the ground that it will learn from."""

    member: Member
    grounds: list[Ground]
    sampler: Sampler


def set_up(data: Dataset, regions: Regions, config: Config) -> Setup:
    """`config` must be resolved: it names its inputs and classes."""
    assert config.inputs
    assert config.classes
    inputs, classes, scenes = config.inputs, config.classes, [data[i] for i in regions]
    sizes = [size for scene in scenes if (size := scene.grid.pixel_size_m)]
    pixel_size_m = statistics.median_low(sizes) if sizes else None

    def ground(scene_id: str) -> Ground:
        grid = working_grid(data[scene_id], pixel_size_m, config.downscale)
        return Ground(data[scene_id], grid, data.labels, regions[scene_id], inputs, classes)

    grounds = map_all(ground, regions)
    sampler = Sampler(grounds, config)
    _report_classes(classes, sampler.class_shares)
    means, spreads = channel_statistics(grounds, sampler)
    varies = spreads > 1e-6 * np.abs(means)
    exclusive = data.labels.exclusive
    spec = MemberSpec(
        inputs=inputs,
        means=(means * config.standardise).tolist(),
        spreads=np.where(varies & config.standardise, spreads, 1).tolist(),
        levels=measure_levels(scenes[0], inputs, means, spreads),
        pixel_size_m=pixel_size_m,
        classes=classes,
        exclusive=exclusive,
        has_background=bool(exclusive and 1 - sampler.class_shares.sum() > _LEAST_BACKGROUND),
        **config.model_dump(include=set(MemberSpec.model_fields) - {"inputs", "classes"}),
    )
    return Setup(Member(spec, _network(spec, config, sampler.class_shares)), grounds, sampler)


def _report_classes(classes: tuple[str, ...], shares: Array) -> None:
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
    network = build_network(
        *(spec.architecture, spec.encoder, spec.width, spec.inputs, spec.outputs),
        pretrained=config.pretrained,
        depth=spec.depth,
    )
    # Starting at each class's share spares the first steps from learning that most are rare.
    if (bias := output_bias(network)) is not None:
        priors = torch.tensor([*shares, 1 - shares.sum()][: spec.outputs]).clamp(0.002, 0.998)
        bias.data[:] = priors.log() if spec.exclusive else priors.logit()
    return network
