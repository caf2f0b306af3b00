"""The rules of a plan: from measured data, the machine and the budget to config keys."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from satseg.core.config import Config
from satseg.core.errors import MissingError
from satseg.datasets.census import Census, take_census
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions
from satseg.nets.build import LEAN
from satseg.nets.hardware import choose_device
from satseg.nets.pretrained import DEFAULT_ENCODER, imagenet_weights
from satseg.nets.unet import DEPTH
from satseg.training.speed import training_speed
from satseg.vectors.labels import MergedLabels

_FEW_LABELLED_PX = 100_000
_RARE_SHARE = 0.02
_TINY_WIDTH_PX = 3
_LARGE_BUDGET_PX = 4e9
_NARROW, _WIDE = 16, 32
_USUAL_BATCH = {"cpu": (8, 96), "mps": (8, 96), "cuda": (16, 192)}  # patches, and their side
_USUAL_STEPS = 4000  # with a batch of the CPU's; both grow with the root of the budget
LEAST_SCENE_PX, MOST_DOWNSCALE = 256, 16
# The least and the most working pixels across the narrowest class, and the passes wanted over all
# ground. A line is known by its course, which takes many passes; an area by its texture.
_FOR_LINES, _FOR_AREAS = (4, 7, 300), (8, 64, 3)
_PASSES_A_SNAPSHOT, _LEAST_SNAPSHOT_PX, _MOST_SNAPSHOTS = 45, 5e7, 4
_NETWORK_KEYS = {"architecture", "encoder", "width", "depth"}


class Planner:
    """A key that the config states is never changed."""

    def __init__(
        self, config: Config, data: Dataset, regions: Regions, networks: int, processes: int
    ) -> None:
        self.config, self._data, self._regions = config, data, regions
        self._networks, self._processes = networks, processes
        self.reasons: list[str] = []

    def choose(self) -> tuple[Config, list[str]]:
        """The config with its open keys chosen, for one of the networks that share the budget."""
        self.choose_depth()
        if self.config.plan:
            self.choose_pixel_size()
            self.choose_network()
            self.choose_batch()
            self.choose_sampling()
            self.choose_schedule()
            self.choose_snapshots()
        self.drop_needless_freezing()
        settled = {"plan": False, "depth": self.config.depth or DEPTH}
        return self.config.model_copy(update=settled), self.reasons

    def choose_depth(self) -> None:
        if self._has_few_samples and self.config.depth is None and not self._has_encoder:
            self.config = self.config.model_copy(update={"depth": 1})
            self.reasons.append(
                f"depth = 1: sparse labels cover only {self._census.labelled_px:.0f} px, which a "
                "deep network would learn by their surroundings"
            )

    def choose_pixel_size(self) -> None:
        if self._is_sparse or not self._census.classes:
            return self._set("the labels do not show how large objects are", downscale=1.0)
        name, width = self._narrowest
        least_px, most_px, passes = _FOR_LINES if self._is_lines else _FOR_AREAS
        for_budget = round(math.sqrt(passes * self._census.labelled_px / self._budget_px))
        most = min(width // least_px, self._census.longest_side_px // LEAST_SCENE_PX)
        downscale = max(min(max(for_budget, width // most_px), most, MOST_DOWNSCALE), 1)
        return self._set(
            f"the narrowest class, {name}, is {width:.1f} px wide, and the budget then allows "
            f"about {_rounded(self._passes(downscale))} passes over the ground",
            downscale=float(downscale),
        )

    def choose_network(self) -> None:
        width = _WIDE if self._budget_px >= _LARGE_BUDGET_PX else _NARROW
        if self.config.pretrained and not self._is_stated(*_NETWORK_KEYS):
            self._choose_start()
        if self.config.architecture == LEAN or not self._has_encoder:
            self._set(f"a budget of {_rounded(self._budget_px / 1e6)} Mpx", width=width)

    def choose_batch(self) -> None:
        scale = 2 if self._batch_px >= 4 * _batch_px("cpu") else 1
        side, reason = 96 * scale, "room for objects and their surroundings"
        if self._is_tiny and not self._is_sparse:
            side, reason = (
                64 * scale,
                f"{self._narrowest[0]} is tiny: many places beat much context",
            )
        whole = max(16 * math.ceil(self._census.longest_side_px / self.config.downscale / 16), 32)
        self._set(
            reason if side <= whole else "the scenes are no larger", patch_px=min(side, whole)
        )
        batch_size = int(np.clip(2 * round(self._batch_px / self.config.patch_px**2 / 2), 4, 256))
        batch_size += -batch_size % (2 * self._processes)
        steps = self.config.steps or self._budget_px / batch_size / self.config.patch_px**2
        self._set(f"for about {_rounded(steps)} steps", batch_size=batch_size)

    def choose_sampling(self) -> None:
        if self._has_few_samples:
            return
        self._set(
            "new ground differs in heading, scale and light",
            warp_share=0.75 if self._is_lines else 0.5,
            radiometry=0.5,
        )
        shares = {name: found.share for name, found in self._census.classes.items()}
        if shares and shares[rarest := min(shares, key=shares.__getitem__)] < _RARE_SHARE:
            self._set(
                f"{rarest} covers {100 * shares[rarest]:.2g}% of the ground, so most batches "
                "lack it and it is easily missed",
                jaccard_memory=0.9,
                tversky=0.5 if self._data.labels.exclusive else 0.7,
            )

    def choose_schedule(self) -> None:
        if self.config.start_from:
            self._set("small steps keep what the model knows", learning_rate=0.001)
        elif self._has_encoder and self.config.pretrained:
            self._set("small steps keep what the encoder knows", encoder_rate=0.25)
        if self.config.optimizer == "muon":
            self._set(
                "Muon, falling to zero as the budget ends", learning_rate=0.004, weight_decay=0.05
            )

    def choose_snapshots(self) -> None:
        """Only for coarse pixels, on which several networks still predict quickly."""
        if self.config.downscale > 1:
            self._choose_fresh_snapshots(_LEAST_SNAPSHOT_PX)

    def _choose_fresh_snapshots(self, least_px_each: float) -> None:
        for_ground = self._passes(self.config.downscale) / _PASSES_A_SNAPSHOT
        count = int(min(for_ground, self._budget_px / least_px_each, _MOST_SNAPSHOTS))
        if count > 1 and self._networks == 1 and not self._is_stated("snapshots"):
            reason = "one long schedule would learn so little ground by heart"
            self._set(reason, snapshots=count, fresh_snapshots=True)

    def drop_needless_freezing(self) -> None:
        has_learnt = self.config.start_from or (self._has_encoder and self.config.pretrained)
        if self.config.frozen_share and not has_learnt:
            self.config = self.config.model_copy(update={"frozen_share": 0})
            self.reasons.append("frozen_share = 0: this network starts from random weights")

    def _choose_start(self) -> None:
        if self._is_lines and self.config.downscale > 1:
            return self._set(
                "from scratch: the classes are lines, and coarse pixels show little of the texture "
                "that pretrained weights know",
                architecture="unet",
            )
        return self._choose_pretrained(DEPTH)

    def _choose_pretrained(self, depth: int) -> None:
        try:
            imagenet_weights(DEFAULT_ENCODER, depth - 1)
        except MissingError:
            return self._set(
                "from scratch: pretrained weights could not be fetched, as happens offline",
                architecture="unet",
            )
        return self._set(
            "pretrained on ImageNet, which teaches textures that a short run cannot",
            architecture=LEAN,
            encoder=DEFAULT_ENCODER,
        )

    def _set(self, reason: str, **values: Any) -> None:
        if open_keys := {key: v for key, v in values.items() if not self._is_stated(key)}:
            self.config = self.config.model_copy(update=open_keys)
            shown = (
                f"{k} = {v:g}" if isinstance(v, float) else f"{k} = {str(v).lower()}"
                for k, v in open_keys.items()
            )
            self.reasons.append(f"{', '.join(shown)}: {reason}")

    def _passes(self, downscale: float) -> float:
        return self._budget_px * downscale**2 / max(self._census.labelled_px, 1)

    def _is_stated(self, *keys: str) -> bool:
        stated = self.config.model_fields_set
        return any(key in stated and getattr(self.config, key) is not None for key in keys)

    @property
    def _has_encoder(self) -> bool:
        return bool(self.config.encoder) or self.config.architecture.lower() != "unet"

    @property
    def _is_sparse(self) -> bool:
        return bool(self._data.description.labels and self._data.description.labels.sparse)

    @property
    def _has_few_samples(self) -> bool:
        return self._is_sparse and self._census.labelled_px < _FEW_LABELLED_PX

    @property
    def _is_lines(self) -> bool:
        return all(found.is_lines for found in self._census.classes.values())

    @property
    def _is_tiny(self) -> bool:
        least_px = _TINY_WIDTH_PX * self.config.downscale
        return bool(self._census.classes) and self._narrowest[1] < least_px

    @property
    def _narrowest(self) -> tuple[str, float]:
        return min(((n, c.width_px) for n, c in self._census.classes.items()), key=lambda c: c[1])

    @cached_property
    def _census(self) -> Census:
        labels = MergedLabels(self._data.labels, self.config.learn_as)
        return take_census(self._data, labels, self._regions, self.config.classes or ())

    @cached_property
    def _device(self) -> str:
        return kind if (kind := choose_device(self.config.device).type) in _USUAL_BATCH else "cpu"

    @cached_property
    def _budget_px(self) -> float:
        """The pixels that one network will be trained on. With `steps`, nothing is timed."""
        config = self.config
        if config.minutes is None:
            side = config.patch_px if self._is_stated("patch_px") else _USUAL_BATCH[self._device][1]
            stated = self._is_stated("batch_size")
            return (config.steps or 1) * (config.batch_size * side**2 if stated else self._batch_px)
        # With no network stated, the narrow U-Net stands for either that may be chosen.
        timed = config if self._is_stated("width") else config.model_copy(update={"width": _NARROW})
        speed = training_speed(timed, *_USUAL_BATCH[self._device])
        self.reasons.append(f"this machine trains at about {_rounded(speed / 1e3)} kpx/s")
        return 0.85 * 60 * config.minutes * speed * self._processes / self._networks

    @property
    def _batch_px(self) -> float:
        if self.config.minutes is None:
            return _batch_px(self._device)
        grown = math.sqrt(self._budget_px * _batch_px("cpu") / _USUAL_STEPS)
        return float(
            np.clip(
                grown, _batch_px(self._device) / 2, 4 * _batch_px(self._device) * self._processes
            )
        )


def _batch_px(device: str) -> int:
    patches, side = _USUAL_BATCH[device]
    return patches * side**2


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"
