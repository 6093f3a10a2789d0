"""Compares two runs, which may come from different tools, and tells a change from noise."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelsight.analysis.evidence import Evidence
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array
from kernelsight.core.errors import InputError
from kernelsight.core.progress import Progress, silent
from kernelsight.core.taxonomy import PHASES
from kernelsight.phases.names import label_name
from kernelsight.phases.traits import short_name

SIGMAS = 3
RUN_TO_RUN = 0.01
"""Clocks and temperature differ between runs by about this much, which nothing inside one run shows."""
TIMER_NS = 128
"""A few ticks of the GPU's timer, which can make a short kernel read the same in every step of one run."""


@dataclass(frozen=True, slots=True)
class Measure:
    time_ns: float = 0
    error_ns: float = 0
    """The standard error."""
    launches: float = 0

    def __add__(self, other: "Measure") -> "Measure":
        error = math.hypot(self.error_ns, other.error_ns)
        return Measure(self.time_ns + other.time_ns, error, self.launches + other.launches)


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    before: Measure
    after: Measure

    @property
    def delta_ns(self) -> float:
        return self.after.time_ns - self.before.time_ns

    @property
    def relative(self) -> float | None:
        """None for something new."""
        return self.delta_ns / self.before.time_ns if self.before.time_ns else None

    @property
    def noise_ns(self) -> float:
        error = math.hypot(self.before.error_ns, self.after.error_ns)
        return max(SIGMAS * error, RUN_TO_RUN * self.before.time_ns, TIMER_NS * math.sqrt(self.before.launches))

    @property
    def verdict(self) -> str:
        if not self.before.time_ns or not self.after.time_ns:
            return "new" if self.after.time_ns else "gone" if self.before.time_ns else "same"
        return "same" if abs(self.delta_ns) <= self.noise_ns else "slower" if self.delta_ns > 0 else "faster"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "before_ns": round(self.before.time_ns),
            "after_ns": round(self.after.time_ns),
            "delta_ns": round(self.delta_ns),
            "change": self.relative,
            "noise_ns": round(self.noise_ns),
            "verdict": self.verdict,
            "before_launches": self.before.launches,
            "after_launches": self.after.launches,
        }


@dataclass(frozen=True)
class Diff:
    """Each list has the largest change first."""

    per_step: bool
    """Whether the times are of a typical step, or of the whole run."""
    kernel_time: Change
    step_time: Change | None
    """From one step's start to the next, idle time included."""
    same_tool: bool
    phases: list[Change]
    kernels: list[Change]
    warnings: list[str]

    def regressions(self, limit: float) -> list[Change]:
        """The totals that grew by more than this share, and by more than their noise."""
        # Tools slow the host by different amounts, so between two of them only kernel time is judged.
        judged = [self.kernel_time, *([self.step_time] if self.step_time and self.same_tool else [])]
        return [change for change in judged if change.verdict == "slower" and (change.relative or 0) > limit]

    def to_json(self) -> dict[str, Any]:
        return {
            "basis": "step" if self.per_step else "run",
            "kernel_time": self.kernel_time.to_json(),
            "step_time": self.step_time and self.step_time.to_json(),
            "phases": [change.to_json() for change in self.phases],
            "kernels": [change.to_json() for change in self.kernels],
            "warnings": self.warnings,
        }


