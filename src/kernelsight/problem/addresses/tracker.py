"""Keeps account of which bytes of each `torch.empty` have been written, by kernels and by PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kernelsight.problem.addresses import spans
from kernelsight.problem.addresses.batches import BatchAccess, Unfollowable, walk
from kernelsight.problem.addresses.spans import Spans, TooScattered
from kernelsight.problem.dispatch import OperatorMode
from kernelsight.problem.tensors import tensors_in
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.interpreter.memory import Buffer, Memory
from kernelsight.toolchain.interpreter.numbers import Value
from kernelsight.toolchain.triton.launch_hook import hook_launches

_DRAWING = ("normal_", "uniform_", "bernoulli_", "random_", "exponential_", "geometric_", "cauchy_", "log_normal_")
_OVERWRITING = ("copy_", "fill_", "zero_", *_DRAWING)


@dataclass(frozen=True)
class Unwritten:
    count: int
    """Elements."""
    elements: int
    """In all of the tensor."""
    file: str | None
    line: int | None
    """Of the last store to that memory."""

    def described(self, name: str) -> str:
        return f"At the real sizes, {self.count:,} of the {self.elements:,} elements of {name} are never written."


@dataclass
class _Allocation:
    storage: Any
    """Held, so that no other takes its identity."""
    written: Spans = field(default_factory=Spans)
    last_store: tuple[str | None, int | None] = (None, None)
    doubt: Unfollowable | None = None
    """Why more may have been written than is known."""

    def is_full(self) -> bool:
        return not self.written.lacking(np.array([0]), np.array([self.storage.nbytes()]))


class AddressTracker(OperatorMode, interpreter.Observer):
    """For a model on meta tensors. A stray access raises OutOfBounds, and what cannot be decided is in `gaps`."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[str] = []
        self.configurations = 1
        """The most that any autotuned kernel had."""
        self.gaps: list[Unfollowable] = []
        self._allocations: dict[int, _Allocation] = {}

    @contextmanager
    def tracking(self, configuration: int) -> Iterator[None]:
        """The interpreter prepares each launch, and runs none of its programs."""

        def as_on_cpu(run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            with patch.object(torch.Tensor, "is_cpu", True):
                return run(*arguments, **keywords)

        interpreter.install()
        options = interpreter.Options(programs=(), rehearse=False, configuration=configuration)
        hooks = hook_launches(launch=as_on_cpu, tune=as_on_cpu)
        with hooks, interpreter.using(options), interpreter.observing(self), self:
            yield

    def unwritten(self, tensor: torch.Tensor) -> Unwritten | None:
        """What is certain never to have been written."""
        allocation = self._allocation(tensor)
        if allocation is None:
            return None
        try:
            lacking = allocation.written.lacking(*spans.of_tensor(tensor))
        except TooScattered:
            lacking, allocation.doubt = 1, Unfollowable("its stores are too scattered to keep account of")
        if lacking and allocation.doubt:
            self.gaps.append(allocation.doubt)
        if not lacking or allocation.doubt:
            return None
        return Unwritten(-(-lacking // tensor.element_size()), tensor.numel(), *allocation.last_store)

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        name = operator.__name__.partition(".")[0]
        result = operator(*arguments, **keywords)
        if "empty" in name and isinstance(result, torch.Tensor):
            self._allocations[result.untyped_storage()._cdata] = _Allocation(result.untyped_storage())
        elif not (operator.is_view or name.endswith("_like") or name.startswith("new_") or name == "_unsafe_view"):
            targets = [arguments[0]] if name in _OVERWRITING else tensors_in(keywords.get("out"))
            for tensor in tensors_in([arguments, keywords]):
                if all(tensor is not target for target in targets) and self.unwritten(tensor):
                    # It may yet throw those elements away.
                    self.gaps.append(Unfollowable(f"{name} reads elements that nothing has written"))
            for target in targets:
                if allocation := self._allocation(target):
                    allocation.written.add(*spans.of_tensor(target))
        return result

    def launch(self, launch: interpreter.Launch) -> None:
        self.kernels += [launch.kernel] if launch.kernel not in self.kernels else []
        self.configurations = max(self.configurations, launch.configurations)

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: Any) -> None:
        allocations = {tag: self._allocation(buffer.tensor) for tag, buffer in state.memory.buffers.items()}
        try:
            unfinished = {tag: one for tag, one in allocations.items() if one and not one.is_full()}
            read = {tag: Spans() for tag in unfinished}
            for access in walk(functions, arguments, state.grid):
                buffer = _buffer_of(access, state)
                if buffer and buffer.tag in unfinished:
                    _note(access, buffer, unfinished[buffer.tag], read[buffer.tag])
            for tag, allocation in unfinished.items():
                if allocation.written.lacking(*read[tag].all()):
                    name = state.memory.buffers[tag].name
                    self.gaps.append(Unfollowable(f"a kernel reads elements of `{name}` that nothing has written"))
        except (Unfollowable, TooScattered) as error:
            gap = error if isinstance(error, Unfollowable) else Unfollowable("its accesses are too scattered")
            self.gaps.append(gap)
            for each in filter(None, allocations.values()):
                each.doubt = gap

    def _allocation(self, tensor: torch.Tensor) -> _Allocation | None:
        return self._allocations.get(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else None


def each_configuration() -> Iterator[tuple[int, AddressTracker]]:
    """A fresh tracker for each autotune configuration. How many there are is learnt from those already used."""
    configuration, configurations = 0, 1
    while configuration < configurations:
        tracker = AddressTracker()
        yield configuration, tracker
        configuration, configurations = configuration + 1, max(configurations, tracker.configurations)


def _note(access: BatchAccess, buffer: Buffer, allocation: _Allocation, read: Spans) -> None:
    starts, ends = (places - buffer.start for places in _stretches(access))
    if access.reads:
        read.add(starts, ends)
    elif access.mask is None:
        allocation.doubt = Unfollowable("which elements it writes depends on its data", access.op)
    else:
        allocation.written.add(starts, ends)
        allocation.last_store = access.op.file, access.op.line


def _buffer_of(access: BatchAccess, state: Any) -> Buffer | None:
    """Checks the bounds. None if no lane is active."""
    if access.mask and access.mask.constant == 0:
        return None
    low, high = access.pointers.bounds
    memory: Memory = state.memory
    buffer = memory.source(low)
    if buffer and buffer.start <= low and high + access.size <= buffer.end:
        return buffer
    pointers, mask = _every_lane(access)
    if not mask.any():
        return None
    active = pointers[mask]
    buffer = memory.source(int(active[0]))
    if buffer is None:
        raise Unfollowable("it uses a pointer that came from no tensor", access.op)
    outside = (active < buffer.start) | (active + access.size > buffer.end)
    if not outside.any():
        return buffer
    at = int(outside.argmax())
    if access.mask is None or memory.source(int(active[at])) is not buffer:
        raise Unfollowable("whether it stays inside its tensor could not be decided", access.op)
    program = access.first_program + int(np.nonzero(mask)[0][at])
    element, count = ((address - buffer.start) // access.size for address in (int(active[at]), buffer.end))
    reason = f"program {program:,} {'writes' if access.writes else 'reads'} element {element:,} of `{buffer.name}`"
    reason += f", which has {count:,}"
    if element < 0 and count >= 2**31:
        reason += ". An index has overflowed 32 bits: cast the program's id to tl.int64"
    raise interpreter.OutOfBounds(reason, access.op.file, access.op.line)


def _every_lane(access: BatchAccess) -> list[Value]:
    """The pointers and the mask, in one shape."""
    pointers = access.pointers.array()
    mask = access.active.reshape((-1,) + (1,) * (pointers.ndim - 1))
    if access.mask and access.mask.constant != 1:
        mask = mask & (access.mask.array() != 0)
    return list(np.broadcast_arrays(pointers, mask))


def _stretches(access: BatchAccess) -> tuple[Value, Value]:
    pointers, mask = access.pointers, access.mask
    if pointers.rest is None and (mask is None or mask.is_by_lane):
        # Every program has the same pattern, at a place of its own.
        lanes, chosen = np.broadcast_arrays(pointers.lanes, True if mask is None else mask.array()[0] != 0)
        starts, ends = spans.of_elements(lanes[chosen], access.size)
        places = np.broadcast_to(pointers.programs, access.active.shape)[access.active, None]
        return spans.merged((places + starts).ravel(), (places + ends).ravel())
    every, active = _every_lane(access)
    return spans.of_elements(every.ravel() if active.all() else every[active], access.size)
