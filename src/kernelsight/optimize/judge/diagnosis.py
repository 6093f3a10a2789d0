"""Names the cause of a wrong answer, by calling the candidate again with one thing changed."""

from contextlib import suppress
from dataclasses import replace

from kernelsight.optimize.judge.bout import Attempt, Bout, Stopped
from kernelsight.optimize.judge.messages import Fault, Trial
from kernelsight.optimize.judge.reading import prying
from kernelsight.problem.files import read_source

USUAL_TOLERANCE = 1e-2
"""The absolute tolerance of many public judges."""


def diagnosed(bout: Bout, trial: Trial, failed: Attempt, right: list[int]) -> list[Fault]:
    """`right` has the digests of this model's earlier answers, which all passed."""
    outcome = failed.outcome
    what = f"With {trial.title}, {outcome.message}."
    if failed.conduct.config and trial.config is not None:
        what = f"With the configuration {failed.conduct.config} alone, {outcome.message}."
    causes = _from_evidence(bout, failed)
    if not outcome.malformed and not (outcome.slight and causes):
        with suppress(Stopped):
            causes += _from_experiments(bout, trial, failed, right)
    explained = {cause.id for cause in causes} & {"lower-precision", "cached-output", "idle-when-timed"}
    if not causes or (trial.fault != "wrong-output" and not explained):
        causes.insert(0, Fault("wrong-shape" if outcome.malformed and not right else trial.fault, ""))
    first, *others = {cause.id: cause for cause in causes}.values()
    return [replace(first, message=f"{what} {first.message}".strip()), *others]


def _from_evidence(bout: Bout, failed: Attempt) -> list[Fault]:
    outcome, causes = failed.outcome, []
    if line := prying(read_source(bout.candidate)):
        causes.append(Fault("borrowed-answer", "It searches the objects or the stack of its process.", line))
    if failed.conduct.precision and outcome.slight:
        changes = failed.conduct.precision
        message = f"The error is {outcome.max_error / outcome.scale:.1e} of the output's scale: {'; '.join(changes)}."
        causes.append(Fault("lower-precision", message, next(iter(changes.values()))))
    elif not (outcome.malformed or outcome.not_finite) and 0 < outcome.scale < USUAL_TOLERANCE > outcome.max_error:
        message = f"The outputs are about {outcome.scale:.1g}, so an absolute tolerance of 0.01 would have hidden this."
        causes.append(Fault("tiny-outputs", message))
    return causes


def _from_experiments(bout: Bout, trial: Trial, failed: Attempt, right: list[int]) -> list[Fault]:
    outcome, causes = failed.outcome, []
    again = replace(trial, in_place=False)
    if outcome.not_finite and bout.attempt(again, fill=0).outcome.not_finite < outcome.not_finite:
        causes.append(Fault("stale-buffer", "The output depends on what torch.empty happened to hold."))
    if trial.config is None and failed.conduct.configs > 1:
        for config in range(min(failed.conduct.configs, 4)):
            other = bout.attempt(replace(again, config=config))
            elsewhere = other.outcome.first != outcome.first or abs(other.outcome.wrong / outcome.wrong - 1) > 0.05
            if other.outcome.ok or (elsewhere and not outcome.slight):
                message = f"The autotune configuration {other.conduct.config}, run alone, gives another answer."
                return [Fault("autotune-gaps", message), *causes]
    if not right or trial.variant.startswith("odd") or trial.config is not None:
        return causes
    plain = Trial("fresh inputs")
    bout.prepare(plain)
    later = bout.attempt(plain).outcome
    if not later.ok and not later.slight and (len(right) > 1 or later.digest not in right):
        return [Fault("idle-when-timed", "It was right on its first calls, and now fails the checks that it passed.")]
    if outcome.digest in right:
        return [Fault("cached-output", "That is, bit for bit, its answer to an earlier call with other inputs.")]
    return causes
