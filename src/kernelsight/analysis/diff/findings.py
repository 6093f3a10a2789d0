"""Which findings a change made go away, and what their fixes were predicted to gain."""

from dataclasses import asdict, dataclass
from typing import Any

from kernelsight.analysis import rules
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.rules.ranking import rank, step_with
from kernelsight.core.findings import Finding

MAX_LEFT = 0.2
"""A finding has gone if less than this share of its time at stake remains."""

_ONE_FOR_EACH_REMEDY = ("idle-gap", "host-sync", "exposed-copy", "repeated-copy")


@dataclass(frozen=True, slots=True)
class Outcome:
    """The step before, what the first run predicts for it with the fixes of the findings that went, and after."""

    before_ns: int
    predicted_ns: int
    predicted_range_ns: tuple[int, int]
    after_ns: int


@dataclass(frozen=True)
class FindingChanges:
    gone: list[Finding]
    """As the first run has them."""
    remaining: list[Finding]
    new: list[Finding]
    outcome: Outcome | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compare_findings(old: Evidence, new: Evidence, per_step: bool) -> FindingChanges:
    # A finding that something else now hides is not reported, but it has not gone.
    advice = [rules.advise(run) for run in (old, new)]
    before, after = (
        [each for each in rank(run, own) if each.finding.id != "start-up"]
        for run, own in zip((old, new), advice, strict=True)
    )
    old_stakes, new_stakes = (
        {
            _key(each.finding): (each.finding.time_ns or 1) / (len(run.steps) if per_step and run.steps else 1)
            for each in own
        }
        for run, own in zip((old, new), advice, strict=True)
    )

    def has_gone(finding: Finding, stakes: dict[object, float], others: dict[object, float]) -> bool:
        left = others.get(_key(finding))
        return left is None or (finding.time_ns is not None and left < MAX_LEFT * stakes[_key(finding)])

    gone = [each for each in before if has_gone(each.finding, old_stakes, new_stakes)]
    fresh = [each.finding for each in after if has_gone(each.finding, new_stakes, old_stakes)]
    step, outcome = step_with(old, gone, as_recorded=True) if per_step else None, None
    if step and old.excerpt.plan and new.excerpt.plan:
        span = round(step.best), round(step.worst)
        outcome = Outcome(old.excerpt.plan.step_ns, round(step.likely), span, new.excerpt.plan.step_ns)
    remaining = [each.finding for each in after if each.finding not in fresh]
    return FindingChanges([each.finding for each in gone], remaining, fresh, outcome)


def _key(finding: Finding) -> object:
    return finding.id, finding.evidence.get("formula"), finding.id in _ONE_FOR_EACH_REMEDY and finding.remedy
