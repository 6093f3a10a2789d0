"""Looks for 32-bit overflow at sizes too large to run, on tensors that have addresses and no memory."""

import math
import mmap
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from kernelsight.debug.accesses import capacity
from kernelsight.debug.accesses.flow import Flow
from kernelsight.debug.accesses.host import Eager
from kernelsight.debug.accesses.records import Run, tensors_in
from kernelsight.debug.accesses.shadow import View
from kernelsight.debug.accesses.source import caller
from kernelsight.debug.result import Diagnosis, likeliest_first
from kernelsight.toolchain.interpreter import Launch, Observer, Options, observing, using

_LARGE = 1 << 24
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def overflows(make_inputs: Callable[[], Any], run: Callable[..., Any]) -> list[Diagnosis]:
    """Runs the wrapper, and of each launch only the address arithmetic of a few programs.

    Large tensors read as zeros, so an index that comes from one is not judged. The interpreter must be installed.
    """
    with using(Options(programs=(), rehearse=False)), observing(_Probe()) as probe, Hollow():
        run(*make_inputs())
    return likeliest_first(capacity.diagnosis(peak) for peak in sorted(probe.peaks, key=lambda peak: -peak.value))


class _Probe(Observer):
    def __init__(self) -> None:
        self.peaks: list[capacity.Peak] = []

    def launch(self, launch: Launch) -> None:
        self.launching = launch

    def prepare(self, functions: dict[str, Any], arguments: list[Any], state: Any) -> None:
        if peak := capacity.peak(Run(0, self.launching, caller(), Flow(functions), arguments, state)):
            self.peaks.append(peak)


class Hollow(Eager):
    """Works out only the shape of what a large operation gives."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        counts = [tensor.numel() for tensor in tensors_in(given)] + [math.prod(given.get("size") or ())]
        if func.is_view or max(counts) < _LARGE:
            return func(*args, **kwargs)
        if schema.is_mutable:
            return kwargs.get("out", args[0])
        kwargs = {name: value for name, value in kwargs.items() if name != "generator"}
        if any(argument.name == "device" for argument in schema.arguments):
            kwargs["device"] = torch.device("meta")
        args, kwargs = tree_map(_shape_only, (args, kwargs))
        return tree_map(_unbacked, func(*args, **kwargs))


def _shape_only(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _unbacked(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    pages = mmap.mmap(-1, View.of(value).span * value.element_size(), mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=value.dtype).as_strided(value.shape, value.stride())
