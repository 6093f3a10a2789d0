"""Finds a run that shows the cause, and the few experiments that tell whether another run still shows it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kernelsight.debug.experiments.probes import MOST_CONFIGURATIONS, POISON
from kernelsight.debug.experiments.trial import Outcome, Site, Sizes, Trial
from kernelsight.debug.result import Diagnosis
from kernelsight.debug.shrink.listing import Listing
from kernelsight.debug.shrink.runner import Runner
from kernelsight.debug.shrink.specimen import Sighting, Specimen

MARGIN = 4
"""An error stays this many times the tolerance, so that another machine's rounding does not hide it."""
_SEARCH_S = 3.0
_SEARCHES = {
    "capacity": ["integers"],
    "precision": ["precision"],
    "tail": ["tails", "undefined"],
    "layout": ["arguments", "layouts"],
}
_FAILING = ("wrong", "fault", "deadlock", "compile", "raised")
Change = dict[str, Any]


@dataclass(frozen=True)
class Evidence:
    cause: Diagnosis
    first: Outcome
    """The run that all later ones must resemble."""
    seen: str | None = None
    """What watching its accesses reports at the cause's line."""
    mend: tuple[str, str] | None = None
    """A search, and the kind of edit to the cause's line with which it makes the run pass."""
    controls: tuple[tuple[str, Change], ...] = ()
    """Changes under which it passes."""

    @property
    def site(self) -> Site:
        return Site(self.cause.file, self.cause.line)

    @property
    def symptom(self) -> str:
        """What the test asserts: a failing status, `changed`, `warns`, `budget` or `watched`."""
        if self.cause.id == "warning":
            return "warns"
        if not self.first.right:
            return self.first.status
        return "budget" if self.cause.id == "shared-memory" else "changed" if self.first.changed else "watched"

    @property
    def tied(self) -> bool:
        """Whether something points at the cause's own line."""
        return bool(self.seen or self.mend or self.symptom in ("warns", "budget") or self.first.site == self.site)

    @property
    def reasons(self) -> list[str]:
        reasons = [f"its accesses show {self.seen} at that line"] if self.seen else []
        reasons += ["an edit to that line mends it"] if self.mend else []
        reasons += ["it stops at that line"] if self.first.site == self.site else []
        reasons += {"warns": ["that line warns"], "budget": ["it compiles past the limit"]}.get(self.symptom, [])
        reasons += ["it changes the same input"] if self.symptom == "changed" else []
        return reasons + [f"it passes {words}" for words, _ in self.controls]

    def holds(self, runner: Runner, specimen: Specimen) -> Sighting | None:
        if self.cause.line and specimen.code.line_of(self.site) is None and specimen.listing.line_of(self.site):
            return None
        sighting = runner.sight(changed(specimen, {"watch": bool(self.seen)}))
        if not self._resembled_by(sighting):
            return None
        if self.symptom == "budget" and not self.among(runner.ask("over_budget", specimen) or [], self.cause.id):
            return None
        for _, change in self.controls:
            control = changed(specimen, change)
            if control != specimen and not runner.sight(control).outcome.right:
                return None
        if self.mend and runner.ask("mended_at", specimen, self.mend[0], _SEARCH_S) != (self.mend[1], self.site):
            return None
        return sighting

    def _resembled_by(self, sighting: Sighting) -> bool:
        first, now = self.first, sighting.outcome
        if now.status != first.status or (self.seen and not self.among(now.seen, self.seen)):
            return False
        if self.symptom == "warns":
            return self.among(now.warnings, "warning")
        if now.status == "wrong":
            alike = (now.excess == math.inf, bool(now.share)) == (first.excess == math.inf, bool(first.share))
            return alike and now.excess >= min(first.excess, MARGIN)
        return (now.site, now.changed, gist(now.message)) == (first.site, first.changed, gist(first.message))

    def among(self, findings: list[Diagnosis], kind: str) -> bool:
        return any((one.id, one.file, one.line) == (kind, *self.site) for one in findings)


def gist(message: str, *, whole: bool = False) -> str:
    """Without the numbers, which change as it shrinks."""
    return re.sub(r"0x\w+|-?\d[\d,.]*", "N", message)[: None if whole else 40]


def changed(specimen: Specimen, change: Change) -> Specimen:
    trial = specimen.trial
    options = {name: value for name, value in change.items() if hasattr(trial.options, name)}
    others = {name: value for name, value in change.items() if name not in options}
    return replace(specimen, trial=replace(trial, options=replace(trial.options, **options), **others))


