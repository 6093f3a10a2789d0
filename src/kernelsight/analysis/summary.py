"""What a report says: totals, phases, kernels, steps, idle time and findings."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from kernelsight.analysis import rules
from kernelsight.analysis.breakdowns import Breakdowns, breakdowns_of
from kernelsight.analysis.causes import DeviceTime
from kernelsight.analysis.code import is_at
from kernelsight.analysis.collectives import CollectiveTotal
from kernelsight.analysis.efficiency import Efficiency, ShapeTotal
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.gaps import Gap, gap_of
from kernelsight.analysis.inferred.inference import Inference
from kernelsight.analysis.inferred.splits import Split
from kernelsight.analysis.inferred.votes import Guess
from kernelsight.analysis.lines import LineCoverage, LineTotal, frame_json
from kernelsight.analysis.memory import Memory
from kernelsight.analysis.phase_parts import phase_parts
from kernelsight.analysis.ranks import RankTime
from kernelsight.analysis.regions import RegionTotal
from kernelsight.analysis.rules.ranking import rank, step_with
from kernelsight.analysis.sampled import Sampled, sampled_devices
from kernelsight.analysis.steps.loop import Loop
from kernelsight.analysis.stragglers import straggler
from kernelsight.analysis.usage import Utilisation
from kernelsight.analysis.verdict import Verdict, verdict_of
from kernelsight.capture.manifest import Manifest
from kernelsight.core.chips import Kernel
from kernelsight.core.findings import Finding, Place
from kernelsight.core.stacks import Frame
from kernelsight.core.taxonomy import Label
from kernelsight.phases.display import short_name
from kernelsight.phases.groups import Group

MAX_LISTED = 200
"""Of operators, modules, ranges and regions. Kernels, lines and phases are listed whole."""
MAX_SHAPES = 2_000
TOTALS = {"operators": "Operator", "modules": "Module", "module_types": "Module class", "ranges": "Range"}
"""The summary's plain lists of totals, and what each one's rows are."""

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Total:
    """The kernels of one phase, operator, module or range."""

    name: str
    launches: int
    time_ns: int
    utilisation: Utilisation | None
    efficiency: Efficiency | None


@dataclass(frozen=True, slots=True)
class KernelTotal(Total):
    """All launches of one name. The label is the one with most time, and `example` the shape and operator with most."""

    attributed_ns: int
    """Its `time_ns` is a plain sum. Like other totals, this leaves out overlap with the launch before."""
    label: Label
    example: Group
    place: Place | None
    guess: Guess | None
    """For the example, if the label is the model's."""
    line: Frame | None
    """The model line with most of its time."""

    @property
    def short_name(self) -> str:
        return short_name(self.name)


