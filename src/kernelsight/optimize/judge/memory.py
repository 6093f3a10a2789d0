"""How much of a device's memory a worker takes. A CPU's allocator keeps no count, so there it is unknown."""

import re
from collections.abc import Callable
from typing import Any

import torch

from kernelsight.core.errors import MachineError
from kernelsight.problem.device import Device
from kernelsight.problem.files import cause_chain, described
from kernelsight.problem.tensors import tensors_in

_NO_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|can't allocate memory", re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, torch.OutOfMemoryError | MemoryError)
        or (isinstance(cause, RuntimeError) and _NO_MEMORY.search(str(cause)))
        for cause in cause_chain(error)
    )


def raise_if_out_of_memory(error: BaseException) -> None:
    """That is this machine's limit, and no fault of a file."""
    if is_out_of_memory(error):
        raise MachineError(f"The baseline's process ran out of memory. {described(error)}") from error


def bytes_in(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


class MemoryMeter:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._allocator = None if device.is_cpu else getattr(torch, device.place.type)
        self._peak = self._outside = 0

    def peak(self) -> int | None:
        """Bytes, since the process began."""
        if self._allocator is None:
            return None
        self._peak = max(self._peak, self._allocator.max_memory_allocated() + self._outside)
        self._allocator.reset_peak_memory_stats()
        return self._peak

    def add_outside(self, size: int) -> None:
        """Counts memory that PyTorch's allocator does not know of. A negative size frees it."""
        self.peak()
        self._outside += size

    def rise(self, work: Callable[[], Any]) -> tuple[Any, int | None]:
        """The work's result, and the most that it held beyond what was there before."""
        if self._allocator is None:
            return work(), None
        self.peak()
        before = self._allocator.memory_allocated()
        return work(), self._allocator.max_memory_allocated() - before

    def timed(self, work: Callable[[], Any], *, cold: bool) -> tuple[Any, int, int | None]:
        """The work's result, its nanoseconds and its rise. Emptying the cache counts towards neither."""
        if cold:
            self._device.flush_cache()
        (result, elapsed_ns), rise = self.rise(lambda: self._device.timed(work))
        return result, elapsed_ns, rise
