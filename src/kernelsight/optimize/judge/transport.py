"""Takes tensors from one worker to the other: in a file, or on the GPU for those that would take seconds that way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelsight.core.errors import MachineError
from kernelsight.optimize.judge.gpu_memory import GpuMemory
from kernelsight.optimize.judge.memory import MemoryMeter
from kernelsight.problem.device import Device
from kernelsight.problem.tensors import mapped

LARGE = 4 << 20
"""Bytes. The driver packs smaller allocations together, and shares them together."""
SPARE = 8
"""A tensor goes by file unless the GPU has room for this many of it."""
_PROBE = "probe.pt"

SharedTensor = tuple[str, int, torch.dtype, int, tuple[int, ...], tuple[int, ...]]
"""A storage's handle and bytes, then the tensor's type, offset, shape and strides."""


class _Lazy(Mapping[str, torch.Tensor]):
    def __init__(self, keys: list[str], fetch: Callable[[str], torch.Tensor]) -> None:
        self._keys, self._fetch = keys, fetch

    def __getitem__(self, key: str) -> torch.Tensor:
        return self._fetch(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class TensorTransport:
    def __init__(self, folder: Path, device: Device) -> None:
        self._folder, self._device = folder, device
        self.meter = MemoryMeter(device)
        self._memory: GpuMemory | None = None
        self._shared: dict[str, dict[int, SharedTensor]] = {}

    def send(self, value: Any, name: str) -> None:
        """It can be received until it is withdrawn, the next of that name is sent, or this process ends."""
        self.withdraw(name)
        self._save(mapped(value, partial(self._packed, name)), name)

    def hand_over(self, tensors: dict[str, torch.Tensor], name: str) -> None:
        """Sends them and empties the dict, so that only one at a time is in memory twice."""
        self.withdraw(name)
        self._save({key: self._packed(name, at, tensors.pop(key)) for at, key in enumerate(list(tensors))}, name)

    def withdraw(self, name: str) -> None:
        for handle, size, *_ in self._shared.pop(name, {}).values():
            assert self._memory
            self._memory.withdraw(handle)
            self.meter.add_outside(-size)

    def receive(self, name: str, *, trusted: bool = False) -> Any:
        """Each tensor is on the CPU or on the device."""
        rest, shared_tensors = self._load(name, trusted)
        return mapped(rest, lambda number, _: self._fetched(*shared_tensors[number]), shared_tensors)

    def receive_lazily(self, name: str) -> Mapping[str, torch.Tensor]:
        """A dict of tensors. Each is fetched when it is looked up, and is not kept."""
        rest, shared_tensors = self._load(name, False)
        shared = {key: shared_tensors[at] for at, key in enumerate(rest) if at in shared_tensors}
        return _Lazy(list(rest), lambda key: self._fetched(*shared[key]) if key in shared else rest[key])

    def offer(self) -> bool:
        """Some containers, and Windows, keep processes from sharing GPU memory. So one worker offers a tensor."""
        with suppress(OSError, MachineError):
            self._memory = GpuMemory()
            self.send(self._probe(), _PROBE)
            return bool(self._shared[_PROBE])
        return False

    def accept(self) -> bool:
        """Whether the other worker's offer arrived. If it did, this one uses the GPU from now on."""
        with suppress(OSError, MachineError):
            self._memory = GpuMemory()
            if torch.equal(self.receive(_PROBE).to(self._device.place), self._probe()):
                return True
        self.use_files()
        return False

    def use_files(self) -> None:
        self._memory, self._shared = None, {}

    def _packed(self, name: str, number: int, tensor: torch.Tensor) -> torch.Tensor:
        """What goes in the file for it."""
        shared = self._published(tensor)
        if shared:
            self._shared.setdefault(name, {})[number] = shared
        return torch.empty(0) if shared else tensor

    def _save(self, rest: Any, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)  # the other worker may still have the old file mapped
        try:
            torch.save((rest, self._shared.setdefault(name, {})), self._folder / name)
        except (OSError, RuntimeError) as error:
            raise MachineError(f"Cannot write tensors to {self._folder}. Set TMPDIR to a folder with room.") from error

    def _load(self, name: str, trusted: bool) -> Any:
        return torch.load(self._folder / name, map_location="cpu", mmap=True, weights_only=not trusted)

    def _probe(self) -> torch.Tensor:
        return torch.arange(LARGE // 4, dtype=torch.int32, device=self._device.place)

    def _published(self, tensor: torch.Tensor) -> SharedTensor | None:
        is_special = tensor.layout != torch.strided or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
        if not self._memory or is_special or type(tensor) is not torch.Tensor or not self._device.holds(tensor):
            return None
        storage = tensor.untyped_storage()
        if storage.nbytes() < LARGE:
            return None
        self._device.synchronize()
        if self._memory.room() < SPARE * storage.nbytes():
            self._device.release()
            if self._memory.room() < SPARE * storage.nbytes():
                return None
        handle = self._memory.publish(storage.data_ptr(), storage.nbytes())
        self.meter.add_outside(storage.nbytes())
        return handle, storage.nbytes(), tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()

    def _fetched(self, handle: str, size: int, dtype: torch.dtype, *view: Any) -> torch.Tensor:
        assert self._memory
        raw = torch.empty(size, dtype=torch.uint8, device=self._device.place)
        self._device.synchronize()
        self._memory.fetch(handle, raw.data_ptr(), size)
        return torch.empty(0, dtype=dtype, device=raw.device).set_(raw.untyped_storage(), *view)
