"""Turning a module that returns logits into a fast function that returns probabilities."""

import copy
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from satseg.core.config import Mean, Tta
from satseg.core.errors import InputError, require_known
from satseg.nets.d4 import TileNetwork, averaged_over_d4
from satseg.nets.hardware import Hardware
from satseg.nets.layers import FastElu, FrozenMerge, Merge


def probability_network(
    module: nn.Module,
    hardware: Hardware,
    *,
    exclusive: bool = False,
    tta: str = "d4",
    mean: str = "arithmetic",
) -> TileNetwork:
    """The tuned inference path for any module. The module itself is left as it was."""
    require_known("tta", [tta], get_args(Tta))
    require_known("mean", [mean], get_args(Mean))
    tuned = _tuned_copy(module, hardware)

    def one_view(tiles: Tensor) -> Tensor:
        logits = tuned(tiles.contiguous(memory_format=torch.channels_last))
        _require_same_size(logits, tiles)
        maps: Tensor = logits.float()
        return maps.softmax(dim=1) if exclusive else maps.sigmoid()

    views = averaged_over_d4(one_view, geometric=mean == "geometric") if tta == "d4" else one_view

    def network(tiles: Tensor) -> Tensor:
        with torch.inference_mode(), hardware.autocast():
            tiles = hardware.upload(tiles).to(hardware.dtype, memory_format=torch.channels_last)
            maps = views(tiles)
            # Geometric means of shares sum to less than one.
            return maps / maps.sum(dim=1, keepdim=True).clamp(min=1e-30) if exclusive else maps

    return network


def _require_same_size(logits: object, tiles: Tensor) -> None:
    if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[2:] != tiles.shape[2:]:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"the module turned tiles of {tuple(tiles.shape)} into {found}. It must return one "
            "tensor of logits, (tile, class, row, column), as large as its input."
        )


@torch.no_grad()
def _tuned_copy(module: nn.Module, hardware: Hardware) -> nn.Module:
    tuned = copy.deepcopy(module).eval().float()
    for parent in list(tuned.modules()):
        if type(parent).forward is nn.Sequential.forward:
            _fold_batch_norms(parent)
        for name, child in list(parent.named_children()):
            if type(child) is nn.ELU and child.alpha == 1 and not child.inplace:
                setattr(parent, name, FastElu())
            elif isinstance(child, Merge):
                setattr(parent, name, FrozenMerge(child))
    tuned.to(hardware.device).requires_grad_(False)
    for layer in tuned.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | FrozenMerge):
            layer.to(dtype=hardware.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return tuned


def _fold_batch_norms(layers: nn.Module) -> None:
    """Make each BatchNorm that follows a convolution part of that convolution's weights."""
    assert isinstance(layers, nn.Sequential)
    for index in range(len(layers) - 1):
        convolution, norm = layers[index], layers[index + 1]
        plain = type(convolution) in (nn.Conv2d, Merge) and type(norm) is nn.BatchNorm2d
        if plain and norm.running_mean is not None:
            layers[index] = fuse_conv_bn_eval(convolution, norm)  # type: ignore[type-var, arg-type]
            layers[index + 1] = nn.Identity()
