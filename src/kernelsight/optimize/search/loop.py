"""The loop itself. It knows nothing of torch: its proposers, validator, judge and profiler are handed to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from msgspec.structs import replace

from kernelsight.core.errors import KernelSightError
from kernelsight.core.findings import Finding
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.optimize.proposers.interface import Proposal, Proposer, Rejected, Request, Step, TrialSummary
from kernelsight.optimize.trials.measuring import Judge, Unjudged, measure
from kernelsight.optimize.trials.state import Measurement, TreeState, Trial
from kernelsight.optimize.trials.terminal import line
from kernelsight.optimize.trials.tree import TrialTree
from kernelsight.problem.files import read_source

ATTEMPTS = 3
"""Answers that do not validate cost no trial, but the last of these is kept as a failed one."""
MARGIN = 1.02
"""A smaller gain is within what clocks and temperature move."""
PLATEAU = 2
FIXES = 2

FileCheck = Callable[[Path], tuple[Finding, ...]]


@dataclass(frozen=True, slots=True)
class Track:
    """A proposer, the trials that it builds on, and its share of them."""

    propose: Proposer
    owns: Callable[[Trial], bool] = lambda trial: True
    weight: int = 1


class Winners(NamedTuple):
    best: str | None
    without_rewrites: str | None


class Extras(NamedTuple):
    """What a verdict says that the tree does not keep. None where it is unknown."""

    kernelbench_allclose: bool | None = None
    tf32_us: float | None = None


class Move(NamedTuple):
    step: Step
    parent: str | None


def next_move(trials: Mapping[str, Trial], root: str | None) -> Move:
    """`trials` is one line of work, oldest first, which branches from `root`.

    The move depends on nothing else, so a search that was stopped goes on as it would have.
    """
    best, best_speedup, stale, failures = None, 0.0, 0, 0
    for key, trial in trials.items():
        failures = 0 if trial.correct else failures + 1
        speedup = trial.speedup or 0
        stale = 0 if trial.correct and (best is None or speedup > MARGIN * best_speedup) else stale + 1
        if trial.correct and (best is None or speedup > best_speedup):
            best, best_speedup = key, speedup
    if not trials:
        return Move("start", root)
    if failures % (FIXES + 1):
        return Move("fix", list(trials)[-1])
    if best is None:
        return Move("explore", list(trials)[-1])
    if not stale:
        return Move("continue", best)
    return Move("step-back" if stale % PLATEAU else "explore", best)


@dataclass(kw_only=True)
class Search:
    tree: TrialTree
    tracks: list[Track]
    validate: FileCheck
    """Gives the errors, if any."""
    judge: Judge
    ranker: Judge | None = None
    """A quicker judge, for all but the winner."""
    profile: FileCheck | None = None
    device: str
    dtype: str | None = None
    max_trials: int
    rewrites: bool = True
    extras: Mapping[str, Extras] = field(default_factory=dict)
    """By the name of each trial's file. The judges fill it in."""
    holds_out: bool = True
    """Whether a search on a CPU goes on past a correct trial that fails KernelBench's test."""
    analysis: dict[str, Any] | None = None
    say: Callable[[str], None] = lambda message: None
    warnings: list[str] = field(default_factory=list)
    _unjudged: dict[str, tuple[Finding, ...]] = field(default_factory=dict, init=False)

    def run(self) -> Winners:
        with self.tree.locked("search", timeout_s=0):
            self._catch_up()
            tracks = list(self.tracks)
            while tracks:
                state = self.tree.read()
                if len(state.trials) >= self.max_trials or self._done():
                    break
                track = min(tracks, key=lambda track: len(_trials(state, track)) // track.weight)
                if not self._advance(state, track):
                    tracks.remove(track)
            if self.device == "cpu":
                state = self._judged()
                return Winners(self._leader(state, rewrites=self.rewrites), self._leader(state, rewrites=False))
            fresh: set[str] = set()
            plain = self._confirmed(fresh, rewrites=False)
            return Winners(self._confirmed(fresh, rewrites=True) if self.rewrites else plain, plain)

    def _passing(self, state: TreeState) -> TreeState:
        """Without the trials that have failed KernelBench's own test."""
        failing = {name for name, extras in self.extras.items() if extras.kernelbench_allclose is False}
        return replace(state, trials={key: trial for key, trial in state.trials.items() if trial.file not in failing})

    def _leader(self, state: TreeState, *, rewrites: bool) -> str | None:
        return self._passing(state).best(rewrites=rewrites) or state.best(rewrites=rewrites)

    def _confirmed(self, fresh: set[str], *, rewrites: bool) -> str | None:
        """The best of many noisy timings is biased upwards, so the lead must survive a measurement of its own.

        A leader that cannot be judged in full gives way to the next, and is not called wrong.
        """
        while (key := self._leader(self.tree.read(), rewrites=rewrites)) is not None and key not in fresh:
            try:
                measure(self.tree, key, self.judge)
                fresh.add(key)
            except Unjudged as error:
                self._note_unjudged(key, error)
                self.tree.reopen(key)
        return key

    def _note_unjudged(self, key: str, error: Unjudged) -> None:
        self.warnings.append(f"{key}: {error}")
        self._unjudged[key] = (Finding("not-judged", str(error), remedy_for("optimize", "not-judged")),)

    def _done(self) -> bool:
        if self.device != "cpu":
            return False
        state = self._judged()
        return (self._passing(state) if self.holds_out else state).best(rewrites=self.rewrites) is not None

    def _judged(self) -> TreeState:
        """Without the trials whose correctness is only somebody's word."""
        state = self.tree.read()
        judged = {key: trial for key, trial in state.trials.items() if trial.measurement and trial.measurement.correct}
        return replace(state, trials={key: trial for key, trial in judged.items() if key not in self._unjudged})

    def _catch_up(self) -> None:
        """Trials that were interrupted, typed in, edited, or measured under other conditions."""
        for key, trial in self.tree.read().trials.items():
            measured = trial.measurement
            if measured and measured.correct and measured.scaled_down and not measured.real_sizes:
                self.tree.reopen(key)
                measured = None
            if not (
                trial.verified and measured and measured.dtype == self.dtype and self.device in (measured.device, "cpu")
            ):
                self._record_result(key, self.validate(self.tree.folder / trial.file))

    def _advance(self, state: TreeState, track: Track) -> bool:
        move = next_move(_trials(state, track), state.best(rewrites=self.rewrites))
        self._profile(state, move)
        request = self._request(self.tree.read(), move)
        for _ in range(ATTEMPTS):
            if (proposal := track.propose(request)) is None:
                return False
            if not (errors := self._errors(proposal, request)):
                break
            self.say(f"Rejected ({errors[0].id}): {proposal.strategy}. {errors[0].message}")
            request = replace(request, rejected=(*request.rejected, Rejected(proposal.source, errors)))
        assert proposal is not None
        inherited = state.trials[move.parent].rewrites if move.parent else ()
        rewrites = inherited if proposal.rewrites is None else proposal.rewrites
        self._record_result(
            self.tree.save(proposal.source.encode(), move.parent, proposal.strategy, rewrites=rewrites), errors
        )
        return True

    def _errors(self, proposal: Proposal, request: Request) -> tuple[Finding, ...]:
        if same := next((trial.id for trial in request.trials if trial.source == proposal.source), None):
            return (Finding("duplicate", f"It is the same file as {same}.", remedy_for("optimize", "duplicate")),)
        with TemporaryDirectory(prefix="kernelsight-") as folder:
            draft = Path(folder, "candidate.py")
            draft.write_bytes(proposal.source.encode())
            return self.validate(draft)

    def _record_result(self, key: str, errors: tuple[Finding, ...]) -> None:
        if errors:
            state = self.tree.read()
            digest = self.tree.digest(state, state.trials[key])
            refusal = Measurement(device=self.device, dtype=self.dtype, correct=False, findings=errors, digest=digest)
            self.tree.record(key, refusal, validation="fail")
        else:
            try:
                measure(self.tree, key, self.ranker or self.judge, validation="pass")
            except Unjudged as error:
                self._note_unjudged(key, error)
        self.say(line(self.tree.read(), key).plain)

    def _profile(self, state: TreeState, move: Move) -> None:
        """The first timed trial, and then the best one whenever progress stalls."""
        if self.profile is None or move.parent is None:
            return
        trial, first = state.trials[move.parent], all(other.profile is None for other in state.trials.values())
        if trial.correct and trial.profile is None and (first or move.step == "explore"):
            try:
                findings = self.profile(self.tree.folder / trial.file)
            except KernelSightError as error:
                self.warnings.append(f"The search went on without profiles. {error}")
                self.profile = None
                return
            self.tree.record_profile(move.parent, findings)
            self.say(f"Profiled {move.parent}: {', '.join(finding.id for finding in findings) or 'no findings'}")

    def _request(self, state: TreeState, move: Move) -> Request:
        trials = tuple(self._summary(key, trial) for key, trial in state.trials.items())
        return Request(
            problem=_text(self.tree.baseline(state)),
            analysis=self.analysis,
            device=self.device,
            dtype=self.dtype,
            step=move.step,
            parent=move.parent,
            trials=trials,
        )

    def _summary(self, key: str, trial: Trial) -> TrialSummary:
        judged = trial.measurement.findings if trial.measurement else self._unjudged.get(key, ())
        findings, source = judged + (trial.profile or ()), _text(self.tree.folder / trial.file)
        return TrialSummary(key, trial.parent, trial.strategy or "", trial.correct, trial.speedup, findings, source)


def _text(path: Path) -> str:
    return read_source(path).decode(errors="replace")


def _trials(state: TreeState, track: Track) -> dict[str, Trial]:
    return {key: trial for key, trial in state.trials.items() if track.owns(trial)}
