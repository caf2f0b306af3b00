"""The training loop."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from satseg.core.config import Config
from satseg.core.errors import InputError, SatsegError
from satseg.core.progress import progress_bar
from satseg.core.threads import map_ahead
from satseg.nets.build import encoder_of, size_multiple
from satseg.nets.hardware import Hardware
from satseg.nets.losses import Memory, jaccard_loss
from satseg.nets.muon import Muon
from satseg.nets.patches import Batch
from satseg.training.schedule import Keeper, learning_rate

log = logging.getLogger(__name__)

_TIMED_STEPS = range(2, 6)  # the first steps pay for choosing kernels
_CURVE_POINTS = 200
_COMPILE_FROM_PATCHES, _COMPILE_FROM_MINUTES = 1_000_000, 10
_BAR_FORMAT = "training {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


@dataclass
class History:
    """What a fit did. `losses` holds (step, mean loss since the point before)."""

    steps: int = 0
    seconds: float = 0
    losses: list[tuple[int, float]] = field(default_factory=list)


class Trainer:
    """A network with its optimizer."""

    def __init__(
        self, network: nn.Module, config: Config, hardware: Hardware, *, exclusive: bool
    ) -> None:
        self._network = network.to(hardware.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._config, self.hardware, self._exclusive = config, hardware, exclusive
        self._optimizer = _optimizer(network, config, hardware)
        self._memory = Memory(config.jaccard_memory) if config.jaccard_memory else None
        self._frozen = False
        self._keeper = Keeper(network, config)
        self._compiled: Callable[[Batch], Tensor] | None = None
        if _compiles(config, hardware):
            self._compiled = torch.compile(self._loss)
        if hardware.is_cuda:
            torch.backends.cudnn.benchmark = True  # every batch has the same shape
        scaled = hardware.dtype == torch.float16  # its small gradients would round to zero
        self._scaler = torch.amp.GradScaler(hardware.device.type, enabled=scaled)

    def step(self, batch: Batch, progress: float) -> Tensor:
        """Learn from one batch at `progress` (0 to 1) of the schedule, and return the loss."""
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

    def finish(self) -> list[nn.Module]:
        """The trained network, on the CPU: one for each snapshot."""
        self._freeze_encoder(False)
        self._optimizer.zero_grad()
        return [network.cpu().eval() for network in self._keeper.finish()]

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
            log.warning("training without compilation: %s", str(error).partition("\n")[0])
            self._compiled = None
            return self._find_gradients(batch)
        return loss.detach()

    def _loss(self, batch: Batch) -> Tensor:
        inputs, side = batch.inputs.to(self.hardware.dtype), self._config.patch_px
        if extra := -side % size_multiple(self._network):  # most encoders halve five times
            inputs = functional.pad(inputs, (0, extra, 0, extra), mode="replicate")
        with self.hardware.autocast():
            logits = self._network(inputs)
        targets = batch.targets
        if self._exclusive:
            targets = _shares(targets, with_background=logits.shape[1] > targets.shape[1])
        margin = self._config.loss_margin_px
        kept = (..., slice(margin, side - margin), slice(margin, side - margin))
        return jaccard_loss(
            *(logits[kept].contiguous(), targets[kept], batch.weights[kept]),
            exclusive=self._exclusive,
            per_class_log=self._config.jaccard_log == "per-class",
            smoothing_px=self._config.jaccard_smoothing_px,
            tversky=self._config.tversky,
            memory=self._memory,
        )


def fit(
    trainer: Trainer, batch_at: Callable[[int], Batch], *, steps: int | None, deadline: float
) -> History:
    """Run for `steps`, or else until `deadline` on the monotonic clock."""
    history, start = History(), time.monotonic()
    recent: list[Tensor] = []
    progress, last_point, times = 0.0, 0.0, []
    numbers = range(steps) if steps else count()
    # On a CPU, a second thread's torch calls would only fight the network for its cores.
    on_cpu = trainer.hardware.device.type == "cpu"
    batches = map(batch_at, numbers) if on_cpu else map_ahead(batch_at, numbers, ahead=2)
    with progress_bar(total=1.0, bar_format=_BAR_FORMAT) as bar:
        for history.steps, batch in enumerate(batches, 1):
            recent.append(trainer.step(batch, (history.steps - 0.5) / steps if steps else progress))
            history.seconds = time.monotonic() - start
            spent = history.seconds * (1 + 1 / history.steps) / max(deadline - start, 1e-9)
            progress = history.steps / steps if steps else min(spent, 1)
            if steps and history.steps in _TIMED_STEPS:
                times.append(history.seconds)
                _announce_time(times, steps)
            # Reading a loss waits for the GPU, so it is done only now and then.
            if progress >= min(last_point + 1 / _CURVE_POINTS, 1) or len(recent) == 50:
                loss = _mean_loss(recent, history.steps)
                history.losses.append((history.steps, round(loss, 5)))
                bar.set_postfix_str(f"step {history.steps}, loss {loss:.3f}", refresh=False)
                recent, last_point = [], progress
            bar.update(progress - bar.n)
            if progress >= 1:
                break
    return history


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


def _shares(targets: Tensor, *, with_background: bool) -> Tensor:
    """Exclusive targets that sum to 1, also where labels overlap."""
    if with_background:
        targets = torch.cat([targets, (1 - targets.sum(dim=1, keepdim=True)).clamp(min=0)], dim=1)
    return targets / targets.sum(dim=1, keepdim=True).clamp(min=1e-6)


def _mean_loss(losses: list[Tensor], step: int) -> float:
    loss = torch.stack(losses).mean().item()
    if not math.isfinite(loss):
        raise SatsegError(
            f"the loss is no longer finite at step {step}. Lower learning_rate, or train with "
            "--set precision=float32."
        )
    return loss


def _announce_time(times: list[float], steps: int) -> None:
    if len(times) == len(_TIMED_STEPS):
        seconds = (times[-1] - times[0]) / (len(times) - 1) * steps
        log.info("%d steps will take about %s (h:mm:ss)", steps, timedelta(seconds=round(seconds)))
