"""Turning a module that returns logits into a fast function that returns probabilities."""

import copy
import logging
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from satseg.core.config import Mean, Tta
from satseg.core.errors import InputError, first_line, require_known
from satseg.nets.d4 import TileNetwork
from satseg.nets.hardware import Hardware
from satseg.nets.layers import FastElu, FrozenMerge, Merge
from satseg.nets.maps import SHARES, Maps, averaged_over_d4, named_maps

log = logging.getLogger(__name__)

_RESNET_PARTS = {
    *("timm.models.resnet.BasicBlock", "timm.models.resnet.Bottleneck"),
    "timm.models._features.FeatureListNet",  # the stem
}
_FLOAT32_ERROR, _REDUCED_ERROR = 1e-5, 5e-3  # in the mean, of a probability


def probability_network(
    forward: TileNetwork,
    hardware: Hardware,
    *,
    exclusive: bool = False,
    boxes: bool = False,
    tta: str = "d4",
    mean: str = "arithmetic",
) -> TileNetwork:
    """From a function that returns logits to one that returns probabilities, over all views."""
    require_known("tta", [tta], get_args(Tta))
    require_known("mean", [mean], get_args(Mean))

    def one_view(tiles: Tensor) -> Maps:
        logits = forward(tiles)
        _require_same_size(logits, tiles)
        return named_maps(_as_float32(logits, planar=exclusive), exclusive=exclusive, boxes=boxes)

    views = averaged_over_d4(one_view, geometric=mean == "geometric") if tta == "d4" else one_view

    def network(tiles: Tensor) -> Tensor:
        with torch.inference_mode(), hardware.autocast():
            tiles = hardware.upload(tiles).to(hardware.dtype, memory_format=torch.channels_last)
            maps = views(tiles)
            if exclusive:  # geometric means of shares sum to less than one
                maps[SHARES] /= maps[SHARES].sum(dim=1, keepdim=True).clamp(min=1e-30)
            return torch.cat(list(maps.values()), dim=1) if boxes else maps[SHARES]

    return network


def optimised(module: nn.Module, hardware: Hardware) -> TileNetwork:
    """A copy with folded BatchNorm, a fast ELU, channels last and the hardware's precision."""
    network = _optimised_copy(module, hardware)
    return lambda tiles: network(tiles.contiguous(memory_format=torch.channels_last))


def optimised_if_faithful(
    module: nn.Module, hardware: Hardware, sample: Tensor
) -> tuple[TileNetwork, Hardware]:
    """Optimise a user's module, if that gives its own result on `sample`; else run it as it is.

    That assumes habits that most modules have, such as inputs that were scaled beforehand.
    """
    weight = next(module.parameters(), sample)
    as_it_is = partial(_in_eval_mode, module), Hardware(weight.device, torch.float32)
    expected = probability_network(*as_it_is, tta="none")(sample).cpu()
    try:
        candidate = optimised(module, hardware), hardware
        error = (probability_network(*candidate, tta="none")(sample).cpu() - expected).abs()
    except Exception as failure:  # whatever the user's code raises
        log.warning("running the module as it is: %s", first_line(failure))
        return as_it_is
    allowed = _FLOAT32_ERROR if hardware.dtype == torch.float32 else _REDUCED_ERROR
    if error.mean() <= allowed and error.max() <= 20 * allowed:
        return candidate
    log.warning(
        "running the module as it is: optimising changed probabilities by %.2g", error.max()
    )
    return as_it_is


def _in_eval_mode(module: nn.Module, tiles: Tensor) -> Tensor:
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        logits: Tensor = module.eval()(
            tiles.to(next(module.parameters(), tiles).dtype).contiguous()
        )
        return logits
    finally:
        for layer, was_training in modes:
            layer.training = was_training


def _as_float32(logits: Tensor, *, planar: bool) -> Tensor:
    """A softmax over a few channels is slow while they lie side by side."""
    return logits.to(
        torch.float32, memory_format=torch.contiguous_format if planar else torch.preserve_format
    )


def _require_same_size(logits: object, tiles: Tensor) -> None:
    if not isinstance(logits, Tensor) or logits.ndim != 4 or logits.shape[2:] != tiles.shape[2:]:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"the module turned tiles of {tuple(tiles.shape)} into {found}. It must return one "
            "tensor of logits, (tile, class, row, column), as large as its input."
        )


@torch.no_grad()
def _optimised_copy(module: nn.Module, hardware: Hardware) -> nn.Module:
    network = copy.deepcopy(module).eval().float()
    for parent in list(network.modules()):
        _fold_batch_norms(parent)
        for name, child in list(parent.named_children()):
            if type(child) is nn.ELU and child.alpha == 1 and not child.inplace:
                setattr(parent, name, FastElu())
            elif isinstance(child, Merge):
                setattr(parent, name, FrozenMerge(child))
    network.to(hardware.device).requires_grad_(False)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | FrozenMerge):
            layer.to(dtype=hardware.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _consecutive_layers(parent: nn.Module) -> Iterable[tuple[str, str]]:
    """The names of pairs of children in which only the second gets the first one's output."""
    names = list(parent._modules)  # named_children() would skip a layer that is used twice
    kind = f"{type(parent).__module__}.{type(parent).__name__}"
    if type(parent).forward is nn.Sequential.forward:
        return pairwise(names)
    if kind in _RESNET_PARTS:
        return [pair for pair in pairwise(names) if pair[0][:-1] == "conv" and pair[1][:-1] == "bn"]
    return ()


def _fold_batch_norms(parent: nn.Module) -> None:
    """Make each BatchNorm that follows a convolution part of that convolution's weights."""
    for first, second in _consecutive_layers(parent):
        convolution, norm = getattr(parent, first), getattr(parent, second)
        plain = type(convolution) in (nn.Conv2d, Merge) and type(norm) is nn.BatchNorm2d
        if plain and norm.running_mean is not None:
            setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
            setattr(parent, second, nn.Identity())
