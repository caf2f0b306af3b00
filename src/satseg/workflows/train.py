"""`satseg train`: from a data set to a RUN folder."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from satseg.core.atomic import refuse_overwriting, scratch_folder, unused_path
from satseg.core.config import Config
from satseg.core.errors import InputError, MissingError, listing
from satseg.core.geotiff import bounded_cache
from satseg.core.rules import Role
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset, Selection
from satseg.datasets.opening import Data, open_dataset
from satseg.datasets.splits import Split
from satseg.evaluation.summary import Score
from satseg.model.model import Model
from satseg.model.spec import fingerprint
from satseg.model.storage import MODEL_FILE, RESUME_FOLDER, model_path
from satseg.nets.team import ALONE, join_team
from satseg.training.transfer import learnt_scenes
from satseg.views.report import Evidence, write_report
from satseg.workflows.networks import Networks
from satseg.workflows.plan import Plan, chosen_config, make_plan
from satseg.workflows.recording import Tuning
from satseg.workflows.request import MACHINE_KEYS, Request, describe_request
from satseg.workflows.run_folder import CONFIG_FILE, LAST_GOOD_FILE, REPORT_FILE, RunFolder
from satseg.workflows.tuning import tune_and_cross_validate

log = logging.getLogger(__name__)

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

    The same call goes on with an interrupted run, or returns a finished one, unless `overwrite`.
    """
    started = time.monotonic() if started is None else started
    dataset = open_dataset(data)
    chosen = chosen_config(dataset, config, settings)
    folder = None if out is None else Path(out)
    if folder:
        _refuse_replacing_inputs(folder, config, chosen)
    split = dataset.split(validation, scenes)
    with join_team() as team, torch.random.fork_rng(devices=[]), bounded_cache(_GDAL_CACHE_MB):
        run = RunFolder(folder, team)
        with _quiet_unless(team.is_leader), run.locked() as scratch:
            request = team.decide(
                lambda: describe_request(chosen, dataset, split) if folder else {}
            )
            saved = None if overwrite else run.saved_plan(request)
            if not (overwrite or saved) and (finished := run.finished_model(request)):
                log.info("%s is finished already; --overwrite trains it again", folder)
                return finished
            if saved is None:
                saved = team.decide(lambda: _plan_state(chosen, dataset, split, team.size))
                run.begin(request, saved)
            on_this_machine = saved["config"] | chosen.model_dump(include=MACHINE_KEYS)
            plan = Plan(Config.parse(on_this_machine, "the saved plan"), saved["reasons"])
            return _train(
                Networks(dataset, split, plan.config, started, run), plan, request, scratch
            )


def default_run(data: Dataset, config: Config, split: Split, *, afresh: bool) -> Path:
    """Of `runs/run-N`, the one where this run was interrupted, or else a new one."""
    states = () if afresh else Path("runs").glob(f"run-*/{RESUME_FOLDER}")
    unfinished = sorted(states, key=lambda state: -state.stat().st_mtime)
    request = describe_request(config, data, split) if unfinished else {}
    for folder in (state.parent for state in unfinished):
        with suppress(InputError):  # it holds another run
            if RunFolder(folder, ALONE).saved_plan(request):
                break
    else:
        folder = unused_path("runs/run")
    log.info("training into --out %s", folder)
    return folder


def _plan_state(config: Config, data: Dataset, split: Split, processes: int) -> dict[str, Any]:
    plan = make_plan(config, data, split, processes)
    return {"config": plan.config.model_dump(mode="json"), "reasons": list(plan.reasons)}


