"""A thin U-Net decoder on the first stages of an ImageNet encoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from satseg.nets.layers import Merge


class LeanUNet(nn.Module):
    """One convolution a level. The last one sees the input itself, so single pixels survive.

    `encoder` returns its input and then maps of half, a quarter and so on of that size, with
    these `channels`.
    """

    def __init__(
        self, encoder: nn.Module, channels: Sequence[int], outputs: int, width: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.size_multiple: int = 2 ** (len(channels) - 1)
        widths = [width * 2**level for level in range(len(channels) - 1)] + [channels[-1]]
        self.up = nn.ModuleList(
            nn.Sequential(
                Merge(widths[level + 1], channels[level], widths[level]),
                nn.BatchNorm2d(widths[level]),
                nn.ReLU(inplace=True),
            )
            for level in reversed(range(len(channels) - 1))
        )
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for block in self.up:
            x = block((x, skips.pop()))
        logits: Tensor = self.head(x)
        return logits
