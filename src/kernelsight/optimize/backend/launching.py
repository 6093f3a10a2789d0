"""Launches a generated file's kernels as they were launched the first time, which spares most of Triton's host time."""

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any

import torch

MAX_COMPILERS = 4


def remember_launches(module: ModuleType, source: str) -> None:
    """For a file whose sizes never change."""
    import triton

    for name in set(re.findall(r"(\w+)\[", source)):
        if isinstance(kernel := getattr(module, name, None), triton.KernelInterface):
            setattr(module, name, _Remembered(kernel))


class _Remembered:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._known: dict[object, tuple[Callable[..., None], list[Any]]] = {}

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return partial(self._launch, grid)

    def _launch(self, grid: Any, *given: Any, **named: Any) -> None:
        if not given[0].is_cuda:
            self._kernel[grid](*given, **named)
            return
        traits = [(one.dtype, one.data_ptr() % 16) if isinstance(one, torch.Tensor) else one for one in given]
        key = *traits, *named.values(), given[0].get_device()
        if known := self._known.get(key):
            known[0](*given, *known[1])
        else:
            self._known[key] = self._first_launch(grid, given, named)

    def _first_launch(self, grid: Any, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, list[Any]]:
        import triton

        kernel, is_tuned = self._kernel, isinstance(self._kernel, triton.runtime.Autotuner)
        if is_tuned:
            kernel.cache_results = True
            with ThreadPoolExecutor(min(MAX_COMPILERS, os.cpu_count() or 1)) as pool, triton.AsyncCompileMode(pool):
                kernel.warmup(*given, grid=grid, **named)
        compiled = kernel[grid](*given, **named)
        bound = (
            dict(zip(kernel.arg_names, given, strict=False)) | named | (kernel.best_config.kwargs if is_tuned else {})
        )
        cells = (*(grid(bound) if callable(grid) else grid), 1, 1)[:3]
        return compiled[cells], [bound[name] for name in kernel.arg_names[len(given) :]]
