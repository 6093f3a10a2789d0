"""Findings about memory-bound kernels that run back to back, where one could do their work."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np

from kernelsight.analysis.code import located
from kernelsight.analysis.context import Context
from kernelsight.analysis.covers import LONG_GAP_NS
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate, Fix
from kernelsight.analysis.rules.advice import Advice, Remedy, Run, Runs
from kernelsight.analysis.rules.claims import Claims
from kernelsight.analysis.rules.formulas import Formula, formulas_in
from kernelsight.analysis.rules.modules import in_model
from kernelsight.analysis.sequences import Launch, Op
from kernelsight.core.units import counted
from kernelsight.phases import traits
from kernelsight.phases.origins import Origin

MIN_RUN = 3
MAX_FUSED = 12
"""About how many passes over one size of tensor a compiler makes into a kernel."""
TINY_NS = 4_000
"""A kernel this short is all latency, which goes when it joins any other."""
REACHED = 0.75
"""The share of DRAM's bandwidth that a good pointwise kernel gets."""
MIN_VOCABULARY = 16_000
MIN_LOGITS = 20_000_000

_FUSED_CALL = Estimate(1, 2, 6)
"""What a fused run costs the host, in launches."""
_COMPILED_LAUNCH = Estimate(0.6, 1, 2)
"""The most that compiled code takes between two launches, as a multiple of eager code's median."""
_POINTWISE = ("activation", "elementwise", "memory_movement", "rope", "other")
_REDUCING = ("normalization", "reduction", "softmax", "loss", "pooling")


