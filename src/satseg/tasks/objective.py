"""The loss of a batch, for areas and for objects."""

import torch
from torch import Tensor

from satseg.core.config import Config
from satseg.nets.losses import Memory, Pool, jaccard_loss
from satseg.nets.maps import BOX_CHANNELS

_BOX_WEIGHT = 0.5


class Objective:
    """`pool` sums a tensor over all the processes that share the batch."""

    def __init__(self, config: Config, *, exclusive: bool, pool: Pool) -> None:
        self._config, self._exclusive, self._pool = config, exclusive, pool
        self.memory = Memory(config.jaccard_memory)

    def __call__(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        task = self._of_objects if self._config.task == "detection" else self._of_areas
        return task(logits.float(), targets, weights)

    def _of_areas(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        if self._exclusive:
            targets = _shares(targets, with_background=logits.shape[1] > targets.shape[1])
        return jaccard_loss(
            logits,
            targets,
            weights,
            exclusive=self._exclusive,
            per_class_log=self._config.jaccard_log == "per-class",
            smoothing_px=self._config.jaccard_smoothing_px,
            tversky=self._config.tversky,
            memory=self.memory,
            pool=self._pool,
        )

    def _of_objects(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy − log J as for areas, with squares in J so that a bell is its optimum."""
        classes = len(self._config.classes or ())
        heat, logs = targets[:, :classes], logits[:, : classes + 1].log_softmax(dim=1)
        chances, pixels = logs[:, :classes].exp(), (0, 2, 3)
        entropy = -(_shares(heat, with_background=True) * logs * weights).sum()
        entropy, known = self._pool(torch.stack([entropy, weights.sum()]))
        shared, apart = chances * heat * weights, (chances - heat).square() * weights
        shared, apart = self.memory(
            self._pool(torch.stack([shared.sum(pixels), apart.sum(pixels)]))
        )
        smoothed = shared + self._config.jaccard_smoothing_px
        loss: Tensor = entropy / known.clamp(min=1) + (apart / smoothed).log1p().mean()
        if targets.shape[1] == classes:
            return loss
        return loss + _BOX_WEIGHT * self._of_boxes(logits, targets[:, classes:], weights)

    def _of_boxes(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        weights = weights * targets[:, -1:]
        errors = (logits[:, -BOX_CHANNELS:] - targets[:, :-1]).abs() * weights
        error, weight = self._pool(torch.stack([errors.sum(), weights.sum()]))
        return torch.div(error, weight.clamp(min=1))


def _shares(targets: Tensor, *, with_background: bool) -> Tensor:
    """Exclusive targets that sum to 1, also where labels overlap."""
    if with_background:
        targets = torch.cat([targets, (1 - targets.sum(dim=1, keepdim=True)).clamp(min=0)], dim=1)
    return targets / targets.sum(dim=1, keepdim=True).clamp(min=1e-6)