@dataclass(frozen=True)
class Summary:
    """Each list has the largest first."""

    manifest: Manifest
    launches: int
    kernel_time_ns: int
    attributed_ns: int
    """Kernel time, with what overlaps on one stream counted once. Shares are of this."""
    phases: list[Total]
    kernels: list[KernelTotal]
    operators: list[Total]
    modules: list[Total]
    module_types: list[Total]
    lines: list[LineTotal]
    line_coverage: LineCoverage | None
    """None if the capture has no stacks."""
    ranges: list[Total]
    regions: list[RegionTotal]
    label_sources: dict[str, int]
    devices: dict[int, DeviceTime]
    transfers: dict[str, dict[str, int]]
    graphs: dict[str, int]
    """Graph launches that the source timed as a whole, without their kernels."""
    gaps: list[Gap]
    ranks: list[RankTime]
    collectives: list[CollectiveTotal]
    memory: Memory | None
    steps: Loop | None
    verdict: Verdict | None
    shapes: list[ShapeTotal]
    breakdowns: Breakdowns
    cost_coverage: float | None
    """The share of kernel time whose FLOPs and bytes are known. None if the capture has no operators."""
    samples: int
    sampled: list[Sampled]
    """By GPU, and only if there are no launches."""
    findings: list[Finding]
    finding_frames: list[Frame]
    checksums: dict[str, int]
    """Of each file that any frame has one for."""
    warnings: list[str]
    inference: Inference | None
    """None if no model was used."""

    @property
    def inferred_labels(self) -> dict[int, Label]:
        return self.inference.labels if self.inference else {}

    @property
    def splits(self) -> list[Split]:
        return self.inference.splits if self.inference else []

    def frame_of(self, finding: Finding) -> Frame | None:
        """The frame of the host's code that is a finding's line. A line inside a kernel has none."""
        frames = (frame for frame in self.finding_frames if is_at(finding, frame))
        return next(frames, None)

    def to_json(self) -> dict[str, Any]:
        """What `report --json` prints. docs/reference/json.md describes it."""
        manifest, last = self.manifest, straggler(self.ranks)
        report = {
            "title": manifest.title,
            "selection": manifest.selected and manifest.selected.description,
            "source": manifest.source,
            "complete": manifest.complete,
            "exit_code": manifest.exit_code,
            "dropped": manifest.dropped,
            "launches": self.launches,
            "kernel_time_ns": self.kernel_time_ns,
            "attributed_ns": self.attributed_ns,
            "gpu_time_ns": sum(device.busy_ns for device in self.devices.values()) or self.kernel_time_ns,
            "idle_ns": sum(device.idle_ns for device in self.devices.values()) if self.devices else None,
            "lost_ns": sum(device.lost_ns for device in self.devices.values()) if self.devices else None,
            "phases": self._shares({phase.name: phase.time_ns for phase in self.phases}),
            "phase_totals": [_total(phase) for phase in self.phases],
            "label_sources": self._shares(self.label_sources),
            "kernels": [_kernel(kernel) for kernel in self.kernels],
            "lines": [line.to_json() for line in self.lines],
            "line_coverage": self.line_coverage and asdict(self.line_coverage),
            **{name: [_total(row) for row in getattr(self, name)] for name in TOTALS},
            "regions": [{**asdict(region), "share": region.share} for region in self.regions],
            "model": self.inference and self.inference.model,
            "splits": [_split(split) for split in self.splits],
            "transfers": self.transfers,
            "graphs": self.graphs,
            "devices": [_device(number, manifest, self.devices.get(number)) for number in range(len(manifest.devices))],
            "gaps": [gap.to_json() for gap in self.gaps],
            "collectives": [asdict(total) for total in self.collectives],
            "memory": self.memory and self.memory.to_json(),
            "ranks": [{**asdict(each), "straggler": each is last} for each in self.ranks],
            "steps": self.steps and {key: value for key, value in asdict(self.steps).items() if "edges" not in key},
            "verdict": self.verdict and asdict(self.verdict),
            "mfu": self.verdict and self.verdict.mfu,
            "shapes": [asdict(shape) for shape in self.shapes],
            "cost_coverage": self.cost_coverage,
            "counters": {
                "samples": self.samples,
                "metrics": manifest.counter_metrics,
                "missing": manifest.counters_missing,
                "sampled": [asdict(each) for each in self.sampled],
            },
            "findings": [asdict(finding) for finding in self.findings],
            "warnings": self.warnings,
        }
        _number_gpus(report, manifest.gpu_numbers)
        return report

    def _shares(self, times: dict[str, int]) -> dict[str, float]:
        return {name: time / self.attributed_ns for name, time in times.items()} if self.attributed_ns else {}


