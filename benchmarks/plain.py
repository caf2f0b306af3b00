"""The recipe in plain torch, as a reader of the paper would write it."""

import functools
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.utils.flop_counter import FlopCounterMode


def block(inputs, outputs):
    layers = []
    for before in (inputs, outputs):
        layers += [
            nn.Conv2d(before, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ELU(),
        ]
    return nn.Sequential(*layers)


class PlainUNet(nn.Module):
    """It has the state dict of satseg's U-Net, so both can run the same weights."""

    def __init__(self, inputs, outputs):
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise([inputs, *widths]))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(widths[::-1]))
        self.head = nn.Conv2d(32, outputs, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up in self.up:
            x = up(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], dim=1))
        return self.head(x)

    def folded(self):
        for layers in (*self.down, *self.up):
            for at in (0, 3):
                layers[at], layers[at + 1] = (
                    fuse_conv_bn_eval(layers[at], layers[at + 1]),
                    nn.Identity(),
                )
        return self


def flops_per_px(network):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, 16, 64, 64))
    return counter.get_total_flops() / 64**2


@torch.inference_mode()
def recipe_tiling(network, image):
    """Float32 tiles of 112 px every 80, in batches of 32, averaged over D4."""
    _, height, width = image.shape
    padding = (0, 0), (16, 16 + -height % 80), (16, 16 + -width % 80)
    tiles = (
        torch.from_numpy(np.pad(image, padding, "reflect")).unfold(1, 112, 80).unfold(2, 112, 80)
    )
    rows, columns = tiles.shape[1:3]

    def over_d4(batch):
        total = 0
        for turns in range(4):
            turned = batch.rot90(turns, (2, 3))
            both = network(turned).sigmoid() + network(turned.flip(3)).sigmoid().flip(3)
            total += both.rot90(-turns, (2, 3))
        return total[..., 16:96, 16:96] / 8

    maps = torch.cat(
        [over_d4(b.contiguous()) for b in tiles.permute(1, 2, 0, 3, 4).flatten(0, 1).split(32)]
    )
    whole = (
        maps.unflatten(0, (rows, columns))
        .permute(2, 0, 3, 1, 4)
        .reshape(-1, rows * 80, columns * 80)
    )
    return whole[:, :height, :width].numpy()


def recipe_loss(logits, targets):
    p = logits.sigmoid()
    shared = (p * targets).sum()
    jaccard = (shared + 1) / (p.sum() + targets.sum() - shared + 1)
    return functional.binary_cross_entropy_with_logits(logits, targets) - jaccard.log()


@functools.cache
def _learner():
    network = PlainUNet(16, 1)
    return network, torch.optim.AdamW(network.parameters()), np.random.default_rng(0)


def training_loop(stack, steps, batch_size):
    """Float32 steps on random D4 crops of `stack`, whose last band is the target."""
    network, optimizer, random = _learner()

    def crop():
        top, left, turns, flip = random.integers([stack.shape[1] - 112, stack.shape[2] - 112, 4, 2])
        patch = np.rot90(stack[:, top : top + 112, left : left + 112], turns, (1, 2))
        return patch[..., ::-1] if flip else patch

    for _ in range(steps):
        batch = torch.from_numpy(np.stack([crop() for _ in range(batch_size)])).contiguous()
        optimizer.zero_grad()
        recipe_loss(network(batch[:, :16]), batch[:, 16:]).backward()
        optimizer.step()
