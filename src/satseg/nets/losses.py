"""Cross-entropy minus the log of a soft Jaccard index."""

import torch
from torch import Tensor
from torch.nn import functional


def jaccard_loss(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    exclusive: bool = False,
    per_class_log: bool = True,
    smoothing_px: float = 1,
) -> Tensor:
    """BCE − log J, with J = Σyp / (Σy + Σp − Σyp) summed over the batch for each class.

    `logits` and `targets` are (batch, class, row, column); `weights` has one channel and is 0
    where nothing is known. With the log taken per class, a rare class counts as much as a common
    one. `exclusive` classes use softmax and its cross-entropy.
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
    union = ((probabilities + targets) * weights).sum(pixels) - intersection
    jaccard = (intersection + smoothing_px) / (union + smoothing_px)
    return mean_entropy - (jaccard.log().mean() if per_class_log else jaccard.mean().log())
