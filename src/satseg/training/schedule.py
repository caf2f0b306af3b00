"""The course of a fit: its learning rate, and which weights are kept."""

import copy
import math

from torch import Tensor, nn

from satseg.core.config import Config

_WARM_UP = 0.03  # of a cycle
_AVERAGED_STATES = 100

Weights = dict[str, Tensor]


def learning_rate(config: Config, progress: float) -> float:
    """The schedule runs once for each snapshot."""
    _, progress = _cycle(config, progress)
    if config.schedule == "two-stage":
        return config.learning_rate if progress < 0.5 else config.learning_rate / 10
    warmth = min(0.05 + progress / _WARM_UP, 1)
    return config.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2


class Keeper:
    """Keeps the weights at the end of each cycle, or their mean over the last `average_share`."""

    def __init__(self, network: nn.Module, config: Config) -> None:
        self._network, self._config = network, config
        self._kept: list[Weights] = []
        self._mean: Weights = {}
        self._count = 0
        self._start = copy.deepcopy(network.state_dict()) if config.fresh_snapshots else None

    def watch(self, progress: float) -> None:
        """Call after each step."""
        cycle, within = _cycle(self._config, progress)
        if len(self._kept) < cycle:
            self._keep(cycle)
            if self._start:
                self._network.load_state_dict(self._start)
        share = self._config.average_share
        if share and within >= 1 - share * (1 - self._count / _AVERAGED_STATES):
            self._count += 1
            for key, now in self._network.state_dict().items():
                if now.is_floating_point():  # the weights and BatchNorm's statistics
                    self._mean[key] = self._mean.get(key, now).to(now).lerp(now, 1 / self._count)

    def finish(self) -> list[Weights]:
        self._keep(self._config.snapshots)
        return self._kept

    def state(self) -> tuple[list[Weights], Weights, int]:
        return self._kept, self._mean, self._count

    def restore(self, state: tuple[list[Weights], Weights, int]) -> None:
        self._kept, self._mean, self._count = state

    def _keep(self, cycles: int) -> None:
        """They also stand for any of the first `cycles` that passed without a step."""
        weights = self._network.state_dict() | self._mean
        on_cpu = {key: tensor.to("cpu", copy=True) for key, tensor in weights.items()}
        self._kept += [on_cpu] * (cycles - len(self._kept))
        self._mean, self._count = {}, 0


def _cycle(config: Config, progress: float) -> tuple[int, float]:
    cycle = min(int(progress * config.snapshots), config.snapshots - 1)
    return cycle, progress * config.snapshots - cycle