def diff(before: Capture, after: Capture, progress: Progress = silent) -> Diff:
    runs = [Evidence(capture, progress) for capture in (before, after)]
    warnings = [f"{capture.name} is incomplete." for capture in (before, after) if not capture.manifest.complete]
    for run in runs:
        if not run.kernel_time_ns:
            raise InputError(f"{run.capture.name} has no kernel time to compare.")
    gpus = [sorted({device.name for device in run.capture.manifest.devices if device.name}) for run in runs]
    if all(gpus) and gpus[0] != gpus[1]:
        warnings.append(f"The runs are on different GPUs: {', '.join(gpus[0])} and {', '.join(gpus[1])}.")

    # Each tool spells C++ names its own way. Their short forms agree.
    same_tool = before.manifest.source == after.manifest.source
    kernel_key: Callable[[str], str] = str if same_tool else short_name
    per_step = _steps_agree(runs, kernel_key)
    if not per_step and any(run.steps for run in runs):
        warnings.append(
            "The runs do not have the same loop, so their totals are compared. Check that they did equal work."
        )
    sides = [_PerStep(run) if per_step else _WholeRun(run) for run in runs]

    # Operators label some kernels better than names do. If only one run has them, that must not look like a change.
    if len({any(group.operator for group in run.groups) for run in runs}) == 1:
        phases = [side.by_phase() for side in sides]
    else:
        phases = [side.by_name(lambda name: label_name(name).l1) for side in sides]
    step_times = [_median(run.steps.durations, run.steps.launches) for run in runs if run.steps and per_step]
    return Diff(
        per_step=per_step,
        kernel_time=Change("kernel time", *(side.by_name(lambda name: "")[""] for side in sides)),
        step_time=Change("step time", *step_times) if step_times else None,
        same_tool=same_tool,
        phases=_changes(*phases),
        kernels=_changes(*(side.by_name(kernel_key) for side in sides)),
        warnings=warnings,
    )


def _steps_agree(runs: list[Evidence], key: Callable[[str], str]) -> bool:
    """False if a step of one run is several of the other's. Then no kernel is launched equally often in both."""
    if not all(run.steps for run in runs):
        return False
    before, after = (_PerStep(run).by_name(key) for run in runs)
    shared = before.keys() & after.keys()
    return not shared or any(abs(before[name].launches - after[name].launches) < 0.25 for name in shared)


class _PerStep:
    def __init__(self, run: Evidence) -> None:
        assert run.steps
        self._steps, self._names = run.steps, run.labeller.kernel_names.values

    def by_name(self, key: Callable[[str], str]) -> dict[str, Measure]:
        members = defaultdict(list)
        for number in np.flatnonzero(self._steps.launches_by_name):
            members[key(self._names[number])].append(number)
        steps = self._steps
        return {
            name: _median(
                steps.by_name[:, numbers].sum(axis=1), steps.launches_by_name[numbers].sum() / len(steps.by_name)
            )
            for name, numbers in members.items()
        }

    def by_phase(self) -> dict[str, Measure]:
        times, launches = self._steps.by_phase, self._steps.launches_by_phase
        return {PHASES[n]: _median(times[:, n], launches[n] / len(times)) for n in np.flatnonzero(launches)}


class _WholeRun:
    def __init__(self, run: Evidence) -> None:
        usage = run.usage
        measures = zip(
            usage.time.tolist(), np.sqrt(usage.squared_deviations).tolist(), usage.launches.tolist(), strict=True
        )
        self._groups = [(group, Measure(*figures)) for group, figures in zip(run.groups, measures, strict=True)]

    def by_name(self, key: Callable[[str], str]) -> dict[str, Measure]:
        return _sums([(key(group.kernel.name), measure) for group, measure in self._groups])

    def by_phase(self) -> dict[str, Measure]:
        return _sums([(group.label.l1, measure) for group, measure in self._groups])


def _sums(entries: list[tuple[str, Measure]]) -> dict[str, Measure]:
    sums: dict[str, Measure] = defaultdict(Measure)
    for name, measure in entries:
        sums[name] += measure
    return sums


def _median(times: Array, launches: float) -> Measure:
    """With the error of a median, from the spread of the middle values, so that one slow step moves neither."""
    middle = float(np.median(times))
    spread = 1.4826 * float(np.median(np.abs(times - middle)))
    return Measure(middle, 1.2533 * spread / math.sqrt(len(times)), round(float(launches), 2))


def _changes(before: dict[str, Measure], after: dict[str, Measure]) -> list[Change]:
    changes = (Change(name, before.get(name, Measure()), after.get(name, Measure())) for name in before | after)
    return sorted(changes, key=lambda change: (change.verdict == "same", -abs(change.delta_ns)))
