"""The training loop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

import torch
from torch import Tensor

from satseg.core.errors import SatsegError
from satseg.core.progress import progress_bar
from satseg.core.threads import map_ahead
from satseg.nets.patches import Batch
from satseg.training.trainer import Trainer

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 2, 45  # the gap grows with the time spent, between these two
_TIMED_STEPS = range(2, 6)  # the first steps pay for choosing kernels
_CURVE_POINTS, _MOST_STEPS_A_POINT = 200, 50
_BAR_FORMAT = "training {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class DivergedError(SatsegError):
    """The loss or the weights are no longer finite."""


@dataclass
class History:
    """What a fit has done. `losses` holds (step, mean loss since the point before)."""

    steps: int = 0
    seconds: float = 0
    progress: float = 0
    losses: list[tuple[int, float]] = field(default_factory=list)


def fit(
    trainer: Trainer,
    batch_at: Callable[[int], Batch],
    steps: int | None,
    deadline: float,
    history: History | None = None,
    checkpoint: Callable[[History], None] | None = None,
) -> History:
    """Go on from `history` for `steps` in all, or else until `deadline` on the monotonic clock.

    `checkpoint` is called now and then, and before Ctrl-C or SIGTERM takes effect.
    """
    history = history or History()
    pace, curve, saved_at = _Pace(history, steps, deadline), _Curve(history), -math.inf
    numbers = range(history.steps, steps) if steps else count(history.steps)
    # On a CPU, a second thread's torch calls would only fight the network for its cores.
    on_cpu = trainer.hardware.device.type == "cpu"
    batches = map(batch_at, numbers) if on_cpu else map_ahead(batch_at, numbers, ahead=2)
    with (
        progress_bar(total=1.0, initial=history.progress, bar_format=_BAR_FORMAT) as bar,
        _deferred_signals(wanted=checkpoint is not None) as signals,
    ):
        for batch in batches:
            middle = (history.steps + 0.5) / steps if steps else history.progress
            loss = trainer.step(batch, middle, history.steps)
            progress = pace.count_step()
            gap = min(max(saved_at, CHECKPOINT_SECONDS[0]), CHECKPOINT_SECONDS[1])
            own = progress, history.seconds >= saved_at + gap, max(signals, default=0)
            history.progress, is_due, stop_signal = trainer.team.highest(own)
            if curve.add(loss, now=bool(is_due or stop_signal)):
                bar.set_postfix_str("step {}, loss {:.3f}".format(*history.losses[-1]), False)
            bar.update(history.progress - bar.n)
            if is_due or stop_signal or history.progress >= 1:
                _require_finite(trainer.has_finite_weights(), history.steps)
                saved_at = history.seconds
                if checkpoint and (history.progress < 1 or stop_signal):
                    checkpoint(history)
            if stop_signal:
                signals[:] = [int(stop_signal)]
                log.info(
                    "saved at step %d; the same command, with no --overwrite, goes on",
                    history.steps,
                )
            if stop_signal or history.progress >= 1:
                break
    return history


class _Pace:
    """Counts steps and seconds, and tells how much of the budget they are."""

    def __init__(self, history: History, steps: int | None, deadline: float) -> None:
        self._history, self._steps, self._deadline = history, steps, deadline
        self._start, self._before = time.monotonic(), (history.seconds, history.progress)
        self._times: list[float] = []
        self._count = 0

    def count_step(self) -> float:
        history, (seconds, progress) = self._history, self._before
        own_seconds, self._count = time.monotonic() - self._start, self._count + 1
        history.steps, history.seconds = history.steps + 1, seconds + own_seconds
        if self._steps:
            self._announce(own_seconds, self._steps - history.steps)
            return history.steps / self._steps
        spent = own_seconds * (1 + 1 / self._count) / max(self._deadline - self._start, 1e-9)
        return progress + (1 - progress) * spent if spent < 1 else 1

    def _announce(self, own_seconds: float, steps_left: int) -> None:
        if self._count in _TIMED_STEPS:
            self._times.append(own_seconds)
        if self._count == _TIMED_STEPS[-1]:
            each = (self._times[-1] - self._times[0]) / (len(self._times) - 1)
            steps = steps_left + self._count
            log.info(
                "%d steps will take about %s (h:mm:ss)",
                steps,
                timedelta(seconds=round(each * steps)),
            )


class _Curve:
    """Reading a loss waits for the GPU, so it is done only now and then."""

    def __init__(self, history: History) -> None:
        self._history, self._last_point = history, history.progress
        self._recent: list[Tensor] = []

    def add(self, loss: Tensor, *, now: bool) -> bool:
        """Say whether that made a new point."""
        history = self._history
        self._recent.append(loss)
        is_far = history.progress >= min(self._last_point + 1 / _CURVE_POINTS, 1)
        if not (now or is_far or len(self._recent) == _MOST_STEPS_A_POINT):
            return False
        mean = torch.stack(self._recent).mean().item()
        _require_finite(math.isfinite(mean), history.steps)
        history.losses.append((history.steps, round(mean, 5)))
        self._recent, self._last_point = [], history.progress
        return True


def _require_finite(is_finite: bool, step: int) -> None:
    if not is_finite:
        raise DivergedError(
            f"the loss is no longer finite at step {step}. Start again with --overwrite and a "
            "lower learning_rate, or with --set precision=float32."
        )


@contextmanager
def _deferred_signals(*, wanted: bool) -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, and pass them on when the block ends."""
    noted: list[int] = []
    can_listen = wanted and threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if can_listen else ())
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if noted:
        signal.raise_signal(noted[0])
        raise KeyboardInterrupt  # the program's own handler came back, but the fit is unfinished
