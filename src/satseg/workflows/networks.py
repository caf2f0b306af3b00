"""Fitting all the networks of a run, fold by fold, within one budget."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import product
from typing import Any

import torch

from satseg.core.config import Config
from satseg.core.description import Layout
from satseg.core.errors import InputError, listing
from satseg.core.rules import Decoding
from satseg.datasets.census import take_census
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions, Split, clear_of
from satseg.model.member import Member, PredictOptions
from satseg.model.model import Model
from satseg.model.spec import MemberSpec, ModelSpec, fingerprint
from satseg.model.storage import build_member
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.fit import DivergedError, History, fit
from satseg.training.pseudo import pseudo_maps
from satseg.training.setup import Setup, set_up
from satseg.training.trainer import Trainer
from satseg.training.transfer import learnt_scenes
from satseg.vectors.labels import MergedLabels
from satseg.workflows.clock import Clock
from satseg.workflows.run_folder import LAST_GOOD_FILE, RunFolder
from satseg.workflows.validation import Validation

log = logging.getLogger(__name__)

TUNING_SHARES = {"segmentation": 0.15, "detection": 0.1}
_FOLD_REMEDY = "Tuning and the out-of-fold score rest on no more than that: allow more time"
_CHECKPOINT = "checkpoint"
_REPLAYS = 3  # of a fold: for fitting, cross-fitting and scoring


@dataclass
class Fold:
    """Networks, and the part of the training ground that none of them has seen."""

    held_out: Validation
    layout: Layout
    members: list[Member] = field(default_factory=list)


@dataclass
class Networks:
    """The work of a run so far. `validation` shrinks if the time is too short for all of it."""

    data: Dataset
    split: Split
    config: Config
    started: float
    run: RunFolder
    folds: list[Fold] = field(default_factory=list, init=False)
    records: list[dict[str, Any]] = field(default_factory=list, init=False)
    pseudo_labelled: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self._options = PredictOptions(device=self.config.device, range_check=False)
        self.validation = Validation(self.split.validation, self._options)
        self._count = self.config.folds * len(self.config.member_configs())
        self._clock = Clock(self.config.minutes, self.started, self._count)

    def fit_all(self) -> None:
        layout = self.data.layout(self.data[next(iter(self.split.train))])
        grounds = self._grounds()
        if grounds[0].validation:
            self._check_folds(grounds)
        for ground in grounds:
            self.folds.append(
                Fold(Validation(ground.validation, self._options, _FOLD_REMEDY), layout)
            )
            for config in self.config.member_configs():
                self._add(
                    config.model_copy(update={"seed": config.seed + len(self.records)}), ground
                )

    def _grounds(self) -> Sequence[Split]:
        count, divider = self.config.folds, self.data.divider(self.split.train)
        if count > 1:
            return divider.splits([1 / count] * count, "fewer folds")
        if self.config.tune:
            return divider.splits(
                [TUNING_SHARES[self.config.task or "segmentation"]], "--set tune=false"
            )
        return [Split(self.split.train, {})]

    def _check_folds(self, folds: Sequence[Split]) -> None:
        """Each fold must be new to its networks, and leave them something to learn."""
        data, learnt = self.data, learnt_scenes(self.config)
        if seen := [i for f in folds for i in f.validation if fingerprint(data[i]) in learnt]:
            raise InputError(
                f"the model of start_from was trained on {listing(dict.fromkeys(seen), 4)}, "
                "which cannot be held out for folds or tune. Drop those, or choose other --scenes."
            )
        if self.config.pseudo_labels:
            log.warning("a model that made pseudo-labels and knew the folds flatters their scores")
        labels = MergedLabels(data.labels, self.config.learn_as)
        for fold, member in product(folds, self.config.member_configs()):
            if not take_census(data, labels, fold.train, member.classes or ()).classes:
                raise InputError(
                    f"all of {listing(member.classes or ())} lies in {listing(fold.validation, 4)}"
                    ", so the network that holds this out has nothing to learn. Label more, or "
                    "train without folds and tune."
                )

    def _add(self, config: Config, ground: Split) -> None:
        """Take the network from an earlier attempt at this run, or else fit it."""
        name, pseudo = f"network-{len(self.records)}", self._pseudo_ground(config, ground)
        is_new = (done := self.run.load(name)) is None
        if done is None:
            torch.manual_seed(config.seed)
            done = self._fit(set_up(self.data, ground.train, config, pseudo), config)
            self.run.save(name, done)
        spec = MemberSpec.parse_json(done["spec"], name)
        members = [build_member(spec, weights, name) for weights in done["snapshots"]]
        if not is_new:
            self._reserve_scoring(members[0], config)
            self._clock.set_back(done["seconds_left"])
        self.folds[-1].members += members
        self.records.append({"scenes": list(ground.train)} | done["record"])

    def _fit(self, setup: Setup, config: Config) -> dict[str, Any]:
        spec, network, team = setup.member.spec, setup.member.network, self.run.team
        hardware = choose_hardware(network, config.device, config.precision)
        number = f" ({len(self.records) + 1} of {self._count})" * (self._count > 1)
        weights = sum(weight.numel() for weight in network.parameters())
        log.info("training %s weights on %s%s", f"{weights:,}", hardware, number)
        batches = Batches(setup, config, hardware, team)
        self._reserve_scoring(setup.member, config)
        trainer = Trainer(network, config, hardware, exclusive=spec.exclusive, team=team)
        history, deadline = self._resume(trainer)

        checkpoint = partial(self._save_checkpoint, trainer, deadline) if self.run.path else None
        try:
            if history.progress < 1:
                fit(trainer, batches, config.steps, deadline, history, checkpoint)
        except DivergedError as error:
            raise DivergedError(f"{error}{self._keep_last_good(spec)}") from None
        shares = dict(zip(spec.classes, setup.sampler.class_shares.tolist(), strict=True))
        record = {"hardware": str(hardware), "processes": team.size, "class_shares": shares}
        return {
            "spec": spec.model_dump_json(),
            "snapshots": trainer.finish(),
            "record": record | {k: v for k, v in asdict(history).items() if k != "progress"},
            "seconds_left": self._clock.seconds_left,
        }

    def _resume(self, trainer: Trainer) -> tuple[History, float]:
        """The network's history and deadline. The clock stood still since the checkpoint."""
        now = time.monotonic()
        if (saved := self._checkpoint()) is None:
            return History(), now + self._clock.seconds_for_fitting()
        trainer.restore(saved["trainer"])
        log.info("resuming from step %d", saved["history"]["steps"])
        self._clock.set_back(saved["seconds_left"])
        return History(**saved["history"]), now + saved["seconds_to_fit"]

    def _save_checkpoint(self, trainer: Trainer, deadline: float, history: History) -> None:
        state = {
            "number": len(self.records),
            "trainer": trainer.state(),
            "history": asdict(history),
            "seconds_to_fit": deadline - time.monotonic(),
            "seconds_left": self._clock.seconds_left,
        }
        self.run.save(_CHECKPOINT, state)

    def _checkpoint(self) -> dict[str, Any] | None:
        saved = self.run.load(_CHECKPOINT)
        return saved if saved and saved["number"] == len(self.records) else None

    def _keep_last_good(self, spec: MemberSpec) -> str:
        """Save the checkpoint's network as a model, and say where."""
        if (saved := self._checkpoint()) is None or self.run.path is None:
            return ""
        member = build_member(spec, saved["trainer"]["network"], _CHECKPOINT)
        decoding, path = Decoding(exclusive=spec.exclusive), self.run.path / LAST_GOOD_FILE
        whole = ModelSpec(members=(spec,), decoding=decoding, layout=self.folds[-1].layout)
        self.run.team.decide(lambda: Model(whole, [member]).save(path))
        return f" The last good model, of step {saved['history']['steps']}, is {path}."

    def _pseudo_ground(self, config: Config, ground: Split) -> Regions:
        """Unlabelled scenes may overlap held-out ones, and are kept off their ground too."""
        held = dict.fromkeys([*self.split.validation, *ground.validation])
        ids = list(pseudo_maps(self.data, config))
        regions = clear_of(held, self.data, ids, self.data.twins)
        if ids and not regions:
            log.warning("no pseudo-labels are used: all lie on held-out ground")
        self.pseudo_labelled |= regions.keys()
        return regions

    def _reserve_scoring(self, member: Member, config: Config) -> None:
        """Keep back the time that predicting with this network will take."""
        fold, copies = self.folds[-1], config.snapshots
        uses = bool(fold.held_out.regions) + bool(self.validation.regions)
        allowed_s = self._clock.most_for_scoring_s / max(uses, 1)
        self.validation, fold.held_out = self.run.team.decide(
            lambda: [
                ground.planned(member, self.data, allowed_s, copies=copies, passes=passes)
                for ground, passes in ((self.validation, 1), (fold.held_out, copies + _REPLAYS))
            ]
        )
        self._clock.begin_network(self.validation.seconds + fold.held_out.seconds)
