"""Runs trials, inside a worker process."""

import inspect
import math
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from kernelsight.core.errors import InputError, MachineError
from kernelsight.debug.accesses import watching
from kernelsight.debug.case import Case, load_case
from kernelsight.debug.experiments import compiled, real_sizes, subjects
from kernelsight.debug.experiments import inputs as making
from kernelsight.debug.experiments.edits.branches import lost_use
from kernelsight.debug.experiments.failures import NEEDS_GPU, outcome_of, warnings_as_findings
from kernelsight.debug.experiments.fix_search import FixSearch
from kernelsight.debug.experiments.grading import ReferenceOutput, named_tensors
from kernelsight.debug.experiments.host import HostHooks
from kernelsight.debug.experiments.kernel_ir import TracedKernelIR, keep_compiled
from kernelsight.debug.experiments.suspects import suspects
from kernelsight.debug.experiments.trial import Fix, Outcome, Sizes, Trial
from kernelsight.debug.experiments.type_search import TypeSearch
from kernelsight.debug.result import Diagnosis
from kernelsight.debug.source_lines import SourceLine, having_run, is_users, noting_lines
from kernelsight.problem.compare import identical
from kernelsight.problem.device import resolve
from kernelsight.problem.files import FileError, source_file
from kernelsight.problem.guard_bands import GUARD
from kernelsight.problem.modules import forget_modules
from kernelsight.toolchain import interpreter


class TrialSkipped(Exception):
    """The case gives no inputs or no answer for this trial."""


