"""Networks by name: our U-Net, or any segmentation-models-pytorch architecture and encoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from satseg.core.errors import InputError, listing, require_known
from satseg.nets.unet import DEPTH, UNet

_RGB = ("red", "green", "blue")
_DEFAULT_ENCODER = "tu-resnet18"
_SMP_SIZE_MULTIPLE = 32


def build_network(
    architecture: str,
    encoder: str | None,
    width: int,
    inputs: Sequence[str],
    outputs: int,
    *,
    pretrained: bool,
    depth: int = DEPTH,
) -> nn.Module:
    """`unet` with no encoder is satseg's own. Only `pretrained` encoders download anything."""
    if architecture.lower() == "unet" and encoder is None:
        return UNet(len(inputs), outputs, width, depth)
    import segmentation_models_pytorch as smp

    require_known("architecture", [architecture.lower()], smp.MODEL_ARCHITECTURES_MAPPING)
    encoder = encoder or _DEFAULT_ENCODER
    if not encoder.startswith("tu-"):
        require_known("encoder", [encoder], smp.encoders.get_encoder_names())
    if ":" in encoder:  # timm would take the rest for a hub repository or a folder
        raise InputError(f"encoder {encoder!r} is a location. Give a name, such as tu-resnet18.")
    try:
        network: nn.Module = smp.create_model(architecture, encoder, None, len(inputs), outputs)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot build {architecture} on encoder {encoder!r}: {error}. Choose another encoder."
        ) from error
    if pretrained:
        body = network.get_submodule("encoder")
        weights = _spread_rgb_filters(_download(encoder), body.state_dict(), inputs)
        load_weights(body, weights, f"the pretrained {encoder}")
    return network


def size_multiple(network: nn.Module) -> int:
    """What the sides of this network's input must be a multiple of."""
    if type(network).__name__ == "PAN":  # its attention pools three more times
        return 4 * _SMP_SIZE_MULTIPLE
    return UNet.size_multiple if isinstance(network, UNet) else _SMP_SIZE_MULTIPLE


def output_bias(network: nn.Module) -> Tensor | None:
    """The bias of the layer that gives the logits."""
    head = network.head if isinstance(network, UNet) else network.get_submodule("segmentation_head")
    return next(layer.bias for layer in head.modules() if isinstance(layer, nn.Conv2d))


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], origin: str) -> None:
    """Load every tensor or none: a partial match would leave random weights behind."""
    expected = network.state_dict()
    missing = [key for key in expected if key not in weights]
    unexpected = [key for key in weights if key not in expected]
    misshapen = [k for k in expected if k in weights and weights[k].shape != expected[k].shape]
    if missing or unexpected or misshapen:
        raise InputError(
            f"the weights of {origin} do not fit the network: of {len(expected)} tensors, "
            f"{len(missing)} are missing and {len(misshapen)} have another shape, and "
            f"{len(unexpected)} are unexpected ({listing(missing + misshapen + unexpected, 3)}). "
            "Use weights made for this architecture."
        )
    network.load_state_dict(dict(weights))


def _download(encoder: str) -> dict[str, Any]:
    import segmentation_models_pytorch as smp

    weights = True if encoder.startswith("tu-") else "imagenet"
    try:
        return dict(smp.encoders.get_encoder(encoder, weights=weights).state_dict())
    except Exception as error:  # each hub client has its own family of errors
        raise InputError(
            f"cannot fetch ImageNet weights for {encoder}: {str(error).splitlines()[0]}. Go "
            "online, or start from scratch with --set pretrained=false."
        ) from error


def _spread_rgb_filters(
    weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], inputs: Sequence[str]
) -> dict[str, Tensor]:
    """Fit an RGB encoder's first filters to `inputs`, each colour meeting the band of its name."""
    fitted = dict(weights)
    for key, filters in weights.items():
        takes_image = key in expected and filters.ndim == 4 and filters.shape[1] == len(_RGB)
        if takes_image and expected[key].shape[1] == len(inputs):
            fitted[key] = _filters_for(inputs, filters)
            break
    return fitted


def _filters_for(inputs: Sequence[str], rgb_filters: Tensor) -> Tensor:
    """Other bands share the filters of the colours that are absent, and else start at zero."""
    by_colour = dict(zip(_RGB, rgb_filters.unbind(1), strict=True))
    spare = sum(
        (filters for colour, filters in by_colour.items() if colour not in inputs),
        start=torch.zeros_like(by_colour["red"]),
    )
    others = max(sum(name not in _RGB for name in inputs), 1)
    return torch.stack([by_colour.get(name, spare / others) for name in inputs], dim=1)
