"""Replays each finding's fix, drops the findings that are noise, and orders the rest by what they gain."""

from dataclasses import replace

from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate, Fix
from kernelsight.analysis.replay.replay import Replay
from kernelsight.analysis.rules.advice import Advice
from kernelsight.core.findings import Finding

MIN_SHARE = 0.005
"""A smaller share of the step to gain, or of the time at stake, is noise."""
MIN_HIDDEN_SHARE = 0.02
"""Of the time at stake, for a fix that gains nothing while something else bounds the step."""
MIN_TIME_NS = 50_000
"""At stake in a whole timeline, for a finding with no predicted gain."""
MIN_LEAD = 0.1
"""The share of the step by which a harder fix must beat an easier one."""

_IDLE = ("idle-gap", "host-sync", "pageable-copy", "launch-bound")


def rank(evidence: Evidence, advice: list[Advice]) -> list[Advice]:
    """The largest predicted gain first, and then the most time at stake."""
    replay = _trusted(evidence)
    step_ns = replay.bare_step_ns if replay else 0
    if replay:
        steps = iter(replay.predict([each.fix for each in advice if each.fix]))
        advice = [_predicted(each, next(steps)) if each.fix else each for each in advice]
    advice = [each for each in advice if _matters(each.finding, step_ns, evidence)]

    def order(each: Advice) -> tuple[bool, bool, float, int]:
        # No speed matters to a program that dies.
        survives, is_beaten = each.finding.id != "out-of-memory", bool(_as_good(each, advice))
        return survives, is_beaten, -gain_of(each.finding, step_ns), -(each.finding.time_ns or 0)

    def is_told(each: Advice) -> bool:
        return any(easier.change == each.finding.change for easier in _as_good(each, advice))

    return sorted((each for each in advice if not is_told(each)), key=order)


def step_with(evidence: Evidence, advice: list[Advice], *, as_recorded: bool = False) -> Estimate | None:
    """With all their fixes together."""
    replay, fixes = _trusted(evidence), [each.fix for each in advice if each.fix]
    return replay.predict([Fix.together(fixes)], as_recorded=as_recorded)[0] if replay and fixes else None


def _trusted(evidence: Evidence) -> Replay | None:
    return evidence.replay if evidence.replay and evidence.replay.is_faithful else None


def gain_of(finding: Finding, step_ns: int) -> float:
    """The share of the step that its fix saves. 0 if that is noise, or not predicted."""
    if finding.predicted_step_ns is None or not step_ns:
        return 0
    share = 1 - finding.predicted_step_ns / step_ns
    return share if share > MIN_SHARE else 0


def _predicted(advice: Advice, step: Estimate) -> Advice:
    span = round(step.best), round(step.worst)
    return replace(
        advice, finding=replace(advice.finding, predicted_step_ns=round(step.likely), predicted_range_ns=span)
    )


def _matters(finding: Finding, step_ns: int, evidence: Evidence) -> bool:
    if finding.time_ns is None or gain_of(finding, step_ns):
        return True
    if (finding.predicted_step_ns or 0) > (1 + MIN_HIDDEN_SHARE) * step_ns:
        return False
    if finding.place and finding.time_ns < MIN_TIME_NS:
        return False
    least = MIN_SHARE if finding.predicted_step_ns is None else MIN_HIDDEN_SHARE
    if finding.id not in _IDLE:
        return finding.time_ns > least * evidence.attributed_ns
    # What a program does once, after its loop, is no more its steady state than start-up is.
    is_after = evidence.steps and finding.place and finding.place.start_ns >= evidence.steps.edges[-1]
    is_one_off = is_after and finding.predicted_step_ns is not None
    return finding.time_ns > least * (evidence.attributed_ns + evidence.idle.steady_ns) and not is_one_off


def _as_good(advice: Advice, others: list[Advice]) -> list[Finding]:
    """The easier fixes for the same thing that it does not clearly beat."""
    own = advice.finding.predicted_step_ns
    easier = [other.finding for other in others if other.finding.id == advice.must_beat]
    return [each for each in easier if not own or own >= (1 - MIN_LEAD) * (each.predicted_step_ns or 0)]
