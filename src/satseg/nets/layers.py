"""Layers that give the results of torch's own in less time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _ExpElu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        negative_part = x.clamp(max=0).exp_().sub_(1)
        result = torch.maximum(x, negative_part, out=negative_part)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *ctx.saved_tensors)


class FastElu(nn.Module):
    """ELU as max(x, exp(min(x, 0)) − 1): on a CPU, torch's `expm1` is ten times slower."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu":
            return functional.elu(x)
        return _ExpElu.apply(x)  # type: ignore[no-any-return]


class Merge(nn.Conv2d):
    """A 3 × 3 convolution of `cat([nearest_upsample(below), skip])`.

    Upsampling repeats each pixel four times, so on that part the nine taps meet only four
    distinct values. A transposed convolution with the taps summed does 4/9 of the arithmetic.
    """

    def __init__(self, below: int, skip: int, outputs: int) -> None:
        super().__init__(below + skip, outputs, 3, padding=1, bias=False)
        self.below = below

    def kernels(self) -> tuple[Tensor, Tensor]:
        """The weights for the coarse input and for the skip connection."""
        taps = functional.pad(self.weight[:, : self.below].flip(2, 3), (1, 1, 1, 1))
        taps = taps[:, :, 1:] + taps[:, :, :-1]
        taps = taps[..., 1:] + taps[..., :-1]
        last = torch.channels_last
        return (
            taps.transpose(0, 1).contiguous(memory_format=last),
            self.weight[:, self.below :].contiguous(memory_format=last),
        )

    def forward(self, pair: tuple[Tensor, Tensor]) -> Tensor:  # type: ignore[override]
        return _merge(*pair, *self.kernels(), self.bias)


class FrozenMerge(nn.Module):
    """A `Merge` whose weights no longer change, with its kernels worked out once."""

    def __init__(self, merge: Merge) -> None:
        super().__init__()
        self.coarse, self.fine = (nn.Parameter(kernel) for kernel in merge.kernels())
        self.bias = merge.bias

    def forward(self, pair: tuple[Tensor, Tensor]) -> Tensor:
        return _merge(*pair, self.coarse, self.fine, self.bias)


def _merge(
    below: Tensor, skip: Tensor, coarse: Tensor, fine: Tensor, bias: Tensor | None
) -> Tensor:
    merged = functional.conv2d(skip, fine, bias, padding=1)
    return merged.add_(functional.conv_transpose2d(below, coarse, stride=2, padding=1))