def _train(networks: Networks, plan: Plan, request: Request, scratch: Path | None) -> Model:
    data, split, config, run = networks.data, networks.split, plan.config, networks.run
    _announce(plan, data, split)
    try:
        networks.fit_all()
    except (InputError, MissingError):
        run.abandon_if_empty()
        raise
    inherited: dict[str, Role] = dict.fromkeys(sorted(learnt_scenes(config)), "train")
    roles = _roles(data, split, networks.pseudo_labelled) | inherited
    tuning, out_of_fold = run.team.decide(lambda: _tuned(networks, roles, scratch))
    model = _assembled(networks, tuning, roles)
    run.store_model(model, plan.to_toml())
    if config.tune:
        _announce_tuning(model, config)
    # A scene cut into blocks counts as trained on, but its held-out regions are not.
    scored, evidence = _validate(_with_roles(model, inherited), networks, scratch)
    run.team.decide(lambda: _report(networks, plan, scored, out_of_fold, evidence))
    run.finish(_metrics(plan, networks, scored, out_of_fold) | {"request": request})
    if out_of_fold:
        log.info("out of fold, one fold's networks at a time: %s", out_of_fold)
    return replace(model, score=scored or out_of_fold)


def _assembled(networks: Networks, tuning: Tuning, roles: dict[str, Role]) -> Model:
    members = [member for fold in networks.folds for member in fold.members]
    return _with_roles(tuning.model(members, networks.config, networks.folds[0].layout), roles)


def _tuned(
    networks: Networks, roles: dict[str, Role], scratch: Path | None
) -> tuple[Tuning, Score | None]:
    try:
        with scratch_folder(scratch) as folder:
            return tune_and_cross_validate(networks.folds, networks.data, networks.config, folder)
    except Exception:
        if run := networks.run.path:  # a failure that repeats itself must not cost the networks
            _assembled(networks, Tuning(networks.config.rules), roles).save(run / LAST_GOOD_FILE)
            log.warning("the untuned model is %s", run / LAST_GOOD_FILE)
        raise


def _report(
    networks: Networks,
    plan: Plan,
    scored: Score | None,
    out_of_fold: Score | None,
    evidence: Evidence,
) -> None:
    if run := networks.run.path:
        write_report(
            run / REPORT_FILE,
            run.resolve().name,
            scored,
            evidence,
            out_of_fold=out_of_fold,
            losses=[record["losses"] for record in networks.records],
            reasons=plan.reasons,
            config=plan.config.to_toml(),
        )


def _validate(
    model: Model, networks: Networks, scratch: Path | None
) -> tuple[Score | None, Evidence]:
    """Each process scores some of the scenes, and their counts are added up."""
    whole, team = networks.validation, networks.run.team
    own = replace(whole, regions=dict(list(whole.regions.items())[team.rank :: team.size]))
    seen, evidence = Evidence(), Evidence()
    watch = seen.add if networks.run.path else None
    parts = list(filter(None, team.gather(lambda: own.score(model, networks.data, scratch, watch))))
    for part in team.gather(lambda: seen):
        evidence.join(part)
    fresh = [replace(part, trained_on=None) for part in parts if not part.is_training_ground]
    trained = [part if part.is_training_ground else part.trained_on for part in parts]
    return Score.by_role(fresh, list(filter(None, trained))) if parts else None, evidence


def _refuse_replacing_inputs(run: Path, source: object, config: Config) -> None:
    if isinstance(source, str | Path):
        refuse_overwriting(run / CONFIG_FILE, [source])
    parents = [model_path(own.start_from) for own in config.member_configs() if own.start_from]
    for name in (MODEL_FILE, LAST_GOOD_FILE):
        refuse_overwriting(run / name, parents)


@contextmanager
def _quiet_unless(speaks: bool) -> Iterator[None]:
    level = (root := logging.getLogger("satseg")).level
    root.setLevel(level if speaks else logging.ERROR)
    try:
        yield
    finally:
        root.setLevel(level)


def _announce(plan: Plan, data: Dataset, split: Split) -> None:
    log.info("inputs: %s", listing(plan.config.inputs or (), 32))
    log.info("classes: %s", listing(plan.config.classes or ()))
    if unlabelled := sorted(set(data) - set(data.labelled_ids)):
        fate = "pseudo-labelled where predicted" if plan.config.pseudo_labels else "not used"
        log.info("unlabelled, so %s: %s", fate, listing(unlabelled, 8))
    log.info("training scenes: %s", listing(split.train, 4))
    log.info("held out: %s", split.held_out_in_words)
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
        "tallies": (score := scored or out_of_fold) and score.tallies(),
    }
