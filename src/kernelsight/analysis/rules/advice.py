"""What a rule gives: a finding, and what its fix would do to the excerpt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelsight.analysis.code import located, location
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import SAME, Estimate, Fix
from kernelsight.analysis.rules.claims import Case, Claims
from kernelsight.analysis.sequences import Launch
from kernelsight.capture.rows import Array
from kernelsight.core.findings import Finding, Numerics, Place
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.core.stacks import Frame
from kernelsight.core.units import counted, duration, percent
from kernelsight.phases.display import short_name

SHOWN = 5
SHOWN_STEPS = 4
MAX_SUBJECTS = 100


class Remedy(NamedTuple):
    text: str = ""
    """Empty for the catalogue's."""
    change: str | None = None
    numerics: Numerics | None = "same"


@dataclass(frozen=True, slots=True)
class Advice:
    finding: Finding
    fix: Fix | None = None
    must_beat: str = ""
    """The id of a finding with an easier fix for the same thing. Unless this gains clearly more, it comes last."""
    compiles_model: bool = False
    """Whether its remedy is `torch.compile` of the model. It then has the gains of all that `comes_with_compiling`."""
    comes_with_compiling: bool = False


class Run(NamedTuple):
    """Launches that one kernel could replace."""

    launches: list[Launch]
    left: Estimate
    """Of their time."""

    @property
    def rows(self) -> list[int]:
        return [launch.row for launch in self.launches]


def finding_of(identity: str, message: str, remedy: Remedy, line: Frame | None, **fields: Any) -> Finding:
    text = " ".join(filter(None, (remedy.text or remedy_for("report", identity), remedy.change)))
    return located(Finding(identity, message, text, change=remedy.change, numerics=remedy.numerics, **fields), line)


def subjects(kernels: Iterable[str], lines: Iterable[Frame | None]) -> dict[str, list[Any]]:
    """The evidence by which a reader finds all that a finding is about."""
    places = dict.fromkeys((line.file, line.line or None) for line in lines if line)
    return {"kernels": [*dict.fromkeys(kernels)][:MAX_SUBJECTS], "lines": [*map(list, places)][:MAX_SUBJECTS]}


def from_line(line: Frame | None) -> str:
    return f", from {line.place}" if line else ""


def share_of(evidence: Evidence, cases: list[Case]) -> str:
    time, launches = evidence.usage.time[groups_of(cases)].sum(), sum(case.launches for case in cases)
    return f"{percent(time, evidence.attributed_ns)} of kernel time ({counted(launches, 'launch')})"


def groups_of(cases: list[Case]) -> list[int]:
    return [number for case in cases for number in case.groups]


def faster_groups(evidence: Evidence, groups: list[int], left: Callable[[int], Estimate]) -> Fix:
    factors = np.array([SAME] * (len(evidence.groups) + 1), np.float32)
    for number in groups:
        factors[number] = left(number)
    fix = Fix.none(evidence.graph)
    return fix.speed_up(np.arange(len(fix.gpu)), factors[evidence.graph.work.group])


def finding_about(evidence: Evidence, cases: list[Case], identity: str, message: str, remedy: Remedy) -> Finding:
    """For groups of launches."""

    def line_of(cases: list[Case]) -> Frame | None:
        return evidence.lines.of_groups(groups_of(cases), [time for case in cases for time in case.times])

    def detail(case: Case, line: Frame | None) -> str:
        operators = (evidence.groups[number].operator for number in case.groups)
        names = (operator.module or operator.name for operator in operators if operator)
        places = list(dict.fromkeys(filter(None, names)))
        where = f" in {places[0]}" if places else ""
        if len(places) > 1:
            where += f" and {counted(len(places) - 1, 'other')}"
        note = case.note and f": {case.note}"
        return f"{duration(case.time_ns)}: {short_name(case.kernel)}{where}{from_line(line)}{note}"

    shown = [(case, line_of([case])) for case in cases[:SHOWN]]
    listed = [
        {"kernel": case.kernel, "time_ns": case.time_ns, "launches": case.launches, "note": case.note, **location(line)}
        for case, line in shown
    ]
    return finding_of(
        identity,
        message,
        remedy,
        line_of(cases),
        time_ns=sum(case.time_ns for case in cases),
        evidence={
            "launches": sum(case.launches for case in cases),
            "cases": listed,
            **subjects((case.kernel for case in cases), evidence.lines.all_of(groups_of(cases))),
        },
        details=tuple(detail(case, line) for case, line in shown),
        kernel=cases[0].kernel,
        place=evidence.usage.place(cases[0].group),
    )


