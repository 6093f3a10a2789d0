"""The entry point that Dynamo calls with each graph."""

import platform
import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import torch
from torch._inductor import config
from torch.fx import GraphModule
from torch.utils._triton import get_triton_version

from kernelsight.core.errors import KernelSightError
from kernelsight.optimize.backend import regions, tuned_sizes
from kernelsight.optimize.backend.building import Builder
from kernelsight.optimize.backend.captured import Captured, Compiled
from kernelsight.optimize.backend.decision import Decision, cached, digest, store
from kernelsight.optimize.backend.options import Options
from kernelsight.optimize.backend.search import Search
from kernelsight.optimize.backend.workload import untouched
from kernelsight.problem.files import described

_DECISIONS: list[Decision] = []


def decisions() -> list[Decision]:
    """What the backend did with each graph that this process has compiled, in order."""
    return list(_DECISIONS)


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Compiled:
    """The backend itself. `torch.compile(model, backend="kernelsight")` finds it with no import.

    Args:
        module: A graph from Dynamo.
        inputs: Those of its first call.
        mode: As for Inductor.
        options: `budget`, `explain`, `regions` and `rewrites`, and any of Inductor's.
    """
    asked, captured = Options.parsed(mode, options or {}), Captured(module, inputs)
    builder, compiled = Builder(captured, asked.inductor), None
    try:
        decision = _decide(builder, asked)
        compiled = builder.for_use(decision.plan) if decision.plan else None
    except KernelSightError:
        raise
    except Exception as error:
        decision = Decision(untuned=f"tuning raised {described(error).rstrip('.')}")
        warnings.warn(f"KernelSight leaves the graph at {captured.place} to Inductor: {described(error)}", stacklevel=2)
    decision.place = captured.place
    _DECISIONS.append(decision)
    if asked.explain:
        print(decision, file=sys.stderr)
    if compiled:
        tuned_sizes.remember(captured)
        return compiled
    compiled = builder.for_use({})
    tuned_sizes.exclude(captured)  # Only now, or Inductor's cache would keep these guards.
    return compiled


def _decide(builder: Builder, asked: Options) -> Decision:
    captured = builder.captured
    if obstacle := captured.obstacle():
        return Decision(untuned=obstacle)
    yours = regions.exchange(captured.lowered, asked.regions) if asked.regions else {}
    key = _key(captured, asked, yours)
    if decision := cached(key):
        decision.is_cached, captured.written = True, decision.written
        return decision
    # A backward pass cannot be compiled at its first run while Dynamo is compiling.
    with untouched(captured.device), torch._functorch.config.patch(force_non_lazy_backward_lowering=captured.trains):
        decision = Search(builder, yours, asked.rewrites).decision(asked.budget_s)
    for trial in decision.trials:
        if trial.outcome in ("failed", "out of memory"):
            names = ", ".join(trial.changes)
            warnings.warn(f"KernelSight goes without {names} at {captured.place}: {trial.notes[-1]}", stacklevel=2)
    # The next process may have more room.
    if all(trial.outcome != "out of memory" for trial in decision.trials):
        store(key, decision)
    return decision


def _key(captured: Captured, asked: Options, yours: dict[str, str]) -> str:
    """All that could change which plan is right or fastest."""
    kind = captured.device.type
    inputs = [(one.dtype, one.shape, one.stride(), one.requires_grad) for one in captured.inputs]
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
    backends = torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision
    settings = backends, torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    if kind == "cuda":
        machine: object = torch.cuda.get_device_name(captured.device), torch.backends.cudnn.version()
    else:
        machine = platform.machine(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    versions = torch.__version__, version("kernelsight"), get_triton_version()
    files = {name: (path, regions.fingerprint(path)) for name, path in yours.items()}
    inductor = config.save_config_portable(), asked.inductor
    graph = captured.module.code, inputs, captured.static
    return digest(graph, modes, settings, machine, versions, inductor, asked.budget_s, asked.rewrites, files)
