"""One step of learning, and the state that it carries to the next."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from satseg.core.config import Config
from satseg.core.errors import InputError, first_line
from satseg.nets.build import encoder_of, size_multiple
from satseg.nets.hardware import Hardware
from satseg.nets.lean import LeanUNet
from satseg.nets.muon import Muon
from satseg.nets.patches import Batch
from satseg.nets.pretrained import DEFAULT_ENCODER
from satseg.nets.team import ALONE, Team
from satseg.nets.unet import UNet
from satseg.tasks.objective import Objective
from satseg.training.schedule import Keeper, Weights, learning_rate

log = logging.getLogger(__name__)

_COMPILE_FROM_PATCHES, _COMPILE_FROM_MINUTES = 1_000_000, 10


class Trainer:
    """A network with its optimizer."""

    def __init__(
        self,
        network: nn.Module,
        config: Config,
        hardware: Hardware,
        *,
        exclusive: bool,
        team: Team = ALONE,
    ) -> None:
        self._network = network.to(hardware.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._config, self.hardware, self.team = config, hardware, team
        # A frozen encoder has no gradients, and some have layers that are never used.
        is_lean = isinstance(network, LeanUNet) and config.encoder in (None, DEFAULT_ENCODER)
        idle = config.frozen_share > 0 or not (is_lean or isinstance(network, UNet))
        self._forward = team.replicated(network, hardware.device, has_idle_weights=idle)
        self._optimizer = _optimizer(network, config, hardware)
        self._objective = Objective(config, exclusive=exclusive, pool=team.pool)
        self._frozen = False
        self._keeper = Keeper(network, config)
        self._compiled: Callable[[Batch], Tensor] | None = None
        if _compiles(config, hardware) and team.size == 1:  # a team cannot retry a failed step
            self._compiled = torch.compile(self._loss)
        if hardware.is_cuda:
            torch.backends.cudnn.benchmark = True  # every batch has the same shape
        scaled = hardware.dtype == torch.float16  # its small gradients would round to zero
        self._scaler = torch.amp.GradScaler(hardware.device.type, enabled=scaled)

    def step(self, batch: Batch, progress: float, number: int = 0) -> Tensor:
        """Learn from one batch at `progress` (0 to 1) of the schedule, and return the loss."""
        self._seed_dropout(number)
        for group in self._optimizer.param_groups:
            group["lr"] = group["relative_rate"] * learning_rate(self._config, progress)
        self._freeze_encoder(progress < self._config.frozen_share or self._config.frozen_share == 1)
        batch = Batch(*map(self.hardware.upload, batch))
        try:
            loss = self._find_gradients(batch)
        except torch.OutOfMemoryError:
            raise InputError("a batch does not fit in memory. Lower batch_size.") from None
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._keeper.watch(progress)
        return loss

    def finish(self) -> list[Weights]:
        """The leader's weights, on the CPU: one set for each snapshot."""
        self._freeze_encoder(False)
        self._optimizer.zero_grad()
        return self.team.decide(self._keeper.finish)

    def has_finite_weights(self) -> bool:
        tensors = self._network.state_dict().values()
        is_broken = not torch.stack([tensor.isfinite().all() for tensor in tensors]).all()
        return not self.team.highest([is_broken])[0]

    def state(self) -> dict[str, Any]:
        """All that the next step depends on."""
        return {
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "memory": self._objective.memory.mean,
            "keeper": self._keeper.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        if state["memory"] is not None:
            self._objective.memory.mean = state["memory"].to(self.hardware.device)
        self._keeper.restore(state["keeper"])

    def _seed_dropout(self, step: int) -> None:
        seed = hash((self._config.seed, step, self.team.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.hardware.is_cuda:
            torch.cuda.manual_seed(seed)

    def _freeze_encoder(self, frozen: bool) -> None:
        """Its BatchNorm statistics still follow the new imagery."""
        if frozen != self._frozen:
            self._frozen = frozen
            encoder_of(self._network).requires_grad_(not frozen)

    def _find_gradients(self, batch: Batch) -> Tensor:
        self._optimizer.zero_grad()
        try:
            loss = (self._compiled or self._loss)(batch)
            self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        except Exception as error:  # a missing compiler shows in many ways
            if self._compiled is None:
                raise
            log.warning("training without compilation: %s", first_line(error))
            self._compiled = None
            return self._find_gradients(batch)
        return loss.detach()

    def _loss(self, batch: Batch) -> Tensor:
        inputs, side = batch.inputs.to(self.hardware.dtype), self._config.patch_px
        if extra := -side % size_multiple(self._network):  # most encoders halve five times
            inputs = functional.pad(inputs, (0, extra, 0, extra), mode="replicate")
        with self.hardware.autocast():
            logits = self._forward(inputs)
        margin = self._config.loss_margin_px
        kept = (..., slice(margin, side - margin), slice(margin, side - margin))
        return self._objective(logits[kept].contiguous(), batch.targets[kept], batch.weights[kept])


def _compiles(config: Config, hardware: Hardware) -> bool:
    """Compiling costs about a minute, and on a CPU its code is the slower."""
    patches = (config.steps or 0) * config.batch_size
    is_long = patches >= _COMPILE_FROM_PATCHES or (config.minutes or 0) >= _COMPILE_FROM_MINUTES
    return hardware.is_cuda and is_long if config.compile == "auto" else config.compile


def _optimizer(network: nn.Module, config: Config, hardware: Hardware) -> torch.optim.Optimizer:
    encoder, decay = dict.fromkeys(encoder_of(network).parameters()), config.weight_decay
    weights: list[dict[str, Any]] = [
        {"params": list(encoder), "relative_rate": config.encoder_rate},
        {"params": [w for w in network.parameters() if w not in encoder], "relative_rate": 1},
    ]
    if config.optimizer == "muon":
        dtype = torch.bfloat16 if hardware.dtype == torch.bfloat16 else torch.float32
        return Muon(weights, decay, dtype)
    if config.optimizer == "nadam":
        return torch.optim.NAdam(weights, weight_decay=decay, decoupled_weight_decay=True)
    return torch.optim.AdamW(weights, weight_decay=decay, fused=hardware.device.type != "mps")