class Runs:
    """Runs with one remedy, as the whole recording has them."""

    def __init__(self, evidence: Evidence, runs: list[Run]) -> None:
        self._evidence, self._runs = evidence, runs
        weights = evidence.excerpt.work.weight[[run.launches[0].row for run in runs]]
        self._weights: list[float] = weights.tolist()
        self._times = [sum(launch.time_ns for launch in run.launches) for run in runs]
        self.count = max(round(weights.sum()), 1)
        self.launches = max(round(float(weights @ [len(run.launches) for run in runs])), 1)
        self.time_ns = float(weights @ self._times)
        self.saving_ns = float(weights @ (np.array(self._times) * [1 - run.left.likely for run in runs]))
        work = evidence.excerpt.work
        self.share = percent(self.time_ns, (work.duration * work.weight)[work.group >= 0].sum())
        """Of the kernel time."""

    @property
    def longest(self) -> Run:
        return self._runs[int(np.argmax(self._times))]

    @cached_property
    def line(self) -> Frame | None:
        return self._line(list(range(len(self._runs))))

    def fused(self, launches: Estimate | None) -> Fix:
        """`launches` is how many launches' worth of the host's time each run then takes. None leaves that as it is."""
        return Fix.none(self._evidence.graph).fuse([run.rows for run in self._runs], self._left(), launches)

    def finding(self, claims: Claims, identity: str, message: str, remedy: Remedy) -> Finding:
        """At stake is each run, less the least that would be left of it."""
        rows = np.array([row for run in self._runs for row in run.rows])
        time_ns = claims.take_rows(rows, np.repeat(1 - self._left()[:, 0], [len(run.launches) for run in self._runs]))
        alike = defaultdict[tuple[str, ...], list[int]](list)
        for number, run in enumerate(self._runs):
            alike[tuple(launch.op.kernel for launch in run.launches)].append(number)
        savings = [
            w * time * (1 - r.left.best) for w, time, r in zip(self._weights, self._times, self._runs, strict=True)
        ]
        cases = sorted(alike.values(), key=lambda members: -sum(savings[number] for number in members))[:SHOWN]
        listed, details = [], []
        for members in cases:
            saved = round(time_ns * sum(savings[number] for number in members) / max(sum(savings), 1))
            count, line = max(round(sum(self._weights[number] for number in members)), 1), self._line(members)
            launches = self._runs[members[0]].launches
            steps = [launch.op.name for launch in launches[:SHOWN_STEPS]] + ["..."] * (len(launches) > SHOWN_STEPS)
            listed.append({"time_ns": saved, "runs": count, **location(line)})
            runs = f"{counted(count, 'run')} of {len(launches)}{from_line(line)}"
            details.append(f"{duration(saved)} in {runs}: {', '.join(steps)}")
        ops = dict.fromkeys(launch.op for run in self._runs for launch in run.launches)
        about = subjects((op.kernel for op in ops), (op.line for op in ops))
        work = self._evidence.excerpt.work[np.array(self.longest.rows)]
        return finding_of(
            identity,
            message,
            remedy,
            self.line,
            time_ns=time_ns,
            evidence={"runs": self.count, "launches": self.launches, "cases": listed, **about},
            details=tuple(details),
            kernel=max(self.longest.launches, key=lambda launch: launch.time_ns).op.kernel,
            place=Place(int(work.start.min()), int(work.end.max()), int(work.device[0])),
        )

    def _left(self) -> Array:
        return np.array([run.left for run in self._runs], float)

    def _line(self, members: list[int]) -> Frame | None:
        """The one with most of their time."""
        times = Counter[int]()
        frames: dict[int, Frame] = {}
        for number in members:
            for launch in self._runs[number].launches:
                if line := launch.op.line:
                    frames[id(line)] = line
                    times[id(line)] += launch.time_ns
        return frames[times.most_common(1)[0][0]] if times else None
