"""Replays a compiled function, and its backward pass, as CUDA graphs that the caller cannot tell from it.

Results and gradients are copied out, so no later call overwrites them. A call that a replay would get wrong runs the
function itself.
"""

import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import torch
from torch._prims_common import clone_preserve_strides
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from kernelsight.optimize.backend.captured import Captured, Compiled
from kernelsight.optimize.backend.workload import generator_of, untouched
from kernelsight.optimize.graph.operators import draws, value
from kernelsight.optimize.graph.tracing import owner, tensors
from kernelsight.problem.files import described

Result = TypeVar("Result")
_NON_BLOCKING = 1
PLAIN_CALLS = 2
"""Inductor compiles the backward pass at its first run, to suit whether the caller retains the graph."""
MAX_RECORDINGS = 256
MAX_FREE_SHARE = 0.25
"""A graph keeps its memory to itself between calls."""


def has_room(device: torch.device, peak_bytes: int) -> bool:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return bool(peak_bytes <= MAX_FREE_SHARE * (torch.cuda.mem_get_info(device)[0] + cached))


def can_be_replayed(captured: Captured) -> bool:
    """All but constants must be on the GPU, its results must be new tensors, and it may write only to its buffers."""
    nodes = list(captured.lowered.graph.nodes)
    on_host = [node for node in nodes if not all(tensor.is_cuda for tensor in tensors(node))]
    if captured.device.type != "cuda" or any(value(node).dim() or draws(node) for node in on_host):
        return False
    outputs = nodes[-1].args[0]
    if not outputs or not all(
        isinstance(one, torch.fx.Node) and tensors(one) and one not in on_host for one in outputs
    ):
        return False
    owners = {owner(one) for one in outputs}
    is_new = len(owners) == len(outputs) and all(one.op == "call_function" and value(one).numel() for one in owners)
    written = compress(zip(captured.inputs, captured.static, strict=True), captured.written)
    return is_new and all(is_static and not tensor.requires_grad for tensor, is_static in written)


class Recorder:
    """All that needs a GPU."""

    def __init__(self) -> None:
        self._pool, self._side, self._own = torch.cuda.graph_pool_handle(), torch.cuda.Stream(), _unused_stream()

    @staticmethod
    def stream(tensor: torch.Tensor) -> int | None:
        """The current one of its GPU. None while the caller captures a graph of their own."""
        is_capturing = torch.cuda.is_current_stream_capturing()
        return None if is_capturing else torch._C._cuda_getCurrentRawStream(tensor.get_device())

    @staticmethod
    def is_roomy(tensor: torch.Tensor) -> bool:
        free, total = torch.cuda.mem_get_info(tensor.device)
        return bool(free > total / 2)

    def warm_up(self, work: Callable[[], object]) -> None:
        """Raises if the work waits for the GPU. A capture that failed so would break the random generator."""
        self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            work()
            with _waits_refused():
                work()
        torch.cuda.current_stream().wait_stream(self._side)

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        graph = torch.cuda.CUDAGraph()
        # A DataLoader's thread may pin memory meanwhile.
        with torch.cuda.graph(graph, self._pool, self._own, capture_error_mode="thread_local"):
            result = work()
        return graph.replay, result


def _unused_stream() -> Any:
    """On it, cuBLAS takes a new workspace from the graph's pool.

    One that it had before could be freed under the graph, as `reduce-overhead` frees them all. Torch's own streams are
    handed out again and again.
    """
    handle = ctypes.c_void_p()
    if status := ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
        raise RuntimeError(f"cuStreamCreate gave error {status}")
    return torch.cuda.ExternalStream(handle.value)


@contextmanager
def _waits_refused() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@dataclass
class _Slot:
    """One model's recording. Models of a class share a compiled function, as the layers of a stack may."""

    places: object = None
    graphs: "_Graphs | None" = None
    missed: object = None
    """Where the last call's tensors were, if it was not replayed for that reason."""


class Replayed:
    def __init__(self, function: Compiled, static: Sequence[bool], written: Sequence[bool], waits: int = 0) -> None:
        """`static` marks the inputs that are read where they are. The first `waits` calls run the function itself."""
        self._function, self._static, self._written, self._waits = function, static, written, waits
        self._copied = [at for at, is_static in enumerate(static) if not is_static]
        self._changed = list(compress(range(len(written)), written))
        # By a model's first tensor, so that the recording goes when the model does.
        self._slots, self._unowned = WeakIdKeyDictionary(), _Slot()
        self._recordings, self._lock = 0, threading.Lock()
        self.failure: str | None = None

    def __call__(self, *inputs: torch.Tensor) -> Sequence[Any]:
        if self._waits > 0:
            self._waits -= 1
            return self._function(*inputs)
        stream = Recorder.stream(inputs[0])
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        if stream is None or has_hooks or self.failure or not self._lock.acquire(blocking=False):
            return self._function(*inputs)
        try:
            graphs = self._graphs_for(inputs, stream)
            if not graphs or graphs.awaits_backward:
                return self._function(*inputs)
            for at in self._copied:
                graphs.inputs[at].data.copy_(inputs[at].data)
            if self._changed:
                torch.autograd.graph.increment_version([inputs[at] for at in self._changed])
            if not graphs.trains:
                return graphs.forward()
            outputs: Sequence[Any] = _Replay.apply(graphs, *(one for one in inputs if one.requires_grad))
            return outputs
        finally:
            self._lock.release()

    def _graphs_for(self, inputs: Sequence[torch.Tensor], stream: int) -> "_Graphs | None":
        """After the first, a recording is made only for tensors that were in the same places twice in a row."""
        static = list(compress(inputs, self._static))
        places = stream, list(map(torch.Tensor.data_ptr, static))
        slot: _Slot = (
            self._slots.get(static[0]) or self._slots.setdefault(static[0], _Slot()) if static else self._unowned
        )
        missed, slot.missed = slot.missed, None
        if places == slot.places:
            return slot.graphs
        is_settled = places == missed and self._recordings < MAX_RECORDINGS and Recorder.is_roomy(inputs[0])
        if self._recordings and not is_settled:
            slot.missed = places
            return None
        self._recordings += 1
        slot.places, slot.graphs = places, self._recorded(inputs)
        return slot.graphs

    def _recorded(self, inputs: Sequence[torch.Tensor]) -> "_Graphs | None":
        own = [
            (one.detach() if is_static else clone_preserve_strides(one.detach())).requires_grad_(one.requires_grad)
            for one, is_static in zip(inputs, self._static, strict=True)
        ]
        before = [(one, one.clone()) for one in compress(own, self._written)]
        try:
            with untouched(inputs[0].device):
                return _Graphs(self._function, own, self._written)
        except Exception as error:
            self.failure = described(error)
            warnings.warn(f"KernelSight runs a graph without replaying it: {self.failure}", stacklevel=2)
            return None
        finally:
            for tensor, values in before:
                tensor.copy_(values)


