"""Fitting a config to a data set: which channels, classes, networks and rules it comes to."""

import fnmatch
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from satseg.core.config import Config, load_config
from satseg.core.errors import InputError, MissingError, listing, require_known
from satseg.core.rules import BandRule, Decoding, Rule
from satseg.core.schema import split_names
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.dstl import CLASSES as DSTL_CLASSES
from satseg.datasets.opening import Data, open_dataset
from satseg.datasets.splits import Split
from satseg.imagery.scene import Scene
from satseg.model.value_range import require_one_depth
from satseg.training.setup import typical_pixel_size_m
from satseg.training.transfer import inherited_settings
from satseg.vectors.cleanup import Cleanup
from satseg.workflows.networks import TUNING_SHARES
from satseg.workflows.object_planner import ObjectPlanner
from satseg.workflows.planner import Planner

log = logging.getLogger(__name__)

_DEFAULT_INDICES = ("ndvi", "ndwi")
_DEFAULT_STEPS = 2000
_LEAST_OBJECTS_TO_TUNE = 300


@dataclass(frozen=True)
class Plan:
    """A config with nothing left open, and a line of reason for each choice."""

    config: Config
    reasons: Sequence[str]

    def to_toml(self) -> str:
        printable = ("".join(filter(str.isprintable, reason)) for reason in self.reasons)
        return "".join(f"# {reason}\n" for reason in printable) + self.config.to_toml()


def plan(
    data: Data,
    *,
    config: PathLike | Config | None = None,
    validation: Selection = None,
    scenes: Selection = None,
    **settings: Any,
) -> Plan:
    """What `train` would do with these arguments. Its `config` can be edited and passed on."""
    dataset = open_dataset(data)
    chosen = chosen_config(dataset, config, settings)
    return make_plan(chosen, dataset, dataset.split(validation, scenes))


def chosen_config(
    data: Dataset, config: PathLike | Config | None, settings: Mapping[str, Any]
) -> Config:
    given = {key: value for key, value in settings.items() if value is not None}
    return load_config(config or data.default_config, given)


def make_plan(config: Config, data: Dataset, split: Split, processes: int = 1) -> Plan:
    """Members are planned one by one, so that a specialist suits its own classes."""
    scenes = [data[i] for i in split.train | split.validation]
    steps = config.steps or (None if config.minutes else _DEFAULT_STEPS)
    task = config.task or data.labels.task
    settled = {"steps": steps, "task": task, "learn_as": _learn_as(config, data)}
    config = config.model_copy(update=settled)
    _check_task(config, data)
    if ignored := sorted(config.overruled_keys & config.model_fields_set):
        log.warning("of no effect, as every member has its own: %s", listing(ignored))
    for member in config.members:
        _require_classes("class of a member", split_names(member.get("classes", ())), data.classes)
    kinds = config.member_configs()
    plans = [
        _plan_network(kind, data, split, config.folds * len(kinds), processes) for kind in kinds
    ]
    whole = _joined(plans) if config.members else plans[0]
    classes = whole.config.classes or ()
    changes = {
        "rules": _rules(config, classes, data, scenes[0]),
        "band_rules": _band_rules(config, classes, data, scenes[0]),
        "tune": _tunes(config, data, split),
    }
    reasons = list(whole.reasons)
    if changes["tune"] and not config.tune:
        reasons.append("tune = true: there are objects enough to fit thresholds on held-out ones")
    return Plan(whole.config.model_copy(update=changes), reasons)


def _plan_network(
    config: Config, data: Dataset, split: Split, networks: int, processes: int
) -> Plan:
    scenes, reasons = [data[i] for i in split.train | split.validation], []
    if config.start_from:
        config = config.model_copy(update=inherited_settings(config, typical_pixel_size_m(scenes)))
        reasons.append(f"the network and its inputs are those of {config.start_from}")
    elif config.inputs is None:
        reasons.append("inputs: every band, with NDVI and NDWI where the bands allow")
    paths = config.model_dump(include={"start_from", "pseudo_labels"}, exclude_none=True)
    changes = {
        "inputs": _inputs(config, data, scenes),
        "extra_inputs": (),
        "classes": _classes(config, data),
        **{key: str(Path(path).resolve()) for key, path in paths.items()},
    }
    kind = ObjectPlanner if config.task == "detection" else Planner
    planner = kind(config.model_copy(update=changes), data, split.train, networks, processes)
    config, chosen = planner.choose()
    return Plan(config, reasons + chosen)


def _joined(plans: Sequence[Plan]) -> Plan:
    """One config, in which each member lists what it does not share with all the others."""
    members = [plan.config.model_dump(mode="json") for plan in plans]
    own_keys = {key for key, value in members[0].items() if any(m[key] != value for m in members)}
    shared = {key: value for key, value in members[0].items() if key not in own_keys}
    shared["classes"] = tuple(dict.fromkeys(name for m in members for name in m["classes"]))
    shared["members"] = [
        {key: value for key, value in member.items() if key in own_keys and value is not None}
        for member in members
    ]
    reasons = [f"member {n}: {line}" for n, plan in enumerate(plans, 1) for line in plan.reasons]
    return Plan(Config.parse(shared, "the plan"), reasons)


