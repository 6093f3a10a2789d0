"""One case on one device: as given, then its gradients and training mode, its real sizes, and the probes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kernelsight.core.chips import most_shared_bytes
from kernelsight.core.errors import InputError
from kernelsight.debug.case import is_size
from kernelsight.debug.experiments.causes import CauseSearch
from kernelsight.debug.experiments.explanations import by_precision, sentence
from kernelsight.debug.experiments.passing import PassingTrial, as_admitted
from kernelsight.debug.experiments.probes import as_limit, changed_inputs, run_probes
from kernelsight.debug.experiments.runner import OutOfBudget, TrialRunner
from kernelsight.debug.experiments.sizes import format_sizes, shrunk
from kernelsight.debug.experiments.trial import Outcome, Sizes, Trial
from kernelsight.debug.result import Diagnosis, Result, all_right, finding

_SURELY_SMALL, _FEW_ELEMENTS, _MOST_ELEMENTS = 2**16, 2**18, 2**24
_STEP, _LONGEST_S = 8, 4.0
_WORTH_COMPILING = most_shared_bytes((9, 0))
_UNUSED_ELEMENTS = ("short-grid", "short-loop", "tile-too-small", "mask-too-tight")
_ONLY_ON_A_GPU = "What only a GPU shows: races between the threads of one program, and faults in the compiler."


class Examination:
    def __init__(self, runner: TrialRunner, device: str) -> None:
        self.runner, self.device = runner, device
        self.findings: list[Diagnosis] = []
        self.covered = True
        """False once some part of the case as given has gone unchecked."""
        self._sizes, self._ran, self._doing = runner.sizes, False, "Its results"

    def result(self) -> Result:
        try:
            failure = self._first_failure()
        except OutOfBudget:
            self.runner.cut_short(self._doing)
            failure, self.covered = None, False
        ok = True if self.covered else None
        return failure or Result(ok, self.findings, [], sizes=self._sizes, device=self.device, ran=self._ran)

    def _first_failure(self) -> Result | None:
        runner, trial = self.runner, Trial(self.runner.sizes, self.device, watch=self.device == "cpu")
        # A problem's named sizes leave out those that its model is built from.
        may_be_large = runner.files[1] or math.prod(filter(is_size, trial.sizes.values())) > _SURELY_SMALL
        if self.device == "cpu" and may_be_large and runner.elements(trial.sizes, _MOST_ELEMENTS) > _MOST_ELEMENTS:
            if failure := self._without_memory("overflows", trial):
                runner.not_checked.append("Its results: the case is too large for the interpreter.")
                return failure
            trial = replace(trial, sizes=self._scaled_down())
        trial, outcome = self._as_given(trial)
        if outcome.status == "skipped":
            raise InputError(outcome.message)
        if outcome.status == "needs-gpu":
            where = "" if runner.device == "cpu" else " on the interpreter"
            runner.not_checked += [*outcome.not_checked, f"Its results{where}: {outcome.message}."]
            self.findings = runner.compiled("barriers", trial) if outcome.launches else []
            return None
        self._sizes, self._ran = trial.sizes, True
        if runner.device == "cpu":
            no_kernel = "Kernels: the case launched no Triton kernel."
            runner.not_checked.append(_ONLY_ON_A_GPU if outcome.launches else no_kernel)
        self.findings += changed_inputs(runner, outcome)
        if not outcome.right:
            return self._explained(trial, outcome)
        self._doing = "Gradients, training mode and the probes"
        passing = [self._passed(trial, outcome)]
        for other in runner.other_subjects(trial, outcome):
            other, result = self._without_ignored_outputs(*self._run("as given", other))
            if result.status in ("skipped", "needs-gpu"):
                runner.not_checked.append(f"Its {other.subject}: {result.message}.")
            elif result.right:
                passing.append(self._passed(other, result))
            elif not self._differs_by_admitted_tf32(other, result):
                return self._explained(other, result)
        self._doing = "Its real sizes, and the probes"
        for base in passing if trial.sizes != runner.sizes else ():
            if failure := self._at_real_sizes(base):
                return failure
        return self._probed(passing)

    def _run(self, change: str, trial: Trial) -> tuple[Trial, Outcome]:
        """An accepted access out of bounds must not end the run. Its lanes then read NaN, and write nothing."""
        outcome = self.runner.run(change, trial)
        strays = [one for one in outcome.seen if one.standing == "cause"][:1] if outcome.status == "fault" else []
        if not any(map(self.runner.acceptance.accepts, strays)):
            return trial, outcome
        trial = trial.changed(check_bounds=False)
        return trial, self.runner.run(f"{change}, past an accepted access", trial)

    def _as_given(self, trial: Trial) -> tuple[Trial, Outcome]:
        runner = self.runner
        trial, outcome = self._run("as given" if self.device == runner.device else "on the interpreter", trial)
        if outcome.status == "timeout" and self.device == "cpu" and shrunk(trial.sizes, 64) != trial.sizes:
            smaller, again = self._run("smaller sizes", replace(trial, sizes=shrunk(trial.sizes, 64)))
            # One that is merely slow still takes a fair part of the limit.
            if again.launches and again.seconds > runner.limit_s / 2000:
                trial, outcome = smaller, again
        if trial.sizes != runner.sizes:
            runner.not_checked.append(
                "Values at the case's own sizes, which are too large for the interpreter. "
                f"It ran at {format_sizes(trial.sizes, runner.sizes)}."
            )
        return trial, outcome

    def _scaled_down(self, *kept: str) -> Sizes:
        """Halves the sizes other than `kept`, as far as the case allows, until the tensors are small."""
        sizes, elements = self.runner.sizes, math.inf
        fixed = set(kept)
        while elements > _FEW_ELEMENTS and (smaller := shrunk(sizes, 2, fixed)) != sizes:
            name = next(name for name in sizes if sizes[name] != smaller[name])
            if count := smaller[name] > 1 and self.runner.elements(smaller, _FEW_ELEMENTS):
                sizes, elements = smaller, count
            else:
                fixed.add(name)
        return sizes

    def _without_memory(self, check: str, trial: Trial) -> Result | None:
        """One of the checks of `real_sizes`."""
        gaps = len(self.runner.not_checked)
        found = self.runner.compiled(check, replace(trial, sizes=self.runner.sizes, watch=False))
        self.covered &= len(self.runner.not_checked) == gaps
        self.findings += found
        if all_right(self.runner.acceptance.split(found)[0]):
            return None
        return replace(self._failure(self.findings, trial), sizes=self.runner.sizes)

    def _at_real_sizes(self, base: PassingTrial) -> Result | None:
        """A tile, a loop or a grid may be too small for an axis only at its real length."""
        axes: dict[str, list[tuple[Trial, Outcome]]] = {}
        for name in (name for name, size in self.runner.sizes.items() if base.trial.sizes[name] != size):
            axes[name] = self._lengthened(base, name, base.trial.sizes[name])
            if failure := self._failure_among(base, name, axes[name]):
                return failure
        if failure := self._without_memory("addresses", base.trial):
            return failure
        for name, reached in axes.items():
            trial, outcome = reached[-1]
            if (
                outcome.right
                and trial.sizes[name] != self.runner.sizes[name]
                and not _only_adds_programs(name, reached)
            ):
                # Only now, since a stray access would send so long a launch back to one program at a time.
                reached = self._lengthened(base, name, trial.sizes[name], batched=True)
                if failure := self._failure_among(base, name, reached):
                    return failure
            self._note_shortfall(name, reached)
        return None

    def _failure_among(self, base: PassingTrial, name: str, reached: list[tuple[Trial, Outcome]]) -> Result | None:
        trial, outcome = next((one for one in reached[::-1] if one[1].status == "wrong"), reached[-1])
        if outcome.status in ("right", "skipped", "timeout", "needs-gpu"):
            return None
        search = base.cause_search(f"{name}={trial.sizes[name]}", trial, outcome)
        return self._explained(search.trial, search.outcome)

    def _note_shortfall(self, name: str, reached: list[tuple[Trial, Outcome]]) -> None:
        (trial, outcome), size = reached[-1], self.runner.sizes[name]
        if not outcome.right:
            self.runner.not_checked.append(f"{name} at {trial.sizes[name]:,}: {outcome.message}.")
            self.covered = False
        elif trial.sizes[name] != size:
            reason = f"Values with {name} past {trial.sizes[name]:,}, of {size:,}: that is too long to interpret."
            self.runner.not_checked.append(reason)
            self.covered &= _only_adds_programs(name, reached)

    def _lengthened(
        self, base: PassingTrial, name: str, length: int, *, batched: bool = False
    ) -> list[tuple[Trial, Outcome]]:
        """With the other sizes small, and this one grown in steps until it fails, is real, or would take too long."""
        size, small, reached = self.runner.sizes[name], self._scaled_down(name), []
        while True:
            change = f"{name} at its real length" if length == size else f"a longer {name}"
            reached.append(base.vary(change, sizes=small | {name: length}, dirty=True, batched=batched))
            outcome = reached[-1][1]
            if (
                outcome.status == "raised"
                and len(reached) == 1
                and reached[0][0].sizes != base.trial.sizes | {name: length}
            ):
                # It may be the other sizes that are refused, and those are of our choosing.
                small, reached = base.trial.sizes, []
                continue
            if length == size or outcome.status not in ("right", "wrong"):
                return reached
            # A fault is best described at the real length.
            longer = min(size, _STEP * length) if outcome.right else size
            growth = longer / length
            if growth * outcome.seconds > _LONGEST_S or growth * outcome.elements > 2 * _MOST_ELEMENTS:
                return reached
            length = longer

    def _without_ignored_outputs(self, trial: Trial, outcome: Outcome) -> tuple[Trial, Outcome]:
        """Outputs after the first, such as a log-sum-exp, are often not meant to be differentiated.

        A backward pass that makes any use of such an output's gradient is held to it.
        """
        gradients = trial.gradients
        if outcome.right or not gradients:
            return trial, outcome

        def is_ignored(position: int) -> bool:
            alone = replace(trial, gradients=replace(gradients, outputs=(position,)), watch=False)
            result = self.runner.run(f"of output {position} alone", alone)
            return result.all_zero or result.status == "raised"

        ignored = [position for position in gradients.outputs[1:] if is_ignored(position)]
        if not ignored:
            return trial, outcome
        used = tuple(position for position in gradients.outputs if position not in ignored)
        without = replace(trial, gradients=replace(gradients, outputs=used))
        trial, outcome = self._run("of the outputs that the backward pass uses", without)
        if outcome.right:
            message = f"The backward pass takes no gradient from output {' or '.join(map(str, ignored))}."
            self.findings.append(finding("wrong-formula", message, self.runner.whole_file, standing="limit"))
        return trial, outcome

    def _differs_by_admitted_tf32(self, trial: Trial, outcome: Outcome) -> bool:
        """The tolerance was chosen for the output. A gate's gradient is a small difference of large products."""
        if not (trial.gradients and outcome.status == "wrong" and outcome.admits_tf32):
            return False
        fix = self.runner.search("precision", replace(trial, watch=False), outcome.seconds)
        if fix is None or fix.kind != "tf32":
            return False
        self.findings.append(replace(as_admitted(by_precision(fix)), details=(sentence(outcome.message),)))
        self.runner.not_checked.append("The probes of the gradients: TF32 already takes those past the tolerance.")
        return True

    def _passed(self, trial: Trial, outcome: Outcome) -> PassingTrial:
        self.runner.not_checked += outcome.not_checked
        self.findings += [*map(_latent, outcome.seen), *outcome.warnings]
        if self.runner.device == "cpu" and outcome.staged_bytes > _WORTH_COMPILING:
            self.findings += self.runner.compiled("budgets", trial)
        return PassingTrial(self.runner, trial, outcome)

    def _explained(self, trial: Trial, outcome: Outcome) -> Result:
        self.runner.not_checked += outcome.not_checked
        search = CauseSearch(self.runner, trial, outcome)
        cause = search.cause()
        # What else was seen may be no more than the cause's effect.
        rest = [one for one in [*outcome.seen, *self.findings, *outcome.warnings] if one.id != "missing-other"]
        rest = [replace(one, confirmed=one.confirmed and cause.confirmed) for one in rest]
        rest = [one for one in rest if (one.layer, one.line) != (cause.layer, cause.line)]
        if cause.confirmed and (cause.layer in ("precision", "layout") or cause.id in _UNUSED_ELEMENTS):
            rest = [one for one in rest if one.id not in _UNUSED_ELEMENTS]
        return self._failure([cause, *rest], trial, outcome, _symptom(outcome, search.when))

    def _probed(self, passing: list[PassingTrial]) -> Result | None:
        for base in passing:
            if any(self._faults()):
                self.runner.not_checked.append("Other sizes, strides, values, orders and configurations.")
                return None
            self.findings = run_probes(base) + self.findings
            if base.failure:
                change, trial, outcome = base.failure
                symptom = f"Right as given. {_symptom(outcome, f'with {change}')}"
                return self._failure(self.findings, trial, outcome, symptom)
        return None

    def _faults(self) -> Iterator[Diagnosis]:
        shown = self.runner.acceptance.split(self.findings)[0]
        return (one for one in shown if one.confirmed and not all_right([one]))

    def _failure(
        self, findings: list[Diagnosis], trial: Trial, outcome: Outcome | None = None, symptom: str | None = None
    ) -> Result:
        result = Result(False, findings, [], symptom, trial.sizes, outcome.error_map if outcome else [])
        return replace(result, device=self.device, subject=trial.subject, gradients=trial.gradients)


def _only_adds_programs(name: str, runs: list[tuple[Trial, Outcome]]) -> bool:
    """Then no program has more to do at the real length, and the check of addresses there covers what is new."""
    if len(runs) < 2:
        return False
    (short, before), (long, after) = runs[-2:]
    growth = long.sizes[name] / short.sizes[name]
    return len(before.launches) == len(after.launches) and all(
        old.constants == new.constants and math.prod(new.grid) > growth / 2 * math.prod(old.grid)
        for old, new in zip(before.launches, after.launches, strict=True)
    )


def _latent(seen: Diagnosis) -> Diagnosis:
    """For what was seen in a run whose result is right."""
    if seen.id == "missing-other":
        return as_limit(seen)
    if seen.layer == "layout" or seen.id == "mask-wrong-axis":
        # Correct kernels can have such addresses, and no wrong value bears this out. A probe may yet.
        seen = replace(seen, confirmed=False)
    return replace(seen, standing="latent") if seen.standing == "cause" else seen


def _symptom(outcome: Outcome, when: str) -> str:
    manner = f"Wrong {outcome.region}".strip() if outcome.status == "wrong" else "Stops"
    return f"{', '.join(filter(None, [manner, when]))}: {outcome.message.rstrip('.')}."
