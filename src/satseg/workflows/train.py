"""`satseg train`: from a data set to a RUN folder."""

import json
import logging
import math
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from satseg.core.atomic import require_writable, write_text
from satseg.core.config import Config, load_config
from satseg.core.errors import InputError, listing
from satseg.core.geotiff import bounded_cache
from satseg.core.rules import Decoding, Role
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.datasets.splits import Split
from satseg.model.member import Member, PredictOptions
from satseg.model.model import Model
from satseg.model.spec import ModelSpec, fingerprint
from satseg.model.storage import MODEL_FILE
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.fit import Trainer, fit
from satseg.training.setup import set_up
from satseg.workflows.plan import resolve
from satseg.workflows.validation import plan_validation

log = logging.getLogger(__name__)

CONFIG_FILE, METRICS_FILE = "config.toml", "metrics.json"
_CLOSING_SECONDS, _CLOSING_SHARE = 2.5, 0.01  # kept back from a budget, for saving and exiting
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
    given = {key: value for key, value in settings.items() if value is not None}
    chosen = load_config(config or dataset.default_config, given)
    run = None if out is None else Path(out)
    if run:
        _check_folder(run, overwrite)
    split = dataset.split(validation, scenes)
    chosen = resolve(chosen, dataset, split)
    with torch.random.fork_rng(devices=[]), bounded_cache(_GDAL_CACHE_MB):
        torch.manual_seed(chosen.seed)
        return _train(dataset, split, chosen, run, started)


def _train(data: Dataset, split: Split, config: Config, run: Path | None, started: float) -> Model:
    setup = set_up(data, split.train, config)
    member = setup.member
    hardware = choose_hardware(member.network, config.device, config.precision)
    _announce(member, data, split, hardware)
    batches = Batches(setup.grounds, setup.sampler, member.spec, config, hardware)
    budget_s = config.minutes and config.minutes * 60
    options = PredictOptions(device=config.device, range_check=False)
    validation = plan_validation(member, data, split.validation, options, budget_s)
    deadline = math.inf
    if budget_s:
        deadline = started + budget_s * (1 - _CLOSING_SHARE) - validation.seconds - _CLOSING_SECONDS
        if deadline < time.monotonic():
            log.warning("preparing took all of the time, so the model gets one step: allow more")
    trainer = Trainer(member.network, config, hardware, exclusive=member.spec.exclusive)
    history = fit(trainer, batches, steps=config.steps, deadline=deadline)
    member.network.cpu().eval().zero_grad()

    model = Model(_model_spec(member, data, split, config), [member])
    if run:  # before validation, whose failure should not cost the model
        (run / METRICS_FILE).unlink(missing_ok=True)
        model.save(run / MODEL_FILE)
        write_text(run / CONFIG_FILE, config.to_toml())
    # A scene cut into blocks counts as trained on, but these regions of it are not.
    scored = validation.run(
        replace(model, spec=model.spec.model_copy(update={"roles": {}})), data, run
    )
    shares = zip(member.spec.classes, setup.sampler.class_shares.tolist(), strict=True)
    metrics = {
        "validation": scored and scored.to_dict() | {"tta": validation.options.tta or config.tta},
        "training": {
            "scenes": list(split.train),
            "hardware": str(hardware),
            "class_shares": dict(shares),
        }
        | asdict(history),
    }
    if run:
        write_text(run / METRICS_FILE, json.dumps(metrics, indent=1) + "\n")
    return replace(model, score=scored)


def _check_folder(run: Path, overwrite: bool) -> None:
    """Find out before training, not after, that the result has nowhere to go."""
    taken = [name for name in (MODEL_FILE, CONFIG_FILE, METRICS_FILE) if (run / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{run} already holds {taken[0]}. Choose another --out, or add --overwrite."
        )
    require_writable(run)


def _announce(member: Member, data: Dataset, split: Split, hardware: object) -> None:
    parameters = sum(weight.numel() for weight in member.network.parameters())
    in_blocks = any(region is not None for region in split.validation.values())
    log.info("inputs: %s", listing(member.spec.inputs, 32))
    log.info("classes: %s", listing(member.spec.classes))
    if unlabelled := sorted(set(data) - set(data.labelled_ids)):
        log.info("unlabelled, so not used: %s", listing(unlabelled, 8))
    log.info("training scenes: %s", listing(split.train, 4))
    log.info("held out: %s%s", "blocks of " * in_blocks, listing(split.validation, 8))
    log.info("training %s weights on %s", f"{parameters:,}", hardware)


def _model_spec(member: Member, data: Dataset, split: Split, config: Config) -> ModelSpec:
    roles: dict[str, Role] = dict.fromkeys(split.validation, "validation")
    roles |= dict.fromkeys(split.train, "train")
    return ModelSpec(
        members=(member.spec,),
        decoding=Decoding(exclusive=member.spec.exclusive, rules=config.rules),
        band_rules=config.band_rules,
        layout=data.layout(data[next(iter(split.train))]),
        roles={fingerprint(data[scene_id]): role for scene_id, role in roles.items()},
    )
