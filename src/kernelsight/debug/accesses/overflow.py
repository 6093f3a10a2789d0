"""Looks for 32-bit overflow at sizes too large to run, on tensors that have addresses and no memory."""

import math
import mmap
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernelsight.debug.accesses import capacity
from kernelsight.debug.accesses.dataflow import DataFlow
from kernelsight.debug.accesses.records import LaunchTrace, tensors_in
from kernelsight.debug.accesses.shadow import View
from kernelsight.debug.accesses.torch_ops import EagerDispatchMode, named_arguments
from kernelsight.debug.result import Diagnosis, likeliest_first
from kernelsight.debug.source_lines import launcher_later
from kernelsight.toolchain.interpreter import Launch, Observer, Options, observing, using

_LARGE = 1 << 24
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def overflows(make_inputs: Callable[[], Any], run: Callable[..., Any]) -> list[Diagnosis]:
    """Runs the wrapper, and of each launch only the address arithmetic of a few programs.

    Large tensors read as zeros, so an index that comes from one is not judged. The interpreter must be installed.

    Args:
        make_inputs: Makes the inputs at the sizes to check. Its large tensors get addresses and no memory.
        run: The wrapper, which is called with those inputs.
    """
    with using(Options(programs=(), rehearse=False)), observing(_PeakFinder()) as finder, ShapeOnlyMode():
        run(*make_inputs())
    return likeliest_first(capacity.diagnosis(peak) for peak in sorted(finder.peaks, key=lambda peak: -peak.value))


class _PeakFinder(Observer):
    def __init__(self) -> None:
        self.peaks: list[capacity.Peak] = []

    def launch(self, launch: Launch) -> None:
        self.launching = launch

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: Any) -> None:
        if peak := capacity.peak(
            LaunchTrace(0, self.launching, launcher_later(), DataFlow(functions), arguments, state)
        ):
            self.peaks.append(peak)


class ShapeOnlyMode(EagerDispatchMode):
    """Works out only the shape of what a large operation gives."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        given = named_arguments(func, args, kwargs)
        counts = [tensor.numel() for tensor in tensors_in(given)] + [math.prod(given.get("size") or ())]
        if func.is_view or max(counts) < _LARGE:
            return func(*args, **kwargs)
        if schema.is_mutable:
            return kwargs.get("out", args[0])
        kwargs = {name: None if name == "generator" else value for name, value in kwargs.items()}
        if any(argument.name == "device" for argument in schema.arguments):
            kwargs["device"] = torch.device("meta")
        args, kwargs = tree_map_only(torch.Tensor, _shape_only, (args, kwargs))
        return tree_map_only(torch.Tensor, _unbacked, func(*args, **kwargs))


def _shape_only(value: Any) -> Any:
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _unbacked(value: Any) -> Any:
    pages = mmap.mmap(-1, View.of(value).span * value.element_size(), mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=value.dtype).as_strided(value.shape, value.stride())
