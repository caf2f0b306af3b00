"""Layers that give the results of torch's own in less time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Along one axis, which of a convolution's three taps each offset of the transposed one sums.
_TAPS_PER_OFFSET = [[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]]


def _bits(values: Tensor) -> Tensor:
    """Floats as integers, which keep their sign, and the order of the positive ones."""
    return values.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[values.element_size()])


class _ExpElu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = x.exp().sub_(1)
        bits = _bits(result)
        torch.clamp(_bits(x), bits.new_zeros(()), bits, out=bits)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (result,) = ctx.saved_tensors
        slope_less_one = _bits(result).clamp(max=0).view(result.dtype)
        return torch.addcmul(gradient, gradient, slope_less_one, out=slope_less_one)


class FastElu(nn.Module):
    """ELU as min(max(x, 0), exp(x) − 1). On a CPU, torch's own is up to twenty times slower.

    Comparing the bits spares bfloat16 its conversions to float32 and back.
    """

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
        spread = torch.tensor(_TAPS_PER_OFFSET, dtype=torch.float32)
        self.spread = nn.Buffer(torch.kron(spread, spread), persistent=False)

    def kernels(self) -> tuple[Tensor, Tensor]:
        """The 4 × 4 weights for the coarse input, and the 3 × 3 ones for the skip connection."""
        taps, fine = torch.split(self.weight, [self.below, self.in_channels - self.below], dim=1)
        coarse = self.spread @ taps.flatten(2).permute(1, 2, 0).contiguous()
        return (
            coarse.view(self.below, 4, 4, -1).permute(0, 3, 1, 2),
            fine.contiguous(memory_format=torch.channels_last),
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
