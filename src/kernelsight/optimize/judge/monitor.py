"""Watches one checked call of a candidate: what it allocates, launches and casts, and on which streams."""

import math
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import FrameType, ModuleType
from typing import Any

import torch

from kernelsight.optimize.judge import precision
from kernelsight.optimize.judge.messages import CallReport
from kernelsight.problem import functions
from kernelsight.problem.device import Device
from kernelsight.problem.dispatch import OperatorMode
from kernelsight.problem.guard_bands import Guards, poison
from kernelsight.toolchain.triton.launch_hook import hook_launches

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like", "clone"}
_GEMMS = {"mm", "addmm", "bmm", "baddbmm"}
MOST_GUARDED = 32
"""A guarded tensor is kept until the call ends, and a loop may make thousands."""
_GRAPH_MACHINERY = re.compile(r"torch.(cuda.graphs\.py|_inductor.(cudagraph_trees\.py|runtime\W))")


class TooSlow(BaseException):
    """The interpreter has used up its time. No `except Exception` in a candidate may swallow that."""


class Untracked(BaseException):
    """A kernel was launched where autograd cannot see it, so no gradient will pass through."""


def line_running(file: str, frame: FrameType | None) -> int | None:
    while frame and frame.f_code.co_filename != file:
        frame = frame.f_back
    return frame.f_lineno if frame else None


def _in_graph_machinery() -> bool:
    """Whether PyTorch is setting up a CUDA graph, or Inductor is tuning a kernel.

    Inductor raises if a graph's pool holds memory that it does not know of, as a guard band is. And nobody waits for
    the stream that a graph is captured on, since no work of the model's runs there.
    """
    frame: FrameType | None = sys._getframe()
    while frame and not _is_graph_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


@cache
def _is_graph_machinery(file: str) -> bool:
    return _GRAPH_MACHINERY.search(file) is not None


def _multiplies_in_tf32() -> bool:
    # From torch 2.9, reading the older setting raises once the newer has been set.
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


@contextmanager
def _noting_nanobind_calls(file: str, note: Callable[[str], object]) -> Iterator[None]:
    """Gives `note` the name of each nanobind function that code in `file` calls.

    `sys.setprofile` does not see them, since they are no builtins.
    """

    def noting(function: Any) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if sys._getframe(1).f_code.co_filename == file:
                note(function.__name__)
            return function(*arguments, **keywords)

        return call

    with ExitStack() as stack:
        for namespace in _namespaces(file):
            for name, value in list(namespace.items()):
                if type(value).__name__ == "nb_func":
                    stack.callback(namespace.__setitem__, name, value)
                    namespace[name] = noting(value)
        yield


