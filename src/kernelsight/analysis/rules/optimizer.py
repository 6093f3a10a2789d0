"""The finding about an optimiser that makes a pass over the parameters for each term of its formula."""

import re
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate
from kernelsight.analysis.rules.advice import Advice, Remedy, Run, Runs
from kernelsight.analysis.rules.claims import Claims
from kernelsight.analysis.sequences import Launch
from kernelsight.phases.origins import Origin

# The tensors that one kernel reads and writes, over those of the separate passes: 7 of 21 for AdamW, and 5 of 8 for
# SGD with momentum. Plain SGD is one pass as it is.
_ADAPTIVE, _MOMENTUM = Estimate(0.3, 0.4, 0.55), Estimate(0.5, 0.65, 0.9)
_LAUNCHES = Estimate(8, 15, 30)
"""The most that a fused step costs the host, in launches."""
_BETWEEN_PASSES = Estimate(0.05, 0.15, 0.5)
"""What is left of the host's time after the first pass."""
_STEP = re.compile(r"Optimizer\.step#(\w+)")
_FUSED = re.compile(r"Fused|(Adam|SGD|LAMB|Adagrad|NovoGrad)\w*Functor")
"""PyTorch's own, and those of Apex, DeepSpeed and Transformer Engine."""
_HAS_FUSED = ("Adam", "AdamW", "SGD")


def unfused_optimizer(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    work = evidence.excerpt.work
    launches = claims.free(
        launch
        for sequence in evidence.sequences
        for launch in sequence
        if launch.op.phase == "optimizer" and launch.op.origin == Origin.ATEN and "_amp_" not in launch.op.kernel
    )
    if any(_FUSED.search(kernel) for kernel in {launch.op.kernel for launch in launches}):
        return
    steps = [list(own) for _, own in groupby(launches, lambda at: (work.queue[at.row], work.step[at.row]))]
    steps = [own for own in steps if len({launch.op.kernel for launch in own}) > 1 or len(own) > _LAUNCHES.worst]
    if not steps:
        return
    runs = Runs(evidence, [Run(own, _left(own)) for own in steps])
    ops = [launch.op for launch in runs.longest.launches]
    names = (found[1] for op in ops if op.operator for name in op.operator.stack if (found := _STEP.match(name)))
    name = next(names, "")
    by_list = any("multi_tensor_apply" in op.kernel for op in ops)
    how = "a pass over all parameters for each term" if by_list else "one parameter and one term at a time"
    message = f"{name or 'The optimiser'} takes {len(ops):,} launches a step, {how}, for {runs.share} of kernel time."
    remedy = Remedy(change=f"torch.optim.{name}(..., fused=True)" if name else "fused=True", numerics="rounding")
    if name and name not in _HAS_FUSED:
        remedy = Remedy(
            "It has no fused form, so compile its step.", "step = torch.compile(optimizer.step)", "rounding"
        )
    fix = runs.fused(None)
    for own in steps:
        # The time before the first launch stays: a fused step still gathers every parameter and its state in Python.
        calls = evidence.graph.work.call[[launch.row for launch in own[1:]]]
        fix.host[calls[calls >= 0]] = np.minimum(_BETWEEN_PASSES, np.divide(_LAUNCHES, len(own)))
    yield Advice(runs.finding(claims, "unfused-optimizer", message, remedy), fix)


def _left(launches: list[Launch]) -> Estimate:
    if any(launch.op.letter == "q" for launch in launches):
        return _ADAPTIVE
    return _MOMENTUM if len({launch.op.kernel for launch in launches}) > 1 else Estimate(0.6, 0.9, 1)
