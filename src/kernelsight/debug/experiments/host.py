"""Stands between the wrapper and torch, and between the wrapper and its launches, on any device."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelsight.debug.experiments.trial import LaunchSummary, Trial
from kernelsight.debug.source_lines import SourceLine, caller, is_users, launcher, not_noting_lines
from kernelsight.problem.guard_bands import GUARD, POISON, Guards, poison
from kernelsight.problem.tensors import tensors_in
from kernelsight.toolchain.triton.fake_gpu import keeping_in_backward
from kernelsight.toolchain.triton.launch_hook import hook_launches

_EMPTY = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty, torch.Tensor.new_empty_strided)
_NARROW = (torch.float16, torch.bfloat16)
_SHORT = (torch.int8, torch.uint8, torch.int16)
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_COPYING = ("contiguous", "clone", "reshape", "to", "float", "half", "bfloat16")
_RESHAPING = re.compile("squeeze|view|reshape|permute|transpose|flatten|expand")
_IN_PLACE = re.compile(r"(?!requires_grad)[a-z]\w*[^_]_|__(setitem|iadd|isub|imul|itruediv)__")


class HostHooks(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, trial: Trial, inputs: list[Any]) -> None:
        super().__init__()
        self.trial, self.inputs, self.guards = trial, inputs, Guards()
        self.allocations: dict[SourceLine, None] = {}
        self.narrowings: dict[SourceLine, None] = {}
        self.short_integers: dict[SourceLine, None] = {}
        self.makers: dict[SourceLine, None] = {}
        """The lines that made a tensor."""
        self._made_at: dict[int, dict[torch.Size | None, SourceLine]] = {}
        """By storage, the line that made it, and those that gave it each shape."""
        self._copies: dict[int, int | None] = {}
        """By storage, the input that it is a copy of."""
        self.changed_at: dict[int, SourceLine] = {}
        self.launches: dict[tuple[SourceLine, str], LaunchSummary] = {}
        self.widened: frozenset[SourceLine] = frozenset()
        """Lines at which a tensor of a narrow type is made with 32 bits instead."""
        self.rebind: Callable[[str, dict[str, Any]], None] = lambda kernel, arguments: None
        self.kernels: dict[str, Any] = {}
        self.substitutes: dict[str, Any] = {}
        """By name, kernels to launch in place of the case's own."""
        self.configurations = 1
        self.distinct_configurations: set[int] = set()
        self.differentiates = False
        self._upstream: set[int] = set()
        """The storages of the gradients that a backward pass started from."""
        self.odd_strides: dict[SourceLine, None] = {}
        self._axes_read: dict[int, set[int]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        prune = None if self.trial.device == "cpu" else self._prune
        with keeping_in_backward(self), hook_launches(launch=self._launch, prune=prune, tune=self._tune), self:
            yield

    def _tune(self, run: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Configurations that differ only in warps or stages are one to the interpreter."""
        first: dict[str, int] = {}
        is_pruned = tuner.early_config_prune or tuner.perf_model
        for number, config in enumerate(tuner.configs):
            constants = {name: value for name, value in config.all_kwargs().items() if name in tuner.arg_names}
            first.setdefault(repr(number if is_pruned else (constants, config.pre_hook)), number)
        self.distinct_configurations.update(first.values())
        return run(tuner, *args, **kwargs)

    def _prune(self, prune_configs: Any, /, *args: Any) -> list[Any]:
        """On a GPU, 0 leaves the choice to the autotuner, and N leaves it only its Nth configuration."""
        configurations: list[Any] = prune_configs(*args)
        self.configurations, number = max(self.configurations, len(configurations)), self.trial.options.configuration
        return [configurations[(number - 1) % len(configurations)]] if number else configurations

    @property
    def strides_read(self) -> list[int]:
        return [index for index, axes in self._axes_read.items() if len(axes) == self.inputs[index].dim()]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.differentiates |= func in _BACKWARD
        if func is torch.autograd.grad:
            self._upstream = set(map(_storage_of, tensors_in([kwargs.get("grad_outputs")])))
        if func is torch.Tensor.stride:
            return self._stride(args[0], *args[1:], **kwargs)
        values, narrows = (*args, *kwargs.values()), func in (torch.Tensor.half, torch.Tensor.bfloat16)
        is_narrow = narrows or any(value is narrow for value in values for narrow in _NARROW)
        if is_narrow or any(value is short for value in values for short in _SHORT):
            site = caller()
            (self.narrowings if is_narrow else self.short_integers)[site] = None
            if site in self.widened:
                func = torch.Tensor.float if narrows else func
                args, kwargs = tuple(map(_wide, args)), {name: _wide(value) for name, value in kwargs.items()}
        if (args and _IN_PLACE.fullmatch(getattr(func, "__name__", ""))) or "out" in kwargs:
            index = self._input_of(kwargs["out"] if "out" in kwargs else args[0])
            if index is not None:
                self.changed_at.setdefault(index, caller())
        result = func(*args, **kwargs)
        if self.trial.second_call and isinstance(result, torch.Tensor):
            self.makers[caller()] = None
        result = self._fresh(result) if func in _EMPTY else result
        if self.trial.watch and (start := _storage_of(result)):
            if start not in map(_storage_of, values):
                self._made_at[start] = {None: caller()}
                is_copy = args and getattr(func, "__name__", "") in _COPYING
                self._copies[start] = self._source_of(args[0]) if is_copy else None
            shapes = self._made_at.setdefault(start, {})
            if result.shape not in shapes or _RESHAPING.search(getattr(func, "__name__", "")):
                shapes[result.shape] = caller()
        return result

    def maker_of(self, tensor: torch.Tensor, *, shape: bool) -> SourceLine:
        """The line that gave it its shape, or else its type."""
        return self._made_at.get(_storage_of(tensor), {}).get(tensor.shape if shape else None, SourceLine())

    def _input_of(self, tensor: Any) -> int | None:
        """The one whose storage it is a view of."""
        start = _storage_of(tensor)
        return next((index for index, one in enumerate(self.inputs) if start and _storage_of(one) == start), None)

    def _source_of(self, tensor: Any) -> int | None:
        index = self._input_of(tensor)
        return self._copies.get(_storage_of(tensor)) if index is None else index

    def _stride(self, tensor: torch.Tensor, dim: int | None = None) -> Any:
        own = tensor.stride() if dim is None else tensor.stride(dim)
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        if not is_users(frame.f_code.co_filename) or not tensor.dim():
            return own
        axes = range(tensor.dim()) if dim is None else [dim % tensor.dim()]
        for index in (index for index, value in enumerate(self.inputs) if value is tensor):
            self._axes_read.setdefault(index, set()).update(axes)
        usual = tuple(math.prod(tensor.shape[axis + 1 :]) for axis in axes)
        if not (tensor.numel() and tensor.is_contiguous()) or usual == tuple(map(tensor.stride, axes)):
            return own
        self.odd_strides[SourceLine(frame.f_code.co_filename, frame.f_lineno)] = None
        if not self.trial.usual_strides:
            return own
        return usual if dim is None else usual[0]

    def _fresh(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta or not tensor.numel():
            return tensor
        site = caller()
        self.allocations[site] = None
        poison(tensor, POISON if self.trial.dirty and self.trial.dirty_at in (None, site) else 0)
        if self.trial.guards and not tensor.requires_grad:
            return self.guards.around(tensor, tensor.device, "a tensor allocated here", site.line, GUARD)
        return tensor

    def _launch(self, launch: Any, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup or len(args) > len(kernel.arg_names):
            return launch(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        record = self._recorded(kernel, given)
        self.kernels[kernel.__name__] = kernel
        kernel = self.substitutes.get(kernel.__name__, kernel)
        number = list(self.launches).index((record.site, record.kernel))
        self.rebind(kernel.__name__, given)
        if self.trial.dense_arguments:
            given |= {name: given[name].contiguous() for name in record.strided}
        if self.trial.retile and self.trial.retile[0] == kernel.__name__:
            given[self.trial.retile[1]] = self.trial.retile[2]
        if self.trial.recount:
            old, new = self.trial.recount
            given |= {name: new for name, value in record.integers.items() if value == old}

        def sized(bound: dict[str, Any]) -> tuple[int, ...]:
            record.grid = tuple(grid(bound) if callable(grid) else grid)
            which, axis, more = self.trial.regrid or (None, None, 0)
            return tuple(size + more if (which, axis) == (number, at) else size for at, size in enumerate(record.grid))

        positional = [given.pop(name) for name in kernel.arg_names[: len(args)]]
        with not_noting_lines():
            return launch(kernel, *positional, grid=sized, warmup=warmup, **given)

    def _recorded(self, kernel: Any, given: dict[str, Any]) -> LaunchSummary:
        tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        whole = {p.name: p.is_constexpr for p in kernel.params if type(given.get(p.name)) is int}
        owners = {name: self._input_of(value) for name, value in tensors.items()}
        sources = {name: self._source_of(value) for name, value in tensors.items()}
        record = LaunchSummary(
            kernel.__name__,
            launcher(),
            list(kernel.arg_names),
            integers={name: given[name] for name, constant in whole.items() if not constant},
            constants={name: given[name] for name, constant in whole.items() if constant},
            inputs={name: index for name, index in owners.items() if index is not None},
            sources={name: index for name, index in sources.items() if index is not None},
            upstream=[name for name, value in tensors.items() if _storage_of(value) in self._upstream],
            strided=[name for name, value in tensors.items() if not value.is_contiguous()],
            expanded=[name for name, value in tensors.items() if _is_expanded(value)],
            shapes=[tuple(value.shape) for value in tensors.values()],
            strides=[tuple(value.stride()) for value in tensors.values()],
        )
        first = self.launches.setdefault((record.site, record.kernel), record)
        first.inputs = record.inputs | first.inputs  # A loop may pass buffers in turn.
        first.sources = record.sources | first.sources
        return record


def _storage_of(tensor: Any) -> int:
    """Its address, or 0."""
    with suppress(RuntimeError):  # Sparse and traced tensors have no storage.
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            return int(tensor.untyped_storage().data_ptr())
    return 0


def _is_expanded(tensor: torch.Tensor) -> bool:
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _wide(value: Any) -> Any:
    if any(value is short for short in _SHORT):
        return torch.int32
    return torch.float32 if any(value is narrow for narrow in _NARROW) else value