def _namespaces(file: str) -> Iterator[dict[str, Any]]:
    """The file's own, and those of the modules that it has imported."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("__file__") == file:
            yield vars(module)
            yield from [vars(each) for each in vars(module).values() if type(each) is ModuleType]


class CallMonitor(OperatorMode):
    def __init__(
        self,
        file: str,
        device: Device,
        guards: Guards,
        bits: int,
        fill: int,
        config: int | None,
        room: float = math.inf,
    ) -> None:
        """`room` is for the guarded tensors, in bytes."""
        super().__init__()
        self.file, self.device, self.guards = file, device, guards
        self.bits, self.fill, self.config = bits, fill, config
        self.report = CallReport()
        self.stream = device.stream()
        self.side_streams: dict[Any, int | None] = {}
        self._inside = self._guarded = 0
        self._room, self._refused = room, False
        # A solution's entry point may be the compiled function itself, which the loader then calls.
        self._callers = (file, functions.__file__)

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if not self._inside:
            self._note_stream()
        result = operator(*arguments, **(keywords or {}))
        if self._inside or type(result) is not torch.Tensor or result.device.type != self.device.place.type:
            return result
        name = operator.__name__.partition(".")[0]
        if result.is_floating_point() and result.element_size() * 8 < self.bits:
            self._note_precision(f"it makes {str(result.dtype).removeprefix('torch.')} tensors", self._line())
        if name in _GEMMS and result.dtype == torch.float32 and _multiplies_in_tf32():
            self._note_precision("it lets PyTorch multiply in tf32", self._line())
        capturing = self.stream is not None and self.device.stream() is None
        if name not in _EMPTY | _FILLED or capturing or result.layout != torch.strided or not result.numel():
            return result
        if name in _EMPTY:
            poison(result, self.fill)
        if self._guarded == MOST_GUARDED or result.nbytes > self._room or "out" in (keywords or {}):
            return result
        if _in_graph_machinery():
            return result
        self._guarded += 1
        self._room -= result.nbytes
        return self.guards.around(result, result.device, f"a tensor of shape {list(result.shape)}", self._line())

    @contextmanager
    def launches(self, *, skipped: bool, interpreter_limit_s: float, refused: bool = False) -> Iterator[None]:
        """Sees Triton's launches. With `skipped`, they do nothing. With `refused`, the first ends the call."""
        self._refused = refused
        with hook_launches(launch=partial(self._launch, skipped), tune=self._tune), ExitStack() as stack:
            if interpreter_limit_s:
                signal.signal(signal.SIGVTALRM, self._interrupt_interpreter)
                signal.setitimer(signal.ITIMER_VIRTUAL, interpreter_limit_s, 0.1)
                stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
            yield

    @contextmanager
    def extensions(self) -> Iterator[None]:
        """Sees the calls that the candidate's file makes into compiled code."""
        with _noting_nanobind_calls(self.file, self._note_kernel):
            sys.setprofile(self._note_foreign_call)
            try:
                yield
            finally:
                sys.setprofile(None)

    def _note_foreign_call(self, frame: FrameType, event: str, function: Any) -> None:
        """For `sys.setprofile`. pybind11 binds a function to a capsule, and `torch.ops` is how the rest are called."""
        if event == "c_call" and frame.f_code.co_filename in self._callers:
            bound = type(getattr(function, "__self__", None)).__name__
            if bound.startswith(("PyCapsule", "pybind11")) and not str(function.__module__).startswith("torch"):
                self._note_kernel(function.__name__)
        elif event == "call" and frame.f_code.co_name == "__call__" and frame.f_back:
            name = getattr(frame.f_locals.get("self"), "_qualified_op_name", "aten::")
            if frame.f_back.f_code.co_filename in self._callers and not name.startswith("aten::"):
                self._note_kernel(name)

    def _launch(self, skipped: bool, run: Callable[..., Any], kernel: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not keywords.get("warmup"):
            self._note_stream()
            given = (*arguments, *keywords.values())
            tracked = any(getattr(each, "requires_grad", False) for each in given)
            if self._refused or (tracked and torch.is_grad_enabled()):
                raise Untracked(f"{kernel.fn.__name__} is launched outside any autograd function")
            if self._note_kernel(kernel.fn.__name__):
                named = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
                for change, line in precision.changes(kernel.fn, named, self.bits):
                    self._note_precision(change, line)
            if skipped:
                self.report.skipped = True
                return None
        with self._in_triton():
            return run(kernel, *arguments, **keywords)

    def _tune(self, run: Callable[..., Any], tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        every = configs = tuner.configs
        if len(every) > 1:
            tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
            with suppress(Exception):  # A pruning function may ask for a GPU that is not there.
                configs = tuner.prune_configs(keywords)
            self.report.configs = max(self.report.configs, len(configs))
            if self.config is not None:
                tuner.configs = [configs[self.config % len(configs)]]
                self.report.config = ", ".join(f"{key}={value}" for key, value in tuner.configs[0].kwargs.items())
        try:
            with self._in_triton():
                return run(tuner, *arguments, **keywords)
        finally:
            tuner.configs = every

    @contextmanager
    def _in_triton(self) -> Iterator[None]:
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1

    def _interrupt_interpreter(self, *_: object) -> None:
        if self._inside:
            raise TooSlow

    def _line(self) -> int | None:
        return line_running(self.file, sys._getframe())

    def _note_kernel(self, name: str) -> bool:
        new = name not in self.report.kernels
        if new:
            self.report.kernels.append(name)
        return new

    def _note_precision(self, change: str, line: int | None) -> None:
        self.report.precision.setdefault(change, line)

    def _note_stream(self) -> None:
        stream = self.device.stream()
        is_new = stream is not None and stream != self.stream and stream not in self.side_streams
        if is_new and not _in_graph_machinery():
            self.side_streams[stream] = self._line()
            self.device.stall()
