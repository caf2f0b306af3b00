"""Choosing the device and the precision."""

import ctypes
import functools
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor, nn

from satseg.core.config import Precision
from satseg.core.errors import InputError, first_line, require_known

# In a smaller network the conversions cost as much as reduced precision saves.
_REDUCED_FROM_PARAMETERS = 50_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    """Where a network runs, and the type of its arithmetic."""

    device: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[Any]:
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, enabled=reduced)

    def upload(self, tensor: Tensor) -> Tensor:
        """Move to the device; from pinned memory, a copy to CUDA overlaps its arithmetic."""
        if self.is_cuda and not tensor.is_cuda:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def free_bytes(self) -> int:
        """Free CUDA memory, counting what torch holds for reuse. Other devices report 0."""
        if not self.is_cuda:
            return 0
        spare = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + spare


def choose_hardware(network: nn.Module, device: str = "auto", precision: str = "auto") -> Hardware:
    """CUDA, else MPS, else the CPU; reduced precision where it is the faster."""
    require_known("precision", [precision], get_args(Precision))
    chosen = choose_device(device)
    if chosen.type == "cpu":
        _keep_freed_memory()
    if precision != "auto":
        return Hardware(chosen, getattr(torch, precision))
    small = sum(weight.numel() for weight in network.parameters()) < _REDUCED_FROM_PARAMETERS
    return Hardware(chosen, torch.float32 if small else _fastest_dtype(chosen))


def cpu_has_bfloat16() -> bool:
    """Whether the CPU computes in bfloat16 itself. Emulating it is slower than float32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def choose_device(name: str) -> torch.device:
    if name == "auto":
        has_cuda, has_mps = torch.cuda.is_available(), torch.backends.mps.is_available()
        name = "cuda" if has_cuda else "mps" if has_mps else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error).split(". ")[0]
        raise InputError(f"cannot use device {name!r}: {cause}. Use auto or cpu.") from None


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


@functools.cache
def _keep_freed_memory() -> None:
    """Let glibc reuse freed activations. It would unmap them, and fault each page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 256 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 1024 * 2**20)
