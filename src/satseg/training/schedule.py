"""The course of a fit: its learning rate, and which weights are kept."""

import copy
import math

import torch
from torch import Tensor, nn

from satseg.core.config import Config

_WARM_UP = 0.03  # of a cycle
_AVERAGED_STATES = 100


def learning_rate(config: Config, progress: float) -> float:
    """The schedule runs once for each snapshot."""
    _, progress = _cycle(config, progress)
    if config.schedule == "two-stage":
        return config.learning_rate if progress < 0.5 else config.learning_rate / 10
    warmth = min(0.05 + progress / _WARM_UP, 1)
    return config.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2


class Keeper:
    """Keeps the network at the end of each cycle, or its mean over the last `average_share`."""

    def __init__(self, network: nn.Module, config: Config) -> None:
        self._network, self._config = network, config
        self._kept: list[nn.Module] = []
        self._mean: list[Tensor] = []
        self._count = 0
        self._start = copy.deepcopy(network.state_dict()) if config.fresh_snapshots else None

    def watch(self, progress: float) -> None:
        """Call after each step."""
        cycle, within = _cycle(self._config, progress)
        if len(self._kept) < cycle:
            self._keep(copy.deepcopy(self._network), cycle)
            if self._start:
                self._network.load_state_dict(self._start)
        share = self._config.average_share
        if share and within >= 1 - share * (1 - self._count / _AVERAGED_STATES):
            self._count += 1
            self._mean = self._mean or [state.clone() for state in _states(self._network)]
            for mean, state in zip(self._mean, _states(self._network), strict=True):
                mean.lerp_(state, 1 / self._count)

    def finish(self) -> list[nn.Module]:
        self._keep(self._network, self._config.snapshots)
        return self._kept

    @torch.no_grad()
    def _keep(self, network: nn.Module, cycles: int) -> None:
        """It also stands for any of the first `cycles` that passed without a step."""
        for state, mean in zip(_states(network), self._mean, strict=False):
            state.copy_(mean)
        self._kept += [network] * (cycles - len(self._kept))
        self._mean, self._count = [], 0


def _cycle(config: Config, progress: float) -> tuple[int, float]:
    cycle = min(int(progress * config.snapshots), config.snapshots - 1)
    return cycle, progress * config.snapshots - cycle


def _states(network: nn.Module) -> list[Tensor]:
    """The weights and BatchNorm's statistics."""
    return [state for state in network.state_dict().values() if state.is_floating_point()]