def _inputs(config: Config, data: Dataset, scenes: Sequence[Scene]) -> tuple[str, ...]:
    """By default every band, with NDVI and NDWI where they can be made. `swir_*` is a pattern."""
    first = scenes[0]
    if config.inputs is None and first.absent and not data.files_are_optional:
        raise MissingError(
            f"no scene has a file like {first.absent[0]}. Correct its path in dataset.toml, or "
            "choose the channels with --set inputs=..."
        )
    chosen = config.inputs or (*first.bands, *filter(first.has, _DEFAULT_INDICES))
    patterns = (*chosen, *config.extra_inputs)
    inputs = tuple(
        dict.fromkeys(n for p in patterns for n in fnmatch.filter(first.bands, p) or [p])
    )
    for scene in scenes:
        scene.layers(inputs)
    require_one_depth(scenes, inputs)
    return inputs


def _classes(config: Config, data: Dataset) -> tuple[str, ...]:
    require_known("class", config.classes or (), data.classes)
    return tuple(dict.fromkeys(config.learn_as.get(n, n) for n in config.classes or data.classes))


def _require_classes(kind: str, names: Sequence[str], available: Sequence[str]) -> None:
    """The named configs speak of DSTL's classes, and also serve data that have other ones."""
    require_known(kind, [name for name in names if name not in DSTL_CLASSES], available)


def _learn_as(config: Config, data: Dataset) -> dict[str, str]:
    pairs = config.learn_as.items()
    _require_classes("class in learn_as", [name for pair in pairs for name in pair], data.classes)
    return dict(pair for pair in pairs if set(pair) <= set(data.classes))


def _check_task(config: Config, data: Dataset) -> None:
    if config.task == "segmentation":
        return data.labels.require_areas()
    data.labels.match_radii(data)  # a wrong unit should fail now, not after training
    for_areas = [key for key in ("learn_as", "band_rules", "pseudo_labels") if getattr(config, key)]
    for name, rule in config.rules.items():
        keys = rule.model_dump(exclude_defaults=True, exclude={"threshold"})
        for_areas += [f"rules.{name}.{key}" for key in keys]
    if for_areas:
        raise InputError(f"detection has no use for {listing(for_areas, 4)}. Leave that out.")
    if data.description.labels and data.description.labels.sparse:
        raise InputError(
            "with `sparse`, a detector would never see ground without objects. Outline the ground "
            "where all are labelled, and give that as `aoi`."
        )
    return None


def _tunes(config: Config, data: Dataset, split: Split) -> bool:
    if config.task == "detection":
        is_open = config.plan and "tune" not in config.model_fields_set and not config.start_from
        return config.tune or (is_open and (config.folds > 1 or _can_spare_objects(data, split)))
    return config.tune and _can_be_tuned(config, data)


def _can_spare_objects(data: Dataset, split: Split) -> bool:
    count = sum(len(data.labels.objects(data[scene_id])) for scene_id in split.train)
    try:
        return count >= _LEAST_OBJECTS_TO_TUNE and bool(
            data.divider(split.train).splits([TUNING_SHARES["detection"]], "")
        )
    except InputError:
        return False


def _can_be_tuned(config: Config, data: Dataset) -> bool:
    if data.labels.exclusive and len(config.members) < 2 and config.snapshots == 1:
        log.info("nothing to tune: exclusive classes have no thresholds, and there is one network")
        return False
    return True


def _rules(config: Config, classes: Sequence[str], data: Dataset, scene: Scene) -> dict[str, Rule]:
    decoding = Decoding(rules=config.rules)
    named = [n for name, rule in config.rules.items() for n in (name, *rule.clears, *rule.near)]
    _require_classes("class in the rules", named, decoding.object_classes(data.classes))
    present = decoding.object_classes(classes)
    rules = {}
    for name, rule in ((name, rule) for name, rule in config.rules.items() if name in present):
        if lacking := [other for other in rule.near if other not in present]:
            raise InputError(
                f"rules.{name} keeps objects near {listing(lacking)}, which this run does not "
                "learn. Add that to `classes`, or take it out of `near`."
            )
        if rule.otherwise and name not in classes:
            raise InputError(f"rules.{name} cannot have `otherwise`: {name} is itself split off.")
        Cleanup.of(name, rule, scene.grid)  # a wrong unit should fail now, not after training
        rules[name] = rule.model_copy(
            update={"clears": tuple(n for n in rule.clears if n in present)}
        )
    return rules


def _band_rules(
    config: Config, classes: Sequence[str], data: Dataset, scene: Scene
) -> tuple[BandRule, ...]:
    rules = []
    for rule in config.band_rules:
        _require_classes("class in the rules", rule.classes, data.classes)
        own = tuple(name for name in rule.classes if name in classes)
        if data.labels.exclusive and len(own) > 1:
            raise InputError("with exclusive labels a band rule can give one class only. List one.")
        if own and all(map(scene.has, rule.bands)):
            rules.append(rule.model_copy(update={"classes": own}))
        elif own:
            log.warning(
                "the network predicts %s, since their rule needs the bands %s and %s",
                " and ".join(own),
                *rule.bands,
            )
    return tuple(rules)
