"""Runs a candidate at the problem's real sizes on tensors with no memory, and checks its addresses. In a worker."""

from pathlib import Path
from typing import Any

import torch

from kernelsight.optimize.judge import gradients, models
from kernelsight.optimize.judge.messages import Fault
from kernelsight.optimize.judge.source_hints import KERNEL_DEFINITION
from kernelsight.problem.addresses import AddressTracker, each_configuration
from kernelsight.problem.files import (
    EITHER_MODEL,
    candidate_class,
    cause_chain,
    described,
    line_in,
    load_module,
    load_problem,
    read_source,
    source_file,
)
from kernelsight.problem.tensors import placed, tensors_in, torch_dtype
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.triton.fake_gpu import pretend_gpu

_AT = "At the real sizes"


def address_faults(
    baseline: Path, candidate: Path, dtype: str | None, kernels: list[str], backward: bool, evaluating: bool = False
) -> list[Fault]:
    """With each autotune configuration. `kernels` are those whose values were checked at smaller sizes."""
    file, gaps = str(source_file(candidate)), []
    interpreter.install()
    with pretend_gpu(), torch.no_grad():
        for configuration, tracker in each_configuration():
            try:
                results = _run(baseline, candidate, dtype, backward, tracker, configuration, evaluating)
            except Exception as error:
                fault = _fault(candidate, error)
                if fault.id != "cannot-run":
                    return [fault]
                # PyTorch's own operators need no following, and some cannot run without values.
                has_kernels = kernels or tracker.kernels or KERNEL_DEFINITION.search(read_source(candidate))
                results = {}
                # The autotuner passes over a configuration that refuses to compile.
                if has_kernels and type(error).__name__ != "CompileTimeAssertionFailure":
                    gaps.append(fault)
            for name, tensor in results.items():
                if found := tracker.unwritten(tensor):
                    return [Fault("stale-buffer", found.described(name), found.line if found.file == file else None)]
            for gap in tracker.gaps[:1]:
                gaps.append(Fault("cannot-run", f"{_AT}, {gap}.", gap.line if gap.file == file else None))
            if unseen := [name for name in tracker.kernels if name not in kernels]:
                message = f"{_AT} it launches {', '.join(unseen)}, which no smaller size ran."
                gaps.append(Fault("cannot-run", message, has_other_kernels=True))
    return gaps[:1]


def _run(
    baseline: Path,
    candidate: Path,
    dtype: str | None,
    backward: bool,
    tracker: AddressTracker,
    configuration: int,
    evaluating: bool,
) -> models.Outputs:
    problem = load_problem(baseline, EITHER_MODEL)
    model = candidate_class(load_module(candidate))(*problem.get_init_inputs()).to("meta", torch_dtype(dtype))
    # Its values were compared in that mode.
    if evaluating:
        model.eval()
    inputs: Any = placed(problem.get_inputs(), torch.device("meta"), dtype)
    with tracker.tracking(configuration):
        outputs = models.outputs_of(model(*inputs))
        if not backward:
            return outputs
        floats = [number for number, tensor in enumerate(tensors_in(inputs)) if tensor.is_floating_point()]
        _, found = gradients.Differentiator(floats, 0).step(model, model, inputs, range(len(outputs)))
    return outputs | gradients.named(found)


def _fault(candidate: Path, error: Exception) -> Fault:
    """Most errors could come from the stand-in, which holds no values."""
    line, causes = line_in(candidate, error), cause_chain(error)
    for cause in causes:
        if isinstance(cause, interpreter.KernelFault):
            kind = "out-of-bounds" if isinstance(cause, interpreter.OutOfBounds) else "raised"
            line = cause.line if cause.file == str(source_file(candidate)) else line
            return Fault(kind, f"{_AT}, {cause.reason}.", line)
    certain = type(error).__name__ == "CompilationError"
    return Fault("raised" if certain else "cannot-run", f"{_AT} it raised {described(causes[-1]).rstrip('.')}.", line)
