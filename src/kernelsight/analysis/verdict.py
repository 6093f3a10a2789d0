"""The step's time, what bounds it, and what all fixes together would leave of it."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from kernelsight.analysis.activities import LOADING
from kernelsight.analysis.causes import Cause
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate
from kernelsight.analysis.replay.graph import Graph
from kernelsight.analysis.replay.replay import HOST_COPIES
from kernelsight.capture.rows import Array, Rows, look_up
from kernelsight.capture.schema import TransferKind
from kernelsight.core.channels import COMPUTE_PIPES

Bound = Literal["host", "input", "memory", "compute", "communication"]
BOUNDS: tuple[Bound, ...] = ("host", "input", "memory", "compute", "communication")
PARTS = (*BOUNDS, "unknown", "profiler")
"""Of the critical path. `unknown` is kernels that nothing says the kind of, and waits for what was not recorded."""

MIN_FLOPS_COVERAGE = 0.9
"""Of the time of GEMMs, convolutions and attention. With less, the FLOPs that are known say too little of MFU."""
MAX_PATH_LINES = 10
MAX_PATH_PARTS = 2_000

_HAS_FLOPS = ("matmul", "conv", "attention")


@dataclass(frozen=True, slots=True)
class PathLine:
    """A line's time on the critical path of one step: in its kernels, and on the host before their launch."""

    file: str | None
    line: int | None
    gpu_ns: int
    host_ns: int


@dataclass(frozen=True, slots=True)
class PathPart:
    start_ns: int
    end_ns: int
    part: str


@dataclass(frozen=True, slots=True)
class Verdict:
    step_ns: int
    is_mean: bool
    """Whether that is the mean, because slow steps recur. Otherwise it is the typical step."""
    replayed_step_ns: int
    """With no fix."""
    bare_step_ns: int
    """Less what `record` adds to the host's time. Predictions start from this."""
    bound: Bound | None
    critical_path: dict[str, int]
    """A step's time by each of PARTS, the largest first."""
    critical_lines: list[PathLine]
    path: list[PathPart]
    """The critical path of one step, on the run's own timeline."""
    all_fixes_step_ns: int | None
    all_fixes_range_ns: tuple[int, int] | None
    flops: int | None
    """Of a step, on the busiest GPU."""
    peak_flops: float | None
    """The chip's, for the type in which most of those are."""

    @property
    def mfu(self) -> float | None:
        return 1e9 * self.flops / self.peak_flops / self.step_ns if self.flops and self.peak_flops else None


def verdict_of(evidence: Evidence, all_fixes: Estimate | None) -> Verdict | None:
    replay = evidence.replay
    if not replay:
        return None
    path = replay.critical_path()
    path = path.having(time=path.time * replay.plan.step_ns / max(replay.step_ns, 1))
    shares = _shares(evidence, path.node)
    parts = dict(zip(PARTS, (path.time @ shares).tolist(), strict=True))
    bound = max(BOUNDS, key=parts.__getitem__)
    flops, peak = _flops(evidence)
    return Verdict(
        step_ns=replay.plan.step_ns,
        is_mean=replay.plan.is_mean,
        replayed_step_ns=round(replay.plan.step_ns * replay.step_ns / max(replay.excerpt_ns, 1)),
        bare_step_ns=replay.bare_step_ns,
        bound=_bound(parts, bound),
        critical_path={name: round(time) for name, time in sorted(parts.items(), key=lambda p: -p[1]) if time >= 0.5},
        critical_lines=_lines(evidence, path),
        path=_one_step(replay.graph, path.node, shares.argmax(axis=1)),
        all_fixes_step_ns=all_fixes and round(all_fixes.likely),
        all_fixes_range_ns=all_fixes and (round(all_fixes.best), round(all_fixes.worst)),
        flops=flops,
        peak_flops=peak,
    )


def _bound(parts: dict[str, float], largest: Bound) -> Bound | None:
    """A step that is mostly kernels is bound by the GPU, however evenly they divide into the two kinds."""
    if parts["memory"] + parts["compute"] > parts[largest]:
        largest = "memory" if parts["memory"] > parts["compute"] else "compute"
        return largest if parts["memory"] + parts["compute"] >= parts["unknown"] else None
    return largest if parts[largest] >= parts["unknown"] and parts[largest] else None


