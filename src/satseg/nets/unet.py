"""The BatchNorm/ELU U-Net of the third-place DSTL solution."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from satseg.nets.layers import FastElu, Merge

DEPTH = 5


class UNet(nn.Module):
    """`depth` levels, each twice as wide as the one before. Sides must be multiples of 16."""

    size_multiple = 2 ** (DEPTH - 1)

    def __init__(self, inputs: int, outputs: int, width: int = 32, depth: int = DEPTH) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth)]
        self.down = nn.ModuleList(
            _block(_convolution(before, after)) for before, after in pairwise([inputs, *widths])
        )
        self.up = nn.ModuleList(
            _block(Merge(below, skip, skip)) for below, skip in pairwise(reversed(widths))
        )
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for block in self.up:
            x = block((x, skips.pop()))
        logits: Tensor = self.head(x)
        return logits


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)  # BatchNorm supplies the bias


def _block(first: nn.Conv2d) -> nn.Sequential:
    width = first.out_channels
    return nn.Sequential(
        first,
        nn.BatchNorm2d(width),
        FastElu(),
        _convolution(width, width),
        nn.BatchNorm2d(width),
        FastElu(),
    )
