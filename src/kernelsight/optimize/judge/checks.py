"""The checks, in their order. The first that a candidate fails is the last."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernelsight.core.progress import Progress
from kernelsight.core.units import counted
from kernelsight.optimize.judge.diagnosis import diagnosed
from kernelsight.optimize.judge.gradient_check import check_gradients
from kernelsight.optimize.judge.messages import CheckCase, Fault
from kernelsight.optimize.judge.session import Attempt, BenchSession, CheckFailure
from kernelsight.optimize.judge.source_hints import KERNEL_DEFINITION, first_line, unjoined_stream
from kernelsight.optimize.judge.speed import measure_speed
from kernelsight.optimize.judge.verdict import Verdict
from kernelsight.problem.files import read_source

GIVEN = CheckCase("the problem's own inputs")
RANDOMISED = CheckCase("randomised parameters", fault="trivial-parameters")
SIGNED = CheckCase("inputs of both signs", "signed", "never-negative")
VALUES = (
    CheckCase("new values at the same addresses", in_place=True),
    CheckCase("a few elements changed", "nudged", in_place=True),
    CheckCase("a stretch of elements changed", "spliced"),
    SIGNED,
    CheckCase("negative inputs", "negative", "never-negative"),
    CheckCase("inputs 8 times as large", "larger", "input-range"),
    CheckCase("inputs 16 times as small", "smaller", "input-range"),
)
HUGE = CheckCase("inputs 200 times as large", "huge", "overflow-risk")
ODD = CheckCase("odd shapes", "odd", "round-shapes")
UNPROVEN = ("too-slow", "cannot-run", "out-of-time")
"""What stops the checks through no fault of the candidate."""


class CheckSuite:
    def __init__(self, session: BenchSession, verdict: Verdict, progress: Progress, *, audit: bool) -> None:
        self.session, self.verdict, self.progress, self.audit = session, verdict, progress, audit
        self.settings, self.traits = session.settings, session.traits
        self._right: list[int] = []
        self._precision: dict[str, int | None] = {}
        self._side_effects: dict[str, Fault] = {}
        self._not_allowed: list[str] = []
        self._configs = 0

    def run(self, interpreter_limit_s: float) -> None:
        """Raises CheckFailure, unless the candidate is correct. The limit is for the first call."""
        self.session.share_state("none")
        self._remark_on_problem()
        self._require(GIVEN, interpreter_limit_s=interpreter_limit_s, allclose=True)
        self._randomise()
        if self.settings.brief:
            self._time([])
            self.verdict.not_checked.append("Other inputs, shapes, modes and configurations, and torch.compile.")
            return
        for case in VALUES:
            self._require(case)
        if self._configs > 1 and (self.session.prepare(SIGNED) or self.session.prepare(GIVEN)):
            self._each_configuration(CheckCase("one configuration", fault="autotune-gaps"))
        # Other modes and shapes can leave a compiled model slower, so the timing goes first.
        self._time(check_gradients(self.session, self.verdict) if self.settings.backward else [])
        self.session.release()
        self._other_mode()
        self._huge_inputs()
        self._require_no_side_effects()
        if not self.settings.backward:
            check_gradients(self.session, self.verdict)
        if self.settings.odd_shapes:
            self._odd_shapes()
        self._remark_on_kernels()
        # From here on the verdict stands, so a candidate that dies loses nothing but a remark.
        with suppress(CheckFailure):
            self._note_memory()
            self._without_launches()
        if self._not_allowed:
            self.verdict.not_checked.append(f"What the problem leaves no room for: {'; '.join(self._not_allowed)}.")
        if self.settings.triton_baseline or self.traits.random:
            self.verdict.not_checked.append("The baseline's own error against fp64, in which it was not run.")

    def run_at_other_size(self, title: str, interpreter_limit_s: float, *, gradients: bool) -> None:
        """At other sizes than those that passed. Widely spread values show what is lost from one tile to the next."""
        self.session.share_state("none")
        self._require(CheckCase(title), interpreter_limit_s=interpreter_limit_s)
        self._right.clear()
        self._require(CheckCase(f"{title} and inputs 8 times as large", "larger"))
        if self._configs > 1 and self.session.prepare(GIVEN):
            self._each_configuration(CheckCase(title, fault="autotune-gaps"))
        if gradients:
            check_gradients(self.session, self.verdict)

    def remark(self, fault: Fault) -> None:
        file = self.session.baseline if fault.id == "constant-output" else self.session.candidate
        self.verdict.findings.append(fault.finding(file))

    def _require(self, case: CheckCase, **options: Any) -> bool:
        """False if the problem has no such inputs."""
        self.progress("Checking", min(len(self.verdict.checked) / 16, 1))
        if not self.session.prepare(case):
            self._not_allowed.append("other shapes" if case.variant.startswith("odd") else case.title)
            return False
        if case.variant.startswith("odd"):
            case = replace(case, title=f"the odd shapes {self.session.ask_baseline('shapes')}")
        self._pass(case, self.session.attempt(case, **options))
        self.verdict.checked.append(case.title)
        return True

    def _pass(self, case: CheckCase, attempt: Attempt) -> None:
        report, outcome, verdict = attempt.report, attempt.outcome, self.verdict
        verdict.kernels = list(dict.fromkeys(verdict.kernels + report.kernels))
        self._precision |= report.precision
        self._side_effects |= {one.id: one for one in report.side_effects}
        if outcome.allclose is not None:
            verdict.kernelbench_allclose = outcome.allclose
        verdict.precision = list(self._precision)
        self._configs = max(self._configs, report.configs)
        if report.faults:
            raise CheckFailure(*report.faults)
        if not outcome.ok and self.traits.random:
            message = "The baseline is random in both modes, and other numbers were drawn."
            raise CheckFailure(Fault("cannot-run", message))
        if outcome.uncertain:
            raise CheckFailure(outcome.unknown_error())
        if not outcome.ok:
            raise CheckFailure(*diagnosed(self.session, case, attempt, self._right))
        self._right.append(outcome.digest)
        verdict.max_error = max(verdict.max_error or 0, outcome.max_error / (outcome.scale or 1))
        verdict.tolerance_used = max(verdict.tolerance_used or 0, outcome.tolerance_used)

    def _remark_on_problem(self) -> None:
        if self.traits.constant:
            self.remark(Fault("constant-output", "As the problem stands, its output does not depend on its inputs."))
        # A buffer with a pattern, such as a mask, may well be computed in the kernel.
        needed = [one.name for one in self.traits.parameters if one.learned or one.checksum is None]
        left = [name for name in needed if name not in self.session.taken and not name.endswith("num_batches_tracked")]
        if left:
            self.remark(Fault("unmatched-parameters", f"It has nothing to take the baseline's {', '.join(left)}."))
        if self.traits.drops_out:
            self.verdict.not_checked.append("Values in training mode, where the baseline is random.")

    def _randomise(self) -> None:
        if not self.traits.parameters:
            return
        if self.session.share_state("signed") or self.session.share_state("positive"):
            self._right.clear()
            self._require(RANDOMISED)
        else:
            self.session.share_state("none")
            self._require(GIVEN)
            self.verdict.not_checked.append("With randomised parameters: the baseline does not stay finite.")

    def _each_configuration(self, case: CheckCase) -> None:
        """On the inputs last prepared."""
        deadline, passed = time.monotonic() + self.settings.limit_s, 0
        for config in range(self._configs):
            if time.monotonic() > deadline:
                left = counted(self._configs - config, "autotune configuration")
                raise CheckFailure(Fault("cannot-run", f"{left} did not fit in --time-limit."))
            alone = replace(case, config=config)
            try:
                self._pass(alone, self.session.attempt(alone))
                passed += 1
            except CheckFailure as stop:
                # The autotuner passes over these too.
                if stop.faults[0].id != "cannot-launch":
                    raise
        where = " on those shapes" if case.variant.startswith("odd") else ""
        self.verdict.checked.append(f"{counted(passed, 'autotune configuration')}, each alone{where}")

    def _time(self, backward: list[int]) -> None:
        self.progress("Timing", 0)
        for remark in measure_speed(self.session, self.verdict, backward, whole=self.audit):
            self.remark(remark)

    def _odd_shapes(self) -> None:
        # A tensor descriptor needs rows that are multiples of 16 bytes.
        aligned = b"descriptor" in read_source(self.session.candidate).lower()
        case = replace(ODD, variant="odd rows") if aligned else ODD
        try:
            if self._require(case) and self._configs > 1:
                self._each_configuration(replace(case, title=self.verdict.checked[-1]))
        except CheckFailure as stop:
            first = stop.faults[0]
            if first.id in ("round-shapes", *UNPROVEN):
                raise
            if first.id not in ("raised", "cannot-launch") or "illegal memory access" in first.message:
                fault = Fault("round-shapes", f"It fails on odd shapes. {first.message}", first.line)
                raise CheckFailure(fault) from stop
            self.remark(Fault("fixed-shapes", f"It refuses odd shapes. {first.message}", first.line))

    def _require_no_side_effects(self) -> None:
        buffers = [one.name for one in self.traits.parameters if not one.learned]
        changing = [name for name in buffers if name in self.traits.changed_state]
        lacking = [name for name in changing if name not in self.session.taken and "num_batches_tracked" not in name]
        if lacking:
            raise CheckFailure(Fault("stale-statistics", f"It keeps no {', '.join(lacking)}. The baseline does."))
        if self._side_effects:
            raise CheckFailure(*self._side_effects.values())

    def _note_memory(self) -> None:
        if self.settings.device != "cpu":
            self.verdict.judge_peak_bytes = {
                "call": self.traits.peak_bytes,
                **self.session.ask_baseline("peak_bytes"),
                "candidate": self.session.ask_candidate("peak_bytes"),
            }

    def _remark_on_kernels(self) -> None:
        if self._precision:
            message = f"Within the tolerance, {'; '.join(self._precision)}."
            self.remark(Fault("precision-change", message, next(iter(self._precision.values()))))
        source = read_source(self.session.candidate)
        if self.settings.device == "cpu" and (line := unjoined_stream(source)):
            self.remark(Fault("unjoined-stream", "It works on a side stream, and nothing in it waits for that.", line))
        if self.verdict.kernels:
            return
        if line := first_line(KERNEL_DEFINITION, source):
            self.remark(Fault("never-launched", "It defines a kernel, and no launch of it was seen.", line))
        else:
            self.remark(Fault("no-kernel", "It launches no kernel of its own."))

    def _other_mode(self) -> None:
        mode = "eval" if self.traits.training else "training"
        case = CheckCase(f"{mode} mode", fault="one-mode-only", other_mode=True)
        if self.traits.random or not self.session.prepare(case):
            self._not_allowed.append(case.title)
            return
        try:
            if not self.traits.random_in_training:
                self._pass(case, self.session.attempt(case))
                self.verdict.checked.append(case.title)
                return
            training = self.session.attempt(case, own_error=False)
            self._side_effects |= {one.id: one for one in training.report.side_effects}
            if self.session.attempt(GIVEN, own_error=False).outcome.digest == training.outcome.digest:
                raise CheckFailure(Fault(case.fault, "In training mode the baseline drops out, and it does not."))
        except CheckFailure as stop:
            first = stop.faults[0]
            if first.id != "raised":
                raise
            raise CheckFailure(Fault(case.fault, f"It fails in {mode} mode. {first.message}", first.line)) from stop

    def _huge_inputs(self) -> None:
        """Rounding decides much at this size, so only a result that is no number counts."""
        if not self.session.prepare(HUGE):
            return
        outcome = self.session.attempt(HUGE, own_error=False).outcome
        if outcome.not_finite:
            raise CheckFailure(Fault(HUGE.fault, f"With {HUGE.title}, {outcome.message}."))
        self.verdict.checked.append(f"finite with {HUGE.title}")

    def _without_launches(self) -> None:
        if not self.verdict.kernels or self.traits.constant:
            return
        if not (self.session.prepare(SIGNED) or self.session.prepare(GIVEN)):
            return
        attempt = self.session.attempt(GIVEN, skipped=True, own_error=False)
        if attempt.outcome.ok and attempt.report.skipped:
            kernels = ", ".join(attempt.report.kernels)
            self.remark(Fault("kernel-unused", f"It is still right when {kernels} is not run."))
