"""Turns a body of PyTorch calls into what the collector records."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelsight.core.errors import InputError
from kernelsight.corpus.job import ONCE, Job
from kernelsight.corpus.motifs.pytorch.roofline import Cost, estimate

Body = Callable[[], object]
"""One pass of a job. It returns its results, so that they can be checked."""

_TARGET_SECONDS = 2.5e-3
# Tuned by timing, a kernel's shape could differ between the live run and the deep passes.
_INDUCTOR = {"triton.autotune_pointwise": False, "deterministic": True, "compile_threads": 1}


def phase(label: str, device: str) -> AbstractContextManager[object]:
    """The range that labels what is launched inside it. A CPU has no NVTX, so there PyTorch's profiler gets it."""
    opener = torch.cuda.nvtx.range if device == "cuda" else torch.profiler.record_function
    scope: AbstractContextManager[object] = opener(f"phase:{label}")
    return scope


def compiled(function: Any, device: str, fullgraph: bool = False) -> Any:
    from torch._dynamo import config

    # Jobs share code objects, for each of which Dynamo would compile only a few times.
    config.recompile_limit = config.accumulated_recompile_limit
    how = {"options": _INDUCTOR} if device == "cuda" else {"backend": "aot_eager"}
    return torch.compile(function, fullgraph=fullgraph, dynamic=False, **how)


def repeats(cost: Cost) -> int:
    return max(1, round(_TARGET_SECONDS / cost.elapsed)) if cost.elapsed else 1


def recordable(job: Job, device: str, body: Body, eager: Body | None = None) -> Callable[[], None]:
    """Warms `body` up, checks its results and repeats it if it is short. `eager` is the same, uncompiled."""
    tf32 = bool(job.parameters["tf32"])
    _reset(device, tf32)
    count = 1
    if not ONCE.items() <= job.parameters.items():
        if not all(leaf.isfinite().all() for leaf in tree_leaves(body()) if isinstance(leaf, torch.Tensor)):
            raise InputError(f"{job.name} gives values that are not finite")
        count = repeats(estimate(eager or body, tf32)) if device == "cuda" else 1

    def run() -> None:
        _reset(device, tf32)
        for _ in range(count):
            body()
        if device == "cuda":
            torch.cuda.synchronize()

    return run


def seed(device: str) -> None:
    """Unlike `torch.manual_seed`, this does not walk the stack for each kind of device that is not in use."""
    torch.default_generator.manual_seed(0)
    if device == "cuda":
        torch.cuda.manual_seed(0)


def _reset(device: str, tf32: bool) -> None:
    seed(device)
    if device == "cuda":
        # Chosen by timing, a convolution's kernel could differ between the live run and the deep passes.
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.allow_tf32 = tf32
        torch.backends.cuda.matmul.allow_tf32 = tf32
