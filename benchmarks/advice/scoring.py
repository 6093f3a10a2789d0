"""Holds the report of an unfixed program against the measured steps of its fixes."""

import re
import statistics
from dataclasses import dataclass, field

from advice.places import Place
from advice.programs import Fix, Program
from advice.timing import Timings

PREDICTION_ERROR, REPLAY_ERROR, SMALL_GAIN = 0.10, 0.03, 0.05


@dataclass
class ScoredFix:
    name: str
    measured_ns: int
    gain: float
    """The share of the step that it saves, against the baseline beside it."""
    rank: int | None = None
    """Of the finding that advises it, from 1."""
    predicted_ns: int | None = None
    """With no such finding, the unfixed step: the report then expects no change."""
    range_ns: list[int] | None = None
    line_is_right: bool = False

    @property
    def is_close(self) -> bool:
        return _within(self.predicted_ns, self.measured_ns, PREDICTION_ERROR)


@dataclass
class ScoredProgram:
    program: Program
    bare_ns: float
    recorded_ns: int | None
    replayed_ns: int | None
    unfixed_ns: int | None
    """Replayed without the recorder's cost."""
    fixes: list[ScoredFix]
    false_promises: list[str] = field(default_factory=list)

    @property
    def best(self) -> ScoredFix:
        return max(self.fixes, key=lambda fix: fix.gain)

    @property
    def has_a_fix_to_find(self) -> bool:
        """Among the changes to a tuned program, which gains most is noise."""
        return not self.program.tuned or self.best.gain > SMALL_GAIN


@dataclass
class Tally:
    title: str
    outcomes: list[bool]
    target: float | None = None

    @property
    def is_met(self) -> bool:
        return bool(self.outcomes) and sum(self.outcomes) / len(self.outcomes) >= self.target


def advising(fix: Fix, findings: list[dict]) -> int | None:
    """The position of the finding that advises it.

    A general finding may mention a particular fix in passing, and the reverse. So one whose code has the fix's word
    comes first, then one whose message has it, and last one whose remedy has it.
    """
    for part in ("change", "message", "remedy") if fix.says else ("id",):
        for position, finding in enumerate(findings):
            if finding["id"] in fix.findings and re.search(fix.says, finding.get(part) or "", re.IGNORECASE):
                return position
    return None


def is_right(finding: dict, places: list[Place], lines: list[dict]) -> bool:
    """Its own line is among the places, or the line of the user's that leads to it is."""
    own = (finding["file"], finding["line"])
    callers = [row["user_line"] for row in lines if (row["file"], row["line"]) == own and row["user_line"]]
    candidates = [own, *((caller["file"], caller["line"]) for caller in callers)]
    return any(place.holds(*candidate) for place in places for candidate in candidates)


def score(program: Program, timings: Timings, report: dict) -> ScoredProgram:
    verdict, findings = report.get("verdict") or {}, report["findings"]
    recorded_ns, unfixed_ns = verdict.get("step_ns"), verdict.get("bare_step_ns")
    fixes = []
    for name, timed in timings.fixes.items():
        if not timed.step_ns:
            continue
        fix = ScoredFix(name, timed.step_ns, 1 - timed.step_ns / timed.baseline_ns, predicted_ns=unfixed_ns)
        position = advising(program.fixes[name], findings)
        if position is not None:
            finding = findings[position]
            fix.rank = position + 1
            fix.predicted_ns, fix.range_ns = finding.get("predicted_step_ns"), finding.get("predicted_range_ns")
            fix.line_is_right = is_right(finding, timed.places, report["lines"] or [])
        fixes.append(fix)
    bare_ns = statistics.mean(timings.bare_ns)
    scored = ScoredProgram(program, bare_ns, recorded_ns, verdict.get("replayed_step_ns"), unfixed_ns, fixes)
    if program.tuned and recorded_ns:
        scored.false_promises = _false_promises(scored, findings, verdict.get("all_fixes_step_ns"))
    return scored


def _false_promises(scored: ScoredProgram, findings: list[dict], all_fixes_ns: int | None) -> list[str]:
    """A gain over 5% is false, unless a fix that the finding advises gains over 5% too, and about as much."""
    promises = [
        (finding["id"], finding.get("predicted_step_ns"), [fix for fix in scored.fixes if fix.rank == rank])
        for rank, finding in enumerate(findings, 1)
    ]
    false = []
    for name, step_ns, fixes in [*promises, ("all fixes together", all_fixes_ns, scored.fixes)]:
        gain = 0 if step_ns is None else 1 - step_ns / scored.unfixed_ns
        is_kept = any(fix.gain > SMALL_GAIN and _within(1 - gain, 1 - fix.gain, PREDICTION_ERROR) for fix in fixes)
        if gain > SMALL_GAIN and not is_kept:
            false.append(f"{name} promises {gain:.0%}")
    return false


def tally(programs: list[ScoredProgram]) -> list[Tally]:
    best = [program.best for program in programs if program.has_a_fix_to_find]
    fixes = [fix for program in programs for fix in program.fixes]
    advised = [fix for fix in fixes if fix.rank]
    ranged = [fix for fix in advised if fix.range_ns]
    tuned = [program for program in programs if program.program.tuned]
    like_recorded = [_within(program.replayed_ns, program.recorded_ns, REPLAY_ERROR) for program in programs]
    like_bare = [_within(program.unfixed_ns, program.bare_ns, REPLAY_ERROR) for program in programs]
    # A host-bound step differs by a quarter from one process to the next, and its ratio to its fix much less.
    in_proportion = [
        _within(fix.predicted_ns and fix.predicted_ns / program.unfixed_ns, 1 - fix.gain, PREDICTION_ERROR)
        for program in programs
        for fix in program.fixes
        if program.unfixed_ns
    ]
    return [
        Tally("the largest gain is ranked first", [fix.rank == 1 for fix in best], 0.8),
        Tally("its line is right", [fix.line_is_right for fix in best], 0.9),
        Tally("the predicted step is within 10%, of all fixes", [fix.is_close for fix in fixes], 0.8),
        Tally("the predicted step is within 10%, of fixes with a finding", [fix.is_close for fix in advised], 0.8),
        Tally("the replay is within 3% of the recorded step", like_recorded, 1),
        Tally("the replay is within 3% of the bare step", like_bare, 1),
        Tally("a tuned program is promised no false gain over 5%", [not one.false_promises for one in tuned], 1),
        Tally("the predicted speed-up is within 10%, of all fixes", in_proportion),
        Tally("the range holds the measured step", [f.range_ns[0] <= f.measured_ns <= f.range_ns[1] for f in ranged]),
    ]


def _within(value: float | None, truth: float | None, error: float) -> bool:
    return value is not None and truth is not None and abs(value - truth) <= error * truth
