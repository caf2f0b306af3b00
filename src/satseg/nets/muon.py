"""The Muon optimizer of Keller Jordan and others, for convolutional networks.

Each filter bank moves along its momentum with all singular values brought near 1, so that weak
directions are learnt as fast as strong ones. torch's own Muon takes matrices only.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS = 4
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # of the Newton-Schulz step, as published
_ADAM_STEP_SIZE = 0.2  # the typical root mean square of Adam's step, so that rates carry over


class Muon(torch.optim.Optimizer):
    """Muon for spatial filters, and AdamW for biases, norms and the other weights."""

    def __init__(self, weights: Iterable[Any], weight_decay: float, dtype: torch.dtype) -> None:
        """`dtype` is that of the orthogonalisation, which needs little precision."""
        super().__init__(weights, {"lr": 0, "weight_decay": weight_decay})
        groups = [group["params"] for group in self.param_groups]
        self._momenta = {
            w: torch.zeros_like(w) for own in groups for w in own if _is_filter_bank(w)
        }
        others = [{"params": [w for w in own if w not in self._momenta]} for own in groups]
        self._adam, self._dtype = torch.optim.AdamW(others, weight_decay=0, foreach=True), dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group, adam_group in zip(self.param_groups, self._adam.param_groups, strict=True):
            adam_group["lr"] = group["lr"]
            for weight in group["params"]:
                if weight.grad is not None and weight in self._momenta:
                    self._move(weight, weight.grad, group["lr"], group["weight_decay"])
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": list(self._momenta.values()), "adam": self._adam.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta.values(), state_dict["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state_dict["adam"])

    def _move(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        momentum = self._momenta[weight].lerp_(gradient, 1 - _MOMENTUM)
        # In this order of axes, channels-last weights flatten without a copy.
        ahead = gradient.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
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
