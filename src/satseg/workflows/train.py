"""`satseg train`: from a data set to a RUN folder."""

import json
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from satseg.core.atomic import require_writable, write_text
from satseg.core.config import Config
from satseg.core.errors import InputError, listing
from satseg.core.geotiff import bounded_cache
from satseg.core.rules import Role
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.datasets.splits import Split
from satseg.evaluation.summary import Score
from satseg.model.model import Model
from satseg.model.spec import fingerprint
from satseg.model.storage import MODEL_FILE
from satseg.training.transfer import learnt_scenes
from satseg.workflows.networks import Networks
from satseg.workflows.plan import Plan, chosen_config, make_plan
from satseg.workflows.recording import Tuning, record
from satseg.workflows.tuning import cross_validate, tune

log = logging.getLogger(__name__)

CONFIG_FILE, METRICS_FILE = "config.toml", "metrics.json"
_GDAL_CACHE_MB = 256


def train(
    data: Data,
    out: PathLike | None = None,
    *,
    config: PathLike | Config | None = None,
    validation: Selection = None,
    scenes: Selection = None,
    overwrite: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Model:
    """Train a model, score it on held-out ground, and with `out` save it as a RUN folder.

    `config` is a name or a file, and `settings` override its keys: `steps`, `minutes`, `seed`,
    `inputs` and all the others. `minutes` covers the whole call, or counts from `started` on
    `time.monotonic`. `validation` lists scenes, or is `none`.
    """
    started = time.monotonic() if started is None else started
    dataset = open_dataset(data)
    chosen = chosen_config(dataset, config, settings)
    run = None if out is None else Path(out)
    if run:
        _check_folder(run, overwrite)
    split = dataset.split(validation, scenes)
    with torch.random.fork_rng(devices=[]), bounded_cache(_GDAL_CACHE_MB):
        return _train(dataset, split, make_plan(chosen, dataset, split), run, started)


def _train(data: Dataset, split: Split, plan: Plan, run: Path | None, started: float) -> Model:
    config = plan.config
    _announce(plan, data, split)
    networks = Networks(data, split, config, started)
    networks.fit_all()
    # A scene cut into blocks counts as trained on, but its held-out regions are not.
    inherited: dict[str, Role] = dict.fromkeys(sorted(learnt_scenes(config)), "train")
    roles = _roles(data, split, networks.pseudo_labelled) | inherited

    def stored(tuning: Tuning) -> Model:
        members = [member for fold in networks.folds for member in fold.members]
        model = _with_roles(tuning.model(members, config, networks.folds[0].layout), roles)
        if run:
            (run / METRICS_FILE).unlink(missing_ok=True)
            model.save(run / MODEL_FILE)
            write_text(run / CONFIG_FILE, plan.to_toml())
        return model

    model = stored(Tuning(config.rules))  # now, so that a failure below does not cost the networks
    with tempfile.TemporaryDirectory(prefix=".satseg-", dir=run) as folder:
        recordings = record(networks.folds, data, config, Path(folder))
        if config.tune:
            model = stored(tune(recordings, data, config))
            _announce_tuning(model, config)
        out_of_fold = cross_validate(recordings, data, config)
    predictor = _with_roles(model, inherited).predictor(networks.validation.options)
    scored = networks.validation.score(predictor, data, run)
    if run:
        metrics = _metrics(plan, networks, scored, out_of_fold)
        write_text(run / METRICS_FILE, json.dumps(metrics, indent=1) + "\n")
    if out_of_fold:
        log.info("out of fold, one fold's networks at a time: %s", out_of_fold)
    return replace(model, score=scored or out_of_fold)


def _check_folder(run: Path, overwrite: bool) -> None:
    """Find out before training, not after, that the result has nowhere to go."""
    taken = [name for name in (MODEL_FILE, CONFIG_FILE, METRICS_FILE) if (run / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{run} already holds {taken[0]}. Choose another --out, or add --overwrite."
        )
    require_writable(run)


def _announce(plan: Plan, data: Dataset, split: Split) -> None:
    in_blocks = any(region is not None for region in split.validation.values())
    log.info("inputs: %s", listing(plan.config.inputs or (), 32))
    log.info("classes: %s", listing(plan.config.classes or ()))
    if unlabelled := sorted(set(data) - set(data.labelled_ids)):
        fate = "pseudo-labelled where predicted" if plan.config.pseudo_labels else "not used"
        log.info("unlabelled, so %s: %s", fate, listing(unlabelled, 8))
    log.info("training scenes: %s", listing(split.train, 4))
    log.info("held out: %s%s", "blocks of " * in_blocks, listing(split.validation, 8))
    for reason in plan.reasons:
        log.info("plan: %s", reason)


def _announce_tuning(model: Model, config: Config) -> None:
    for name, rule in model.spec.decoding.rules.items():
        if rule != config.rules.get(name):
            area = f", at least {rule.min_area_px:g} px" if rule.min_area_px else ""
            log.info("fitted for %s: threshold %s%s", name, rule.threshold or "as it was", area)


def _with_roles(model: Model, roles: dict[str, Role]) -> Model:
    return replace(model, spec=model.spec.model_copy(update={"roles": roles}))


def _roles(data: Dataset, split: Split, pseudo_labelled: set[str]) -> dict[str, Role]:
    roles: dict[str, Role] = dict.fromkeys(split.validation, "validation")
    roles |= dict.fromkeys([*split.train, *sorted(pseudo_labelled)], "train")
    return {fingerprint(data[scene_id]): role for scene_id, role in roles.items()}


def _metrics(
    plan: Plan, networks: Networks, scored: Score | None, out_of_fold: Score | None
) -> dict[str, Any]:
    tta = networks.validation.options.tta or plan.config.tta
    return {
        "plan": plan.reasons,
        "validation": scored and scored.to_dict() | {"tta": tta},
        "cross_validation": out_of_fold and out_of_fold.to_dict(),
        "training": {
            "scenes": list(networks.split.train),
            "steps": sum(record["steps"] for record in networks.records),
            "networks": networks.records,
        },
    }
