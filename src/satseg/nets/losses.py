"""Cross-entropy minus the log of a soft Jaccard index."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Pool = Callable[[Tensor], Tensor]


class Memory:
    """Gives a batch's sums the value of their running mean, and leaves them their own gradient.

    A rare class is absent from most small batches, whose Jaccard then only teaches the network to
    predict nothing. With running sums, each batch pulls as it would on the score of all ground.
    """

    def __init__(self, kept_share: float) -> None:
        self._kept_share = kept_share
        self.mean: Tensor | None = None

    def __call__(self, sums: Tensor) -> Tensor:
        if not self._kept_share:
            return sums
        now = sums.detach()
        self.mean = now if self.mean is None else now.lerp(self.mean, self._kept_share)
        return self.mean + (sums - now)


def jaccard_loss(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    exclusive: bool = False,
    per_class_log: bool = True,
    smoothing_px: float = 1,
    tversky: float = 0.5,
    memory: Pool = lambda sums: sums,
    pool: Pool = lambda sums: sums,
) -> Tensor:
    """BCE − log J, with J = Σyp / (Σy + Σp − Σyp) summed over the batch for each class.

    `logits` and `targets` are (batch, class, row, column); `weights` has one channel and is 0
    where nothing is known. With the log taken per class, a rare class counts as much as a common
    one. `exclusive` classes use softmax and its cross-entropy. `tversky` is the share of the blame
    that goes to missed pixels rather than false ones. `memory` is a `Memory`, and `pool` sums over
    the processes that share the batch.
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
    total, known = pool(torch.stack([(entropy * weights).sum(), weights.sum() * entropy.shape[1]]))

    pixels = (0, 2, 3)
    intersection = (probabilities * targets * weights).sum(pixels)
    false = (probabilities * weights).sum(pixels) - intersection
    missed = (targets * weights).sum(pixels) - intersection
    union = intersection + 2 * (1 - tversky) * false + 2 * tversky * missed
    intersection, union = memory(pool(torch.stack([intersection, union])))
    jaccard = (intersection + smoothing_px) / (union + smoothing_px)
    log_jaccard = jaccard.log().mean() if per_class_log else jaccard.mean().log()
    loss: Tensor = total / known.clamp(min=1) - log_jaccard
    return loss
