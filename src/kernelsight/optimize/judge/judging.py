"""Chooses what to check, the problem or a scaled-down one, and turns the checks into a verdict."""

import math
import re
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from kernelsight.core.errors import InputError, KernelSightError
from kernelsight.core.extras import require
from kernelsight.core.findings import Finding
from kernelsight.core.findings.catalogue import remedy_for
from kernelsight.core.process.worker import WorkerFailure, run_in_worker
from kernelsight.core.progress import Progress, silent
from kernelsight.optimize.judge.checks import UNPROVEN, CheckSuite
from kernelsight.optimize.judge.messages import Fault
from kernelsight.optimize.judge.profile import profile_findings
from kernelsight.optimize.judge.session import OUT_OF_TIME, PACKAGE, BenchSession, CheckFailure
from kernelsight.optimize.judge.verdict import Settings, Verdict
from kernelsight.problem.files import read_source
from kernelsight.problem.lock import gpu_lock, waited_ns

SMALL, LARGE = 2**14, 2**24
"""Elements. On a CPU, a small problem is always run as it is, and a large one never."""
INTERPRETER_LIMIT_S = 5.0
SIZE_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    {"multiple": 16},
    {"multiple": 16, "powers": True},
    {"multiple": 16, "keep_heads": True},
)
"""The options of `small_sizes`, in the order tried. Odd sizes show the most, but tensor descriptors refuse them. A
kernel that holds a whole row in one tile may need a power of two, and one for attention a fixed head size."""
_CODING_ERROR = re.compile(r"(Name|Attribute|Import|ModuleNotFound|Type|UnboundLocal)Error")
"""Errors that no size excuses."""


def judge(
    baseline: Path,
    candidate: Path,
    settings: Settings,
    progress: Progress = silent,
    say: Callable[[str], None] = lambda message: None,
) -> Verdict:
    """A baseline that cannot be run is an InputError. Whatever is wrong with the candidate is in the verdict.

    Args:
        baseline: The problem's file, with `Model`, `get_inputs` and `get_init_inputs`.
        candidate: A file that defines `ModelNew` or `Model`.
        settings: The device, the tolerance and the other options of `bench`.
        progress: Is told the stage, and the share of it that is done.
        say: Is given a message if another job has the GPU.
    """
    began, waited_before = time.monotonic(), waited_ns()
    for path in (baseline, candidate):
        read_source(path)
    require("Judging", "torch")
    if settings.device != "cpu":
        settings = replace(settings, device=run_in_worker("kernelsight.problem.device:resolve", settings.device))
    seed = secrets.randbits(31) if settings.seed is None else settings.seed
    lock = nullcontext() if settings.device == "cpu" else gpu_lock(say)
    with lock, tempfile.TemporaryDirectory(prefix="kernelsight-bench-") as folder:
        deadline = began + (waited_ns() - waited_before) / 1e9 + (settings.budget_s or math.inf)
        job = _BenchJob(baseline, candidate, Path(folder), settings, progress, deadline)
        verdict = job.verdict(seed)
        if verdict.correct and (verdict.speedup or 0) > settings.audit_over and not settings.brief:
            verdict = _audited(verdict, job.verdict(seed + 1, audit=True))
        if settings.profile and verdict.correct:
            try:
                verdict.findings += profile_findings(baseline, candidate, settings)
            except KernelSightError as error:  # A profile that cannot be had takes nothing from the verdict.
                verdict.not_checked.append(f"The profile. {error}")
    return verdict


