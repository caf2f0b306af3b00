"""Starting from a trained model: its weights meet the inputs and classes of the same names."""

from typing import Any

import numpy as np
import torch

from satseg.core.config import DOWNSCALE_RANGE, Config
from satseg.core.errors import InputError, listing
from satseg.model.member import Member
from satseg.model.model import load_model
from satseg.model.spec import MemberSpec
from satseg.nets.build import load_weights, output_layer

_INHERITED = {"architecture", "encoder", "width", "depth", "inputs"}


def parent_of(run: str) -> Member:
    """Of an ensemble, the first member."""
    return load_model(run).members[0]


def inherited_settings(config: Config, pixel_size_m: float | None) -> dict[str, Any]:
    """The keys that `start_from` fixes, and those that it suggests, such as its pixel size."""
    assert config.start_from
    spec = parent_of(config.start_from).spec
    fixed, stated = spec.model_dump(include=_INHERITED), config.model_dump(exclude_unset=True)
    changed = [key for key in fixed if stated.get(key) not in (None, fixed[key])]
    if changed or config.extra_inputs:
        raise InputError(
            f"start_from keeps the {listing(changed or ['inputs'])} of its model. Leave that out "
            "of the settings, or start from --config auto."
        )
    ratio = spec.pixel_size_m / pixel_size_m if spec.pixel_size_m and pixel_size_m else 1
    habits = {
        "downscale": float(np.clip(round(spec.downscale * ratio, 1), *DOWNSCALE_RANGE)),
        "square_pixels": spec.square_pixels,
        "standardise": any(spec.means),
    }
    return fixed | {key: value for key, value in habits.items() if key not in stated}


def learnt_scenes(config: Config) -> set[str]:
    """The fingerprints of the scenes that the members' parents were trained on."""
    parents = {member.start_from for member in config.member_configs() if member.start_from}
    roles = (load_model(parent).spec.roles for parent in parents)
    return {key for own in roles for key, role in own.items() if role == "train"}


@torch.no_grad()
def take_weights(member: Member, parent: Member) -> None:
    """A class that the parent did not know keeps its fresh output."""
    ours, theirs = (output_layer(m.network) for m in (member, parent))
    known = _output_names(parent.spec)
    for slot, name in enumerate(_output_names(member.spec)):
        if name in known:
            for new, old in zip(ours.parameters(), theirs.parameters(), strict=True):
                new[slot] = old[known.index(name)]
    prefix = next(name for name, layer in member.network.named_modules() if layer is ours)
    weights = parent.network.state_dict() | ours.state_dict(prefix=f"{prefix}.")
    load_weights(member.network, weights, "start_from")


def _output_names(spec: MemberSpec) -> list[str | int]:
    """Numbers stand for the background and the codes of boxes."""
    return [*spec.classes, *range(spec.outputs - len(spec.classes))]
