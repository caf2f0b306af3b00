"""Fitting all the networks of a run, fold by fold, within one budget."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

import torch

from satseg.core.config import Config
from satseg.core.description import Layout
from satseg.core.errors import InputError, listing
from satseg.datasets.census import take_census
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions, Split, clear_of
from satseg.model.member import Member, PredictOptions
from satseg.model.spec import fingerprint
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.fit import Trainer, fit
from satseg.training.pseudo import pseudo_maps
from satseg.training.setup import Setup, set_up
from satseg.training.transfer import learnt_scenes
from satseg.vectors.labels import MergedLabels
from satseg.workflows.validation import Validation

log = logging.getLogger(__name__)

_TUNING_SHARE = 0.15
_MOST_FOR_SCORING = 0.3  # of a network's time
_CLOSING_SECONDS, _CLOSING_SHARE = 2.5, 0.01  # kept back from a budget, for saving and exiting
_FOLD_REMEDY = "Tuning and the out-of-fold score rest on no more than that: allow more time"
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
    folds: list[Fold] = field(default_factory=list, init=False)
    records: list[dict[str, Any]] = field(default_factory=list, init=False)
    pseudo_labelled: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self._options = PredictOptions(device=self.config.device, range_check=False)
        self.validation = Validation(self.split.validation, self._options)
        self._count = self.config.folds * len(self.config.member_configs())
        budget_s = 60 * (self.config.minutes or math.inf)
        self._end = self.started + budget_s * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        self._for_scoring_s = _MOST_FOR_SCORING * budget_s / self._count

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
                self._fit_one(
                    config.model_copy(update={"seed": config.seed + len(self.records)}), ground
                )

    def _grounds(self) -> Sequence[Split]:
        count, divider = self.config.folds, self.data.divider(self.split.train)
        if count > 1:
            return divider.splits([1 / count] * count, "fewer folds")
        if self.config.tune:
            return divider.splits([_TUNING_SHARE], "--set tune=false")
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

    def _fit_one(self, config: Config, ground: Split) -> None:
        torch.manual_seed(config.seed)
        setup = set_up(self.data, ground.train, config, self._pseudo_ground(config, ground))
        spec, network = setup.member.spec, setup.member.network
        hardware = choose_hardware(network, config.device, config.precision)
        number = f" ({len(self.records) + 1} of {self._count})" * (self._count > 1)
        weights = sum(weight.numel() for weight in network.parameters())
        log.info("training %s weights on %s%s", f"{weights:,}", hardware, number)
        batches, deadline = Batches(setup, config, hardware), self._deadline(setup, config)
        trainer = Trainer(network, config, hardware, exclusive=spec.exclusive)
        history = fit(trainer, batches, steps=config.steps, deadline=deadline)
        self.folds[-1].members += [Member(spec, snapshot) for snapshot in trainer.finish()]
        shares = dict(zip(spec.classes, setup.sampler.class_shares.tolist(), strict=True))
        self.records.append(
            {"scenes": list(ground.train), "hardware": str(hardware), "class_shares": shares}
            | asdict(history)
        )

    def _pseudo_ground(self, config: Config, ground: Split) -> Regions:
        """Unlabelled scenes may overlap held-out ones, and are kept off their ground too."""
        held = dict.fromkeys([*self.split.validation, *ground.validation])
        ids = list(pseudo_maps(self.data, config))
        regions = clear_of(held, self.data, ids, self.data.twins)
        if ids and not regions:
            log.warning("no pseudo-labels are used: all lie on held-out ground")
        self.pseudo_labelled |= regions.keys()
        return regions

    def _deadline(self, setup: Setup, config: Config) -> float:
        """An equal share of the time that is left, less what predicting with it will take."""
        fold, member, copies = self.folds[-1], setup.member, config.snapshots
        allowed_s = self._for_scoring_s / max(
            bool(fold.held_out.regions) + bool(self.validation.regions), 1
        )
        self.validation = self.validation.planned(
            member, self.data, allowed_s, copies=copies, passes=1
        )
        fold.held_out = fold.held_out.planned(
            member, self.data, allowed_s, copies=copies, passes=copies + _REPLAYS
        )
        now, scoring_s = time.monotonic(), self.validation.seconds + fold.held_out.seconds
        seconds = (self._end - now) / (self._count - len(self.records)) - scoring_s
        self._end -= scoring_s
        if seconds < 0:
            log.warning("preparing took all of the time, so the network gets one step: allow more")
        return now + seconds