@dataclass
class _BenchJob:
    baseline: Path
    candidate: Path
    folder: Path
    settings: Settings
    progress: Progress
    deadline: float
    drops_out: bool = False

    def verdict(self, seed: int, *, audit: bool = False) -> Verdict:
        """On a CPU: the problem if it is quick, or else scaled down, or else the problem with a longer limit."""
        verdict, faults = self._checked(self.baseline, seed, INTERPRETER_LIMIT_S, audit)
        if not faults or faults[0].id != "too-slow":
            return self._concluded(verdict, faults)
        limit_s, reason = self.settings.limit_s / 4, "The problem could not be scaled down."
        tried: list[dict[int, int]] = []
        for options in SIZE_OPTIONS:
            problem, sizes = self._ask_scaling("scaled_down_file", self.folder, options) or (self.baseline, {})
            if not sizes or sizes in tried:
                continue
            tried.append(sizes)
            verdict, faults = self._checked(problem, seed, limit_s, audit)
            if not faults or not self._is_size_refusal(verdict, faults[0]):
                verdict.scaled_down = sizes
                faults = faults or self._at_real_sizes(verdict, sizes, options)
                # A file that gives sizes it was not written for to PyTorch has refused them too.
                if not faults or not faults[0].has_other_kernels:
                    return self._concluded(verdict, faults)
            reason = f"A scaled-down problem did not suit it. {faults[0].message}"
            if faults[0].id == "too-slow":
                break
        verdict, faults = self._checked(self.baseline, seed, limit_s, audit)
        if faults and faults[0].id == "too-slow":
            faults = (replace(faults[0], message=f"{faults[0].message} {reason}"),)
        return self._concluded(verdict, faults)

    def _at_real_sizes(self, verdict: Verdict, sizes: dict[int, int], options: dict[str, Any]) -> tuple[Fault, ...]:
        """What small sizes cannot show. A fault in any of these checks counts for more than a gap in another."""
        checks = [partial(self._addresses, verdict)]
        checks += [
            partial(self._long_axis, verdict, sizes, written, options) for written in sorted(sizes, reverse=True)
        ]
        gaps: list[Fault] = []
        for check in checks:
            faults = check()
            if faults and faults[0].id not in UNPROVEN:
                return faults
            gaps += faults
            if OUT_OF_TIME in gaps or any(gap.has_other_kernels for gap in gaps):
                break
        return tuple(gaps)

    def _addresses(self, verdict: Verdict) -> tuple[Fault, ...]:
        files = self.baseline, self.candidate
        arguments = *files, self.settings.dtype, verdict.kernels, _has_backward(verdict), self.drops_out
        try:
            faults = self._in_worker("real_sizes:address_faults", *arguments, limit_s=self.settings.limit_s)
        except (KernelSightError, WorkerFailure) as failure:
            reason = failure.reason if isinstance(failure, WorkerFailure) else str(failure)
            return (self._gap(f"Its addresses could not be followed at the real sizes. {reason}"),)
        if faults:
            return tuple(faults)
        if verdict.kernels:
            verdict.checked.append("every address and the output's coverage at the real sizes")
        return ()

    def _long_axis(
        self, verdict: Verdict, sizes: dict[int, int], written: int, options: dict[str, Any]
    ) -> tuple[Fault, ...]:
        """Small sizes may fit one tile, and never reach a second program or a loop's second step."""
        title, reason = f"its own size of {written}", "Its tensors would be too large for a CPU."
        if files := self._ask_scaling("long_axis_files", self.folder, sizes, written, options):
            faults = next(filter(None, (self._at_length(file, own, verdict, title) for file, own in files)), ())
            if not faults:
                verdict.checked.append(title)
            if not faults or faults[0].id not in UNPROVEN:
                return faults
            reason = faults[0].message
        if found := self._ask_scaling("longer_axis_file", self.folder, sizes, written):
            faults = self._at_length(found[0], found[1], verdict, f"a size of {found[1][written]} for {written}")
            if faults and faults[0].id not in UNPROVEN:
                return faults
        return (self._gap(f"Its values could not be checked with {written} at its real length. {reason}"),)

    def _at_length(self, problem: Path, sizes: dict[int, int], verdict: Verdict, title: str) -> tuple[Fault, ...]:
        limit_s = self.settings.limit_s / 4
        with self._session(problem, verdict.seed) as session:
            try:
                session.load_baseline()
                session.load_candidate()
                checks = CheckSuite(session, Verdict("cpu", 0), self.progress, audit=False)
                checks.run_at_other_size(title, limit_s, gradients=_has_backward(verdict))
            except InputError as error:
                return (Fault("cannot-run", str(error)),)
            except CheckFailure as stop:
                first = stop.faults[0]
                if first.id in (*UNPROVEN, "cannot-launch", "timeout") or self._is_size_refusal(verdict, first):
                    return (replace(first, id="cannot-run"),)
                verdict.scaled_down = sizes or None
                return stop.faults
        return ()

    def _gap(self, message: str) -> Fault:
        return OUT_OF_TIME if time.monotonic() >= self.deadline else Fault("cannot-run", message)

    def _session(self, problem: Path, seed: int) -> BenchSession:
        return BenchSession(problem, self.candidate, self.folder, self.settings, seed, self.deadline)

    def _is_size_refusal(self, verdict: Verdict, fault: Fault) -> bool:
        """A candidate may refuse scaled-down sizes, which are odd, and be right at its own."""
        if fault == OUT_OF_TIME:
            return False
        refused = fault.id == "raised" and not _CODING_ERROR.search(fault.message)
        return refused or fault.id == "too-slow" or not (self.settings.odd_shapes or verdict.checked)

    def _checked(self, problem: Path, seed: int, limit_s: float, audit: bool) -> tuple[Verdict, tuple[Fault, ...]]:
        on_cpu, verdict = self.settings.device == "cpu", Verdict(self.settings.device, seed)
        with self._session(problem, seed) as session:
            try:
                session.load_baseline()
                size = session.ask_baseline("size") if on_cpu else 0
                if SMALL < size <= LARGE and problem == self.baseline:
                    size = max(size, self._largest_tensor)
                if size > LARGE:
                    return verdict, (Fault("too-slow", f"The problem's {size:,} elements are too many for a CPU."),)
                session.load_candidate()
                self.drops_out = session.traits.drops_out
                CheckSuite(session, verdict, self.progress, audit=audit).run(limit_s if size > SMALL else 0)
            except CheckFailure as stop:
                return verdict, stop.faults
        return verdict, ()

    @cached_property
    def _largest_tensor(self) -> int:
        """Small inputs can lead to large tensors, as in a transposed convolution. 0 if there is no trace."""
        return self._ask_scaling("largest_in") or 0

    def _ask_scaling(self, function: str, *arguments: Any) -> Any:
        """Calls a function of `scaled_down` on the problem, in a worker. None if the problem does not allow it."""
        try:
            return self._in_worker(f"scaled_down:{function}", self.baseline, *arguments)
        except (InputError, WorkerFailure):
            return None

    def _in_worker(self, function: str, *arguments: Any, limit_s: float = 120) -> Any:
        left_s = self.deadline - time.monotonic()
        if left_s <= 0:
            raise WorkerFailure("timeout", "was not started", "")
        return run_in_worker(f"{PACKAGE}.{function}", *arguments, limit_s=min(limit_s, left_s))

    def _concluded(self, verdict: Verdict, faults: tuple[Fault, ...]) -> Verdict:
        if verdict.scaled_down:
            sizes = ", ".join(f"{size} for {written}" for written, size in verdict.scaled_down.items())
            gap = f"Values with all sizes at once, too large for a CPU. A scaled-down problem was run, with {sizes}."
            verdict.not_checked.insert(0, gap)
        if not faults:
            verdict.correct = True
            return verdict
        if faults[0].id in UNPROVEN:
            verdict.not_checked[:0] = [_unproven(fault) for fault in dict.fromkeys(faults)]
            return verdict
        verdict.timing = None
        verdict.correct = False
        named = [replace(fault, id="raised") if fault.id == "cannot-launch" else fault for fault in faults]
        verdict.findings[:0] = [fault.finding(self.candidate) for fault in named]
        return verdict


def _has_backward(verdict: Verdict) -> bool:
    """One with kernels. PyTorch's own is the same at any size."""
    return verdict.gradients in ("checked", "partial") and bool(verdict.kernels)


def _unproven(fault: Fault) -> str:
    if fault == OUT_OF_TIME:
        return fault.message
    where = f" (line {fault.line})" if fault.line else ""
    return f"The candidate cannot be judged here{where}. {fault.message}"


def _audited(first: Verdict, second: Verdict) -> Verdict:
    """The lower of the two results stands."""
    if second.correct is None:
        gap = f"A speed-up this large is judged twice, and the second run did not end. {second.not_checked[0]}"
        return replace(first, correct=None, not_checked=[gap, *first.not_checked])
    if not (first.timing and second.timing):
        return second
    message = (
        f"At {first.timing.speedup:.1f}x it was judged again, in new processes, with new inputs and with every element "
        f"of every timed call compared. That gave {second.timing.speedup:.1f}x."
    )
    lower = min(first.timing, second.timing, key=lambda timing: timing.speedup)
    first.timing = replace(lower, audited=True)
    first.findings.append(Finding("audited", message, remedy_for("bench", "audited")))
    return first