def summary_of(evidence: Evidence) -> Summary:
    capture, usage = evidence.capture, evidence.usage
    launches, sources = int(usage.launches.sum()), Counter[str]()
    for group, time in zip(evidence.groups, usage.time.tolist(), strict=True):
        sources[group.label.source] += time
    inference = evidence.inference
    guesses = {capture.kernels[guess.kernel]: guess for guess in inference.guesses} if inference else {}
    by_name = _grouped(evidence, lambda group: group.kernel.name)
    sampled = [] if launches else sampled_devices(capture)
    advice = rank(evidence, rules.advise(evidence))
    findings = [each.finding for each in advice]
    checksums = capture.table("frames").select(["file", "checksum"]).drop_null()
    return Summary(
        manifest=capture.manifest,
        launches=launches,
        kernel_time_ns=evidence.kernel_time_ns,
        attributed_ns=evidence.attributed_ns,
        phases=_phase_totals(evidence),
        kernels=sorted((_kernel_total(evidence, guesses, *entry) for entry in by_name), key=lambda k: -k.time_ns),
        operators=_totals(evidence, lambda group: group.operator.name if group.operator else None),
        modules=_totals(evidence, lambda group: group.operator.module if group.operator else None),
        module_types=_totals(evidence, lambda group: group.operator.module_type if group.operator else None),
        lines=evidence.lines.totals(evidence.costs, evidence.idle),
        line_coverage=evidence.lines.coverage(evidence.idle),
        ranges=_ranges(evidence),
        regions=evidence.regions.totals[:MAX_LISTED],
        label_sources=dict(sources.most_common()),
        devices=dict(sorted(evidence.idle.devices.items())),
        transfers={kind.name.lower(): dict(total) for kind, total in evidence.transfers.items() if total},
        graphs={name: evidence.graphs[name] for name in ("launches", "time_ns")},
        gaps=[gap_of(gap, evidence.sites) for gap in evidence.idle.largest],
        collectives=evidence.collectives.totals()[:MAX_LISTED],
        ranks=evidence.ranks.active,
        memory=evidence.memory,
        steps=evidence.loop,
        verdict=verdict_of(evidence, step_with(evidence, advice)),
        shapes=evidence.shapes.totals[:MAX_SHAPES],
        breakdowns=breakdowns_of(evidence, MAX_SHAPES),
        cost_coverage=evidence.costs.coverage if capture.operators else None,
        samples=capture.count("samples"),
        sampled=sampled,
        findings=findings,
        finding_frames=evidence.code.frames_of(findings),
        checksums=dict(zip(*checksums.to_pydict().values(), strict=True)),
        warnings=_warnings(capture.manifest, not (launches or sampled)) + (inference.warnings if inference else []),
        inference=inference,
    )


def _warnings(manifest: Manifest, is_empty: bool) -> list[str]:
    warnings = list(manifest.warnings)
    if not manifest.complete:
        warnings.insert(0, "This capture is incomplete.")
    if manifest.exit_code:
        warnings.insert(0, f"The program failed, with exit code {manifest.exit_code}.")
    if is_empty:
        warnings.append("There are no kernels in this capture.")
    elif manifest.counters_missing:
        warnings.append(f"Counters are missing. {manifest.counters_missing}")
    return warnings


def _grouped(evidence: Evidence, key: Callable[[Group], Key | None]) -> list[tuple[Key, list[int]]]:
    """The groups for each key, by falling time at both levels."""
    times = evidence.usage.time.tolist()
    members: dict[Key, list[int]] = {}
    for number in sorted(range(len(times)), key=lambda number: -times[number]):
        if (name := key(evidence.groups[number])) is not None:
            members.setdefault(name, []).append(number)
    return sorted(members.items(), key=lambda item: -sum(times[number] for number in item[1]))


def _sums(evidence: Evidence, members: list[int]) -> tuple[int, int, Utilisation | None, Efficiency | None]:
    usage = evidence.usage
    launches, time = int(usage.launches[members].sum()), int(usage.time[members].sum())
    return launches, time, usage.utilisation(members), evidence.costs.total(members)


def _totals(evidence: Evidence, key: Callable[[Group], str | None]) -> list[Total]:
    named = _grouped(evidence, lambda group: key(group) or None)
    return [Total(name, *_sums(evidence, members)) for name, members in named[:MAX_LISTED]]


def _phase_totals(evidence: Evidence) -> list[Total]:
    """A kernel of several phases gives each its part of the time. Its launches and counters go to the largest."""
    divided, members, times = phase_parts(evidence), defaultdict[str, list[int]](list), Counter[str]()
    for number, (group, time) in enumerate(zip(evidence.groups, evidence.usage.time.tolist(), strict=True)):
        parts = divided.get(number, {group.label.l1: 1.0})
        largest = max(parts, key=parts.__getitem__)
        others = {phase: round(share * time) for phase, share in parts.items() if phase != largest}
        members[largest].append(number)
        times.update({phase: part for phase, part in others.items() if part} | {largest: time - sum(others.values())})
    totals = {phase: Total(phase, *_sums(evidence, numbers)) for phase, numbers in members.items()}
    return [
        replace(totals.get(phase) or Total(phase, 0, 0, None, None), time_ns=time)
        for phase, time in times.most_common()
    ]