class TrialWorker:
    def __init__(self, path: Path, candidate: Path | None, device: str) -> None:
        self.path, self.candidate, self.device = path, candidate, resolve(device)
        self.interpreted = self.device == "cpu"
        if self.interpreted:
            interpreter.install()
            interpreter.pretend_cuda()
            keep_compiled()
            torch.set_num_threads(1)
        else:
            torch.cuda.set_device(torch.device(self.device).index or 0)
        self._modules = set(sys.modules)
        self._search: tuple[Trial, FixSearch] | None = None

    def facts(self) -> tuple[str, dict[str, int], Path]:
        try:
            case = self.load()
        except InputError as error:
            if self.interpreted and any(sign in str(error) for sign in NEEDS_GPU):
                raise MachineError(f"A CUDA extension runs only on a GPU. {error}") from error
            raise
        making.domain_of(case)  # A bad one is refused here, and not trial by trial.
        return self.device, case.sizes, case.path

    def forward_line(self) -> SourceLine:
        case = self.load()
        code = getattr(case.models and inspect.unwrap(case.models[0].forward), "__code__", None)
        return SourceLine(code.co_filename, code.co_firstlineno) if code else SourceLine(str(case.path))

    def load(self) -> Case:
        """Afresh, with the Python files that it imports from beside it, so that no trial inherits state."""
        forget_modules([source_file(path) for path in (self.path, self.candidate) if path], self._modules, is_users)
        return load_case(self.path, self.candidate, self.device)

    def prepare(self, trial: Trial, seed: int = 0) -> tuple[Case, list[Any], ReferenceOutput]:
        case, doing = subjects.subject_of(self.load(), trial), "make_inputs()"
        try:
            inputs, doing = making.made(case, trial, seed), "the reference"
            reference = ReferenceOutput(case, inputs, self.device, strict=trial.strict)
        except making.OutsideDomain as error:
            raise TrialSkipped(str(error)) from error
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, InputError) else FileError(self.path, error, doing)
            raise TrialSkipped(str(cause)) from error
        if not reference.expected:
            reason = "the reference gives no tensor and changes none, so there is nothing to compare"
            raise TrialSkipped(f"{self.path}: {reason}.")
        if trial.values and not reference.finite:
            raise TrialSkipped("the reference gives NaN")
        return case, inputs, reference

    def run(self, trial: Trial) -> Outcome:
        try:
            case, inputs, reference = self.prepare(trial)
        except TrialSkipped as refusal:
            return Outcome("skipped", str(refusal))
        first = self._attempt(case, trial, inputs, reference)
        for _ in range(trial.repeats - 1):
            again = self._attempt(case, trial, inputs, reference)
            varies = first.varies or again.digest != first.digest
            first = replace(again if first.right else first, varies=varies)
        first.tensors = {i: tuple(one.shape) for i, one in enumerate(inputs) if isinstance(one, torch.Tensor)}
        first.strided = [index for index in first.tensors if not inputs[index].is_contiguous()]
        first.elements = sum(one.numel() for one in [*(inputs[i] for i in first.tensors), *reference.expected.values()])
        first.mixed_types = reference.mixed_types and case.tolerance is None
        first.magnitude = reference.magnitude if trial.values or trial.gradients else 0.0
        first.admits_tf32 = reference.admits_tf32
        first.empty_sequences = any(map(making.has_empty_sequence, inputs))
        return first

    def _attempt(self, case: Case, trial: Trial, inputs: list[Any], reference: ReferenceOutput) -> Outcome:
        given = making.copies(inputs, self.device)
        host, output, earlier = HostHooks(trial, given), None, None
        for index, value in enumerate(given):
            if trial.guards and isinstance(value, torch.Tensor):
                guarded = host.guards.around(value.detach(), value.device, f"input {index}", None, GUARD)
                given[index] = guarded.requires_grad_(value.requires_grad)
        others = making.copies(making.made(case, trial, 1), self.device) if trial.second_call else []
        made_first: dict[SourceLine, None] = {}
        lines_run: set[SourceLine] = set()
        began = time.perf_counter()
        code, watch = TracedKernelIR(batched=trial.batched), None
        with ExitStack() as stack:
            if self.interpreted:
                stack.enter_context(interpreter.using(trial.options))
                stack.enter_context(code.active())
                watch = stack.enter_context(watching(given)) if trial.watch else None
            if trial.watch:
                stack.enter_context(noting_lines(lines_run))
            heard = stack.enter_context(warnings_as_findings(case.path.parent))
            try:
                with host.active():
                    if trial.second_call:
                        earlier = [(one, one.clone()) for one in named_tensors(case.run(*others)).values()]
                        made_first, host.makers = host.makers, {}
                    torch.manual_seed(1)
                    output = case.run(*given)
                    if not self.interpreted:
                        torch.cuda.synchronize()
            except (Exception, SystemExit) as error:
                outcome = outcome_of(error)
            else:
                outcome = Outcome("right")
        if outcome.right:
            outcome = reference.grade(output, given)
            outcome.all_zero = bool(trial.gradients) and not any(one.any() for one in named_tensors(output).values())
            if reference.misshapen:
                outcome.site = host.maker_of(reference.misshapen[0], shape=reference.misshapen[1])
            kept = [i for i, one in enumerate(inputs) if isinstance(one, torch.Tensor) and i not in reference.updated]
            outcome.changed = [index for index in kept if not identical(inputs[index], given[index])]
        if outcome.right and earlier and not all(identical(*pair) for pair in earlier):
            outcome = Outcome("wrong", "the output of the first call is overwritten by the second", share=1.0)
        breach = host.guards.breach() if outcome.status in ("right", "wrong") else None
        if breach:
            outcome = Outcome("fault", f"a kernel wrote outside {breach[0]}", SourceLine(str(case.path), breach[1]))
        outcome.seconds, outcome.warnings = time.perf_counter() - began, heard
        outcome.allocations, outcome.strides_read = list(host.allocations), host.strides_read
        outcome.launches, outcome.configurations = list(host.launches.values()), host.configurations
        outcome.changed_at, outcome.lines_run = host.changed_at, lines_run
        outcome.distinct_configurations = sorted(host.distinct_configurations)
        outcome.differentiates, outcome.odd_strides = host.differentiates, list(host.odd_strides)
        outcome.kept = [site for site in made_first if site.line and site not in host.makers]
        if self.interpreted:
            code.describe(outcome)
        if watch:
            subject, wrong = reference.wrong if outcome.status == "wrong" and reference.wrong else (output, None)
            with having_run(lines_run):
                outcome.seen, outcome.not_checked = watch.diagnoses(subject, wrong), watch.not_checked
            if wrong is not None:
                outcome.behind = list(map(SourceLine.of, watch.lines_behind(subject, wrong)))
                touched = {(one.kernel, one.argument) for one in outcome.accesses}
                unread = {(one.kernel, name) for one in outcome.launches for name in one.sources} - touched
                uses = {(kernel, name): lost_use(host.kernels[kernel], name or "") for kernel, name in unread}
                outcome.lost_uses = {parameter: line for parameter, line in uses.items() if line}
                graded = reference.wrong_elements(output, given).values()
                right = (line for got, mask in graded if not mask.any() for line in watch.lines_behind(got, ~mask))
                cleared = set(map(SourceLine.of, right))
                causes = (one for one in outcome.seen if one.standing == "cause")
                odd = {SourceLine(one.file, one.evidence.get("access_line")) for one in causes}
                outcome.suspects = suspects(code.functions.values(), outcome.behind, cleared, odd)
        return outcome

    def other_subjects(self, trial: Trial, forward_only: bool) -> tuple[list[Trial], list[str]]:
        """The trials that compare gradients and training mode, where there are such, and what stays unchecked."""
        case, found = self.load(), list[Trial]()
        inputs = making.made(case, trial)
        with warnings.catch_warnings(action="ignore"), interpreter.using(trial.options), HostHooks(trial, []).active():
            trains, gaps = subjects.differs_in_training(case, inputs, self.device)
            if trains:
                found.append(replace(trial, training="all"))
            if not forward_only:
                gradients, more = subjects.gradients_to_check(case, inputs, self.device)
                found += [replace(trial, gradients=gradients)] if gradients else []
                gaps += more
        return found, gaps

    def search(
        self,
        kind: str,
        trial: Trial,
        seconds: float,
        whole: Trial | None = None,
        groups: Sequence[set[SourceLine]] = (),
        wall_s: float = math.inf,
    ) -> Fix | None:
        def other_search(other: Trial, seed: int) -> FixSearch | None:
            with suppress(TrialSkipped):
                return FixSearch(other, *self.prepare(other, seed))
            return None

        with warnings.catch_warnings(action="ignore"):
            # Kept for the next kind of search, which need not try the same edits again.
            if self._search is None or self._search[0] != trial or not groups:
                self._search = trial, TypeSearch(trial, *self.prepare(trial))
            search = self._search[1]
            search.larger = cache(partial(other_search, whole, 0)) if whole else None
            search.revalued = cache(partial(other_search, trial, 1))
            return search.among(groups, kind, seconds, wall_s)

    def compiled(self, kind: str, trial: Trial) -> tuple[list[Diagnosis], list[str]]:
        case = replace(subjects.subject_of(self.load(), trial), sizes=trial.sizes)
        checks = compiled.barriers, compiled.budgets, real_sizes.overflows, real_sizes.addresses
        return next(check for check in checks if check.__name__ == kind)(case)

    def elements(self, sizes: Sizes, enough: int) -> int:
        case = self.load()
        return real_sizes.elements(replace(case, sizes=sizes), enough) if making.domain_of(case).allows(sizes) else 0