def exhibit(
    runner: Runner, listing: Listing, cause: Diagnosis, sizes: list[Sizes], devices: list[str], failed: bool
) -> tuple[Specimen, Evidence] | None:
    """The plainest condition that gives a wrong result, or else a run in which the fault can only be watched.

    `failed` says that `debug` saw a run fail, and so that a failure may be taken for the cause with no other tie.
    """
    watched = None
    for device in devices:
        for specimen, outcome in _conditions(runner, [Specimen(listing, Trial(one, device)) for one in sizes]):
            at_line = [one.id for one in outcome.seen if (one.file, one.line) == (cause.file, cause.line)]
            evidence = Evidence(cause, outcome, cause.id if cause.id in at_line else next(iter(at_line), None))
            if cause.id in ("warning", "shared-memory") or (outcome.right and "input" in cause.id and outcome.changed):
                if evidence.holds(runner, specimen):
                    return specimen, evidence
            elif outcome.status in _FAILING:
                evidence = _tested(runner, specimen, evidence)
                if failed or (evidence.tied and not (specimen.trial.layout or specimen.trial.values == "large")):
                    return specimen, evidence
            elif outcome.right and evidence.seen == cause.id:
                watched = watched or (specimen, evidence)
    return watched


def _conditions(runner: Runner, plain: list[Specimen]) -> Iterator[tuple[Specimen, Outcome]]:
    def tried(specimen: Specimen) -> tuple[Specimen, Outcome]:
        return specimen, runner.sight(changed(specimen, {"watch": specimen.trial.device == "cpu"})).outcome

    _, outcome = first = tried(plain[0])
    yield first
    if outcome.status not in ("right", *_FAILING):
        return
    changes: list[Change] = [{"fresh": POISON}, {"second_call": True}]
    if plain[0].trial.device == "cpu":
        changes += [{"order": "reversed"}, {"order": "shuffled"}, {"poison": True}]
        numbers = range(1, min(outcome.configurations, MOST_CONFIGURATIONS))
    else:
        changes += [{"repeats": 10}, {"guards": True}]
        numbers = range(1, min(outcome.configurations, MOST_CONFIGURATIONS) + 1)
    changes += [{"configuration": number, "fresh": POISON} for number in numbers]
    changes += [{"values": sign, "only": only} for sign in ("negative", "positive") for only in (None, 0)]
    changes += [{"layout": "transposed", "only": index} for index in outcome.strides_read]
    changes += [{"layout": "padded", "only": index} for index in outcome.strides_dropped]
    yield from (tried(changed(plain[0], change)) for change in changes)
    yield from map(tried, plain[1:])


def _tested(runner: Runner, specimen: Specimen, evidence: Evidence) -> Evidence:
    outcome = evidence.first
    if outcome.status not in ("wrong", "fault"):
        return evidence
    controls = (
        one for one in _controls(specimen.trial, outcome) if runner.sight(changed(specimen, one[1])).outcome.right
    )
    evidence = replace(evidence, controls=tuple(controls))
    if outcome.status == "wrong" and not evidence.seen and specimen.trial.device == "cpu":
        for search in [*_SEARCHES.get(evidence.cause.layer, []), "any"]:
            kind, site = runner.ask("mended_at", specimen, search, _SEARCH_S) or ("", None)
            if site == evidence.site:
                return replace(evidence, mend=(search, kind))
    return evidence


def _controls(trial: Trial, outcome: Outcome) -> Iterator[tuple[str, Change]]:
    if trial.fresh:
        yield "when fresh memory holds zeros", {"fresh": 0}
    if trial.second_call:
        yield "on a first call", {"second_call": False}
    if trial.options.poison:
        yield "when masked lanes hold zeros", {"poison": False}
    if trial.device == "cpu":
        forward = trial.options.order == "forward"
        yield "with programs in another order", {"order": "reversed" if forward else "forward"}
    if outcome.configurations > 1:
        yield "without the autotuner's trial run", {"rehearse": False}
    if any(launch.strided for launch in outcome.launches):
        yield "with contiguous arguments", {"dense_arguments": True}
    for number, launch in enumerate(outcome.launches[:4] if outcome.status == "wrong" else ()):
        for axis in range(len(launch.grid)):
            yield f"with one more program on axis {axis}", {"regrid": (number, axis, 1)}
