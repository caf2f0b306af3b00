"""The Muon optimizer of Keller Jordan and others, for convolutional networks.

Each filter bank moves along its momentum with all singular values brought near 1, so that weak
directions are learnt as fast as strong ones. torch's own Muon takes matrices only.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ITERATIONS = 4
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # of the Newton-Schulz step, as published
_ADAM_STEP_SIZE = 0.2  # the typical root mean square of Adam's step, so that rates carry over


class Muon(torch.optim.Optimizer):
    """Muon for spatial filters, and AdamW for biases, norms and the other weights."""

    def __init__(
        self, weights: Iterable[nn.Parameter], weight_decay: float, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the orthogonalisation, which needs little precision."""
        everything = list(weights)
        super().__init__(everything, {"lr": 0, "weight_decay": weight_decay})
        self._momenta = {w: torch.zeros_like(w) for w in everything if _is_filter_bank(w)}
        others = [weight for weight in everything if weight not in self._momenta]
        self._adam, self._dtype = torch.optim.AdamW(others, weight_decay=0, foreach=True), dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for weight, momentum in self._momenta.items():
            if weight.grad is not None:
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                # In this order of axes, channels-last weights flatten without a copy.
                ahead = weight.grad.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
                direction = orthogonalised(ahead.flatten(1).to(self._dtype))
                size = rate * _ADAM_STEP_SIZE * max(direction.shape) ** 0.5
                weight.mul_(1 - rate * decay)
                weight.sub_(direction.reshape(ahead.shape).permute(0, 3, 1, 2), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values between about 0.7 and 1.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (torch.linalg.vector_norm(matrix) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        mix = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, mix, matrix, beta=linear)
    return matrix


def _is_filter_bank(weight: Tensor) -> bool:
    """Not 1 × 1 heads, and not depthwise filters, whose channels have nothing in common."""
    return weight.ndim == 4 and weight.shape[1] > 1 and weight.shape[-1] > 1
