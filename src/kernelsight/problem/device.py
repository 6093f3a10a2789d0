"""One interface to CUDA, XPU and the CPU."""

import zlib
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import torch

from kernelsight.core.errors import MachineError

STALL_CYCLES = 100_000_000


def resolve(name: str) -> str:
    if name == "auto":
        return next((kind for kind in ("cuda", "xpu") if getattr(torch, kind).is_available()), "cpu")
    device = torch.device(name)
    if device.type != "cpu" and (device.index or 0) >= getattr(torch, device.type).device_count():
        raise MachineError(f"PyTorch sees no {name} device. --device cpu judges correctness without one.")
    return name


class Device:
    """Made before a user's file is imported, so that it holds the real clock and the real `synchronize`."""

    def __init__(self, name: str) -> None:
        self.place = torch.device(name)
        self.is_cpu = self.place.type == "cpu"
        self._backend = getattr(torch, self.place.type)
        self.synchronize = self._backend.synchronize
        if not self.is_cpu:
            self._backend.set_device(self.place.index or 0)

    def flush_cache(self) -> None:
        """Its buffer is given back at once, so that it adds nothing to what the next call holds."""
        if not self.is_cpu:
            cache = getattr(self._backend.get_device_properties(self.place), "L2_cache_size", 0)
            # Reading leaves clean lines. After a write, the call would pay for writing them back.
            torch.empty(max(4 * cache, 2**28) // 4, dtype=torch.float32, device=self.place).sum()

    def timed(self, work: Callable[[], Any]) -> tuple[Any, int]:
        """From an idle device to an idle device, so that work on any stream counts."""
        self.synchronize()
        start = perf_counter_ns()
        result = work()
        self.synchronize()
        return result, perf_counter_ns() - start

    def holds(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.device.type == self.place.type and (tensor.device.index or 0) == (self.place.index or 0))

    def stream(self) -> Any:
        """The current one. None on a CPU, and while a graph is captured, when nothing runs."""
        capturing = getattr(self._backend, "is_current_stream_capturing", lambda: False)
        return None if self.is_cpu or capturing() else self._backend.current_stream()

    def stall(self) -> None:
        """Holds the current stream back for some 50 ms, so that whoever does not wait for it is seen to."""
        if self.place.type == "cuda":
            torch.cuda._sleep(STALL_CYCLES)

    def random_state(self) -> int:
        states = [torch.get_rng_state()]
        if not self.is_cpu:
            states.append(self._backend.get_rng_state())
        return zlib.crc32(torch.cat(states).numpy())

    def release(self) -> None:
        """The other worker needs the memory."""
        if not self.is_cpu:
            self._backend.empty_cache()
