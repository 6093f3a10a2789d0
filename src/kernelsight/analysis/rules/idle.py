"""Findings about long gaps, in which the GPU waits for the host's own work."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelsight.analysis.activities import COMPILATION, Activity
from kernelsight.analysis.blockers import JAX_WAITS
from kernelsight.analysis.causes import Cause
from kernelsight.analysis.code import BACKWARD
from kernelsight.analysis.context import Context
from kernelsight.analysis.covers import CALL, LONG_GAP_NS
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import UNCERTAIN, Estimate, Fix
from kernelsight.analysis.rules.advice import Advice, Remedy
from kernelsight.analysis.rules.claims import Claims
from kernelsight.analysis.rules.idle_cases import IdleCase, gap_count, idle_cases, idle_finding, idle_ns
from kernelsight.capture.calls import CallKind, call_kind
from kernelsight.capture.rows import Array, look_up
from kernelsight.capture.schema import RangeKind, TransferKind
from kernelsight.core.stacks import FrameKind
from kernelsight.core.units import counted, duration, percent, size

WAKING_NS = 1_000_000
"""A thread that waits for the GPU has seen the end of its work by then."""
LARGE_COPY_BYTES = 1 << 20

_REMOVED = Estimate(0, 0.03, 0.5)

_COMPILING = Remedy("Code is being compiled or loaded. Warm up every shape first, or pad inputs to a few sizes.")
# Gaps with one remedy make one finding.
_REMEDIES = {
    **dict.fromkeys(COMPILATION, _COMPILING),
    **dict.fromkeys(
        (Activity.DYNAMO, Activity.INDUCTOR),
        Remedy(
            "Warm up every shape first. If torch.compile keeps compiling, TORCH_LOGS=recompiles says why: pad inputs "
            "to a few sizes, or compile for all.",
            "torch.compile(model, dynamic=True)",
            "rounding",
        ),
    ),
    Activity.GARBAGE_COLLECTION: Remedy(
        "Call gc.freeze() after set-up, so that the collector skips what lives on. Or gc.disable(), and gc.collect() "
        "every few hundred steps.",
        "gc.freeze()",
    ),
    Activity.IMPORT: Remedy("Import these modules before the loop."),
    Activity.MODULE_LOADING: Remedy(
        "Kernels are loaded at their first use. Warm up every shape first, or load them all at the start.",
        "CUDA_MODULE_LOADING=EAGER",
    ),
    Activity.ALLOCATOR: Remedy("Allocate once and reuse, or use a pool: cudaMallocAsync and cudaFreeAsync."),
    Activity.LOADER: Remedy(
        "Load data in other processes, while the GPU works.",
        "DataLoader(..., num_workers=8, pin_memory=True, persistent_workers=True)",
    ),
    Activity.LOADER_WAIT: Remedy(
        "The workers cannot keep up. Raise the DataLoader's num_workers as far as there are cores, or make a sample "
        "cheaper to load."
    ),
    Activity.LOADER_START: Remedy(
        "Keep the workers from one epoch to the next.", "DataLoader(..., persistent_workers=True)"
    ),
}
_TORCH_ALLOCATOR = Remedy(
    "PyTorch's allocator keeps going back to the driver. Drop any empty_cache() in the loop. If tensors' sizes change "
    "from step to step, let its segments grow.",
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
)
_PIPELINE = Remedy(
    "A transformers pipeline prepares its inputs on one worker at most. Prepare them in a DataLoader of your own, with "
    "num_workers, and call the model."
)
_WAITS_ELSEWHERE = Remedy(
    "The host waits for a result while this GPU has nothing to run. Look at the other GPUs, and at the copies of the "
    "inputs: put those on their devices beforehand, with jax.device_put."
)
_PLACING = Remedy(
    "JAX copies or reshards arguments in each call. Put them on their devices beforehand, and a step ahead.",
    "jax.device_put(batch, sharding)",
)
_TF_DATA = Remedy(
    "The input pipeline cannot keep up. Map in parallel, cache what can be, and prefetch.",
    "dataset.map(f, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)",
)
_ON_WHAT_WAS_READ = Remedy(
    "If this works on what was copied, do it on the GPU, and read back only the result. Otherwise move it and the copy "
    "to another thread."
)
_LOAD_AHEAD = Remedy("Load the next batch on another thread or in another process, while the GPU works.")

_COMPILER_NAME = re.compile(r"GraphInstantiate|Xla(Compile|Emit|Pass|Optimize|Autotun)|(?i:dynamo|inductor)")
_RUNS_COMPILED = re.compile(r"Cache Lookup|Compiled Region|CompiledFxGraph")
_PLANS = re.compile(r"(cudnn|miopen)|convolution|attention|Func(Set|Get)Attribute")
_SCHEDULER_FILE = re.compile("sched|engine|worker|runner|managers|sampl|token")
_PASS = re.compile("(?i)forward|backward")
_FRAMEWORK = re.compile(rf"torch\.(nn|optim|autograd|_tensor\.backward)|{BACKWARD}")
_IN_FRAMEWORK = Remedy(
    "This is PyTorch's own work between launches, so make fewer calls, with torch.compile or a CUDA graph. Check too "
    "that no tensor here is on the CPU.",
    numerics="rounding",
)
_IN_SERVED_MODEL = Remedy("This is the model's own Python between launches, which goes once it runs as CUDA graphs.")
IN_LIBRARY = Remedy(
    "This is a library's own work on the host. Give each call more to do, with a larger batch, or call it less."
)
_NOW_AND_THEN = Remedy(
    "A library takes this long in only some steps, as when it plans for a shape that it has not seen. Warm up every "
    "shape first, or pad inputs to a few sizes."
)
_COPYING = Remedy(
    "The host sits in a copy while this GPU has nothing queued. Copy from pinned memory, asynchronously, and queue "
    "work first."
)
_QUEUED = Remedy(
    "The host had sent the work. Look at what the stream waits for: another stream's event, another rank, or a "
    "process that was not recorded."
)
_CAPTURING = Remedy(
    "A CUDA graph is being captured, and nothing runs meanwhile. Capture each shape once, before the loop, and profile "
    "the replays."
)
_RECORDING_AGAIN = Remedy(
    "XLA records its command buffer again in each call, because the arguments' addresses change. Jit the whole step "
    "and donate its state (donate_argnums), or turn command buffers off.",
    "XLA_FLAGS=--xla_gpu_enable_command_buffer=",
)
_UNSEEN = Remedy(
    "This profile does not show what the host was doing. Profile with stacks, as `kernelsight record` does, or put "
    "NVTX ranges around the host's work. Then take it off the path between launches."
)
_UNSEEN_BY_XLA = Remedy(
    "This profile does not show what the host was doing. Put the host's work in functions and profile with "
    "python_tracer_level=1, or put a jax.profiler.TraceAnnotation or tf.profiler.experimental.Trace around it."
)
_LARGE_GRAPH = Remedy(
    "Launching a graph takes the host longer the more nodes it has, and longer still under a profiler. Launch it "
    "before waiting for the last one's result, or fuse its kernels."
)
_IN_CALLS = {
    CallKind.TRANSFER: _COPYING,
    CallKind.LAUNCH: Remedy(
        "A launch takes this long when it loads its kernel, at the first use, or when another thread holds the "
        "driver's lock. Warm up every shape before measuring."
    ),
    CallKind.GRAPH_LAUNCH: _LARGE_GRAPH,
}
_HARD_TO_REMOVE = (_IN_FRAMEWORK, _IN_SERVED_MODEL, IN_LIBRARY, _NOW_AND_THEN, *_IN_CALLS.values())
SCHEDULING = {
    server: Remedy(f"Let the scheduler prepare the next batch while the GPU runs this one: {how}.")
    for server, how in {
        "vLLM": "leave asynchronous scheduling on, or in older versions pass --async-scheduling",
        "SGLang": "do not pass --disable-overlap-schedule",
        "TensorRT-LLM": "do not set disable_overlap_scheduler",
    }.items()
}
"""An LLM server needs each step's tokens on the host, and its loop is not the user's code."""


def idle_gaps(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    by_remedy: dict[Remedy, list[IdleCase]] = {}
    for case in idle_cases(evidence, lambda site: site.cause in (Cause.HOST_WORK, Cause.DEPENDENCY)):
        by_remedy.setdefault(_remedy(evidence, case), []).append(case)
    for remedy, cases in by_remedy.items():
        gaps = counted(gap_count(cases), "gap")
        mostly = "mostly " if len(cases) > 1 else ""
        message = f"The GPU is idle for {duration(idle_ns(cases))} in {gaps}, {mostly}during {cases[0].where}."
        fix = _fix(evidence, cases, remedy)
        if fix and remedy == Remedy() and len(copies := _read_back_for(evidence, fix)):
            message += f" That follows a copy of {size(evidence.graph.work.bytes[copies].max())} to the host."
            fix.speed_up(copies, _REMOVED).lead[copies] = _REMOVED
            remedy = _ON_WHAT_WAS_READ
        yield Advice(idle_finding(cases, "idle-gap", message, remedy), fix)


def _read_back_for(evidence: Evidence, fix: Fix) -> Array:
    """The large copies to the host that come just before the pauses that a fix shortens, if most of them have one."""
    calls, work = evidence.graph.calls, evidence.graph.work
    saved = calls.delay * (1 - fix.host[:, 1])
    sending, pauses = np.flatnonzero(calls.work >= 0), np.flatnonzero(saved >= LONG_GAP_NS)
    before = look_up(calls.work[sending], np.searchsorted(sending, pauses) - 1)
    follows = look_up((work.kind == TransferKind.DEVICE_TO_HOST) & (work.bytes >= LARGE_COPY_BYTES), before, False)
    return np.unique(before[follows & (2 * saved[pauses[follows]].sum() > saved[pauses].sum())])


def _remedy(evidence: Evidence, case: IdleCase) -> Remedy:
    site, context = case.sites[0], evidence.context
    if site.cause == Cause.DEPENDENCY:
        return _QUEUED
    is_occasional = not evidence.steps or 2 * case.tally.gaps < len(evidence.steps)
    if ((evidence.capturing >= case.tally.place.start_ns) & (evidence.capturing < case.tally.place.end_ns)).any():
        return _RECORDING_AGAIN if context.framework == "jax" and not is_occasional else _CAPTURING
    activity, cover = evidence.sites.likely_activity(site), evidence.sites.cover(site) or ""
    in_framework = _IN_SERVED_MODEL if context.server else _IN_FRAMEWORK
    if _FRAMEWORK.match(evidence.sites.callee(site)) and not evidence.sites.activity(site):
        return in_framework
    # `torch.cuda.graph` empties the cache before each capture.
    if activity == Activity.ALLOCATOR and case.tally.gaps <= len(evidence.capturing):
        return _CAPTURING
    if activity:
        return _for_activity(activity, context)
    names = evidence.sites.names_around(site)
    if _COMPILER_NAME.search(names) and not _RUNS_COMPILED.search(names):
        return _COMPILING
    if site.kind == CALL and cover in JAX_WAITS and idle_ns([case]) > WAKING_NS * case.tally.gaps:
        return _WAITS_ELSEWHERE
    if site.kind == CALL and call_kind(cover) in _IN_CALLS:
        return _IN_CALLS[call_kind(cover)]
    is_users = case.line and case.line.kind == FrameKind.USER
    in_model = site.kind in (RangeKind.OPERATOR, RangeKind.MODULE)
    if context.server and not is_users:
        return SCHEDULING[context.server] if not in_model and _is_scheduling(case) else in_framework
    if is_occasional and not is_users and (_PLANS.search(cover) or (case.line and evidence.steps)):
        return _NOW_AND_THEN
    if in_model and (not case.line or cover.startswith(("autograd::", "Optimizer."))):
        return in_framework
    if case.line:
        return Remedy() if is_users else IN_LIBRARY
    if context.is_torch and _PASS.search(cover):
        return in_framework
    if evidence.sites.is_in_library(site):
        return IN_LIBRARY
    if cover.startswith(("shard_args", "DevicePut")):
        return _PLACING
    if cover.startswith("Iterator"):
        return _TF_DATA
    unseen = _UNSEEN_BY_XLA if evidence.capture.manifest.source == "xla" else _UNSEEN
    # A range around the whole step says nothing of what is in it.
    return Remedy() if cover and not (evidence.loop and evidence.loop.range == cover) else unseen


def _for_activity(activity: Activity, context: Context) -> Remedy:
    if activity == Activity.ALLOCATOR and context.is_torch:
        return _TORCH_ALLOCATOR
    if activity == Activity.LOADER and context.framework not in ("torch", ""):
        return _LOAD_AHEAD
    if activity == Activity.LOADER and context.runs("transformers/pipelines/"):
        return _PIPELINE
    return _REMEDIES[activity]


def _is_scheduling(case: IdleCase) -> bool:
    return not case.line or bool(_SCHEDULER_FILE.search(case.line.file))


def _fix(evidence: Evidence, cases: list[IdleCase], remedy: Remedy) -> Fix | None:
    """Nothing is predicted of a wait for what was not recorded."""
    if remedy in (_QUEUED, _WAITS_ELSEWHERE):
        return None
    fix = Fix.none(evidence.graph)
    left = UNCERTAIN if remedy in _HARD_TO_REMOVE else _REMOVED
    shares = evidence.pauses.shares({site for case in cases for site in case.sites}.__contains__)
    fix.host[:] = 1 - np.outer(shares, np.subtract(1, left))
    fix.waits[evidence.waits_for_batch & (shares > 0.5)] = 0
    return fix


def start_up(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    """It is paid once, so it has no time at stake and never outranks what is paid in every step."""
    devices = evidence.idle.devices.values()
    idle, span = sum(device.idle.get(Cause.START_UP, 0) for device in devices), sum(d.span_ns for d in devices)
    cases = idle_cases(evidence, lambda site: site.cause == Cause.START_UP)
    if cases and idle > 0.1 * span:
        message = (
            f"Before the first steady step the GPU is idle for {duration(idle)}, {percent(idle, span)} of the "
            f"recording, most of all during {cases[0].where}."
        )
        finding = idle_finding(cases, "start-up", message, Remedy(numerics=None))
        yield Advice(replace(finding, time_ns=None, evidence={**finding.evidence, "idle_ns": idle}))