def _shares(evidence: Evidence, nodes: Array) -> Array:
    """For each node, the share of its time that is each of PARTS."""
    graph, shares = evidence.graph, np.zeros((len(nodes), len(PARTS)))
    on_host, on_gpu = np.flatnonzero(nodes < len(graph.calls)), np.flatnonzero(nodes >= len(graph.calls))
    loading = evidence.pauses.shares(lambda site: evidence.sites.likely_activity(site) in LOADING)
    profiling = evidence.pauses.shares(lambda site: site.cause == Cause.PROFILER) * (loading == 0)
    for part, own in (("input", loading), ("profiler", profiling), ("host", 1 - loading - profiling)):
        shares[on_host, PARTS.index(part)] = own[nodes[on_host]]

    work = graph.work[nodes[on_gpu] - len(graph.calls)]
    of_groups = np.array([PARTS.index(kind) for kind in _kinds(evidence)], np.int64)
    kinds = look_up(of_groups, work.group, PARTS.index("unknown"))
    kinds[work.kind >= 0] = PARTS.index("memory")
    kinds[np.isin(work.kind, HOST_COPIES)] = PARTS.index("input")
    kinds[work.kind == TransferKind.PEER_TO_PEER] = PARTS.index("communication")
    # Staging a copy is part of it.
    waiting = (work.kind < 0) * work.lead / np.maximum(work.lead + work.duration, 1)
    shares[on_gpu, kinds] = 1 - waiting
    shares[on_gpu, PARTS.index("unknown")] += waiting
    return shares


def _one_step(graph: Graph, nodes: Array, parts: Array) -> list[PathPart]:
    """The last step of the first stretch. Each node has the time since the one before it ended."""
    stretch, step, ends = (
        np.concatenate([graph.calls.columns[call], column])[nodes]
        for call, column in (("stretch", graph.work.stretch), ("step", graph.work.step), ("time", graph.work.end))
    )
    own = np.flatnonzero(stretch == stretch[:1])
    if len(own) < 2:
        return []
    first = max(int(np.argmax(step[own] == step[own].max())), 1)
    ends, parts = np.maximum.accumulate(ends[own])[first - 1 :], parts[own][first:]
    changes = np.flatnonzero(np.diff(parts, prepend=-1, append=-1))[: MAX_PATH_PARTS + 1].tolist()
    return [PathPart(int(ends[start]), int(ends[stop]), PARTS[parts[start]]) for start, stop in pairwise(changes)]


def _kinds(evidence: Evidence) -> list[str]:
    """What bounds each group: by the cost model, or else by its counters, or else by its phase."""
    costs, kinds = evidence.costs, []
    in_excerpt = set(evidence.graph.work.group.tolist())
    for number, group in enumerate(evidence.groups):
        phase = group.label.l1
        if phase == "communication" or number not in in_excerpt:
            kinds.append("communication")
        elif phase not in (*_HAS_FLOPS, "unknown"):
            kinds.append("memory")
        elif costs.floor_ns[number] > 0:
            kinds.append("compute" if costs.compute_bound[number] else "memory")
        elif (measured := evidence.usage.utilisation([number])) and measured.dram is not None:
            busiest = max(measured.channels.get(pipe, 0) for pipe in COMPUTE_PIPES)
            kinds.append("compute" if busiest > measured.dram else "memory")
        else:
            kinds.append({"unknown": "unknown"}.get(phase, "memory" if _reads_weights(evidence, number) else "compute"))
    return kinds


def _reads_weights(evidence: Evidence, number: int) -> bool:
    """With one token for each sequence, a matmul only streams its weights, and attention its cache."""
    steps = evidence.loop
    return evidence.groups[number].label.l2 == "matmul_matvec" or bool(steps and steps.name == "decode")


def _lines(evidence: Evidence, path: Rows) -> list[PathLine]:
    graph, code = evidence.graph, evidence.code
    is_call = path.node < len(graph.calls)
    lines = look_up(code.model_line, np.concatenate([graph.calls.stack, graph.work.stack])[path.node])
    gpu, host = Counter[int](), Counter[int]()
    for times, own in ((gpu, ~is_call & (lines >= 0)), (host, is_call & (lines >= 0))):
        times.update(dict(enumerate(np.bincount(lines[own], path.time[own]).round().astype(int).tolist())))
    return [
        PathLine(code.lines[line].file, code.lines[line].line or None, gpu[line], host[line])
        for line, _ in (gpu + host).most_common(MAX_PATH_LINES)
    ]


def _flops(evidence: Evidence) -> tuple[int | None, float | None]:
    excerpt, costs = evidence.excerpt, evidence.costs
    count: Array = excerpt.per_step * (excerpt.work.device == evidence.loop.device if evidence.loop else 0)
    flops, peaks = excerpt.of_groups(costs.flops) * count, excerpt.of_groups(costs.peak_flops)
    has_flops = look_up(
        np.array([each.label.l1 in _HAS_FLOPS for each in evidence.groups], bool), excerpt.work.group, False
    )
    time = excerpt.work.duration * count * (has_flops | ((excerpt.work.group < 0) & (excerpt.work.kind < 0)))
    if not time.any() or time[~np.isnan(flops)].sum() < MIN_FLOPS_COVERAGE * time.sum():
        return None, None
    by_peak = Counter[float]()
    for peak in np.unique(peaks[(flops > 0) & (peaks > 0)]).tolist():
        by_peak[peak] = round(np.nansum(flops[peaks == peak]))
    return round(np.nansum(flops)) or None, by_peak.most_common(1)[0][0] if by_peak else None
