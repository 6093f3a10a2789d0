"""Checks a program over many schedules. The types that describe one are exported here too."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from kernelsight.debug.result import Diagnosis, all_right, likeliest_first
from kernelsight.debug.sync.program import Action, Actor, Event, MBarrier, Mutex, NamedBarrier, Program
from kernelsight.debug.sync.schedule import Run, schedules
from kernelsight.debug.sync.stuck import why_stuck

__all__ = ["Action", "Actor", "Event", "MBarrier", "Mutex", "NamedBarrier", "Program", "Report", "check"]

_STEPS = 100_000
"""For all schedules together, though never fewer than three are run."""


@dataclass(frozen=True)
class Report:
    findings: list[Diagnosis] = field(default_factory=list)
    """The first broken edge comes first."""
    not_checked: list[str] = field(default_factory=list)
    sequences: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The actions of each family, in the order of one run."""
    schedules: int = 0

    @property
    def ok(self) -> bool:
        return all_right(self.findings)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **vars(self), "findings": [finding.to_json() for finding in self.findings]}


def check(program: Program) -> Report:
    size = sum(len(actor.actions) for actor in program.actors)
    wanted = 2 * len(program.actors) + 9
    found: list[Diagnosis] = []
    tried = list(islice(schedules(program), max(3, min(wanted, _STEPS // max(size, 1)))))
    for schedule in tried:
        found += faults_of(Run(program, schedule))
    found = [replace(one, kernel=program.kernel) for one in (*found, *program.findings)]
    return Report(likeliest_first(found), list(program.not_checked), {}, len(tried))


def faults_of(run: Run) -> list[Diagnosis]:
    found = [*run.slots.faults.values(), *([run.forbidden] if run.forbidden else why_stuck(run))]
    if not run.forbidden and not run.stuck and run.program.complete:
        found += filter(None, (state.leftover() for state in run.states.values()))
    return [replace(one, evidence={**one.evidence, "schedule": run.schedule.name}) for one in found]