def fusable_runs(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    context = evidence.context
    chains = [piece for chain in _chains(evidence) for piece in _pieces(claims.free(chain)) if len(piece) > 1]
    if not chains:
        return
    advice, largest = list(_logits(evidence, claims)), 0.0
    for formula, found in _formulas(chains, claims, context).items():
        runs = Runs(evidence, found)
        largest = max(largest, runs.saving_ns)
        letters = "".join(at.op.letter for run in found for at in run.launches if not at.op.backward).replace("c", "")
        passes = round(len(letters) / max(letters.count(formula.letter), 1))
        written = f"{passes} passes over memory" if passes else "a chain of passes over memory"
        message = f"{formula.name} is written as {written}, for {runs.share} of kernel time."
        finding = runs.finding(claims, "fusable-run", message, formula.remedy)
        finding = replace(finding, evidence={**finding.evidence, "formula": formula.name})
        advice.append(Advice(finding, runs.fused(formula.launches), comes_with_compiling=True))
    yield from advice

    rest = [piece for chain in chains for piece in _pieces(claims.free(chain)) if len(piece) >= MIN_RUN]
    if not rest:
        return
    own, everything = _as_runs(evidence, rest), _as_runs(evidence, chains)
    # Compiling takes in the named ones too, unless one of them is most of the gain, and a one-line change.
    whole = context.is_torch and not (context.server or context.compiles) and 2 * largest < everything.saving_ns
    runs = everything if whole else own
    message = f"{counted(runs.launches, 'memory-bound kernel')} run back to back, in {counted(runs.count, 'run')}."
    finding = located(own.finding(claims, "fusable-run", message, _remedy(context, whole, bool(advice))), runs.line)
    yield Advice(finding, compiled(evidence) if whole else own.fused(_FUSED_CALL), compiles_model=whole)


def compiled(evidence: Evidence) -> Fix:
    """A compiler fuses the chains. It also traces away the model's Python and its views, between the launches."""
    calls, taken_in = evidence.graph.calls, in_model(evidence)
    chains = [own for chain in _chains(evidence) for own in _pieces([at for at in chain if taken_in[at.row]]) if own]
    fix = _as_runs(evidence, chains).fused(_FUSED_CALL) if chains else Fix.none(evidence.graph)
    traced = (calls.work >= 0) & (calls.delay < LONG_GAP_NS) & taken_in[calls.work]
    if traced.any():
        delays = np.maximum(calls.delay[traced], 1)
        fix.host[traced] *= np.minimum(np.outer(np.median(delays) / delays, _COMPILED_LAUNCH), 1)
    return fix


def _as_runs(evidence: Evidence, chains: list[list[Launch]]) -> Runs:
    return Runs(evidence, [Run(chain, _fused(chain)) for chain in chains])


def _formulas(chains: list[list[Launch]], claims: Claims, context: Context) -> dict[Formula, list[Run]]:
    found = defaultdict[Formula, list[Run]](list)
    for chain, marks in zip(chains, formulas_in(chains), strict=True) if context.is_torch else ():
        for formula in filter(None, dict.fromkeys(marks)):
            own = claims.free(launch for launch, mark in zip(chain, marks, strict=True) if mark is formula)
            for piece in _pieces(own):
                if sum(launch.op.letter != "c" for launch in piece) > 1:
                    found[formula].append(Run(piece, _whole(piece, formula, context)))
    return found


def _chains(evidence: Evidence) -> list[list[Launch]]:
    context = evidence.context
    fusable = cache(lambda op: _is_fusable(op, context))
    chains = (
        list(members)
        for sequence in evidence.sequences
        for is_fusable, members in groupby(sequence, lambda launch: fusable(launch.op))
        if is_fusable
    )
    # One kernel of a user's again and again is an iteration, in which each pass needs all of the one before.
    return [
        chain for chain in chains if len(chain) > 1 and (context.framework or len({launch.op for launch in chain}) > 1)
    ]


def _is_fusable(op: Op, context: Context) -> bool:
    if op.phase not in _POINTWISE + _REDUCING or traits.converts_layout(op.kernel) or "multi_tensor_apply" in op.kernel:
        return False
    if op.phase == "other" and op.label.l2 != "other_dropout":
        return False
    if op.operator and any("AccumulateGrad" in name for name in op.operator.stack):
        return False
    if context.is_torch:
        return op.origin == Origin.ATEN or (op.label.l2 == "normalization_batchnorm" and op.origin == Origin.LIBRARY)
    if context.framework == "jax":
        is_alone = op.kernel.startswith("wrapped_") or bool(op.operator and op.operator.name.startswith("xla::"))
        return is_alone and not context.is_jitted
    if context.framework == "cupy":
        # cupy.fuse takes arithmetic and a reduction, and no copy such as cupy.roll's.
        moves = op.phase == "memory_movement" or traits.compacts(op.kernel)
        return "DeviceReduce" in op.kernel if op.origin == Origin.LIBRARY else not moves
    return op.origin == (Origin.TENSORFLOW if context.framework else Origin.UNKNOWN)


def _pieces(launches: list[Launch]) -> Iterator[list[Launch]]:
    """Parts a chain where other rules have taken several launches out of it."""
    start = 0
    for at in range(1, len(launches) + 1):
        if at == len(launches) or launches[at].row - launches[at - 1].row > MIN_RUN:
            yield launches[start:at]
            start = at


def _fused(launches: list[Launch]) -> Estimate:
    """For each size of tensor, the longest pass stays, and every kernel that is a whole norm or softmax."""
    by_size = defaultdict[int, list[int]](list)
    whole = defaultdict[int, int](int)
    for _, time, op in launches:
        if time > TINY_NS and op.letter == "_" and op.phase in ("normalization", "softmax", "pooling"):
            whole[op.elements] += time
        elif time > TINY_NS:
            by_size[op.elements].append(time)
    times = [launch.time_ns for launch in launches]
    kept = sum(whole.values()) + sum(
        max(sum(sorted(own)[-1 - len(own) // MAX_FUSED :]) - whole[elements], 0) for elements, own in by_size.items()
    )
    share = max(kept, *times) / max(sum(times), 1)
    return Estimate(share, share + 0.1 * (1 - share), share + 0.5 * (1 - share))


def _whole(launches: list[Launch], formula: Formula, context: Context) -> Estimate:
    """One kernel reads and writes each tensor once, in the narrowest type of the chain."""
    longest, rate = max(launch.time_ns for launch in launches), context.dram_bytes_per_s
    elements = max(launch.op.elements for launch in launches)
    widths = [launch.op.width for launch in launches if launch.op.elements == elements and launch.op.width]
    time = float(longest)
    if widths and rate:
        moved = formula.passes[launches[0].op.backward] * elements * min(widths)
        time = max(1e9 * moved / (REACHED * rate), min(longest, TINY_NS))
    return Estimate.around(time / max(sum(launch.time_ns for launch in launches), 1))


def _logits(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    """Fused with its cast, a loss reads the logits once, and reads and writes them once more for their gradient."""
    launches = [launch for sequence in evidence.sequences for launch in sequence]
    ops = {launch.op for launch in launches}
    sizes = {
        (op.shape[-1], op.elements)
        for op in ops
        if op.phase in ("loss", "softmax") and op.origin == Origin.ATEN and op.width == 4
        if op.elements >= MIN_LOGITS and op.shape[-1] >= MIN_VOCABULARY
    }
    if not sizes:
        return
    vocabulary, elements = max(sizes, key=lambda size: size[1])
    if not any(op.phase == "matmul" and op.width == 2 for op in ops):
        return

    def has_logits(op: Op) -> bool:
        return op.phase != "matmul" and op.shape[-1:] == (vocabulary,) and 0.9 <= op.elements / elements <= 1.1

    rate, found = evidence.context.dram_bytes_per_s, []
    touching = claims.free(launch for launch in launches if has_logits(launch.op) and launch.op.phase != "optimizer")
    work = evidence.excerpt.work
    for (_, _, backward), members in groupby(
        touching, lambda at: (work.queue[at.row], work.step[at.row], at.op.backward)
    ):
        run = list(members)
        least = 1e9 * (6 if backward else 4) * elements / (REACHED * rate) if rate else max(at.time_ns for at in run)
        found.append(Run(run, Estimate.around(least / max(sum(launch.time_ns for launch in run), 1))))
    if found:
        runs = Runs(evidence, found)
        message = f"The loss works on all {vocabulary:,} logits of each token in fp32, for {runs.share} of kernel time."
        remedy = Remedy(change="loss = torch.compile(lambda x, y: F.cross_entropy(x.float(), y))", numerics="rounding")
        yield Advice(runs.finding(claims, "fp32-logits", message, remedy), runs.fused(None), comes_with_compiling=True)


def _remedy(context: Context, whole: bool, has_others: bool) -> Remedy:
    if context.framework == "jax":
        return Remedy("They run one operation at a time. Compile the function.", "step = jax.jit(step)", "rounding")
    if context.framework == "cupy":
        text = "Fuse each run into one kernel, with cupy.fuse or an ElementwiseKernel."
        return Remedy(text, "@cupy.fuse()", "rounding")
    if context.framework == "tensorflow":
        return Remedy("Compile the step with XLA.", "@tf.function(jit_compile=True)", "rounding")
    if not context.is_torch:
        return Remedy("Write each run as one kernel, which keeps the values between in registers.", None, "rounding")
    if context.server or context.compiles:
        text = "They are outside what is compiled or fused already. Compile the functions that hold these lines."
        return Remedy(text, "@torch.compile", "rounding")
    if not whole:
        return Remedy("Compile the functions that hold these lines.", "@torch.compile", "rounding")
    others = ", and the other chains found here" if has_others else ""
    return Remedy(f"Compile the model, which fuses these{others}.", "model = torch.compile(model)", "rounding")
