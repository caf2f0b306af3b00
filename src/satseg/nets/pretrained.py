"""ImageNet weights, and fitting their first filters to any bands."""

import functools
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from satseg.core.errors import MissingError, first_line

DEFAULT_ENCODER = "tu-resnet18"
_DEFAULT_FILE = "timm/resnet18.a1_in1k", "model.safetensors"
_RGB = ("red", "green", "blue")


@functools.lru_cache(maxsize=1)
def imagenet_weights(encoder: str, stages: int) -> dict[str, Tensor]:
    """From the Hugging Face cache, or else from the hub."""
    weights = True if encoder.startswith("tu-") else "imagenet"
    try:
        if encoder == DEFAULT_ENCODER:
            _require_reachable()
        with torch.random.fork_rng(devices=[]):  # or a run would depend on what is cached here
            return dict(smp().encoders.get_encoder(encoder, 3, stages, weights).state_dict())
    except Exception as error:  # each hub client has its own family of errors
        raise MissingError(
            f"cannot fetch ImageNet weights for {encoder}: {first_line(error)}. Go "
            "online, or start from scratch with --set pretrained=false."
        ) from error


def smp() -> Any:
    """segmentation-models-pytorch, which takes seconds to import."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # its client reads this on import
    return importlib.import_module("segmentation_models_pytorch")


def _require_reachable() -> None:
    """Ask once. Offline, the download itself would retry for most of a minute of the budget."""
    smp()
    import huggingface_hub as hub

    if not hub.try_to_load_from_cache(*_DEFAULT_FILE):
        hub.get_hf_file_metadata(hub.hf_hub_url(*_DEFAULT_FILE))


def spread_rgb_filters(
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
