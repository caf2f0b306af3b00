"""The processes that train one network together. Alone, a process is a team of one."""

import gc
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from satseg.core.errors import InputError, SatsegError

Value = TypeVar("Value")
_LONGEST_WAIT = timedelta(hours=12)  # the others wait while the leader tunes


@dataclass(frozen=True)
class Team:
    """Every member must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def gather(self, work: Callable[[], Value]) -> list[Value]:
        """Each member's result. A user's mistake that one meets is raised by all."""
        if self.size == 1:
            return [work()]
        try:
            own: Any = work()
        except SatsegError as error:
            own = error
        results: list[Any] = [None] * self.size
        distributed.all_gather_object(results, own)
        if errors := [result for result in results if isinstance(result, SatsegError)]:
            raise errors[0]
        return results

    def decide(self, work: Callable[[], Value]) -> Value:
        """Only the leader does the work, and all get its result."""
        return self.gather(work if self.is_leader else lambda: None)[0]  # type: ignore[return-value]

    def highest(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def pool(self, sums: Tensor) -> Tensor:
        """The sum over the team, with a gradient that is right once the team's are averaged."""
        if self.size == 1:
            return sums
        total = sums.detach().clone()
        distributed.all_reduce(total)
        return total + self.size * (sums - sums.detach())

    def share(self, samples: range) -> range:
        """This member's part of a batch. Neighbours stay in pairs, which may swap halves."""
        pairs = -(-len(samples) // 2)
        if self.size > pairs:
            raise InputError(f"{self.size} processes need a batch_size of {2 * self.size} or more.")
        start, stop = (2 * (pairs * rank // self.size) for rank in (self.rank, self.rank + 1))
        return samples[start:stop]

    def replicated(
        self, network: nn.Module, device: torch.device, *, has_idle_weights: bool
    ) -> nn.Module:
        """A wrapper that averages gradients. On GPUs, BatchNorm is made to pool too."""
        if self.size == 1:
            return network
        if device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(network)  # type: ignore[no-untyped-call]
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=has_idle_weights)


ALONE = Team()


@contextmanager
def join_team() -> Iterator[Team]:
    """The team that torchrun started, if it did."""
    if distributed.is_available() and distributed.is_initialized():
        yield Team(distributed.get_rank(), distributed.get_world_size())
    elif int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
    else:
        if has_gpus := torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl" if has_gpus else "gloo"
        # Whatever still holds the group at exit keeps its threads, and they abort the process.
        # This module would, were the optimizers to import it once the group exists.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group(backend, timeout=_LONGEST_WAIT)
        try:
            with join_team() as team:
                yield team
        finally:
            gc.collect()  # so would the wrappers of finished networks
            distributed.destroy_process_group()
