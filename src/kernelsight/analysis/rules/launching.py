"""Findings about a host that cannot launch as fast as the GPU runs, and what keeps the loop out of a graph."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelsight.analysis.blockers import Blocker
from kernelsight.analysis.causes import Cause
from kernelsight.analysis.code import located
from kernelsight.analysis.covers import LONG_GAP_NS
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.idle import STRETCH_GAPS
from kernelsight.analysis.replay.fix import Fix
from kernelsight.analysis.rules.advice import SHOWN, Advice, Remedy, finding_of, from_line
from kernelsight.analysis.rules.chains import compiled
from kernelsight.analysis.rules.claims import Claims
from kernelsight.analysis.rules.decoding import changed_launches, has_growing_cache
from kernelsight.analysis.rules.idle import IN_LIBRARY
from kernelsight.analysis.rules.idle_cases import are_a_librarys, idle_cases, idle_finding, idle_ns
from kernelsight.analysis.rules.modules import in_model, is_mostly_outside_modules
from kernelsight.capture.rows import Array, groups, look_up
from kernelsight.core.stacks import Frame, FrameKind
from kernelsight.core.taxonomy import PHASES
from kernelsight.core.units import counted, duration

MIN_GRAPH = 8
"""Fewer launches between two waits are no pass of a model."""
MIN_CAPTURED = 3
NODE_NS = (300, 1_000, 3_000)
GRAPH_NS = (5_000, 10_000, 30_000)
"""The host's time for each node of a graph, and for its launch: at best, likely and at worst."""
COMPILED_GRAPH_NS = (20_000, 100_000, 300_000)
"""With a compiler's guards, and the copies of the inputs."""
MIN_BOUND = 0.1

_RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+?)_at_(\d+)")
_REGION = re.compile(r"Torch-Compiled Region: (\d+)/")
_SERVERS = {
    "vLLM": Remedy("Run with CUDA graphs: drop --enforce-eager, and capture the batch sizes that occur."),
    "SGLang": Remedy(
        "Run with CUDA graphs: drop --disable-cuda-graph, and raise --cuda-graph-max-bs to the largest batch. Prefill "
        "needs its piecewise graphs."
    ),
    "TensorRT-LLM": Remedy("Run with CUDA graphs, for the batch sizes that occur.", "cuda_graph_config"),
}
_FRAMEWORKS = {
    "jax": Remedy("Put the whole step under one jax.jit, and a short loop under jax.lax.scan.", "step = jax.jit(step)"),
    "cupy": Remedy("Launch less: fuse kernels, or capture the loop's body as a CUDA graph.", "stream.begin_capture()"),
    "tensorflow": Remedy("Compile the step with XLA.", "@tf.function(jit_compile=True)", "rounding"),
    "": Remedy(
        "Launch less: capture the loop's body as a CUDA graph, or give each kernel more to do.",
        "cudaStreamBeginCapture",
    ),
}
_WHOLE_STEP = Remedy(
    "Much of the step is outside the model, so capture all of it as one CUDA graph: warm it up on a side stream, copy "
    "each batch into the same tensors, and give an optimiser capturable=True.",
    "with torch.cuda.graph(graph): loss = step(batch)",
)
_JITTED = Remedy(
    "The step is compiled already. Give each call more to do: a larger batch, or several steps under jax.lax.scan or "
    "Keras's steps_per_execution."
)


