"""Fitting a config to a data set: which channels, classes and rules it comes to."""

import fnmatch
import logging
from collections.abc import Sequence

from satseg.core.config import Config
from satseg.core.errors import InputError, MissingError, require_known
from satseg.core.rules import BandRule, Rule
from satseg.datasets.dataset import Dataset
from satseg.datasets.dstl import CLASSES as DSTL_CLASSES
from satseg.datasets.splits import Regions, Split
from satseg.imagery.scene import Scene
from satseg.model.value_range import require_one_depth
from satseg.nets.unet import DEPTH
from satseg.vectors.cleanup import Cleanup
from satseg.vectors.geometry import total_area

log = logging.getLogger(__name__)

_DEFAULT_INDICES = ("ndvi", "ndwi")
_DEFAULT_STEPS = 2000
_FEW_LABELLED_PX = 100_000


def resolve(config: Config, data: Dataset, split: Split) -> Config:
    """The same config with nothing left open, as a RUN on this split saves it."""
    scenes, available = [data[i] for i in split.train | split.validation], data.classes
    if config.inputs is None and scenes[0].absent and not data.files_are_optional:
        raise MissingError(
            f"no scene has a file like {scenes[0].absent[0]}. Correct its path in dataset.toml, or "
            "choose the channels with --set inputs=..."
        )
    classes = tuple(dict.fromkeys(config.classes or available))
    require_known("class", classes, available)
    inputs = _inputs(config, scenes[0])
    for scene in scenes:
        scene.layers(inputs)
    require_one_depth(scenes, inputs)
    if data.labels.exclusive and any(
        len(rule.classes) > 1 for rule in config.band_rules if set(rule.classes) <= set(classes)
    ):
        raise InputError("with exclusive labels a band rule can give one class only. List one.")
    # The named configs carry rules for DSTL's classes, and also serve data that have other ones.
    named = [*config.rules, *(name for rule in config.rules.values() for name in rule.clears)]
    named += [name for rule in config.band_rules for name in rule.classes]
    require_known("class in the rules", [n for n in named if n not in DSTL_CLASSES], available)
    changes = {
        "inputs": inputs,
        "extra_inputs": (),
        "classes": classes,
        "depth": config.depth or _depth(data, split.train),
        "steps": config.steps or (None if config.minutes else _DEFAULT_STEPS),
        "rules": _rules(config, classes, scenes[0]),
        "band_rules": _band_rules(config, classes, scenes[0]),
    }
    return config.model_copy(update=changes)


def _inputs(config: Config, scene: Scene) -> tuple[str, ...]:
    """By default every band, with NDVI and NDWI where they can be made. `swir_*` is a pattern."""
    chosen = config.inputs or (*scene.bands, *filter(scene.has, _DEFAULT_INDICES))
    patterns = (*chosen, *config.extra_inputs)
    return tuple(dict.fromkeys(n for p in patterns for n in fnmatch.filter(scene.bands, p) or [p]))


def _depth(data: Dataset, regions: Regions) -> int:
    """A deep network learns a few small samples by their surroundings, and finds no others."""
    if not (data.description.labels and data.description.labels.sparse):
        return DEPTH
    labelled_px = 0.0
    for scene_id, region in regions.items():
        known = data.labels.truth(scene_id).within(region).known
        assert known is not None
        labelled_px += total_area(known) / abs(data[scene_id].grid.transform.determinant)
    if labelled_px >= _FEW_LABELLED_PX:
        return DEPTH
    log.info("depth 1, a view of 5 × 5 px: the sparse labels cover only %d px", labelled_px)
    return 1


def _rules(config: Config, classes: Sequence[str], scene: Scene) -> dict[str, Rule]:
    rules = {
        name: rule.model_copy(update={"clears": tuple(n for n in rule.clears if n in classes)})
        for name, rule in config.rules.items()
        if name in classes
    }
    for name, rule in rules.items():
        Cleanup.of(name, rule, scene.grid)  # a wrong unit should fail now, not after training
    return rules


def _band_rules(config: Config, classes: Sequence[str], scene: Scene) -> tuple[BandRule, ...]:
    rules = []
    for rule in config.band_rules:
        own = tuple(name for name in rule.classes if name in classes)
        if own and all(map(scene.has, rule.bands)):
            rules.append(rule.model_copy(update={"classes": own}))
        elif own:
            log.warning(
                "the network predicts %s, since their rule needs the bands %s and %s",
                *(" and ".join(own), *rule.bands),
            )
    return tuple(rules)
