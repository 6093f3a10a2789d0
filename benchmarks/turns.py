"""Lets processes compile side by side and take turns at the GPU, so that each is timed alone.

Whoever has the turn also has two cores to itself. Time spent waiting for it counts towards no budget and no figure.
"""

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import torch
import triton.testing
from torch._inductor.runtime.benchmarking import benchmarker

from kernelsight.optimize.backend import search, timing, workload
from kernelsight.problem.lock import gpu_lock, waited_ns

CORES = sorted(os.sched_getaffinity(0))
SHARED, OWN = CORES[:-2] or CORES, CORES[-2:]
SPARE_BYTES = 8 << 30
_state = SimpleNamespace(is_held=False, waited_ns=0)


@contextmanager
def turn() -> Iterator[None]:
    """Autograd's thread shares the turn of the thread that waits for it."""
    if _state.is_held or not torch.cuda.is_available():
        yield
        return
    before = waited_ns()
    with gpu_lock():
        _state.is_held, _state.waited_ns = True, _state.waited_ns + waited_ns() - before
        _move_to(OWN)
        try:
            yield
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > SPARE_BYTES:
                torch.cuda.empty_cache()
        finally:
            _state.is_held = False
            _move_to(SHARED)


def clock() -> float:
    return time.monotonic() - _state.waited_ns / 1e9


def install() -> None:
    """All that the backend, Inductor and Triton time or compare now waits for its turn."""
    _move_to(SHARED)
    search.time = timing.time = SimpleNamespace(monotonic=clock)
    for owner, name in (
        (timing.Stopwatch, "race"),
        (workload.Workload, "_answer"),
        (workload.Workload, "_difference"),
        (benchmarker, "benchmark_gpu"),
    ):
        setattr(owner, name, turn()(getattr(owner, name)))
    for name in ("time_of", "gpu_time_of"):
        setattr(timing.Stopwatch, name, _compiled_first(getattr(timing.Stopwatch, name), 1))
    triton.testing.do_bench = _compiled_first(triton.testing.do_bench, 0)


def _compiled_first(timer: Callable[..., Any], place: int) -> Callable[..., Any]:
    @functools.wraps(timer)
    def timed(*given: Any, **options: Any) -> Any:
        given[place]()
        with turn():
            return timer(*given, **options)

    return timed


def _move_to(cores: list[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