def launch_bound(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    cases = idle_cases(evidence, lambda site: site.cause == Cause.LAUNCH_BOUND)
    gaps = sum(case.tally.gaps for case in cases)
    if gaps < STRETCH_GAPS:
        return
    doubt = " Recording every operator slows the host: confirm this without." if _all_observed(evidence) else ""
    waits = f"it waits {duration(idle_ns(cases) / gaps)} before each of {gaps:,} launches and copies"
    obstacles = list(_obstacles(evidence))
    prevented = f" In the way of one graph: {'; and '.join(obstacles)}." if obstacles else ""
    message = f"The GPU finishes kernels faster than the host launches them: {waits}.{doubt}{prevented}"
    if are_a_librarys(evidence, cases):
        yield Advice(idle_finding(cases, "launch-bound", message, IN_LIBRARY))
        return
    remedy = _remedy(evidence)
    fix = _in_graphs(evidence, whole_step=remedy is _WHOLE_STEP)
    if evidence.replay and evidence.graph.work.graph.any() and (fix.host[:, 1] == 1).all():
        return
    finding = idle_finding(cases, "launch-bound", message, remedy)
    # XLA makes its copies on threads of its own, which have no Python line.
    finding = located(finding, next((case.line for case in cases if case.line and case.line.line), cases[0].line))
    finding = replace(finding, evidence={**finding.evidence, "prevented_by": obstacles})
    # The remedy compiles too. Where launching is only a small part of the step, that gain is other findings' to tell.
    if remedy.numerics == "rounding" and idle_ns(cases) > MIN_BOUND * evidence.attributed_ns:
        yield Advice(finding, Fix.together([fix, compiled(evidence)]), must_beat="fusable-run", compiles_model=True)
    else:
        yield Advice(finding, fix)


def _all_observed(evidence: Evidence) -> bool:
    """Whether operators were recorded throughout. A Triton launch has its shapes without that."""
    capture = evidence.capture
    return not capture.count("observed") and any("::" in operator.name for operator in capture.operators)


def _remedy(evidence: Evidence) -> Remedy:
    context, work = evidence.context, evidence.graph.work
    if context.server:
        return _SERVERS[context.server]
    if context.framework == "cupy" and (work.phase == PHASES.index("matmul")).any():
        return Remedy("Launch less: fuse kernels, or give each more to do. CuPy cannot capture cuBLAS.", "@cupy.fuse()")
    if context.is_jitted:
        return _JITTED
    if not context.is_torch:
        return _FRAMEWORKS.get(context.framework, _FRAMEWORKS[""])
    if work.graph.any():
        return Remedy(
            "Part of the step is in graphs already. Capture the rest too, with the optimiser (capturable=True)."
        )
    if not context.trains and context.runs("transformers/generation/"):
        text = "Generate with a static cache, which lets transformers replay each token's pass as a graph."
        return Remedy(text, 'model.generate(..., cache_implementation="static")', "rounding")
    if has_growing_cache(evidence):
        text = "Keep keys and values in a cache of fixed size, such as transformers' StaticCache. Then replay a graph."
        return Remedy(text, 'torch.compile(model, mode="reduce-overhead")', "rounding")
    if context.compiles:
        return Remedy("Let torch.compile replay graphs.", 'torch.compile(model, mode="reduce-overhead")')
    if is_mostly_outside_modules(evidence) and changed_launches(evidence) < MIN_GRAPH:
        return _WHOLE_STEP
    return Remedy(change='model = torch.compile(model, mode="reduce-overhead")', numerics="rounding")


def _obstacles(evidence: Evidence) -> Iterator[str]:
    calls, stretches = evidence.graph.calls, evidence.excerpt.stretches
    if not stretches:
        return
    waits = _inner_waits(evidence)
    waits = waits[(calls.stretch[waits] == 0) & (calls.step[waits] == stretches[0].lead_in)]
    if len(waits):
        lines = look_up(evidence.code.line_of_blame, evidence.code.blames_of(calls.stack[waits]))
        line = evidence.code.frame(Counter(lines.tolist()).most_common(1)[0][0])
        yield f"{counted(len(waits), 'wait')} for the GPU inside a step{from_line(line)}"
    if has_growing_cache(evidence):
        yield "a key-value cache that grows with each token"
    elif (changed := changed_launches(evidence)) >= MIN_GRAPH:
        yield f"{changed:,} launches whose shapes change from one step to the next"


def _inner_waits(evidence: Evidence) -> Array:
    """Those between two passes of the model in one step. One before or after them all leaves the step whole."""
    calls = evidence.graph.calls
    is_wait = calls.kind != Blocker.NONE
    segment, sizes = _segments(evidence, is_wait)
    large = np.flatnonzero((sizes >= MIN_GRAPH)[segment] & (calls.work >= 0))
    is_inside = np.zeros(len(calls), bool)
    for own in groups(calls.stretch[large], calls.step[large]):
        is_inside[large[own].min() : large[own].max()] = True
    return np.flatnonzero(is_wait & is_inside)


def _segments(evidence: Evidence, cuts: Array) -> tuple[Array, Array]:
    """For each call, the run of calls that it is in, and each run's number of launches."""
    calls = evidence.graph.calls
    segment = np.cumsum(cuts | (np.diff(calls.step, prepend=-1) != 0))
    return segment, np.bincount(segment, calls.work >= 0)


def _in_graphs(evidence: Evidence, *, whole_step: bool) -> Fix:
    """At best all of each run between waits is captured. Short of a `whole_step`, likely only the model's passes."""
    fix, calls = Fix.none(evidence.graph), evidence.graph.calls
    sending = (calls.work >= 0) & (calls.delay < LONG_GAP_NS)
    segment, _ = _segments(evidence, calls.kind != Blocker.NONE)
    is_compiled = evidence.context.framework in ("torch", "jax") and not whole_step
    launch_ns = COMPILED_GRAPH_NS if is_compiled else GRAPH_NS
    modelled = sending & in_model(evidence)[calls.work]
    if whole_step:
        # No graph can hold these waits, so they go with the change.
        fix.waits[_inner_waits(evidence)] = fix.host[_inner_waits(evidence)] = 0
    for case, chosen in enumerate((sending, sending if whole_step else modelled, modelled)):
        at = np.flatnonzero(chosen)
        own, delay = segment[at], np.maximum(calls.delay[at], 1)
        cost = np.where(np.diff(own, prepend=-1) != 0, launch_ns[case], NODE_NS[case])
        pays = (np.bincount(own, cost) < np.bincount(own, delay)) & (np.bincount(own) >= MIN_CAPTURED)
        fix.host[at, case] = np.where(pays[own], cost / delay, 1)
    return fix


def graph_breaks(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    """Nothing measures what they cost: the fusions that do not happen, and the guards of each further region."""
    if not evidence.context.compiles or evidence.context.server:
        return
    capture, breaks = evidence.capture, Counter[Frame]()
    stacks = np.unique(evidence.graph.work.stack)
    for number in stacks[stacks >= 0].tolist():
        for frame in capture.stacks[number].frames:
            if frame.kind != FrameKind.RUNTIME and (resumed := _RESUMED.search(frame.function)):
                breaks[Frame(frame.file, int(resumed[2]), resumed[1], frame.kind, frame.checksum)] += 1
    lines = [frame for frame, _ in breaks.most_common()]
    regions = {found[1] for name in capture.names if name.startswith("Torch-C") and (found := _REGION.match(name))}
    if lines or len(regions) > 2:
        where = f"at {counted(len(lines), 'line')}" if lines else f"into {len(regions)} regions"
        finding = finding_of(
            "graph-break",
            f"torch.compile breaks the model {where}. Nothing is fused or replayed across a break.",
            Remedy(change="torch.compile(model, fullgraph=True)", numerics="rounding"),
            evidence.code.frame(evidence.code.number(lines[0])) if lines else None,
            evidence={"breaks": len(lines) or len(regions) - 1},
            details=tuple(f"{frame.place}, in {frame.function}" for frame in lines[:SHOWN]),
        )
        yield Advice(finding)