def _kernel_total(evidence: Evidence, guesses: dict[Kernel, Guess], name: str, members: list[int]) -> KernelTotal:
    labels = Counter[Label]()
    for number in members:
        labels[evidence.groups[number].label] += int(evidence.usage.time[number])
    [(label, _)] = labels.most_common(1)
    example = next(number for number in members if evidence.groups[number].label == label)
    group, place = evidence.groups[example], evidence.usage.place(*members)
    guess = guesses[group.kernel] if label.source == "model" else None
    launches, attributed, utilisation, efficiency = _sums(evidence, members)
    summed = int(evidence.usage.summed[members].sum())
    line = evidence.lines.of_groups(members)
    return KernelTotal(name, launches, summed, utilisation, efficiency, attributed, label, group, place, guess, line)


def _ranges(evidence: Evidence) -> list[Total]:
    """A kernel counts toward every range around its launch."""
    launches, times = Counter[str](), Counter[str]()
    for entry in np.argsort(-evidence.scope_time[1:], kind="stable")[: 100 * MAX_LISTED] + 1:
        for name in dict.fromkeys(evidence.families.path(entry - 1)) if evidence.scope_launches[entry] else ():
            launches[name] += int(evidence.scope_launches[entry])
            times[name] += int(evidence.scope_time[entry])
    return [Total(name, launches[name], time, None, None) for name, time in times.most_common(MAX_LISTED)]


def _total(total: Total) -> dict[str, Any]:
    measured = total.utilisation
    return {
        "name": total.name,
        "launches": total.launches,
        "time_ns": total.time_ns,
        "tensor_pct": measured and measured.tensor,
        "dram_pct": measured and measured.dram,
        "utilisation": measured and asdict(measured),
        "efficiency": total.efficiency and asdict(total.efficiency),
    }


def _kernel(kernel: KernelTotal) -> dict[str, Any]:
    shape = {key: value for key, value in asdict(kernel.example.kernel).items() if key not in ("name", "symbol")}
    operator = kernel.example.operator
    return {
        **_total(kernel),
        "attributed_ns": kernel.attributed_ns,
        "short_name": kernel.short_name,
        "l1": kernel.label.l1,
        "l2": kernel.label.l2,
        "label_source": kernel.label.source,
        "confidence": kernel.guess and kernel.guess.confidence,
        "inferred_from": kernel.guess and kernel.guess.basis,
        **shape,
        **frame_json(kernel.line),
        "operator": operator and {"name": operator.name, **asdict(operator)},
        "place": kernel.place and asdict(kernel.place),
    }


def _split(split: Split) -> dict[str, Any]:
    return {**asdict(split), "source": "model", "phases": split.shares(split.segments)}


def _device(number: int, manifest: Manifest, time: DeviceTime | None) -> dict[str, Any]:
    times = {name: time and getattr(time, name) for name in ("span_ns", "busy_ns", "idle_ns", "lost_ns")}
    causes = time and {cause.name.lower(): ns for cause, ns in sorted(time.idle.items()) if ns}
    described = {"ordinal": manifest.ordinals[number], **asdict(manifest.devices[number])}
    return {"device": number, **described, **times, "idle_by_cause": causes}


def _number_gpus(part: Any, numbers: list[int]) -> None:
    """Inside KernelSight a `device` is a position in the manifest. Users know their GPUs by other numbers."""
    if isinstance(part, dict):
        if isinstance(part.get("device"), int) and 0 <= part["device"] < len(numbers):
            part["device"] = numbers[part["device"]]
        part = list(part.values())
    for inner in part if isinstance(part, list | tuple) else ():
        if isinstance(inner, dict | list | tuple):
            _number_gpus(inner, numbers)