class _Graphs:
    def __init__(self, function: Compiled, inputs: list[torch.Tensor], written: Sequence[bool]) -> None:
        self._function, self.inputs = function, inputs
        self._saved: StorageWeakRef | None = None
        self._generator = generator_of(inputs[0].device)
        self._written, self._unwritten = list(compress(inputs, written)), list[torch.Tensor]()
        recorder = Recorder()
        recorder.warm_up(lambda: (self._run_forward(), self._run_backward(self._new_upstream())))
        self.differentiable = [one.requires_grad for one in self._latest]
        self.trains, self._is_spent = any(self.differentiable), False
        self._latest: Sequence[torch.Tensor] = ()  # Its autograd nodes belong to the warm-up's stream.
        self._unwritten = [one.clone() for one in self._written if self.trains]
        self._replay_forward, self._outputs = recorder.record(self._run_forward)
        if self.trains:
            self._upstream, self._filled = self._new_upstream(), set[int]()
            self._replay_backward, self._gradients = recorder.record(lambda: self._run_backward(self._upstream))

    @property
    def awaits_backward(self) -> bool:
        """Whether an earlier call's backward pass may still need what the forward graph would overwrite."""
        return self._saved is not None and not self._saved.expired()

    def forward(self) -> tuple[torch.Tensor, ...]:
        if self.trains:
            self._random_state, self._is_spent = self._generator.get_state(), False
        self._replay_forward()
        return tuple(one.detach().clone() for one in self._outputs)

    def token(self) -> torch.Tensor:
        """For autograd to save. It is freed when no backward pass can come any more."""
        token = torch.empty(1, device="cpu")
        self._saved = StorageWeakRef(token.untyped_storage())
        return token

    def backward(self, upstream: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """An output that no gradient reaches, as logits beside their loss, keeps its zeros."""
        if self._is_spent:
            self._forward_again()
        self._is_spent = True
        for at, theirs in enumerate(compress(upstream, self.differentiable)):
            if theirs is not None:
                self._upstream[at].copy_(theirs)
                self._filled.add(at)
            elif at in self._filled:
                self._upstream[at].zero_()
                self._filled.remove(at)
        self._replay_backward()
        copies = iter(torch._foreach_mul([one for one in self._gradients if one is not None], 1))
        return [None if one is None else next(copies) for one in self._gradients]

    def _forward_again(self) -> None:
        """For a graph that was retained, since the backward pass reuses the memory of what the forward pass saved."""
        state, latest = self._generator.get_state(), [one.clone() for one in self._written]
        self._generator.set_state(self._random_state)
        _copy(self._written, self._unwritten)
        self._replay_forward()
        _copy(self._written, latest)
        self._generator.set_state(state)

    def _run_forward(self) -> Sequence[torch.Tensor]:
        _copy(self._unwritten, self._written)
        self._latest = self._function(*self.inputs)
        return self._latest

    def _new_upstream(self) -> list[torch.Tensor]:
        return [torch.zeros_like(one) for one in self._latest if one.requires_grad]

    def _run_backward(self, upstream: list[torch.Tensor]) -> Sequence[torch.Tensor | None]:
        ends, sources = ([one for one in each if one.requires_grad] for each in (self._latest, self.inputs))
        return torch.autograd.grad(ends, sources, upstream, allow_unused=True) if ends else ()


def _copy(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """Unseen by autograd, and in one launch for each type."""
    for dtype in {one.dtype for one in targets}:
        torch._foreach_copy_(*([one.data for one in each if one.dtype == dtype] for each in (targets, sources)))


class _Replay(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *sources: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = graphs.forward()
        ctx.graphs = graphs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(graphs.token(), *(one for one in sources if one.is_leaf))
        ctx.mark_non_differentiable(*compress(outputs, (not one for one in graphs.differentiable)))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises, as any operator does, if the graph was not retained or a weight changed.
        return None, *ctx.graphs.backward(upstream)
