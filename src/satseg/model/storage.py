"""The model file: safetensors with JSON metadata. Opening one runs no code and fetches nothing."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from satseg.core.atomic import atomic_path
from satseg.core.digests import digest
from satseg.core.errors import InputError, MissingError
from satseg.core.types import PathLike
from satseg.model.member import Member
from satseg.model.spec import FORMAT_VERSION, MemberSpec, ModelSpec
from satseg.nets.build import load_weights

log = logging.getLogger(__name__)

MODEL_FILE = "model.safetensors"
RESUME_FOLDER = ".satseg-resume"  # in a RUN that is unfinished
_METADATA_KEY = "satseg"


def model_path(run: PathLike) -> Path:
    """The model file itself, or the one in a RUN folder."""
    return (
        Path(run)
        if Path(run).suffix == ".safetensors" or Path(run).is_file()
        else Path(run, MODEL_FILE)
    )


def tensors_of(members: Sequence[Member]) -> dict[str, Tensor]:
    return {
        f"{index}.{key}": tensor.detach().cpu().contiguous()
        for index, member in enumerate(members)
        for key, tensor in member.network.state_dict().items()
    }


def checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def write_model(run: PathLike, spec: ModelSpec, members: Sequence[Member]) -> None:
    tensors = {key: tensor.clone() for key, tensor in tensors_of(members).items()}  # none shared
    # One key, since safetensors writes several in any order and equal models should be equal files.
    record = json.loads(spec.model_dump_json())
    record |= {"checksum": checksum(tensors), "settings_checksum": digest(record)}
    with atomic_path(model_path(run)) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(record)}))


def read_model(run: PathLike) -> tuple[ModelSpec, list[Member]]:
    path = model_path(run)
    if path.name == MODEL_FILE and path.with_name(RESUME_FOLDER).exists():
        unfinished = f"the training in {path.parent} is unfinished"
        if not path.is_file():
            raise MissingError(f"{unfinished}. Wait for it, or run its command again.")
        log.warning("%s, so this may be the model of an earlier run", unfinished)
    if not path.is_file():
        raise MissingError(f"there is no model at {path}. Give the --out folder of satseg train.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = dict(json.loads((file.metadata() or {})[_METADATA_KEY]))
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except KeyError:
        raise InputError(f"{path} holds weights, but is not a model of satseg train.") from None
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged or no model ({error}). Copy it again.") from error
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this satseg reads "
            f"{FORMAT_VERSION}. Upgrade satseg."
        )
    expected, of_settings = record.pop("checksum", None), record.pop("settings_checksum", None)
    spec = ModelSpec.parse(record, path)
    if of_settings not in (None, digest(record)):
        raise InputError(f"{path} is damaged: its settings fail their checksum. Copy it again.")
    members = [
        build_member(own, _weights_of(n, tensors), path) for n, own in enumerate(spec.members)
    ]
    if checksum(tensors) != expected:
        raise InputError(f"{path} is damaged: its weights fail their checksum. Copy it again.")
    return spec, members


def build_member(spec: MemberSpec, weights: Mapping[str, Tensor], origin: object) -> Member:
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random state
        network = spec.build(pretrained=False)
    load_weights(network, weights, str(origin))
    return Member(spec, network.eval())


def _weights_of(index: int, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{index}."
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
