"""Networks by name: our U-Nets, or any segmentation-models-pytorch architecture and encoder."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from satseg.core.errors import InputError, listing, require_known
from satseg.nets.lean import LeanUNet
from satseg.nets.pretrained import DEFAULT_ENCODER, imagenet_weights, smp, spread_rgb_filters
from satseg.nets.unet import DEPTH, UNet

LEAN = "lean-unet"
_SMP_STAGES, _SMP_SIZE_MULTIPLE = 5, 32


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
    encoder = encoder or DEFAULT_ENCODER
    is_lean = architecture.lower() == LEAN
    _require_names(architecture, encoder)
    try:
        network: nn.Module = (
            _lean(encoder, len(inputs), outputs, width, depth)
            if is_lean
            else smp().create_model(architecture, encoder, None, len(inputs), outputs)
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot build {architecture} on encoder {encoder!r}: {error}. Choose another encoder."
        ) from error
    if pretrained:
        body = network.get_submodule("encoder")
        published = imagenet_weights(encoder, depth - 1 if is_lean else _SMP_STAGES)
        weights = spread_rgb_filters(published, body.state_dict(), inputs)
        load_weights(body, weights, f"the pretrained {encoder}")
    return network


def size_multiple(network: nn.Module) -> int:
    """What the sides of this network's input must be a multiple of."""
    if type(network).__name__ == "PAN":  # its attention pools three more times
        return 4 * _SMP_SIZE_MULTIPLE
    return network.size_multiple if isinstance(network, UNet | LeanUNet) else _SMP_SIZE_MULTIPLE


def output_layer(network: nn.Module) -> nn.Conv2d:
    """The layer that gives the logits."""
    is_ours = isinstance(network, UNet | LeanUNet)
    return _first_convolution(network.get_submodule("head" if is_ours else "segmentation_head"))


def encoder_of(network: nn.Module) -> nn.Module:
    """The way down, which a frozen start leaves as it is."""
    return network.get_submodule("down" if isinstance(network, UNet) else "encoder")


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


def _require_names(architecture: str, encoder: str) -> None:
    known = [*smp().MODEL_ARCHITECTURES_MAPPING, LEAN]
    require_known("architecture", [architecture.lower()], known)
    if not encoder.startswith("tu-"):
        require_known("encoder", [encoder], smp().encoders.get_encoder_names())
    if ":" in encoder:  # timm would take the rest for a hub repository or a folder
        raise InputError(f"encoder {encoder!r} is a location. Give a name, such as tu-resnet18.")


def _lean(name: str, inputs: int, outputs: int, width: int, depth: int) -> nn.Module:
    if depth < 2:
        raise ValueError("its depth must be 2 or more")
    encoder = smp().encoders.get_encoder(name, inputs, depth - 1)
    if 0 in encoder.out_channels:
        raise ValueError("it gives no maps at half of the input's size")
    return LeanUNet(encoder, encoder.out_channels, outputs, width)


def _first_convolution(module: nn.Module) -> nn.Conv2d:
    return next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
