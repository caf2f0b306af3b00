"""One member's network as an ONNX file."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from satseg.core.atomic import atomic_path
from satseg.core.errors import InputError, first_line, missing_extra
from satseg.core.types import PathLike
from satseg.model.model import Model, load_model
from satseg.nets.layers import FastElu

log = logging.getLogger(__name__)

_INPUT, _OUTPUT = "channels", "logits"
_TOLERANCE = 1e-3  # of the logits' range


def export(model: Model | PathLike, out: PathLike, *, member: int = 1) -> Path:
    """Write a network that takes standardised channels and gives logits, for any batch and size.

    `member` counts from 1. The file appears only if ONNX Runtime gives torch's result with it.
    Its metadata key `satseg` holds, as JSON, how to prepare the input and read the output.
    """
    whole = model if isinstance(model, Model) else load_model(model)
    if Path(out).suffix != ".onnx":
        raise InputError(f"cannot write {out}: its name must end in .onnx.")
    if not 1 <= member <= len(whole.members):
        raise InputError(f"there is no member {member}: the model has {len(whole.members)}.")
    if len(whole.members) > 1:
        log.info("exporting member %d of %d; --member chooses", member, len(whole.members))
    own = whole.members[member - 1]
    side, channels = own.tiling.multiple, len(own.spec.inputs)
    graph = _traced(own.network, channels, side)
    graph.metadata_props.add(key="satseg", value=json.dumps(_metadata(whole, member - 1)))
    content = graph.SerializeToString()
    _check(content, own.network, (1, channels, 5 * side, 3 * side))
    with atomic_path(out) as draft:
        draft.write_bytes(content)
    return Path(out)


def _traced(network: nn.Module, channels: int, multiple: int) -> Any:
    plain = copy.deepcopy(network).eval().float().to(memory_format=torch.contiguous_format)
    for parent in list(plain.modules()):
        for name, child in parent.named_children():
            if isinstance(child, FastElu):
                setattr(parent, name, nn.ELU())
    example, free = torch.zeros(2, channels, 4 * multiple, 6 * multiple), torch.export.Dim
    axes = {0: free("batch"), 2: multiple * free("rows"), 3: multiple * free("columns")}
    logging.getLogger("onnxscript").setLevel(logging.ERROR)  # its notes on what it could not fold
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the exporter's notes on torch's own internals
            program = torch.onnx.export(
                plain,
                (example,),
                input_names=[_INPUT],
                output_names=[_OUTPUT],
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except ImportError:
        raise missing_extra("export", "onnx") from None
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch cannot export this network for any size: {cause:.200}") from None
    assert program is not None
    return program.model_proto


def _metadata(model: Model, index: int) -> dict[str, Any]:
    member = model.members[index]
    return member.spec.model_dump(mode="json", exclude={"levels", "ensemble", "weights"}) | {
        "activation": "softmax" if member.spec.exclusive else "sigmoid",
        "size_multiple": member.tiling.multiple,
        **model.spec.model_dump(mode="json", include={"format_version", "decoding", "band_rules"}),
    }


def _check(content: bytes, network: nn.Module, shape: tuple[int, ...]) -> None:
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("export", "onnx") from None
    onnxruntime.disable_telemetry_events()
    sample = np.random.default_rng(0).standard_normal(shape, np.float32)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = network.eval()(torch.from_numpy(sample)).numpy()
    error = np.abs(session.run(None, {_INPUT: sample})[0] - expected).max()
    if not error <= _TOLERANCE * max(np.ptp(expected), 1):
        raise InputError(f"ONNX Runtime differs from torch by {error:.2g} on this network.")
    log.info("ONNX Runtime agrees with torch to %.1g", error)
