"""Chooses what to examine, the problem or its small twin, and turns the examination into a verdict."""

import importlib.util
import secrets
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.findings import Finding
from kernelsight.core.progress import Progress, silent
from kernelsight.optimize.judge.bout import PACKAGE, Bout, Stopped
from kernelsight.optimize.judge.catalog import REMEDIES
from kernelsight.optimize.judge.examination import Examination
from kernelsight.optimize.judge.messages import Fault
from kernelsight.optimize.judge.profile import add_profile
from kernelsight.optimize.judge.verdict import Settings, Verdict
from kernelsight.problem.files import read_source
from kernelsight.problem.lock import gpu_lock
from kernelsight.problem.worker import WorkerFailure, run_in_worker

SMALL, LARGE = 2**14, 2**24
"""Elements. On a CPU, a small problem is always run as it is, and a large one never."""
INTERPRETER_PATIENCE_S = 5.0


def judge(
    baseline: Path,
    candidate: Path,
    settings: Settings,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda message: None,
) -> Verdict:
    """A baseline that cannot be run is an InputError. Whatever is wrong with the candidate is in the verdict."""
    for path in (baseline, candidate):
        read_source(path)
    if not importlib.util.find_spec("torch"):
        raise MachineError("Judging needs PyTorch and Triton: pip install 'kernelsight[torch,triton]'.")
    if settings.device != "cpu":
        settings = replace(settings, device=run_in_worker(f"{PACKAGE}.device:resolve", settings.device))
    seed = secrets.randbits(31) if settings.seed is None else settings.seed
    lock = nullcontext() if settings.device == "cpu" else gpu_lock(say)
    with lock, tempfile.TemporaryDirectory(prefix="kernelsight-bench-") as folder:
        case = _Case(baseline, candidate, Path(folder), settings, progress)
        verdict = case.verdict(seed)
        if verdict.speedup and verdict.speedup > settings.audit_over:
            verdict = _audited(verdict, case.verdict(seed + 1, audit=True))
        if settings.profile and verdict.correct:
            add_profile(verdict, baseline, candidate, settings, Path(folder))
    return verdict


@dataclass
class _Case:
    baseline: Path
    candidate: Path
    folder: Path
    settings: Settings
    progress: Progress

    def verdict(self, seed: int, *, audit: bool = False) -> Verdict:
        problem, sizes = self.baseline, None
        as_if_on_gpu = self.settings.device == "cpu" and b"is_cuda" in read_source(self.candidate)
        while True:
            verdict = Verdict(self.settings.device, seed, scaled_down=sizes)
            faults = self._examine(problem, verdict, as_if_on_gpu=as_if_on_gpu, audit=audit)
            stop = faults[0].id if faults else None
            if stop == "too-slow" and sizes is None and (twin := self._twin()):
                problem, sizes = twin
            elif stop == "cannot-run" and as_if_on_gpu:
                as_if_on_gpu = False
            else:
                return self._concluded(verdict, faults)

    def _examine(self, problem: Path, verdict: Verdict, *, as_if_on_gpu: bool, audit: bool) -> tuple[Fault, ...]:
        with Bout(problem, self.candidate, self.folder, self.settings, verdict.seed) as bout:
            bout.load_baseline()
            size = bout.ask_referee("size") if self.settings.device == "cpu" else 0
            if size > LARGE:
                return (Fault("too-slow", f"The problem has {size:,} elements, which is too many for a CPU."),)
            patience_s = INTERPRETER_PATIENCE_S if verdict.scaled_down is None else self.settings.limit_s / 4
            try:
                bout.load_candidate(as_if_on_gpu=as_if_on_gpu)
                Examination(bout, verdict, self.progress, audit=audit).run(patience_s if size > SMALL else 0)
            except Stopped as stop:
                return stop.faults
        return ()

    def _twin(self) -> tuple[Path, dict[int, int]] | None:
        try:
            twin, sizes = run_in_worker(f"{PACKAGE}.referee:twin_of", self.baseline, self.folder)
        except (InputError, WorkerFailure):
            return None
        return (twin, sizes) if sizes else None

    def _concluded(self, verdict: Verdict, faults: tuple[Fault, ...]) -> Verdict:
        if verdict.scaled_down:
            sizes = ", ".join(f"{size} for {written}" for written, size in verdict.scaled_down.items())
            verdict.not_checked.insert(
                0, f"The problem's own sizes, too large for a CPU. A twin was run, with {sizes}."
            )
        if not faults:
            verdict.correct = True
            return verdict
        verdict.timing, first = None, faults[0]
        # A candidate may refuse a twin's sizes, and be right at its own.
        if first.id in ("too-slow", "cannot-run") or (verdict.scaled_down and first.id == "raised"):
            where = f" (line {first.line})" if first.line else ""
            verdict.not_checked.insert(0, f"The candidate cannot be judged here{where}. {first.message}")
            return verdict
        verdict.correct = False
        named = [replace(fault, id="raised") if fault.id == "cannot-launch" else fault for fault in faults]
        verdict.findings[:0] = [
            Finding(fault.id, fault.message, REMEDIES[fault.id], file=str(self.candidate), line=fault.line)
            for fault in named
        ]
        return verdict


def _audited(first: Verdict, second: Verdict) -> Verdict:
    """The lower of the two results stands."""
    if not (first.timing and second.timing):
        return second
    message = (
        f"At {first.timing.speedup:.1f}x it was judged again, in new processes, with new inputs and with every element "
        f"of every timed call compared. That gave {second.timing.speedup:.1f}x."
    )
    lower = min(first.timing, second.timing, key=lambda timing: timing.speedup)
    first.timing = replace(lower, audited=True)
    first.findings.append(Finding("audited", message, REMEDIES["audited"]))
    return first
