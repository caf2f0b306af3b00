"""Cross-entropy minus the log of a soft Jaccard index."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


class Memory:
    """Gives a batch's sums the value of their running mean, and leaves them their own gradient.

    A rare class is absent from most small batches, whose Jaccard then only teaches the network to
    predict nothing. With running sums, each batch pulls as it would on the score of all ground.
    """

    def __init__(self, kept_share: float) -> None:
        self._kept_share = kept_share
        self._mean: Tensor | None = None

    def __call__(self, sums: Tensor) -> Tensor:
        now = sums.detach()
        self._mean = now if self._mean is None else now.lerp(self._mean, self._kept_share)
        return self._mean + (sums - now)


def jaccard_loss(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    exclusive: bool = False,
    per_class_log: bool = True,
    smoothing_px: float = 1,
    tversky: float = 0.5,
    memory: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """BCE − log J, with J = Σyp / (Σy + Σp − Σyp) summed over the batch for each class.

    `logits` and `targets` are (batch, class, row, column); `weights` has one channel and is 0
    where nothing is known. With the log taken per class, a rare class counts as much as a common
    one. `exclusive` classes use softmax and its cross-entropy. `tversky` is the share of the blame
    that goes to missed pixels rather than false ones. `memory` is a `Memory`.
    """
    # Half-precision sums overflow on a single large patch.
    logits, targets, weights = logits.float(), targets.float(), weights.float()
    logits = torch.where(weights > 0, logits, 0)
    if exclusive:
        log_probabilities = logits.log_softmax(dim=1)
        probabilities = log_probabilities.exp()
        entropy = -(targets * log_probabilities).sum(dim=1, keepdim=True)
    else:
        probabilities = logits.sigmoid()
        entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    mean_entropy = (entropy * weights).sum() / (weights.sum() * entropy.shape[1]).clamp(min=1)

    pixels = (0, 2, 3)
    intersection = (probabilities * targets * weights).sum(pixels)
    false = (probabilities * weights).sum(pixels) - intersection
    missed = (targets * weights).sum(pixels) - intersection
    union = intersection + 2 * (1 - tversky) * false + 2 * tversky * missed
    if memory:
        intersection, union = memory(torch.stack([intersection, union]))
    jaccard = (intersection + smoothing_px) / (union + smoothing_px)
    return mean_entropy - (jaccard.log().mean() if per_class_log else jaccard.mean().log())
